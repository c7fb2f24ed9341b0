//! One change to one path, and the runs that such edits form.

use std::fmt::{self, Display};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::attribution::Attribution;
use crate::content::Hash;
use crate::stat::Stat;

/// A step of a job, counted from 1. Step 0 is the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StepNumber(pub u32);

impl Display for StepNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum State {
    Absent,
    Dir {
        mode: u32,
    },
    /// Without a hash if the content was not or could not be read.
    File {
        mode: u32,
        hash: Option<Hash>,
    },
    Symlink {
        target: Vec<u8>,
    },
    /// What cannot be made again, such as a socket.
    Other,
    /// A directory whose contents are not recorded.
    Tree,
}

impl State {
    pub fn is_dir(&self) -> bool {
        matches!(self, Self::Dir { .. })
    }

    pub fn is_file_or_symlink(&self) -> bool {
        matches!(self, Self::File { .. } | Self::Symlink { .. })
    }

    pub fn is_unread_file(&self) -> bool {
        matches!(self, Self::File { hash: None, .. })
    }

    pub fn is_restorable(&self) -> bool {
        !matches!(self, Self::Other | Self::Tree) && !self.is_unread_file()
    }

    pub fn hash(&self) -> Option<Hash> {
        match self {
            Self::File { hash, .. } => *hash,
            _ => None,
        }
    }

    /// Two files that were never read are not known to be the same.
    pub fn is_known_to_equal(&self, other: &Self) -> bool {
        self == other && !self.is_unread_file()
    }
}

/// The stat of an entry when it was seen.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub stat: Stat,
    pub racy: bool,
}

/// What an undo needs to know of a file besides its content and mode.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub inode: u64,
    pub mtime: i64,
    /// The hash of its stored extended attributes.
    pub attributes: Option<Hash>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Edit {
    pub step: StepNumber,
    pub attribution: Attribution,
    pub before: State,
    pub after: State,
    /// Of `before`, if that is a file.
    pub origin: Option<Origin>,
    /// Of `after`.
    pub stamp: Option<Stamp>,
    pub seen_at: SystemTime,
}

/// Edits of one path that follow one another with nobody else's change between them.
#[derive(Clone, Debug)]
pub(crate) struct Run<'a> {
    pub first: &'a Edit,
    pub last: &'a Edit,
    /// Where its edits are in the path's list.
    pub positions: Vec<usize>,
}

impl<'a> Run<'a> {
    pub fn before(&self) -> &'a State {
        &self.first.before
    }

    pub fn after(&self) -> &'a State {
        &self.last.after
    }

    /// Whether it only made or removed a directory.
    pub fn is_of_a_directory(&self) -> bool {
        matches!(
            (self.before(), self.after()),
            (State::Absent, State::Dir { .. }) | (State::Dir { .. }, State::Absent)
        )
    }
}

/// The runs of the chosen edits, oldest first. A run that changes nothing in the end is left out.
pub(crate) fn runs(edits: &[Edit], mut is_chosen: impl FnMut(usize, &Edit) -> bool) -> Vec<Run<'_>> {
    let mut runs: Vec<Run> = Vec::new();
    for (at, edit) in edits.iter().enumerate().filter(|(at, edit)| is_chosen(*at, edit)) {
        let continues = |run: &Run| {
            let is_next = run.positions.last().is_some_and(|last| last + 1 == at);
            *run.after() == edit.before && (is_next || !edit.before.is_unread_file())
        };
        match runs.last_mut().filter(|run| continues(run)) {
            Some(run) => {
                run.last = edit;
                run.positions.push(at);
            }
            None => runs.push(Run { first: edit, last: edit, positions: vec![at] }),
        }
    }
    runs.retain(|run| !run.before().is_known_to_equal(run.after()));
    runs
}
