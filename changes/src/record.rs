//! The lasting record of what a job changed.
//!
//! Its file is a pack, then the sealed manifest, then the manifest's length as eight bytes.

use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::content::Hash;
use crate::error::Context;
use crate::pack::{Blob, Pack, Spans};
use crate::root::{Root, is_gone, lstat, open_file, read_link};
use crate::stat::Stat;
use crate::stored::Tag;
use crate::tree::path_of;
use crate::{Error, Kind};

const TAG: Tag = Tag(b"chg-rcrd");

/// What a capture does with a difference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Handling {
    /// In the diff, and reverted by default.
    Own,
    /// In the diff, and skipped by a revert unless named.
    Doubtful,
    /// Not in the diff. Reverted only when named, and read only if its earlier content was saved.
    Aside,
    /// A note in the diff. Never read, stored or reverted.
    Secret,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Added,
    Modified,
    Deleted,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileChange {
    pub path: PathBuf,
    pub change: Change,
    /// Lines; `None` when there is no text diff.
    pub added: Option<u64>,
    pub removed: Option<u64>,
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
    /// What cannot be made again: a special file, or a directory whose contents are unknown.
    Other,
}

impl State {
    pub fn is_dir(&self) -> bool {
        matches!(self, Self::Dir { .. })
    }

    pub fn is_file_or_symlink(&self) -> bool {
        matches!(self, Self::File { .. } | Self::Symlink { .. })
    }

    pub fn is_restorable(&self) -> bool {
        !matches!(self, Self::Other | Self::File { hash: None, .. })
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LineCounts {
    pub added: u64,
    pub removed: u64,
}

/// The stat of a file when it was captured.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub stat: Stat,
    pub racy: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PathChange {
    pub path: Vec<u8>,
    pub handling: Handling,
    pub before: State,
    pub after: State,
    pub stamp: Option<Stamp>,
    pub lines: Option<LineCounts>,
    /// Its bytes of the diff.
    pub diff: Range<u64>,
}

impl PathChange {
    pub fn path(&self) -> &Path {
        path_of(&self.path)
    }

    /// How it shows among the changed files, if it does.
    pub fn as_file(&self) -> Option<Change> {
        match (self.before.is_file_or_symlink(), self.after.is_file_or_symlink()) {
            _ if self.handling == Handling::Aside => None,
            (true, true) => Some(Change::Modified),
            (true, false) => Some(Change::Deleted),
            (false, true) => Some(Change::Added),
            (false, false) => None,
        }
    }

    fn is_as_captured(&self, root: &Root) -> nix::Result<bool> {
        // Nothing is read, so this need not pay for the walk that avoids symlinks.
        if self.stamp.is_some_and(|stamp| !stamp.racy && lstat(&root.fd, self.path()) == Ok(stamp.stat)) {
            return Ok(true);
        }
        let found = root.locate(self.path()).and_then(|(dir, name)| Ok((lstat(&dir, name)?, dir, name)));
        let (stat, dir, name) = match found {
            Err(errno) if is_gone(errno) => return Ok(self.after == State::Absent),
            found => found?,
        };
        let stamp = self.stamp.filter(|stamp| stamp.stat == stat);
        Ok(match &self.after {
            State::Absent => false,
            State::Dir { .. } => stat.kind.is_dir(),
            State::Other => stat.kind == Kind::Special,
            State::Symlink { target } => read_link(&dir, name)? == *target,
            State::File { hash: None, .. } => stamp.is_some(),
            State::File { mode, hash } => {
                *mode == stat.mode && Hash::of_stream(open_file(&dir, name)?.0).ok() == *hash
            }
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// Sorted by path, component by component.
    pub changes: Vec<PathChange>,
    pub spans: Spans,
}

impl Manifest {
    pub fn append_to(&self, pack: &Pack) -> Result<(), Error> {
        let mut bytes = TAG.seal(self, &pack.path)?;
        bytes.extend((bytes.len() as u64).to_le_bytes());
        (&pack.file).write_all(&bytes).context("write", &pack.path)
    }

    fn read_from(pack: &Pack) -> Result<Self, Error> {
        let cut_short = || Error::damaged(&pack.path, "it is cut short");
        let size = pack.file.metadata().context("inspect", &pack.path)?.len();
        let mut length = [0; 8];
        let end = size.checked_sub(length.len() as u64).ok_or_else(cut_short)?;
        pack.file.read_exact_at(&mut length, end).context("read", &pack.path)?;
        let start = end.checked_sub(u64::from_le_bytes(length)).ok_or_else(cut_short)?;
        let mut bytes = vec![0; (end - start) as usize];
        pack.file.read_exact_at(&mut bytes, start).context("read", &pack.path)?;
        TAG.unseal(&bytes, &pack.path)
    }

    pub fn blob(&self, hash: Hash) -> Option<Blob> {
        self.spans.get(&hash).map(|&span| Blob { hash, span })
    }

    /// The positions of the changes at and below `path`.
    pub fn below(&self, path: &Path) -> Range<usize> {
        let path: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
        let start = self.changes.partition_point(|change| change.path() < path);
        start..start + self.changes[start..].partition_point(|change| change.path().starts_with(&path))
    }
}

/// What a job changed. It depends on neither the starting point nor the cache.
#[derive(Debug)]
pub struct Record {
    pub(crate) root: PathBuf,
    pub(crate) record_dir: PathBuf,
    pub(crate) pack: Pack,
    pub(crate) manifest: Manifest,
}

impl Record {
    /// `None` if no capture has completed. Does not touch `root`.
    pub fn open(root: &Path, record_dir: &Path) -> Result<Option<Self>, Error> {
        let pack = match Pack::open(&Self::path(record_dir)) {
            Err(error) if error.io_kind() == Some(io::ErrorKind::NotFound) => return Ok(None),
            pack => pack?,
        };
        let manifest = Manifest::read_from(&pack)?;
        Ok(Some(Self { root: root.to_owned(), record_dir: record_dir.to_owned(), pack, manifest }))
    }

    pub(crate) fn path(record_dir: &Path) -> PathBuf {
        record_dir.join("record")
    }

    pub fn diff_path(record_dir: &Path) -> PathBuf {
        record_dir.join("diff.patch")
    }

    /// The changed files and symlinks, by path.
    pub fn files(&self) -> Vec<FileChange> {
        let files = self.manifest.changes.iter().filter_map(|change| {
            Some(FileChange {
                change: change.as_file()?,
                path: change.path().to_owned(),
                added: change.lines.map(|lines| lines.added),
                removed: change.lines.map(|lines| lines.removed),
            })
        });
        files.collect()
    }

    /// The byte ranges of the diff for that file, or for all files under that directory.
    pub fn diff_range(&self, path: &Path) -> Vec<Range<u64>> {
        let changes = &self.manifest.changes[self.manifest.below(path)];
        changes.iter().map(|change| change.diff.clone()).filter(|range| !range.is_empty()).collect()
    }

    /// The paths of [`Record::files`] that are no longer as captured, or cannot be checked.
    pub fn changed_since(&self) -> Vec<PathBuf> {
        let root = Root::open(&self.root).ok();
        (self.manifest.changes.iter())
            .filter(|change| change.as_file().is_some())
            .filter(|change| root.as_ref().is_none_or(|root| change.is_as_captured(root) != Ok(true)))
            .map(|change| change.path().to_owned())
            .collect()
    }
}
