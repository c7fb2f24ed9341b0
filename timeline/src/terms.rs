//! What a timeline is told, and what it gives back.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use changes::{Record, StepNumber};
use guard::{Guard, HiddenFiles, Terms};

/// Where a task's files are.
#[derive(Clone, Debug)]
pub struct Places {
    pub root: PathBuf,
    pub record_dir: PathBuf,
    pub guard_file: PathBuf,
}

pub struct Start<'a> {
    pub terms: Terms<'a>,
    pub cache_dir: &'a Path,
    /// The records of the tasks that this one continues, oldest first.
    pub earlier: &'a [Record],
    /// Those of the latest of them.
    pub hidden_files: HiddenFiles,
}

/// How much a runner that takes over can rely on what the last one logged.
#[derive(Clone, Copy, Debug)]
pub enum Recovery {
    /// No time has passed.
    AtOnce,
    /// What changed after this moment may be anyone's.
    Later { last_alive: SystemTime },
    /// The log may have lost its end too.
    AfterReboot,
}

/// Why the check runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// It is no step. What it writes belongs to the first.
    BeforeWork,
    /// One of the subagent's commands has asked for it, and is still running.
    Asked,
    /// The same, but another of its commands may be running too, so what changes may be that one's work.
    AskedBesideOthers,
    /// It is the next step.
    AfterTurn,
}

/// What the subagent changed in a window that has just closed.
#[derive(Debug)]
pub struct Closed {
    pub step: StepNumber,
    pub changed: Vec<PathBuf>,
}

pub struct Finished {
    pub guard: Guard,
    pub record: Record,
    pub closed: Closed,
    /// The project's [fingerprint](crate::Timeline::fingerprint), if it is still as the latest check saw it.
    pub checked_project: Option<u64>,
}
