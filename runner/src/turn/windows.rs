//! Opens and closes the timeline's windows at the gateway's two edges, for the length of one turn.

use std::path::Path;
use std::time::{Duration, SystemTime};

use gateway::ToolCall;
use process::ProcessId;
use protocol::Result;
use timeline::{Call, Occasion};
use tokio::time::Instant;

use super::activity::Activity;
use super::{FromGateway, transcript};
use crate::project::Project;
use crate::secrets::Secrets;
use crate::supervise::Supervisor;
use crate::turn_taking::TurnTaking;

/// Codex reports a command's end a moment before its sandbox has gone. A request waits up to this long for
/// that, so that the time of the model's thinking is not taken for the command's.
const SANDBOX_EXIT: Duration = Duration::from_millis(100);

enum State {
    NoRequestYet,
    /// No command can be running.
    Quiet,
    /// Codex is running a reply's commands. `bystanders` were alive before the first of them.
    Starting {
        bystanders: Vec<ProcessId>,
    },
    /// Codex has gone on, and a command is still alive.
    LeftRunning {
        bystanders: Vec<ProcessId>,
    },
}

pub struct Windows<'a> {
    project: &'a Project,
    supervisor: &'a Supervisor,
    secrets: &'a Secrets,
    turns: &'a TurnTaking,
    heard: FromGateway,
    /// The gateway has been told to end the turn.
    pub is_turn_cut_short: bool,
    state: State,
    /// Whether the latest step is one command in the foreground, with nothing left running before it.
    is_step_alone: bool,
    activity: Activity,
    step_scripts: Vec<String>,
    /// Those of the steps that have left a process running, since the last time that none was.
    live_scripts: Vec<String>,
}

impl<'a> Windows<'a> {
    pub fn new(
        project: &'a Project,
        supervisor: &'a Supervisor,
        secrets: &'a Secrets,
        turns: &'a TurnTaking,
        heard: FromGateway,
    ) -> Self {
        Self {
            project,
            supervisor,
            secrets,
            turns,
            heard,
            is_turn_cut_short: false,
            state: State::NoRequestYet,
            is_step_alone: true,
            activity: Activity::none(),
            step_scripts: Vec::new(),
            live_scripts: Vec::new(),
        }
    }

    pub fn has_seen_a_request(&self) -> bool {
        !matches!(self.state, State::NoRequestYet)
    }

    pub fn is_command_left_running(&self) -> bool {
        matches!(self.state, State::LeftRunning { .. })
    }

    /// What it is when the subagent asks for the check now.
    pub fn occasion_of_check(&self) -> Occasion {
        if self.is_step_alone { Occasion::Asked } else { Occasion::AskedBesideOthers }
    }

    /// Codex has gone on while the check runs, whose window must stay open.
    pub fn after_calls_during_check(&mut self) {
        self.state = match std::mem::replace(&mut self.state, State::Quiet) {
            State::NoRequestYet | State::Quiet => State::Quiet,
            State::Starting { bystanders } | State::LeftRunning { bystanders } => {
                State::LeftRunning { bystanders }
            }
        };
    }

    pub async fn before_calls(&mut self, calls: Vec<ToolCall>, root: &Path) -> Result<()> {
        self.close_if_commands_ended().await?;
        let commands: Vec<&ToolCall> =
            calls.iter().filter(|call| matches!(call, ToolCall::Other { .. })).collect();
        self.is_step_alone = !self.is_command_left_running()
            && matches!(commands[..], [ToolCall::Other { script, .. }] if !script.split_whitespace().any(|word| word == "&"));
        let (earlier, has_commands) =
            (std::mem::replace(&mut self.state, State::Quiet), !commands.is_empty());
        let supervisor = self.supervisor;
        let next_state = async move {
            match earlier {
                State::Starting { bystanders } | State::LeftRunning { bystanders } => {
                    State::Starting { bystanders }
                }
                _ if has_commands => State::Starting { bystanders: supervisor.live_processes().await },
                _ => State::Quiet,
            }
        };
        self.step_scripts.clear();
        for call in &calls {
            if let ToolCall::Other { script, .. } = call {
                self.step_scripts.push(script.clone());
            }
        }
        let actions =
            calls.iter().flat_map(|call| transcript::actions(&self.secrets.redactor, call, root)).collect();
        let calls = calls.into_iter().map(|call| match call {
            ToolCall::Patch { text, .. } => Call::Patch(text),
            ToolCall::Other { script, workdir, .. } => Call::Command { script, workdir },
        });
        let begun;
        (self.state, begun) = tokio::join!(next_state, self.project.begin_calls(calls.collect(), actions));
        begun
    }

    /// Processes that have started since the step began, and are no commands.
    pub fn add_bystanders(&mut self, processes: Vec<ProcessId>) {
        if let State::Starting { bystanders } = &mut self.state {
            bystanders.extend(processes);
        }
    }

    pub async fn after_calls(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.state, State::Quiet) {
            State::NoRequestYet | State::Quiet => self.project.begin_idle().await,
            State::Starting { bystanders } | State::LeftRunning { bystanders } => {
                self.state = State::LeftRunning { bystanders };
                let (give_up, known) = (Instant::now() + SANDBOX_EXIT, self.activity.processes());
                self.close_if_commands_ended().await?;
                let has_new_process =
                    |activity: &Activity| activity.processes().iter().any(|process| !known.contains(process));
                while has_new_process(&self.activity) && Instant::now() < give_up {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                    self.close_if_commands_ended().await?;
                }
                if has_new_process(&self.activity) {
                    self.live_scripts.append(&mut self.step_scripts);
                }
                if self.is_command_left_running() {
                    self.project.leave_running(self.live_scripts.clone()).await?;
                    self.close_if_commands_ended().await?;
                }
                Ok(())
            }
        }
    }

    /// Commands that go now may have been killed with the turn, so their end does not show that they were no servers.
    fn is_turn_ending(&self) -> bool {
        let latest = self.heard.latest();
        let is_last_reply =
            latest.last_words.is_some() || latest.broken.is_some() || latest.overflow.is_some();
        is_last_reply
            || self.is_turn_cut_short
            || self.supervisor.is_ending_its_child()
            || self.supervisor.stop.cause().is_some()
    }

    /// Also notes whether they have been busy.
    pub async fn close_if_commands_ended(&mut self) -> Result<()> {
        let State::LeftRunning { bystanders } = &self.state else { return Ok(()) };
        let mut commands = self.supervisor.live_processes().await;
        commands.retain(|process| !bystanders.contains(process));
        let has_ended = commands.is_empty();
        let seen_alive = (!has_ended).then(SystemTime::now);
        let busy = self.activity.look(commands).await?;
        self.project.note_look(seen_alive, busy.clone(), has_ended && !self.is_turn_ending()).await?;
        if has_ended {
            self.state = State::Quiet;
            self.live_scripts.clear();
            self.project.begin_idle().await?;
        }
        if busy.is_some() { self.turns.note_busy().await } else { Ok(()) }
    }
}
