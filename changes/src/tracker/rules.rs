//! What a tracker asks its caller, and what it tells it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::{Attribution, Kind};

/// The caller's policy for one checkpoint.
pub trait Rules: Sync {
    /// When the first scan began. A file of which that took only the name has changed if its time of change is later.
    fn started_at(&self) -> SystemTime;
    fn coverage(&self, dir: &Path) -> Coverage;
    /// Whether a directory that has appeared is scanned. `names` are those in it, sorted.
    fn enters(&self, dir: &Path, names: &[&[u8]]) -> bool;
    /// Whether an entry that has appeared counts as absent.
    fn is_placeholder(&self, path: &Path) -> bool;
    /// The size up to which a changed file's content is saved; `None` if it must not be.
    fn max_saved_bytes(&self, path: &Path) -> Option<u64>;

    /// Whether a file that is not saved at this path is saved under a new name.
    fn may_save_when_moved(&self, _: &Path) -> bool {
        false
    }
}

/// How closely a directory is followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    Watched,
    /// Its files are looked at when a name in it has come or gone, and in the end.
    Output,
    /// Looked at in the end, and meanwhile only where a path is followed.
    Quiet,
    /// A closed directory, of which only the followed paths are known.
    Partial,
}

/// Which directories a checkpoint looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// The watched ones, and the paths that are followed.
    Watched,
    /// Output directories whose names have changed.
    Output,
    /// Output and quiet directories, file by file.
    Rest,
}

impl Extent {
    pub(super) fn lists(self, coverage: Coverage) -> bool {
        matches!(
            (self, coverage),
            (Self::Watched, Coverage::Watched)
                | (Self::Output | Self::Rest, Coverage::Output)
                | (Self::Rest, Coverage::Quiet)
        )
    }
}

/// A change that a checkpoint found, for the caller to attribute.
#[derive(Clone, Debug)]
pub struct Seen<'a> {
    pub path: &'a Path,
    pub before: Option<Kind>,
    pub after: Option<Kind>,
    /// The inode that is there now.
    pub inode: Option<u64>,
    /// The one that was there, if that is known.
    pub inode_before: Option<u64>,
    /// What is there now has the inode of something that the checkpoint before saw, at this path or another.
    pub has_known_inode: bool,
    /// Its mtime, which a rename leaves as it was. For an oversized directory, the oldest in it.
    pub written_at: Option<SystemTime>,
    /// Its ctime; for a deletion, that of the directory which lost an entry.
    pub changed_at: SystemTime,
    /// A file whose content was not saved.
    pub is_unsaved: bool,
    /// A new directory with too many entries to record.
    pub is_oversized: bool,
    /// A new file with the size and mtime of an unsaved one that has gone.
    pub is_moved_from_unsaved: bool,
    pub existed_at_start: bool,
    /// An earlier edit of this path was the subagent's own.
    pub was_own: bool,
}

/// A change that a checkpoint has logged.
#[derive(Clone, Debug)]
pub struct Attributed {
    pub path: PathBuf,
    pub attribution: Attribution,
    /// A file or symlink is involved, and not only a directory.
    pub is_file: bool,
    /// One was there before the change.
    pub was_a_file: bool,
    pub is_gone: bool,
    /// What is there now could be restored.
    pub is_saved: bool,
}

/// What a file's edit looks like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A database that is still there, its side files, or a file that changes too often to be saved.
    Database,
    /// Any other content that has no lines.
    Binary,
    /// Text to which lines were only added at the end.
    Appended,
    Other,
}

/// Who else wrote a file, at any time in the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// With the shape of the edit in question.
    WithOthers(Shape),
    WithCheck,
}
