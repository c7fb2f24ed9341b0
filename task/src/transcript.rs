//! The transcript of a task, as a pure function of its journal.

use protocol::transcript::{Event, Kind, Step};
use protocol::{Activity, round_usd, wire_name};

use crate::entry::{CallResult, Entry, Line};
use crate::state::Spending;

/// How a journal's step spells its actions.
pub const COMMAND: &str = "$ ";
pub const DIRECTORY: &str = "in ";
pub const INPUT: &str = "typed: ";
pub const UNKNOWN_TOOL: &str = "unknown tool: ";
pub const PATCH: &str = "patch ";
pub const CHECK: &str = "check: ";

/// Turns entries into events, one entry at a time.
#[derive(Default)]
pub struct Transcriber {
    is_format_1: bool,
    /// The latest step that has begun, and that of the latest event.
    begun: u32,
    current: u32,
}

impl Transcriber {
    pub fn events_of(&mut self, entry: &Entry) -> Vec<Event> {
        match entry {
            Entry::Begun { format, .. } => self.is_format_1 = *format == 1,
            Entry::Step { number, .. } => self.begun = *number,
            _ => {}
        }
        let leads_to_a_step = matches!(entry, Entry::Said { has_calls: true, .. });
        self.current = self.current.max(self.begun + u32::from(leads_to_a_step)).max(1);
        let event = |kind, text: &str| Event {
            step: self.current,
            kind,
            text: text.trim_end().to_owned(),
            exit_code: None,
            call: None,
        };

        let mut events = match entry {
            Entry::Said { reasoning, message, .. } => {
                vec![event(Kind::Reasoning, reasoning), event(Kind::Message, message)]
            }
            Entry::Step { actions, .. } => {
                actions.iter().map(|action| kind_of(action)).map(|(kind, text)| event(kind, text)).collect()
            }
            Entry::Results(results) => {
                let of_result = |result: &CallResult| Event {
                    exit_code: result.exit_code,
                    call: result.call,
                    ..event(kind_of_result(result), &result.output)
                };
                results.iter().map(of_result).collect()
            }
            Entry::Changed { paths, .. } => vec![event(Kind::Changed, &paths.join(", "))],
            Entry::Checked(check) => vec![
                event(Kind::Checked, &wire_name(&check.status)),
                Event { exit_code: check.exit_code, ..event(Kind::Output, &check.output_tail) },
            ],
            Entry::Feedback(feedback) => vec![event(Kind::Feedback, &feedback.message)],
            Entry::Steered(message) | Entry::Nudged(message) => vec![event(Kind::Nudge, message)],
            Entry::RepairRound => vec![event(Kind::Nudge, "The check failed. Fix the cause.")],
            // Format 1 recorded a whole task as one step.
            Entry::Activity(Activity::Command(command)) if self.is_format_1 => {
                vec![event(Kind::Command, command)]
            }
            Entry::Activity(Activity::Message(message)) if self.is_format_1 => {
                vec![event(Kind::Message, message)]
            }
            Entry::Finished { .. } => vec![event(Kind::Changed, &changed_by(entry).join(", "))],
            _ => Vec::new(),
        };
        events.retain(|event| !event.text.is_empty() || event.exit_code.is_some());
        events
    }
}

fn kind_of(action: &str) -> (Kind, &str) {
    let kinds = [
        (COMMAND, Kind::Command),
        (DIRECTORY, Kind::Directory),
        (INPUT, Kind::Input),
        (UNKNOWN_TOOL, Kind::UnknownTool),
        (PATCH, Kind::Patch),
        (CHECK, Kind::Check),
    ];
    let found = kinds.into_iter().find_map(|(mark, kind)| Some((kind, action.strip_prefix(mark)?)));
    found.unwrap_or((Kind::Wait, action))
}

fn kind_of_result(result: &CallResult) -> Kind {
    match result {
        CallResult { is_refused_patch: true, .. } => Kind::RefusedPatch,
        CallResult { is_refused_call: true, .. } => Kind::RefusedCall,
        _ => Kind::Output,
    }
}

fn changed_by(entry: &Entry) -> Vec<String> {
    match entry {
        Entry::Changed { paths, .. } => paths.clone(),
        Entry::Finished { outcome, .. } => {
            outcome.changed_files.iter().map(|file| file.path.clone()).collect()
        }
        _ => Vec::new(),
    }
}

pub fn steps(lines: Vec<Line>) -> Vec<Step> {
    let (mut steps, mut transcriber) = (Vec::<Step>::new(), Transcriber::default());
    // A reply is charged before its events come.
    let mut unplaced = Spending::default();
    for Line { entry, .. } in lines {
        if let Entry::Charged(charge) = entry {
            unplaced.charge(charge);
        }
        let events = transcriber.events_of(&entry);
        let Some(number) = events.first().map(|event| event.step) else { continue };
        if steps.last().is_none_or(|last| last.step != number) {
            steps.push(Step { step: number, ..Step::default() });
        }
        if let Some(step) = steps.last_mut() {
            step.events.extend(events);
            step.changed.extend(changed_by(&entry));
            step.cost_usd = round_usd(step.cost_usd + unplaced.cost_usd.take().unwrap_or_default());
        }
    }
    steps
}
