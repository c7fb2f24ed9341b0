//! Holds a reply's tool calls back until the reply is complete. Codex runs a call the moment it sees
//! it, so this is what lets the owner look at the project first. A reply that is cut short runs nothing.

use bytes::{Bytes, BytesMut};
use serde_json::Value;

use crate::edge::ToolCall;

/// Stands in for the events that are held or dropped, so that Codex does not take the stream for idle.
const STILL_ALIVE: &str = r#"{"type":"response.in_progress"}"#;

#[derive(Default)]
pub struct Hold {
    /// What Codex may see now.
    ready: BytesMut,
    /// Every whole item from the first tool call on.
    held: BytesMut,
    calls: Vec<ToolCall>,
    is_complete: bool,
}

impl Hold {
    /// An event that is neither a whole item nor the reply's last. A whole item repeats all that these say.
    pub fn progress(&mut self, data: &str) {
        if self.calls.is_empty() {
            push_event(&mut self.ready, data);
        } else if self.ready.is_empty() {
            push_event(&mut self.ready, STILL_ALIVE);
        }
    }

    pub fn whole_item(&mut self, data: &str, item: &Value) {
        self.calls.extend(tool_call(item));
        push_event(if self.calls.is_empty() { &mut self.ready } else { &mut self.held }, data);
    }

    pub fn completed(&mut self, data: &str) {
        self.is_complete = true;
        push_event(if self.calls.is_empty() { &mut self.ready } else { &mut self.held }, data);
    }

    pub fn failed(&mut self, data: &str) {
        push_event(&mut self.ready, data);
    }

    pub fn take_ready(&mut self) -> Bytes {
        self.ready.split().freeze()
    }

    /// The calls of a complete reply, and the events that make Codex run them.
    pub fn take_calls(&mut self) -> Option<(Vec<ToolCall>, Bytes)> {
        (self.is_complete && !self.calls.is_empty())
            .then(|| (std::mem::take(&mut self.calls), self.held.split().freeze()))
    }
}

fn push_event(stream: &mut BytesMut, data: &str) {
    for line in data.split('\n') {
        stream.extend_from_slice(b"data: ");
        stream.extend_from_slice(line.as_bytes());
        stream.extend_from_slice(b"\n");
    }
    stream.extend_from_slice(b"\n");
}

/// An item of a kind that we do not know counts as a call, since Codex might act on it.
fn tool_call(item: &Value) -> Option<ToolCall> {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    match item["type"].as_str() {
        Some("message" | "reasoning") => None,
        Some("custom_tool_call") if item["name"] == "apply_patch" => {
            Some(ToolCall::Patch(text(&item["input"]).unwrap_or_default()))
        }
        _ => {
            let arguments: Value =
                serde_json::from_str(item["arguments"].as_str().unwrap_or_default()).unwrap_or_default();
            let script = [&arguments["cmd"], &arguments["chars"], &item["input"]].into_iter().find_map(text);
            Some(ToolCall::Other {
                script: script.unwrap_or_default(),
                workdir: text(&arguments["workdir"]).unwrap_or_default(),
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn reply_with_a_call() -> Hold {
        let mut hold = Hold::default();
        hold.whole_item("thought", &json!({ "type": "reasoning" }));
        hold.whole_item("call", &json!({ "type": "function_call", "arguments": r#"{"cmd":"ls"}"# }));
        hold.progress("delta");
        hold.whole_item("remark", &json!({ "type": "message" }));
        hold
    }

    #[test]
    fn calls_and_what_follows_them_wait_for_the_end_of_the_reply() {
        let mut hold = reply_with_a_call();
        assert_eq!(hold.take_ready(), "data: thought\n\n");
        assert!(hold.take_calls().is_none());
        hold.completed("the\nend");
        let (calls, events) = hold.take_calls().unwrap();
        assert_eq!(calls, [ToolCall::Other { script: "ls".into(), workdir: String::new() }]);
        assert_eq!(events, "data: call\n\ndata: remark\n\ndata: the\ndata: end\n\n");
    }

    #[test]
    fn a_failed_reply_runs_nothing() {
        let mut hold = reply_with_a_call();
        hold.failed("failure");
        assert_eq!(hold.take_ready(), "data: thought\n\ndata: failure\n\n");
        assert!(hold.take_calls().is_none());
    }
}
