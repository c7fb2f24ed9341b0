//! The other delegation servers: how each is installed, started and called.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use harness::{Mcp, World, eventually, files, processes, tools};
use serde_json::{Value, json};

use crate::timing::timed;

/// What a fake Codex says last, and so what a right result holds.
pub const LAST_WORDS: &str = "The fake subagent has finished.";

/// The output of a `codex exec --json` whose turn went well.
pub fn finished_turn() -> String {
    let message = json!({ "id": "item_0", "type": "agent_message", "text": LAST_WORDS });
    format!(
        "{}\n{}",
        json!({ "type": "item.completed", "item": message }),
        json!({ "type": "turn.completed" })
    )
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    Subtask,
    Swarm,
    /// Its one call blocks until the task ends.
    Blocking,
}

impl Peer {
    pub const ALL: [Self; 3] = [Self::Subtask, Self::Swarm, Self::Blocking];

    /// Of both the package and its program.
    pub fn name(self) -> &'static str {
        match self {
            Self::Subtask => "subtask-mcp",
            Self::Swarm => "codex-mcp-swarm",
            Self::Blocking => "codex-mcp-server",
        }
    }

    pub fn version(self) -> &'static str {
        match self {
            Self::Subtask => "0.5.0",
            Self::Swarm => "1.11.1",
            Self::Blocking => "1.4.10",
        }
    }

    pub fn submit_tool(self) -> &'static str {
        match self {
            Self::Subtask => "start",
            Self::Swarm => "codex_async",
            Self::Blocking => "codex",
        }
    }

    fn install(self) -> PathBuf {
        let (name, version) = (self.name(), self.version());
        let dir = format!("{name}-{version}");
        let programs = match self {
            Self::Subtask | Self::Swarm => {
                tools::pip(&dir, name, &[&format!("{name}=={version}")]).join("bin")
            }
            Self::Blocking => {
                tools::npm(&dir, name, &[&format!("{name}@{version}")]).join("node_modules/.bin")
            }
        };
        programs.join(name)
    }

    /// The server, with all its files inside the world.
    pub fn command(self, world: &World) -> Command {
        let mut command = world.command(self.install());
        if self == Self::Swarm {
            command.arg("--skip-git-repo-check");
            for name in ["CODEX_SWARM_LOG", "CODEX_SWARM_TASK_DIR", "CODEX_SWARM_WORKTREE_DIR"] {
                command.env(name, world.home.join(name));
            }
        }
        command.stderr(fs::File::create(world.root.join(format!("{}.log", self.name()))).unwrap());
        command
    }

    pub fn start(self, world: &World) -> Server {
        let mut mcp = Mcp::spawn(&mut self.command(world));
        mcp.initialize("bench");
        Server { peer: self, mcp, project: world.project.clone() }
    }
}

pub struct Server {
    pub peer: Peer,
    pub mcp: Mcp,
    project: PathBuf,
}

impl Server {
    pub fn call(&mut self, tool: &str, arguments: Value) -> (Duration, String) {
        let (time, reply) =
            timed(|| self.mcp.request("tools/call", json!({ "name": tool, "arguments": arguments })));
        let text =
            reply["result"]["content"][0]["text"].as_str().filter(|_| reply["result"]["isError"] != true);
        (time, text.unwrap_or_else(|| panic!("{} answered {reply}", self.peer.name())).to_owned())
    }

    /// The task's id, or the blocking peer's result.
    fn submit(&mut self) -> String {
        let (task, dir, sandbox) = ("Do the work.", &self.project, "workspace-write");
        let arguments = match self.peer {
            Peer::Subtask => json!({ "task": task, "cwd": dir, "engine": "codex" }),
            Peer::Swarm => json!({ "prompt": task, "cwd": dir, "sandbox": sandbox }),
            Peer::Blocking => json!({ "prompt": task, "workingDirectory": dir, "sandbox": sandbox }),
        };
        let (_, reply) = self.call(self.peer.submit_tool(), arguments);
        if self.peer == Peer::Blocking {
            return reply;
        }
        let before = reply.split_once(" started").unwrap_or_else(|| panic!("no task started: {reply}")).0;
        before.rsplit(' ').next().unwrap().to_owned()
    }

    fn wait(&mut self, submitted: &str) {
        let result = match self.peer {
            Peer::Subtask => self.call("wait", json!({ "ids": [submitted], "timeout": 60 })).1,
            Peer::Swarm => self.call("codex_wait", json!({ "task_ids": [submitted] })).1,
            Peer::Blocking => submitted.to_owned(),
        };
        assert!(result.contains(LAST_WORDS), "{} answered {result}", self.peer.name());
    }

    /// Submits a task, and waits for its result.
    pub fn delegate(&mut self) {
        let submitted = self.submit();
        self.wait(&submitted);
    }
}

/// subtask-mcp with one task that runs until it is finished, or its world is gone.
pub struct BusySubtask {
    pub server: Server,
    pub task: String,
    world: World,
}

impl BusySubtask {
    pub fn start() -> Self {
        let world = World::new(Vec::new());
        let running = world.root.join("running");
        let script = format!(
            "#!/bin/sh\n: > '{0}'\nwhile [ -e '{0}' ]; do sleep 1; done\necho '{1}'\n",
            running.display(),
            finished_turn()
        );
        files::write_program(world.bin.join("codex"), script);
        let mut server = Peer::Subtask.start(&world);
        let task = server.submit();
        eventually("subtask-mcp started its Codex", || running.exists());
        Self { server, task, world }
    }

    pub fn worker_pid(&self) -> i32 {
        processes::mentioning(&format!("subtask.worker {}", self.task))[0]
    }

    pub fn finish(mut self) {
        fs::remove_file(self.world.root.join("running")).unwrap();
        self.server.wait(&self.task);
    }
}
