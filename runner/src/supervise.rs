//! Runs one child of the task at a time, and leaves nothing of it alive.

use std::io;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use protocol::TaskId;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep_until, timeout};

use crate::journal::{Ending, Entry, Journal};
use crate::process::ProcessTree;
use crate::stop::Stop;

const HEARTBEAT: Duration = Duration::from_secs(1);

/// How long Codex gets to save its conversation and tidy up before it is killed.
const GRACE: Duration = Duration::from_millis(500);

/// How long to wait for the end of a dead child's output, which a process we missed could hold open.
const DRAIN: Duration = Duration::from_secs(2);

pub enum Exit {
    Exited(ExitStatus),
    TimedOut,
    Stopped(Ending),
}

pub struct Supervisor {
    pub journal: Arc<Journal>,
    pub stop: Arc<Stop>,
    processes: Mutex<ProcessTree>,
}

impl Supervisor {
    pub fn new(task: TaskId, journal: Arc<Journal>, stop: Arc<Stop>) -> Self {
        Self { journal, stop, processes: Mutex::new(ProcessTree::new(task)) }
    }

    /// Shows that the runner lives, and keeps the journal's list of processes fresh. Never returns.
    pub async fn beat(&self) -> std::convert::Infallible {
        tokio::select! {
            ending = self.stop.requested() => if ending == Ending::Cancelled {
                self.journal.append(Entry::Cancelling);
            },
            never = self.beat_only() => return never,
        }
        self.beat_only().await
    }

    async fn beat_only(&self) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            self.look_for_processes();
            self.journal.append(Entry::Heartbeat);
        }
    }

    pub fn look_for_processes(&self) {
        let mut processes = self.processes();
        if processes.refresh() {
            self.journal.append(Entry::Processes(processes.members()));
        }
    }

    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        let child = command.spawn()?;
        let mut processes = self.processes();
        processes.adopt(child.id().ok_or(io::ErrorKind::NotFound)?);
        processes.refresh();
        self.journal.append(Entry::Processes(processes.members()));
        Ok(child)
    }

    /// Drives `output` until the child exits, the deadline passes or the task is stopped; then ends
    /// the whole tree and lets `output` read what is left.
    pub async fn wait(&self, mut child: Child, deadline: Instant, output: impl Future<Output = ()>) -> Exit {
        let mut output = std::pin::pin!(futures_util::FutureExt::fuse(output));
        let exit = loop {
            tokio::select! {
                biased;
                ending = self.stop.requested() => break Exit::Stopped(ending),
                Ok(status) = child.wait() => break Exit::Exited(status),
                () = sleep_until(deadline) => break Exit::TimedOut,
                () = &mut output => {}
            }
        };
        if let Some(pid) = child.id() {
            // Parent links are lost once Codex exits, so look first.
            self.look_for_processes();
            let _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGINT);
            let _ = timeout(GRACE, child.wait()).await;
        }
        self.end_processes();
        if !futures_util::future::FusedFuture::is_terminated(&*output) {
            let _ = timeout(DRAIN, output).await;
        }
        exit
    }

    pub fn end_processes(&self) {
        let survivors = self.processes().end();
        if !survivors.is_empty() {
            self.journal.note(survivors_note(&survivors));
        }
    }

    fn processes(&self) -> MutexGuard<'_, ProcessTree> {
        self.processes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn survivors_note(pids: &[i32]) -> String {
    format!("Processes {pids:?} could not be killed, and may still change files.")
}

/// Reads to the end, keeping the last `keep` bytes and not many more.
pub async fn read_tail(mut source: impl tokio::io::AsyncRead + Unpin, tail: &mut Vec<u8>, keep: usize) {
    loop {
        tail.drain(..if tail.len() > keep + keep / 2 { tail.len() - keep } else { 0 });
        tail.reserve(4096);
        if !tokio::io::AsyncReadExt::read_buf(&mut source, tail).await.is_ok_and(|bytes| bytes > 0) {
            return;
        }
    }
}
