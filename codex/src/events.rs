//! The lines of `codex exec --json`. They feed hints and the summary, never the audit.

use serde::Deserialize;

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    ThreadStarted(String),
    /// With its output.
    CommandFailed(String),
    Message(String),
    TurnCompleted,
    TurnFailed(String),
}

/// Only the fields we use.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Raw {
    #[serde(rename = "type")]
    kind: String,
    thread_id: String,
    item: Item,
    error: Failure,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Item {
    #[serde(rename = "type")]
    kind: String,
    exit_code: Option<i32>,
    aggregated_output: String,
    text: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Failure {
    message: String,
}

/// None for anything else: warnings, retries, and whatever a later Codex adds.
pub fn parse_event(line: &[u8]) -> Option<Event> {
    let Raw { kind, thread_id, item, error } = serde_json::from_slice(line).ok()?;
    Some(match (&*kind, &*item.kind) {
        ("thread.started", _) => Event::ThreadStarted(thread_id),
        ("item.completed", "command_execution") if item.exit_code != Some(0) => {
            Event::CommandFailed(item.aggregated_output)
        }
        ("item.completed", "agent_message") => Event::Message(item.text),
        ("turn.completed", _) => Event::TurnCompleted,
        ("turn.failed", _) => Event::TurnFailed(error.message),
        _ => return None,
    })
}
