//! What a revert is asked to do, and what it answers.

use std::path::PathBuf;

use crate::edit::StepNumber;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Takes out the edits of the steps after this one.
    Undo { to_step: StepNumber },
    /// Puts back what undos took out.
    Reapply,
}

impl Default for Direction {
    fn default() -> Self {
        Self::Undo { to_step: StepNumber(0) }
    }
}

/// A path that a request is limited to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Naming {
    /// A file, with what is only reverted by name; or a directory, with the job's own edits below it.
    Exact(PathBuf),
    /// A file that goes with a named one, if the job changed it.
    Companion(PathBuf),
}

#[derive(Clone, Debug, Default)]
pub struct Revert {
    /// Empty for all of the job's own edits.
    pub paths: Vec<Naming>,
    pub direction: Direction,
    pub dry_run: bool,
    /// Files whose present content must not be saved, and so cannot be replaced.
    pub credentials: Vec<PathBuf>,
}

/// How much of a job is undone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reversion {
    No,
    Partly,
    /// Reverts have really undone everything that may be the job's own.
    Wholly,
}

/// The lists hold files and symlinks, and directories with nothing listed below them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reverted {
    /// Written by this revert.
    pub restored: Vec<PathBuf>,
    /// The part of `restored` that it deleted.
    pub removed: Vec<PathBuf>,
    /// Left alone because of edits made since.
    pub conflicts: Vec<PathBuf>,
    /// Doubtful and not named, never saved, or a created directory that holds other things.
    pub skipped: Vec<PathBuf>,
    /// The edit is not in the file at present, as when it is stashed, and so still counts as standing.
    pub not_found: Vec<PathBuf>,
    /// For each record, counting earlier reverts.
    pub reversions: Vec<Reversion>,
}
