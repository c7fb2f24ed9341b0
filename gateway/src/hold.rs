//! Holds a reply's tool calls back until the reply is complete. Codex runs a call the moment it sees
//! it, so this is what lets the owner look at the project first. A reply that is cut short runs nothing.
//!
//! Its reasoning and messages wait for its end too. Codex would keep them from a reply that is cut, and retry with
//! reasoning that leads to nothing, which providers refuse.

use std::io;

use bytes::{Bytes, BytesMut};
use serde_json::Value;

use crate::edge::{Tool, ToolCall};
use crate::patch_call::PATCH_TOOL_NAME;
use crate::shell_call::{Shells, through_login_shell};

/// Stands in for the events that are held or dropped, so that Codex does not take the stream for idle.
const STILL_ALIVE: &str = r#"{"type":"response.in_progress"}"#;

#[derive(Default)]
pub struct Hold {
    /// What Codex may see now.
    ready: BytesMut,
    /// The whole items before the first tool call, which Codex may see once the reply is complete.
    before_calls: BytesMut,
    /// Every whole item from the first tool call on.
    held: Vec<String>,
    is_complete: bool,
}

impl Hold {
    /// An event that is neither a whole item nor the reply's last. A whole item repeats all that these say.
    pub fn progress(&mut self, data: &str) {
        if self.held.is_empty() {
            push_event(&mut self.ready, data);
        } else if self.ready.is_empty() {
            push_event(&mut self.ready, STILL_ALIVE);
        }
    }

    pub fn whole_item(&mut self, data: &str, item: &Value) {
        if self.held.is_empty() && tool_call(item).is_none() {
            push_event(&mut self.before_calls, data);
        } else {
            self.held.push(data.to_owned());
        }
    }

    pub fn completed(&mut self, data: &str) {
        self.is_complete = true;
        if self.held.is_empty() {
            push_event(&mut self.before_calls, data)
        } else {
            self.held.push(data.to_owned())
        }
    }

    pub fn failed(&mut self, data: &str) {
        push_event(&mut self.ready, data);
    }

    pub fn has_calls(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn take_ready(&mut self) -> Bytes {
        if self.ready.is_empty() && self.is_complete {
            return self.before_calls.split().freeze();
        }
        self.ready.split().freeze()
    }

    /// The held events, once the reply is complete.
    pub fn take_held(&mut self) -> Option<Vec<String>> {
        (self.is_complete && !self.held.is_empty()).then(|| std::mem::take(&mut self.held))
    }
}

/// The calls among held events, and the stream that makes Codex run them. `restore` may change a call, and says if it has.
pub fn release(
    held: Vec<String>,
    shells: Shells,
    mut restore: impl FnMut(&mut Value) -> io::Result<bool>,
) -> io::Result<(Vec<ToolCall>, Bytes)> {
    let (mut calls, mut stream) = (Vec::new(), BytesMut::new());
    for mut data in held {
        let mut event: Value = serde_json::from_str(&data)?;
        if event["type"] == "response.output_item.done" && tool_call(&event["item"]).is_some() {
            let is_restored = restore(&mut event["item"])?;
            calls.extend(tool_call(&event["item"]));
            if (shells == Shells::OnlyTheLoginShell && through_login_shell(&mut event["item"])) || is_restored
            {
                data = event.to_string();
            }
        }
        push_event(&mut stream, &data);
    }
    Ok((calls, stream.freeze()))
}

pub fn sign_of_life() -> Bytes {
    let mut event = BytesMut::new();
    push_event(&mut event, STILL_ALIVE);
    event.freeze()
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
        Some("custom_tool_call") if item["name"] == PATCH_TOOL_NAME => Some(ToolCall::Patch {
            id: text(&item["call_id"]).unwrap_or_default(),
            text: text(&item["input"]).unwrap_or_default(),
        }),
        _ => {
            let arguments: Value =
                serde_json::from_str(item["arguments"].as_str().unwrap_or_default()).unwrap_or_default();
            let script = [&arguments["cmd"], &arguments["chars"], &item["input"]].into_iter().find_map(text);
            let tool = match item["name"].as_str().unwrap_or_default() {
                "exec_command" => Tool::Command,
                "write_stdin" => Tool::Input,
                name => Tool::Unknown(name.into()),
            };
            Some(ToolCall::Other {
                tool,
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
    fn whole_items_wait_for_the_end_of_the_reply_and_calls_for_the_owner() {
        let mut hold = reply_with_a_call();
        assert_eq!(hold.take_ready(), sign_of_life());
        assert!(hold.take_ready().is_empty() && hold.take_held().is_none());
        hold.completed("end");
        assert_eq!(hold.take_ready(), "data: thought\n\n");
        assert_eq!(hold.take_held().unwrap(), ["call", "remark", "end"]);
    }

    #[test]
    fn codex_and_the_owner_both_get_a_call_as_it_is_restored() {
        let event = |input| json!({ "type": "response.output_item.done", "item": { "type": "custom_tool_call", "name": "apply_patch", "input": input } });
        let restore = |item: &mut Value| Ok(std::mem::replace(&mut item["input"], json!("value")) != "value");
        let (calls, stream) =
            release(vec![event("placeholder").to_string(), "{\n}".into()], Shells::Any, restore).unwrap();
        assert_eq!(calls, [ToolCall::Patch { id: String::new(), text: "value".into() }]);
        assert_eq!(stream, format!("data: {}\n\ndata: {{\ndata: }}\n\n", event("value")));
    }

    #[test]
    fn a_failed_reply_runs_nothing_and_leaves_no_item() {
        let mut hold = reply_with_a_call();
        assert_eq!(hold.take_ready(), sign_of_life());
        hold.failed("failure");
        assert_eq!(hold.take_ready(), "data: failure\n\n");
        assert!(hold.take_ready().is_empty() && hold.take_held().is_none());
    }
}
