//! What a revert has decided for one path.

use std::path::Path;

use super::observe::Sight;
use super::select::Choice;
use crate::edit::{Origin, State};
use crate::undo_log::Undo;

/// Sorted by path, so parents come first.
pub(super) type Plan<'a> = Vec<Planned<'a>>;

pub(super) struct Planned<'a> {
    pub path: &'a Path,
    pub choice: Choice,
    pub outcome: Outcome,
    /// Whether a file or symlink is involved, and not only a directory.
    pub is_file: bool,
    /// It has doubtful edits that the request does not name.
    pub is_withheld: bool,
    /// Some of its edits are not in the file at present.
    pub is_not_found: bool,
    /// It is only build output coming back, whose failure is no conflict.
    pub is_output: bool,
}

pub(super) enum Outcome {
    /// There is nothing to do.
    Settled,
    Change(Box<Change>),
    Conflict,
    /// What it should become was never saved.
    Unsaved,
    /// A directory that would be removed if it held nothing else.
    Occupied,
}

pub(super) struct Change {
    pub seen: Sight,
    /// What is there as far as merging goes. It differs from `seen` after a revert was killed halfway through the path.
    pub from: State,
    pub to: State,
    /// The path's undos afterwards, by the position of their record.
    pub undos: Vec<(usize, Vec<Undo>)>,
    /// Of the file that is being brought back.
    pub origin: Option<Origin>,
    /// The edit went through a hard link, so the undo must too.
    pub is_in_place: bool,
    /// The job left this and did not save it, so it may go without being saved now.
    pub may_drop: bool,
}

impl Change {
    /// Edits can cancel out, and leave only the log to update.
    pub fn writes(&self) -> bool {
        self.to != self.seen.state
    }

    /// Whether what is there must go first, as a rename cannot replace it.
    pub fn removes(&self) -> bool {
        let seen = &self.seen.state;
        self.writes()
            && *seen != State::Absent
            && (self.to == State::Absent || seen.is_dir() != self.to.is_dir())
    }
}

impl Planned<'_> {
    pub fn change(&self) -> Option<&Change> {
        match &self.outcome {
            Outcome::Change(change) => Some(change),
            _ => None,
        }
    }
}
