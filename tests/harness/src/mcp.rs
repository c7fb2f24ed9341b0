//! A bare MCP client over stdio, which can also send what no real client would.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};

use serde_json::{Value, json};

pub struct Mcp {
    child: Child,
    stdin: Option<ChildStdin>,
    stdout: BufReader<ChildStdout>,
    last_id: u64,
    early: HashMap<u64, Value>,
}

#[derive(Debug)]
pub struct ToolReply {
    pub is_error: bool,
    /// The first item, parsed; null if it is not JSON.
    pub json: Value,
    /// The second item.
    pub text: Option<String>,
    /// Of the first item.
    pub json_bytes: usize,
}

impl ToolReply {
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(!self.is_error, "{}", self.json);
        self.json
    }

    /// The message of an error that must have this code.
    #[track_caller]
    pub fn refused(self, code: &str) -> String {
        assert!(self.is_error && self.json["error"]["code"] == code, "expected {code}, got {}", self.json);
        self.json["error"]["message"].as_str().unwrap().to_owned()
    }
}

impl Mcp {
    /// In a process group of its own, as under Codex. No message is sent.
    pub fn spawn(command: &mut Command) -> Self {
        let mut child =
            command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (stdin, stdout) = (child.stdin.take(), BufReader::new(child.stdout.take().unwrap()));
        Self { child, stdin, stdout, last_id: 0, early: HashMap::new() }
    }

    /// The handshake of 2025-06-18. Returns its result.
    pub fn initialize(&mut self, client: &str) -> Value {
        let params = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": client, "version": "1" } });
        let reply = self.request("initialize", params);
        self.notify("notifications/initialized", json!({}));
        reply["result"].clone()
    }

    pub fn pid(&self) -> i32 {
        self.child.id().cast_signed()
    }

    pub fn write_line(&mut self, line: &[u8]) {
        self.stdin.as_mut().unwrap().write_all(&[line, b"\n"].concat()).unwrap();
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.write_line(
            json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string().as_bytes(),
        );
    }

    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.write_line(
            json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params })
                .to_string()
                .as_bytes(),
        );
        self.last_id
    }

    /// The whole JSON-RPC reply.
    pub fn receive(&mut self, id: u64) -> Value {
        loop {
            if let Some(reply) = self.early.remove(&id) {
                return reply;
            }
            let mut line = String::new();
            assert!(self.stdout.read_line(&mut line).unwrap() > 0, "the server closed its output");
            let message: Value = serde_json::from_str(&line).unwrap();
            self.early.extend(message["id"].as_u64().map(|id| (id, message)));
        }
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.receive(id)
    }

    pub fn begin_call(&mut self, tool: &str, arguments: Value) -> u64 {
        self.send("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    pub fn finish_call(&mut self, id: u64) -> ToolReply {
        let reply = self.receive(id);
        let item = |index: usize| reply["result"]["content"][index]["text"].as_str();
        let first = item(0).unwrap_or_else(|| panic!("no content in {reply}"));
        ToolReply {
            is_error: reply["result"]["isError"] == true,
            json: serde_json::from_str(first).unwrap_or_default(),
            text: item(1).map(str::to_owned),
            json_bytes: first.len(),
        }
    }

    pub fn call(&mut self, tool: &str, arguments: Value) -> ToolReply {
        let id = self.begin_call(tool, arguments);
        self.finish_call(id)
    }

    /// A tool whose only argument is the task.
    pub fn ask(&mut self, tool: &str, task: &str) -> ToolReply {
        self.call(tool, json!({ "task_id": task }))
    }

    /// Returns the new task's id.
    #[track_caller]
    pub fn submit(&mut self, arguments: Value) -> String {
        self.call("implement_task", arguments).ok()["task_id"].as_str().unwrap().to_owned()
    }

    /// The result of a task that must end within one wait.
    #[track_caller]
    pub fn verdict(&mut self, task: &str) -> Value {
        let result = self.ask("get_task_result", task).ok();
        assert!(!matches!(result["status"].as_str(), Some("queued" | "running" | "cancelling")), "{result}");
        result
    }

    /// Submits and waits.
    #[track_caller]
    pub fn delegate(&mut self, arguments: Value) -> Value {
        let task = self.submit(arguments);
        self.verdict(&task)
    }

    /// The task as it is now.
    pub fn peek(&mut self, task: &str) -> Value {
        self.call("get_task_result", json!({ "task_id": task, "wait_seconds": 0 })).ok()
    }

    /// Closes stdin, and waits for the server to exit.
    pub fn close(mut self) -> ExitStatus {
        self.stdin.take();
        self.child.wait().unwrap()
    }
}

impl Drop for Mcp {
    /// Kills the whole group, as Codex does.
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            crate::processes::signal(-self.pid(), nix::sys::signal::Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}
