//! Notices the same calls with the same results coming round again and again. Nothing here does I/O.

use std::hash::{DefaultHasher, Hash, Hasher};

use gateway::{ToolCall, ToolResult};

use crate::check::without_noise;

const MAX_CYCLE: usize = 4;

/// A cycle earns its warning once it has come round this often and has taken this many steps.
const ROUNDS: usize = 3;
const MIN_STEPS: usize = 5;

/// After the warning, this many more repeated steps end the task.
const STEPS_AFTER_WARNING: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Fine,
    Warn,
    Stop,
}

#[derive(Default)]
pub struct Loops {
    /// A digest of each step since a file last changed.
    steps: Vec<u64>,
    /// The steps of the cycle that earned the warning, and how many of them have come again since.
    warned: Option<(Vec<u64>, usize)>,
}

impl Loops {
    /// `is_command_alive` if a command of the task was still running when the step ended.
    pub fn take(
        &mut self,
        calls: &[ToolCall],
        results: &[ToolResult],
        has_changed_a_file: bool,
        is_command_alive: bool,
    ) -> Progress {
        if has_changed_a_file {
            *self = Self::default();
            return Progress::Fine;
        }
        let is_waiting = |call: &ToolCall| matches!(call, ToolCall::Other { script, .. } if script.trim().is_empty() || script.contains("sleep "));
        if calls.is_empty() || (is_command_alive && calls.iter().all(is_waiting)) {
            return Progress::Fine;
        }
        let step = digest(calls, results);
        self.steps.push(step);
        if let Some((cycle, repeats)) = &mut self.warned {
            *repeats = if cycle.contains(&step) { *repeats + 1 } else { 0 };
            if *repeats >= STEPS_AFTER_WARNING {
                return Progress::Stop;
            }
        }
        let Some(cycle) = self.cycle() else { return Progress::Fine };
        self.steps.clear();
        if self.warned.replace((cycle, 0)).is_some() { Progress::Stop } else { Progress::Warn }
    }

    fn cycle(&self) -> Option<Vec<u64>> {
        (1..=MAX_CYCLE).find_map(|length| {
            let latest = &self.steps[self.steps.len().checked_sub((ROUNDS * length).max(MIN_STEPS))?..];
            latest.iter().zip(&latest[length..]).all(|(a, b)| a == b).then(|| latest[..length].to_vec())
        })
    }
}

fn digest(calls: &[ToolCall], results: &[ToolResult]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for call in calls {
        match call {
            ToolCall::Patch { text, .. } => text.hash(&mut hasher),
            other => other.hash(&mut hasher),
        }
    }
    // Codex starts each result with lines that differ every time.
    let is_header = |line: &&str| {
        ["Chunk ID:", "Wall time:", "Original token count:"].iter().any(|start| line.starts_with(start))
    };
    for line in results.iter().flat_map(|result| result.output.lines()).filter(|line| !is_header(line)) {
        without_noise(line).hash(&mut hasher);
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a command that prints the same each time; `+` changes a file, `.` polls, and `#` prints something new.
    /// Returns after how many steps the warning and the stop came.
    fn play(steps: &str) -> Vec<(usize, Progress)> {
        let mut loops = Loops::default();
        let mut news = Vec::new();
        for (at, letter) in steps.chars().enumerate() {
            let script = if letter == '.' { String::new() } else { letter.into() };
            let output = format!(
                "Chunk ID: {at}\n1 failed in 0.{at}s, duration_ms: {at}.5 [{}%] built",
                if letter == '#' { at } else { 0 }
            );
            let calls = [ToolCall::Other { tool: gateway::Tool::Command, script, workdir: String::new() }];
            match loops.take(
                &calls,
                &[ToolResult { call_id: at.to_string(), output }],
                letter == '+',
                letter == '.',
            ) {
                Progress::Fine => {}
                Progress::Warn => news.push((at + 1, Progress::Warn)),
                Progress::Stop => return [news, vec![(at + 1, Progress::Stop)]].concat(),
            }
        }
        news
    }

    #[test]
    fn a_cycle_of_up_to_four_is_warned_once_and_stopped_within_fifteen_steps() {
        assert_eq!(play(&"a".repeat(150)), [(5, Progress::Warn), (8, Progress::Stop)]);
        assert_eq!(play(&"abcd".repeat(40)), [(12, Progress::Warn), (15, Progress::Stop)]);
        assert_eq!(play("aaaaaxbbbbb"), [(5, Progress::Warn), (11, Progress::Stop)]);
        assert_eq!(play("aaaaaxa+aaaa"), [(5, Progress::Warn)]);
    }

    #[test]
    fn editing_and_testing_polling_and_new_results_are_no_loop() {
        for steps in ["+t", "+tt", ".", "#", "a#"] {
            assert_eq!(play(&steps.repeat(50)), []);
        }
    }
}
