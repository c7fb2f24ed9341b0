//! Runs one child of the task at a time, and leaves nothing of it alive.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::FusedFuture;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use process::{ProcessId, ProcessTree};
use protocol::{Context, OrLog, Result, TaskId, blocking};
use task::Ending;
use task::journal::{Entry, Journal};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep_until, timeout};

use crate::stop::Stop;

const HEARTBEAT: Duration = Duration::from_secs(1);

/// How long Codex or the check gets to tidy up before it is killed.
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
    processes: Arc<Mutex<ProcessTree>>,
    /// False if its processes are only a part of the task's.
    records_processes: bool,
    /// The processes that only hold a sandbox up. Interrupting one would kill what runs inside at once.
    launcher: OnceLock<Vec<ProcessId>>,
    is_ending_its_child: Cell<bool>,
    /// The processes of a turn's sandboxes, which write nothing unless Codex asks.
    idle: RefCell<Vec<ProcessId>>,
}

impl Supervisor {
    pub fn new(task: TaskId, journal: Arc<Journal>, stop: Arc<Stop>) -> Self {
        Self {
            journal,
            stop,
            processes: Arc::new(Mutex::new(ProcessTree::new(task))),
            records_processes: true,
            launcher: OnceLock::new(),
            is_ending_its_child: Cell::default(),
            idle: RefCell::default(),
        }
    }

    /// A supervisor of the check's processes alone, which leaves the subagent's alive.
    pub fn for_check(&self, task: TaskId) -> Self {
        Self {
            processes: Arc::new(Mutex::new(ProcessTree::of_check(task))),
            records_processes: false,
            ..Self::new(task, Arc::clone(&self.journal), Arc::clone(&self.stop))
        }
    }

    /// To be called while the child's sandbox waits to run its program. Returns the process that will do so.
    pub async fn note_launcher(&self) -> Option<ProcessId> {
        let mut processes = self.live_processes().await;
        processes.sort_by_key(|process| (process.started, process.pid));
        let newest = processes.pop();
        self.launcher.get_or_init(|| processes);
        newest
    }

    /// If the child exits by itself, these are only frozen, since a sandbox that goes down takes a core from the checkpoint.
    pub fn expect_idle(&self, processes: &[ProcessId]) {
        self.idle.borrow_mut().extend(processes);
    }

    pub fn is_ending_its_child(&self) -> bool {
        self.is_ending_its_child.get()
    }

    fn recorder(&self) -> Option<Arc<Journal>> {
        self.records_processes.then(|| Arc::clone(&self.journal))
    }

    /// Shows that the runner lives, and keeps the journal's list of processes fresh. Never returns.
    pub async fn beat(&self) -> Infallible {
        let report_cancel = async {
            if self.stop.requested().await == Ending::Cancelled {
                self.journal.append(Entry::Cancelling);
            }
        };
        let beat = async {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                self.live_processes().await;
                self.journal.append(Entry::Heartbeat);
            }
        };
        tokio::join!(report_cancel, beat).1
    }

    /// Looks for the task's processes, and records any new ones.
    pub async fn live_processes(&self) -> Vec<ProcessId> {
        let journal = self.recorder();
        self.with_processes(move |processes| {
            if processes.refresh()
                && let Some(journal) = journal
            {
                journal.append(Entry::Processes(processes.members()));
            }
            processes.members()
        })
        .await
    }

    /// A child and all that it has started, oldest first.
    pub async fn family_of(&self, child: Option<u32>) -> Vec<ProcessId> {
        let Some(pid) = child else { return Vec::new() };
        self.live_processes().await;
        self.with_processes(move |processes| processes.family_of(pid)).await
    }

    pub async fn spawn(&self, mut command: Command, what: &'static str) -> Result<Child> {
        let (journal, processes) = (self.recorder(), Arc::clone(&self.processes));
        blocking(move || {
            let child = command.spawn().context(format_args!("start {what}"))?;
            let mut processes = processes.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(pid) = child.id() {
                processes.adopt(pid);
            }
            if let Some(journal) = journal {
                processes.refresh();
                journal.append(Entry::Processes(processes.members()));
            }
            Ok(child)
        })
        .await
    }

    /// Drives `output` until the child exits, the deadline passes or the task is stopped; then ends
    /// the whole tree and lets `output` read what is left.
    pub async fn wait(
        &self,
        mut child: Child,
        deadline: &Cell<Instant>,
        output: impl Future<Output = ()>,
    ) -> Exit {
        let mut output = std::pin::pin!(output.fuse());
        self.is_ending_its_child.set(false);
        let exit = loop {
            tokio::select! {
                biased;
                ending = self.stop.requested() => break Exit::Stopped(ending),
                Ok(status) = child.wait() => break Exit::Exited(status),
                // It may be moved meanwhile.
                () = sleep_until(deadline.get().min(Instant::now() + HEARTBEAT)) => if deadline.get() <= Instant::now() { break Exit::TimedOut },
                () = &mut output => {}
            }
        };
        self.is_ending_its_child.set(true);
        if let Some(pid) = child.id() {
            // Parent links are lost once Codex exits, so look first.
            let processes = self.live_processes().await;
            // As after Ctrl-C in a terminal, `make` then removes a half-written target.
            let interrupted = match self.launcher.get() {
                Some(launcher) => {
                    processes.iter().filter(|it| !launcher.contains(it)).map(|it| it.pid).collect()
                }
                None => vec![pid.cast_signed()],
            };
            for pid in interrupted {
                kill(Pid::from_raw(pid), Signal::SIGINT).or_log("interrupt the child");
            }
            timeout(GRACE, child.wait()).await.or_log("wait for the interrupted child");
        }
        let mut idle = self.idle.take();
        if !matches!(&exit, Exit::Exited(status) if status.success()) {
            idle.clear();
        }
        note_survivors(&self.journal, &self.with_processes(move |tree| tree.end_but_freeze(&idle)).await);
        if !output.is_terminated() {
            timeout(DRAIN, output).await.or_log("read the end of the child's output");
        }
        exit
    }

    /// Kills the sandbox that the last turn has left frozen.
    pub async fn kill_frozen(&self) {
        self.with_processes(ProcessTree::kill_frozen).await;
    }

    pub async fn end_processes(&self) {
        note_survivors(&self.journal, &self.with_processes(ProcessTree::end).await);
    }

    /// Reading the process table blocks, so `work` runs on another thread.
    async fn with_processes<T: Default + Send + 'static>(
        &self,
        work: impl FnOnce(&mut ProcessTree) -> T + Send + 'static,
    ) -> T {
        let processes = Arc::clone(&self.processes);
        let result =
            blocking(move || Ok(work(&mut processes.lock().unwrap_or_else(PoisonError::into_inner))));
        result.await.or_log("look at the task's processes").unwrap_or_default()
    }
}

pub fn note_survivors(journal: &Journal, pids: &[i32]) {
    if !pids.is_empty() {
        journal.note(format!("Processes {pids:?} could not be killed, and may still change files."));
    }
}

/// Reads to the end, keeping the last `keep` bytes and not many more.
pub async fn read_tail(mut source: impl AsyncRead + Unpin, tail: &mut Vec<u8>, keep: usize) {
    loop {
        if tail.len() > keep + keep / 2 {
            tail.drain(..tail.len() - keep);
        }
        tail.reserve(4096);
        if source.read_buf(tail).await.or_log("read a child's output").is_none_or(|bytes| bytes == 0) {
            return;
        }
    }
}
