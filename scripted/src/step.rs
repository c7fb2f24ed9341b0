//! What the model does in answer to one request.

use std::time::Duration;

use serde_json::{Value, json};

use crate::Gate;

/// More than Codex allows, so that a command gets the longest wait there is.
const SHELL_YIELD_MS: u64 = 3_600_000;

/// One reply. Build it with a constructor, then adjust it with the modifiers.
#[derive(Clone, Debug)]
#[must_use]
pub struct Step {
    pub(crate) kind: Kind,
    pub(crate) items: Vec<Item>,
    pub(crate) usage: Option<Usage>,
    pub(crate) cut: bool,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) held_until: Option<Gate>,
    pub(crate) queued_until: Option<Gate>,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    /// A well-formed stream of the step's items.
    Items,
    Raw(Vec<Value>),
    Error {
        status: u16,
        message: String,
    },
}

#[derive(Clone, Debug)]
pub(crate) enum Item {
    Reasoning(String),
    Message { delta: String, count: usize, pause: Duration },
    Function { namespace: Option<String>, name: String, arguments: String },
    Custom { name: &'static str, input: String },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    pub input: u64,
    pub cached: u64,
    pub output: u64,
}

impl Step {
    fn new(kind: Kind) -> Self {
        Self {
            kind,
            items: Vec::new(),
            usage: Some(Usage { input: 100, cached: 40, output: 10 }),
            cut: false,
            headers: Vec::new(),
            held_until: None,
            queued_until: None,
        }
    }

    fn item(item: Item) -> Self {
        Self { items: vec![item], ..Self::new(Kind::Items) }
    }

    /// An assistant message. Alone in a reply, it ends the turn.
    pub fn say(text: impl Into<String>) -> Self {
        Self::deltas(1, Duration::ZERO, text)
    }

    /// A message streamed as `count` deltas of `text`, each its own write and followed by `pause`.
    pub fn deltas(count: usize, pause: Duration, text: impl Into<String>) -> Self {
        Self::item(Item::Message { delta: text.into(), count, pause })
    }

    /// Runs a shell command to its end. Codex waits 30 s at most, then leaves it running and goes on.
    pub fn shell(cmd: impl Into<String>) -> Self {
        Self::shell_with(cmd, Value::Null)
    }

    /// Like [`Step::shell`], with the fields of `extra_args` added to the call or replacing its own.
    pub fn shell_with(cmd: impl Into<String>, extra_args: Value) -> Self {
        let mut arguments = json!({ "cmd": cmd.into(), "yield_time_ms": SHELL_YIELD_MS });
        if let (Some(arguments), Value::Object(extra)) = (arguments.as_object_mut(), extra_args) {
            arguments.extend(extra);
        }
        Self::call("exec_command", arguments)
    }

    pub(crate) fn use_shell(&mut self, shell: &str) {
        for item in &mut self.items {
            if let Item::Function { name, arguments, .. } = item
                && name == "exec_command"
            {
                arguments.insert_str(1, &format!("\"shell\":{},", json!(shell)));
            }
        }
    }

    /// Calls any function tool, such as `write_stdin`.
    pub fn call(name: impl Into<String>, arguments: Value) -> Self {
        Self::call_with_text(name, arguments.to_string())
    }

    /// Like [`Step::call`], with arguments that need not be JSON.
    pub fn call_with_text(name: impl Into<String>, arguments: impl Into<String>) -> Self {
        Self::item(Item::Function { namespace: None, name: name.into(), arguments: arguments.into() })
    }

    /// Calls an MCP tool directly.
    pub fn mcp(server: &str, tool: impl Into<String>, arguments: Value) -> Self {
        let arguments = arguments.to_string();
        Self::item(Item::Function { namespace: Some(format!("mcp__{server}")), name: tool.into(), arguments })
    }

    /// Applies a whole patch, from `*** Begin Patch` to `*** End Patch`.
    pub fn patch(text: impl Into<String>) -> Self {
        Self::item(Item::Custom { name: "apply_patch", input: text.into() })
    }

    /// A patch that creates one file. Codex ends every line of it with a newline.
    pub fn add_file(path: impl AsRef<str>, content: impl AsRef<str>) -> Self {
        let lines: String = content.as_ref().lines().flat_map(|line| ["+", line, "\n"]).collect();
        Self::patch(format!("*** Begin Patch\n*** Add File: {}\n{lines}*** End Patch\n", path.as_ref()))
    }

    /// Runs a script in Codex's code mode.
    pub fn code(script: impl Into<String>) -> Self {
        Self::item(Item::Custom { name: "exec", input: script.into() })
    }

    /// An HTTP error in DeepSeek's envelope.
    pub fn status(status: u16, message: impl Into<String>) -> Self {
        Self::new(Kind::Error { status, message: message.into() })
    }

    /// Exactly these events, with nothing added.
    pub fn events(events: Vec<Value>) -> Self {
        Self::new(Kind::Raw(events))
    }

    /// A request that never leaves DeepSeek's queue: SSE comments for ever.
    pub fn keep_alives() -> Self {
        Self::new(Kind::Items).queued_until(&Gate::new())
    }

    /// Never sends the response headers.
    pub fn hang() -> Self {
        Self::new(Kind::Items).after(&Gate::new())
    }

    /// Adds the output items of `other` to this reply, as parallel calls. Its modifiers are not taken.
    pub fn and(mut self, other: Step) -> Self {
        self.items.extend(other.items);
        self
    }

    /// Opens the reply with reasoning, which later requests must send back.
    pub fn thinking(mut self, text: impl Into<String>) -> Self {
        self.items.insert(0, Item::Reasoning(text.into()));
        self
    }

    /// Replaces the default usage of 100 input, 40 cached and 10 output tokens.
    pub fn usage(self, input: u64, cached: u64, output: u64) -> Self {
        Self { usage: Some(Usage { input, cached, output }), ..self }
    }

    pub fn no_usage(self) -> Self {
        Self { usage: None, ..self }
    }

    /// Closes the stream before the terminal event.
    pub fn cut(self) -> Self {
        Self { cut: true, ..self }
    }

    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Holds the whole reply, headers included, until the gate opens.
    pub fn after(self, gate: &Gate) -> Self {
        Self { held_until: Some(gate.clone()), ..self }
    }

    /// Sends keep-alive comments until the gate opens. An HTTP error has no stream and is just held.
    pub fn queued_until(self, gate: &Gate) -> Self {
        Self { queued_until: Some(gate.clone()), ..self }
    }
}
