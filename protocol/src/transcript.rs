//! What a task has done, step by step, and its one form as text.

use serde::{Deserialize, Serialize};

use crate::text::{head, headline};

/// Without [`Detail::Full`]: how much of a message is shown, and how many last lines of a failure's output.
const BRIEF_MESSAGE_BYTES: usize = 600;
const BRIEF_OUTPUT_LINES: usize = 6;

/// One reply of the model that ran tools, or one run of the check, with what was said around it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// What `to_step` takes.
    pub step: u32,
    pub events: Vec<Event>,
    /// The files in the diff that it changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<String>,
    pub cost_usd: f64,
    /// A revert or a rewind has taken out all that it changed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_undone: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Reasoning,
    Message,
    /// Where the next command runs, if not in the project's root.
    Directory,
    Command,
    /// What is typed into a running command.
    Input,
    UnknownTool,
    /// With the paths that it names.
    Patch,
    /// For a command that was left running.
    Wait,
    /// The ends of what a command or the check printed.
    Output,
    RefusedPatch,
    /// Why Codex did not run a call.
    RefusedCall,
    Changed,
    Check,
    /// How the check came out.
    Checked,
    Feedback,
    /// The runner's own message to the subagent.
    Nudge,
}

/// Its text may be the model's or a program's. It is redacted and bounded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub step: u32,
    pub kind: Kind,
    pub text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// For the output of one of several calls: which, counted from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// No reasoning, and output only of what failed.
    Brief,
    Full,
}

impl Event {
    /// Its start on one line, if a brief log shows it.
    pub fn headline(&self, max_bytes: usize) -> Option<String> {
        let one_line = Self { text: headline(&self.text, max_bytes), ..*self };
        Some(head(one_line.lines(Detail::Brief).first()?.trim_start(), max_bytes))
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.kind, Kind::RefusedPatch | Kind::RefusedCall)
            || self.exit_code.is_some_and(|code| code != 0)
    }

    /// Each line of the model's or a program's has a mark in front, so that it cannot pass for one of ours.
    pub fn lines(&self, detail: Detail) -> Vec<String> {
        let is_brief = detail == Detail::Brief;
        let marked = |first: &str, rest: &str, text: &str| -> Vec<String> {
            text.lines()
                .enumerate()
                .map(|(at, line)| format!("{}{line}", if at == 0 { first } else { rest }))
                .collect()
        };
        let said = if is_brief { head(&self.text, BRIEF_MESSAGE_BYTES) } else { self.text.clone() };
        match self.kind {
            Kind::Reasoning if is_brief => Vec::new(),
            Kind::Reasoning => marked("~ ", "~ ", &said),
            Kind::Message => marked("» ", "» ", &said),
            Kind::Command => marked("$ ", "> ", &self.text),
            Kind::Directory => marked("in ", "> ", &self.text),
            Kind::Input => marked("typed: ", "> ", &self.text),
            Kind::UnknownTool => marked("unknown tool: ", "> ", &self.text),
            Kind::Patch => marked("patch ", "> ", &self.text),
            Kind::Wait => vec!["wait for a command".into()],
            Kind::Output if is_brief && !self.has_failed() => Vec::new(),
            Kind::Output | Kind::RefusedPatch | Kind::RefusedCall => {
                let mut lines = marked("  │ ", "  │ ", &self.text);
                if is_brief && self.kind == Kind::Output {
                    lines.drain(..lines.len().saturating_sub(BRIEF_OUTPUT_LINES));
                }
                [vec![format!("  {}", self.result())], lines].concat()
            }
            Kind::Changed => marked("  changed ", "> ", &self.text),
            Kind::Check => marked("check: ", "> ", &self.text),
            Kind::Checked => vec![format!("the check: {}", self.text)],
            Kind::Feedback => marked("feedback: ", "> ", &said),
            Kind::Nudge => marked("told the subagent: ", "> ", &said),
        }
    }

    /// How a call came out, in a few words.
    pub fn result(&self) -> String {
        let call = self.call.map_or(String::new(), |call| format!("call {call}: "));
        match (self.kind, self.exit_code) {
            (Kind::RefusedPatch, _) => format!("{call}the patch was refused"),
            (Kind::RefusedCall, _) => format!("{call}Codex did not run it"),
            (_, Some(code)) => format!("{call}exit {code}"),
            (_, None) => format!("{call}output so far"),
        }
    }
}

/// Puts each step's number in front of its first line.
#[derive(Default)]
pub struct Numbering {
    last_step: u32,
}

impl Numbering {
    pub fn lines(&mut self, event: &Event, detail: Detail) -> Vec<String> {
        let number = |line: String| match std::mem::replace(&mut self.last_step, event.step) {
            last if last == event.step => format!("     {line}"),
            _ => format!("{:>3}  {line}", event.step),
        };
        event.lines(detail).into_iter().map(number).collect()
    }
}

pub fn as_text(steps: &[Step], detail: Detail) -> String {
    let (mut text, mut numbering) = (String::new(), Numbering::default());
    for step in steps {
        for line in step.events.iter().flat_map(|event| numbering.lines(event, detail)) {
            text.extend([&line, "\n"]);
        }
        if step.is_undone {
            text.push_str("     undone\n");
        }
        if detail == Detail::Full && step.cost_usd > 0.0 {
            text.extend(["     cost ", &crate::money(Some(step.cost_usd)), "\n"]);
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_headline_does_not_hide_the_later_lines_of_a_command() {
        let event =
            Event { step: 1, kind: Kind::Command, text: "cd src\nrm a".into(), exit_code: None, call: None };
        assert_eq!([99, 8].map(|bytes| event.headline(bytes).unwrap()), ["$ cd src ↵ rm a", "$ cd src…"]);
    }
}
