//! Wakes the Codex that asked for a task, once, if the task ends and nobody collects its result.

use std::fs;
use std::io;
use std::time::Duration;

use codex::{Codex, Environment};
use protocol::calls::Caller;
use protocol::{OrLog, Status, create_private_dir, wire_name};
use serde::{Deserialize, Serialize};

use crate::run_dir::RunDir;

/// In this time a planner that is waiting, or is between two waits, collects the result.
const GRACE: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(30);

/// It is stored, so that a runner which takes over from a dead one can send it. It holds no secret.
#[derive(Serialize, Deserialize)]
pub struct WakeUp {
    thread: String,
    codex: Codex,
    environment: Environment,
}

impl WakeUp {
    /// `None` unless the caller is a Codex that has named its conversation.
    pub fn of(caller: &Caller, codex: &Codex) -> Option<Self> {
        let thread = caller.thread.clone()?;
        let kept = ["HOME", "PATH", "CODEX_HOME"].into_iter();
        let environment = kept.filter_map(|name| Some((name.into(), caller.var(name)?.into()))).collect();
        Some(Self { thread, codex: codex.clone(), environment })
    }

    /// This blocks.
    pub fn order(&self, run: &RunDir) -> io::Result<()> {
        create_private_dir(run.path())?;
        protocol::text::write_private(&run.wake_up(), &serde_json::to_vec(self)?)
    }

    /// Whoever removes the order has it. This blocks.
    pub fn take(run: &RunDir) -> Option<Self> {
        let order = fs::read(run.wake_up()).ok()?;
        fs::remove_file(run.wake_up()).ok()?;
        serde_json::from_slice(&order).or_log("read the order to wake")
    }

    /// The message has the user's authority, so it holds nothing but the id and the status.
    pub async fn send_unless_collected(run: RunDir, status: Status) {
        let task = run.task_id();
        let take = tokio::task::spawn_blocking(move || {
            run.wake_up().exists().then(|| std::thread::sleep(GRACE))?;
            Self::take(&run)
        });
        let Ok(Some(Self { thread, codex, environment })) = take.await else { return };
        let message = format!(
            "DeepSeek task {task} has ended: {}. Call get_task_result to review it.",
            wire_name(&status)
        );
        let mut command = codex.command(&environment);
        command
            .args(["queue", "--thread", &thread, "--message", &message])
            .stdout(std::process::Stdio::null());
        // What Codex complains of goes to the task's log.
        let sent = tokio::time::timeout(PATIENCE, command.status()).await;
        sent.unwrap_or_else(|late| Err(late.into())).or_log("wake the calling Codex");
    }
}
