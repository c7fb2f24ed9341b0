//! Finds and ends every process that a task started.
//!
//! macOS has no PID namespace, subreaper or parent-death signal, and Codex gives each command a
//! session of its own. So a process belongs to the task if its parent does, if it shares a session
//! with one that does, or if it carries the task's marker in its environment.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod platform;

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use protocol::TaskId;
use serde::{Deserialize, Serialize};

pub use platform::{boot_id, io_calls, prevent_idle_sleep};

/// Set to the task's id in the environment of everything that it starts.
pub const MARKER_VAR: &str = "DEEPSEEK_SUBAGENT_TASK";

/// Set besides in the environment of a check, which can end while the subagent goes on.
pub const CHECK_MARKER_VAR: &str = "DEEPSEEK_SUBAGENT_CHECK";

const KILL_PATIENCE: Duration = Duration::from_secs(10);

/// Within one boot, a pid and a start time name one process for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: i32,
    pub started: u64,
}

pub fn own_start_time() -> Option<u64> {
    platform::inspect(std::process::id().cast_signed()).map(|process| process.id.started)
}

/// A child that belongs to no task, and all below it, oldest first.
pub fn family_of(child: u32) -> Vec<ProcessId> {
    let mut tree = ProcessTree::new(TaskId::random());
    tree.adopt(child);
    tree.refresh();
    tree.family_of(child)
}

/// For processes that have just been seen alive.
pub fn kill_all(processes: &[ProcessId]) {
    for process in processes {
        // It fails only for one that has ended since.
        kill(Pid::from_raw(process.pid), Signal::SIGKILL).ok();
    }
}

#[derive(Clone, Copy, Debug)]
struct Process {
    id: ProcessId,
    parent: i32,
    session: i32,
}

/// What a journal says of a task's processes.
#[derive(Clone, Debug, Default)]
pub struct RecordedProcesses {
    pub boot_id: String,
    /// The runner that carries the task. One that only captures has no heartbeat, and is not recorded.
    pub runner: Option<ProcessId>,
    pub members: Vec<ProcessId>,
}

impl RecordedProcesses {
    /// Whether the machine has been running ever since they were recorded.
    pub fn are_of_this_boot(&self) -> bool {
        self.boot_id == boot_id()
    }

    /// Ends what a dead runner left running. Returns the pids that would not die.
    pub fn end_members(&self, task: TaskId) -> Vec<i32> {
        self.end(task, &self.members)
    }

    pub fn end_runner(&self, task: TaskId) {
        if let Some(runner) = self.runner {
            self.end(task, &[runner]);
        }
    }

    fn end(&self, task: TaskId, processes: &[ProcessId]) -> Vec<i32> {
        ProcessTree::recorded(task, if self.are_of_this_boot() { processes } else { &[] }).end()
    }
}

pub struct ProcessTree {
    marker: Vec<u8>,
    members: HashMap<i32, Process>,
    /// Pids already found to be someone else's, so that each is inspected once.
    strangers: HashSet<i32>,
    /// Stopped for good, and no longer members.
    frozen: Vec<ProcessId>,
}

impl ProcessTree {
    pub fn new(task: TaskId) -> Self {
        Self::marked(MARKER_VAR, task)
    }

    pub fn of_check(task: TaskId) -> Self {
        Self::marked(CHECK_MARKER_VAR, task)
    }

    fn marked(variable: &str, task: TaskId) -> Self {
        let marker = format!("{variable}={task}\0").into_bytes();
        let strangers = HashSet::from([std::process::id().cast_signed()]);
        Self { marker, members: HashMap::new(), strangers, frozen: Vec::new() }
    }

    /// The tree that a dead runner recorded. A pid that is now another process's is left alone.
    pub fn recorded(task: TaskId, processes: &[ProcessId]) -> Self {
        let alive = processes.iter().filter_map(|id| platform::inspect(id.pid).filter(|now| now.id == *id));
        Self { members: alive.map(|process| (process.id.pid, process)).collect(), ..Self::new(task) }
    }

    /// Adds a child that leads its own session and has not been reaped.
    pub fn adopt(&mut self, pid: u32) {
        let pid = pid.cast_signed();
        let exited = Process { id: ProcessId { pid, started: 0 }, parent: 0, session: pid };
        self.members.insert(pid, platform::inspect(pid).unwrap_or(exited));
    }

    pub fn members(&self) -> Vec<ProcessId> {
        self.members.values().map(|process| process.id).collect()
    }

    /// The member with this pid and all below it, oldest first.
    pub fn family_of(&self, pid: u32) -> Vec<ProcessId> {
        let is_in_family = |process: &&Process| {
            let lineage = std::iter::successors(Some(*process), |child| self.members.get(&child.parent));
            lineage.take(self.members.len()).any(|ancestor| ancestor.id.pid == pid.cast_signed())
        };
        let mut family: Vec<ProcessId> =
            self.members.values().filter(is_in_family).map(|process| process.id).collect();
        family.sort_by_key(|process| (process.started, process.pid));
        family
    }

    /// Looks for new members and drops the dead. Returns whether there are new ones.
    pub fn refresh(&mut self) -> bool {
        // A session outlives its leader, so those of the last look count too.
        let mut sessions: HashSet<i32> = self.members.values().map(|process| process.session).collect();
        let still_alive = |was: &Process| platform::inspect(was.id.pid).filter(|now| now.id == was.id);
        self.members = self.members.values().filter_map(still_alive).map(|now| (now.id.pid, now)).collect();
        sessions.extend(self.members.values().map(|process| process.session));

        let pids: HashSet<i32> = platform::all_pids().into_iter().collect();
        self.strangers.retain(|pid| pids.contains(pid));
        let unknown =
            pids.into_iter().filter(|pid| !self.members.contains_key(pid) && !self.strangers.contains(pid));
        let mut undecided: Vec<(Process, bool)> = unknown
            .filter_map(platform::inspect)
            .map(|process| {
                (
                    process,
                    memchr::memmem::find(&platform::environment(process.id.pid), &self.marker).is_some(),
                )
            })
            .collect();

        let known = self.members.len();
        loop {
            let before = undecided.len();
            undecided.retain(|&(process, marked)| {
                let ours = marked
                    || self.members.contains_key(&process.parent)
                    || sessions.contains(&process.session);
                if ours {
                    sessions.insert(process.session);
                    self.members.insert(process.id.pid, process);
                }
                !ours
            });
            if undecided.len() == before {
                break;
            }
        }
        self.strangers.extend(undecided.iter().map(|(process, _)| process.id.pid));
        self.members.len() > known
    }

    /// Freezes the tree until it stops growing, then kills it. Returns the pids that would not die.
    pub fn end(&mut self) -> Vec<i32> {
        self.end_but_freeze(&[])
    }

    /// Kills what [`ProcessTree::end_but_freeze`] has left, without waiting.
    pub fn kill_frozen(&mut self) {
        self.frozen.retain(|id| platform::inspect(id.pid).is_some_and(|now| now.id == *id));
        kill_all(&std::mem::take(&mut self.frozen));
    }

    /// `harmless` processes are only frozen, until [`ProcessTree::kill_frozen`].
    pub fn end_but_freeze(&mut self, harmless: &[ProcessId]) -> Vec<i32> {
        let deadline = Instant::now() + KILL_PATIENCE;
        self.refresh();
        while !self.members.is_empty() && Instant::now() < deadline {
            self.signal(Signal::SIGSTOP);
            if !self.refresh() {
                for (pid, process) in self.members.extract_if(|_, process| harmless.contains(&process.id)) {
                    self.strangers.insert(pid);
                    self.frozen.push(process.id);
                }
                self.signal(Signal::SIGKILL);
                if !self.members.is_empty() {
                    std::thread::sleep(Duration::from_micros(300));
                    self.refresh();
                }
            }
        }
        self.members.keys().copied().collect()
    }

    fn signal(&self, signal: Signal) {
        for &pid in self.members.keys() {
            // It may have just exited. One that cannot be killed is reported by `end`.
            let _ = kill(Pid::from_raw(pid), signal);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_recorded_pid_that_now_names_another_process_is_spared() {
        let mut other = protocol::platform::detach(Command::new("sleep").arg("600")).spawn().unwrap();
        let real = platform::inspect(other.id().cast_signed()).unwrap().id;

        ProcessTree::recorded(TaskId::random(), &[ProcessId { started: real.started - 1, ..real }]).end();
        assert!(other.try_wait().unwrap().is_none());

        assert_eq!(ProcessTree::recorded(TaskId::random(), &[real]).end(), [0; 0]);
        assert!(!other.wait().unwrap().success());
    }
}
