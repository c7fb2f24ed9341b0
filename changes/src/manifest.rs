//! What a record says, apart from the contents.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::attribution::Attribution;
use crate::edit::{Edit, Stamp, State, StepNumber};
use crate::tree::path_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Added,
    Modified,
    Deleted,
    Renamed,
}

impl Change {
    /// `None` unless a file or symlink is on one side.
    pub(crate) fn between(before: &State, after: &State) -> Option<Self> {
        match (before.is_file_or_symlink(), after.is_file_or_symlink()) {
            (true, true) => Some(Self::Modified),
            (true, false) => Some(Self::Deleted),
            (false, true) => Some(Self::Added),
            (false, false) => None,
        }
    }
}

/// A file or symlink in the diff.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileChange {
    pub path: PathBuf,
    pub change: Change,
    /// The earlier path of a renamed file.
    pub from: Option<PathBuf>,
    /// Lines; `None` when there is no text diff.
    pub added: Option<u64>,
    pub removed: Option<u64>,
    /// Someone else has since taken away part of the change, so the diff shows it as it was made.
    pub is_overwritten: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LineCounts {
    pub added: u64,
    pub removed: u64,
}

/// One file's part of the diff.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct DiffEntry {
    pub path: Vec<u8>,
    pub from: Option<Vec<u8>>,
    pub change: Change,
    pub lines: Option<LineCounts>,
    pub is_overwritten: bool,
    pub bytes: Range<u64>,
}

impl DiffEntry {
    /// Its path and, if it was renamed, its earlier path.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        [&self.path].into_iter().chain(&self.from).map(|path| path_of(path))
    }

    pub fn to_file_change(&self) -> FileChange {
        FileChange {
            path: path_of(&self.path).to_owned(),
            change: self.change,
            from: self.from.as_deref().map(|from| path_of(from).to_owned()),
            added: self.lines.map(|lines| lines.added),
            removed: self.lines.map(|lines| lines.removed),
            is_overwritten: self.is_overwritten,
        }
    }
}

/// Everything that happened to one path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct History {
    pub path: Vec<u8>,
    /// Oldest first.
    pub edits: Vec<Edit>,
    /// What was there in the end.
    pub end: State,
    pub end_stamp: Option<Stamp>,
}

impl History {
    pub fn path(&self) -> &Path {
        path_of(&self.path)
    }

    pub fn loses_content_by(&self, edit: &Edit) -> bool {
        let is_anothers =
            |earlier: &Edit| matches!(earlier.attribution, Attribution::Others | Attribution::Locked);
        let previous = self.edits.iter().take_while(|earlier| !std::ptr::eq(*earlier, edit)).last();
        let is_gone =
            self.end == State::Absent || (edit.attribution.is_in_diff() && edit.before != State::Tree);
        (edit.before.is_unread_file() || edit.before == State::Tree)
            && is_gone
            && previous.is_none_or(is_anothers)
    }

    pub fn is_in_diff(&self) -> bool {
        self.edits.iter().any(|edit| edit.attribution.is_in_diff())
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// The steps' edits, by path. Sorted component by component, so parents come first.
    pub histories: Vec<History>,
    pub diff: Vec<DiffEntry>,
    pub last_step: StepNumber,
    /// Directories that could not be read in the end.
    pub unseen: Vec<Vec<u8>>,
    /// Tells the project from another after it has been renamed. Format 1 has none.
    pub root_inode: Option<u64>,
    pub sealed_at: SystemTime,
}

impl Manifest {
    pub fn history(&self, path: &Path) -> Option<&History> {
        self.histories.binary_search_by(|history| history.path().cmp(path)).ok().map(|at| &self.histories[at])
    }

    /// The histories at and below `path`.
    pub fn below(&self, path: &Path) -> &[History] {
        let from_there = &self.histories[self.histories.partition_point(|history| history.path() < path)..];
        &from_there[..from_there.partition_point(|history| history.path().starts_with(path))]
    }
}
