//! The append-only record of a task, one JSON object a line: how a runner tells any daemon, present
//! or future, what it did. Entries are only ever added, and a reader skips those it doesn't know.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use protocol::{Activity, Error, Outcome, Status, Usage, Verification};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::RunDir;
use crate::gateway::Charge;
use crate::process::{self, ProcessId, ProcessTree};

pub const FORMAT: u32 = 1;

/// Why the subagent's work stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Completed,
    Failed(Error),
    Cancelled,
    Interrupted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finish {
    pub ending: Ending,
    pub outcome: Outcome,
    /// False while the changes are still to be captured: the next request tries again.
    pub captured: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Begun {
        format: u32,
        runner: u32,
        started: Option<u64>,
        boot_id: String,
        workspace_root: PathBuf,
    },
    Heartbeat,
    Processes(Vec<ProcessId>),
    PromptWritten,
    Thread(String),
    ConversationRejected,
    Activity(Activity),
    Summary(String),
    Requested {
        estimate_usd: f64,
    },
    Charged(Charge),
    Checked(Verification),
    RepairRound,
    Note(String),
    Cancelling,
    /// Another runner has taken over, to capture.
    Recovering {
        runner: u32,
    },
    Finished(Box<Finish>),
}

#[derive(Serialize, Deserialize)]
struct Line {
    at: Timestamp,
    entry: Entry,
}

/// What the entries so far add up to.
#[derive(Clone, Debug, Default)]
pub struct State {
    /// The result so far, without changes.
    pub outcome: Outcome,
    pub runner: Option<u32>,
    pub workspace_root: Option<PathBuf>,
    /// The last sign of life from the runner that carried the task.
    pub last_alive: Option<Timestamp>,
    pub prompt_written: bool,
    /// The conversation, if it can be resumed.
    pub thread: Option<String>,
    pub last_activity: Option<Activity>,
    pub requests: u64,
    /// The estimate for a request that has not been charged yet.
    pub unsettled_usd: Option<f64>,
    pub ending: Option<Ending>,
    pub finish: Option<Finish>,
    pub finished_at: Option<Timestamp>,
    runner_started: Option<u64>,
    recovering: bool,
    boot_id: String,
    processes: Vec<ProcessId>,
}

impl State {
    pub fn read(run: &RunDir) -> Self {
        let mut reader = Reader::new(run);
        reader.catch_up(drop);
        reader.state
    }

    /// Ends what a dead runner left running. Returns the pids that would not die.
    pub fn end_processes(&self, run: &RunDir) -> Vec<i32> {
        let recorded = if self.boot_id == process::boot_id() { &self.processes[..] } else { &[] };
        ProcessTree::recorded(run.task_id(), recorded).end()
    }

    fn apply(&mut self, Line { at, entry }: Line) {
        match entry {
            Entry::Begun { runner, started, boot_id, workspace_root, .. } => {
                (self.runner, self.runner_started) = (Some(runner), started);
                (self.boot_id, self.workspace_root) = (boot_id, Some(workspace_root));
            }
            Entry::Heartbeat => {}
            Entry::Processes(processes) => self.processes = processes,
            Entry::PromptWritten => self.prompt_written = true,
            Entry::Thread(thread) => self.thread = Some(thread),
            Entry::ConversationRejected => self.thread = None,
            Entry::Activity(activity) => self.last_activity = Some(activity),
            Entry::Summary(summary) => self.outcome.summary = Some(summary),
            Entry::Requested { estimate_usd } => {
                self.requests += 1;
                self.unsettled_usd = Some(estimate_usd);
            }
            Entry::Charged(charge) => self.charge(charge),
            Entry::Checked(verification) => self.outcome.verification = Some(verification),
            Entry::RepairRound => self.outcome.repair_rounds_used += 1,
            Entry::Note(note) if self.outcome.notes.contains(&note) => {}
            Entry::Note(note) => self.outcome.notes.push(note),
            Entry::Cancelling => self.outcome.status = Status::Cancelling,
            Entry::Recovering { runner } => {
                (self.runner, self.recovering, self.finish) = (Some(runner), true, None)
            }
            Entry::Finished(finish) => {
                self.ending = Some(finish.ending.clone());
                self.finish = Some(*finish);
                self.finished_at.get_or_insert(at);
            }
        }
        if !self.recovering {
            self.last_alive = Some(at);
        }
    }

    /// Ends the runner that carries the task. One that only captures has no heartbeat, and is left alone.
    pub fn end_runner(&self, run: &RunDir) {
        if !self.recovering {
            let runner = self
                .runner
                .zip(self.runner_started)
                .map(|(pid, started)| ProcessId { pid: pid.cast_signed(), started });
            Self { processes: runner.into_iter().collect(), ..self.clone() }.end_processes(run);
        }
    }

    pub(crate) fn charge(&mut self, charge: Charge) {
        self.unsettled_usd = None;
        match charge {
            Charge::Metered { usage, cost_usd } => {
                *self.outcome.usage.get_or_insert_with(Usage::default) += usage;
                *self.outcome.cost_usd.get_or_insert(0.0) += cost_usd;
            }
            Charge::Estimated { cost_usd } => {
                self.outcome.usage_incomplete = true;
                *self.outcome.cost_usd.get_or_insert(0.0) += cost_usd;
            }
            Charge::Waived => {}
        }
    }
}

/// Follows a journal as it grows.
pub struct Reader {
    path: PathBuf,
    offset: u64,
    pub state: State,
}

impl Reader {
    pub fn new(run: &RunDir) -> Self {
        Self { path: run.journal(), offset: 0, state: State::default() }
    }

    /// Applies the whole lines that have been added, and passes on each activity among them.
    pub fn catch_up(&mut self, mut on_activity: impl FnMut(Activity)) {
        let Ok(mut file) = File::open(&self.path) else { return };
        if file.seek(SeekFrom::Start(self.offset)).is_err() {
            return;
        }
        let (mut lines, mut line) = (BufReader::new(file), Vec::new());
        while lines.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
            self.offset += line.len() as u64;
            if let Some(activity) = self.accept(&line) {
                on_activity(activity);
            }
            line.clear();
        }
    }

    /// Applies one line, from the file or from the runner's socket.
    pub fn accept(&mut self, line: &[u8]) -> Option<Activity> {
        let line: Line = serde_json::from_slice(line).ok()?;
        let activity =
            if let Entry::Activity(activity) = &line.entry { Some(activity.clone()) } else { None };
        self.state.apply(line);
        activity
    }
}

/// The runner's end.
pub struct Journal {
    file: File,
    state: Mutex<State>,
    /// Rung after each entry. It holds the result's line if that could not be written.
    bell: watch::Sender<Vec<u8>>,
}

impl Journal {
    pub fn open(run: &RunDir) -> io::Result<Self> {
        let state = State::read(run);
        let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(run.journal())?;
        if file.metadata()?.len() > 0 {
            // The last runner may have died in the middle of a line.
            let _ = file.write_all(b"\n");
        }
        Ok(Self { file, state: Mutex::new(state), bell: watch::Sender::default() })
    }

    /// A full disk must not stop a task from ending, so a failed write is no error.
    pub fn append(&self, entry: Entry) {
        let line = Line { at: Timestamp::now(), entry };
        let mut bytes = serde_json::to_vec(&line).unwrap_or_default();
        bytes.push(b'\n');
        let mut state = self.state();
        let lost = (&self.file).write_all(&bytes).is_err() && matches!(line.entry, Entry::Finished(_));
        state.apply(line);
        self.bell.send_replace(if lost { bytes } else { Vec::new() });
    }

    pub fn note(&self, note: impl Into<String>) {
        self.append(Entry::Note(note.into()));
    }

    pub fn phase(&self, phase: impl Into<String>) {
        self.append(Entry::Activity(Activity::Phase(phase.into())));
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn bell(&self) -> watch::Receiver<Vec<u8>> {
        self.bell.subscribe()
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}
