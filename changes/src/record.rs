//! The lasting record of what a job changed.
//!
//! Its file is a pack, then the sealed manifest with the pack's table, then their length as eight bytes.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use crate::attribution::Attribution;
use crate::content::Hash;
use crate::contents::Shelf;
use crate::edit::{Run, State, StepNumber, runs};
use crate::error::Context;
use crate::manifest::{DiffEntry, FileChange, History, Manifest};
use crate::pack::Pack;
use crate::root::{Root, is_gone, lstat, open_file, read_link};
use crate::stored::{self, Tag};
use crate::tree::path_of;
use crate::undo_log::UndoLog;
use crate::{Error, Kind, format1};

const TAG: Tag = Tag(b"chg-rcrd");

/// What a job changed. It depends on neither the starting point nor the cache.
#[derive(Debug)]
pub struct Record {
    pub(crate) dir: PathBuf,
    pub(crate) shelf: Arc<Shelf>,
    pub(crate) manifest: Manifest,
}

/// What one author's edits of one path add up to.
#[derive(Clone, Copy, Debug)]
pub struct Recorded<'a> {
    pub path: &'a Path,
    pub attribution: Attribution,
    /// It is about a directory whose files are recorded by themselves.
    pub is_scanned_dir: bool,
    /// It deleted or, if it is in the diff, overwrote something that was not saved and that the job had not made.
    pub is_lost: bool,
    /// What the job left there was not saved.
    pub is_unsaved: bool,
    /// A directory was left that its owner cannot enter.
    pub is_shut: bool,
}

impl Record {
    /// `None` if the job has not been sealed.
    pub fn open(record_dir: &Path) -> Result<Option<Self>, Error> {
        let pack = match Pack::open(&Self::path(record_dir)) {
            Err(error) if error.io_kind() == Some(io::ErrorKind::NotFound) => return Ok(None),
            pack => pack?,
        };
        let cut_short = || Error::damaged(&pack.path, "it is cut short");
        let file = pack.file.metadata().context("inspect", &pack.path)?;
        let mut length = [0; 8];
        let end = file.len().checked_sub(length.len() as u64).ok_or_else(cut_short)?;
        pack.file.read_exact_at(&mut length, end).context("read", &pack.path)?;
        let start = end.checked_sub(u64::from_le_bytes(length)).ok_or_else(cut_short)?;
        let mut bytes = vec![0; (end - start) as usize];
        pack.file.read_exact_at(&mut bytes, start).context("read", &pack.path)?;

        let (manifest, spans) = if TAG.is_format_1(&bytes, &pack.path)? {
            let sealed_at = file.modified().context("inspect", &pack.path)?;
            TAG.unseal::<format1::Manifest>(&bytes, &pack.path)?.upgrade(sealed_at)
        } else {
            TAG.unseal(&bytes, &pack.path)?
        };
        Ok(Some(Self { dir: record_dir.to_owned(), shelf: Arc::new(Shelf { pack, spans }), manifest }))
    }

    /// Completes the draft of a record, whose pack is `shelf`, and durably publishes it with the draft of its diff.
    pub(crate) fn publish(
        dir: &Path,
        mut shelf: Shelf,
        manifest: Manifest,
        diff: &std::fs::File,
    ) -> Result<Self, Error> {
        let (record_path, diff_path) = (Self::path(dir), Self::diff_path(dir));
        let mut bytes = TAG.seal(&(&manifest, &shelf.spans), &record_path)?;
        bytes.extend((bytes.len() as u64).to_le_bytes());
        (&shelf.pack.file).write_all(&bytes).context("write", &record_path)?;
        let synced =
            rayon::join(|| stored::sync(diff, &diff_path), || stored::sync(&shelf.pack.file, &record_path));
        synced.0.and(synced.1)?;

        // A record is never seen beside another attempt's diff.
        stored::remove(&record_path)?;
        stored::publish(&diff_path)?;
        stored::publish(&record_path)?;
        stored::commit(dir)?;
        shelf.pack.path = record_path;
        Ok(Self { dir: dir.to_owned(), shelf: Arc::new(shelf), manifest })
    }

    pub(crate) fn path(record_dir: &Path) -> PathBuf {
        record_dir.join("record")
    }

    pub fn diff_path(record_dir: &Path) -> PathBuf {
        record_dir.join("diff.patch")
    }

    /// The files and symlinks in the diff, by path.
    pub fn files(&self) -> Vec<FileChange> {
        self.manifest.diff.iter().map(DiffEntry::to_file_change).collect()
    }

    /// Every path that someone changed for good, once for each attribution that it has. Sorted by path.
    pub fn recorded(&self) -> Vec<Recorded<'_>> {
        let mut recorded = Vec::new();
        for history in &self.manifest.histories {
            let start = recorded.len();
            let in_diff = runs(&history.edits, |_, edit| edit.attribution.is_in_diff());
            let aside = history.edits.iter().filter(|edit| !edit.attribution.is_in_diff());
            let edits =
                in_diff.iter().flat_map(|run| &run.positions).map(|at| &history.edits[*at]).chain(aside);
            for edit in edits {
                let is_same = |other: &&mut Recorded| other.attribution == edit.attribution;
                if let Some(same) = recorded[start..].iter_mut().find(is_same) {
                    same.is_lost |= history.loses_content_by(edit);
                } else {
                    recorded.push(Recorded {
                        path: history.path(),
                        attribution: edit.attribution,
                        is_scanned_dir: [&edit.before, &edit.after]
                            .iter()
                            .all(|state| state.is_dir() || **state == State::Absent),
                        is_lost: history.loses_content_by(edit),
                        is_unsaved: history.end.is_unread_file() || history.end == State::Tree,
                        is_shut: matches!(history.end, State::Dir { mode } if mode & 0o500 != 0o500),
                    });
                }
            }
        }
        recorded
    }

    /// Directories that could not be read in the end, and may hide changes.
    pub fn unseen(&self) -> impl Iterator<Item = &Path> {
        self.manifest.unseen.iter().map(|dir| path_of(dir))
    }

    /// Whether `root` is the very directory that the job ran in, whatever its name is now.
    pub fn is_of(&self, root: &Path) -> bool {
        root.metadata().is_ok_and(|dir| Some(dir.ino()) == self.manifest.root_inode)
    }

    /// Those of `paths` on which this record has an edit in the diff that no revert has undone.
    pub fn standing_among<'a>(&self, paths: &'a [PathBuf]) -> Result<Vec<&'a PathBuf>, Error> {
        let log = UndoLog::open(&self.dir)?;
        let stands =
            |history: &History| !log.standing_runs(history, |edit| edit.attribution.is_in_diff()).is_empty();
        Ok(paths.iter().filter(|path| self.manifest.history(path).is_some_and(stands)).collect())
    }

    /// The steps of which a revert has undone every edit.
    pub fn undone_steps(&self) -> Result<BTreeSet<StepNumber>, Error> {
        let log = UndoLog::open(&self.dir)?;
        let (mut all, mut standing) = (BTreeSet::new(), BTreeSet::new());
        for history in &self.manifest.histories {
            let steps_of = |run: Run| run.positions.into_iter().map(|at| history.edits[at].step);
            all.extend(
                runs(&history.edits, |_, edit| edit.attribution.is_in_diff()).into_iter().flat_map(steps_of),
            );
            standing.extend(
                log.standing_runs(history, |edit| edit.attribution.is_in_diff())
                    .into_iter()
                    .flat_map(steps_of),
            );
        }
        Ok(&all - &standing)
    }

    /// The byte ranges of the diff for that file, or for all files under that directory.
    pub fn diff_range(&self, path: &Path) -> Vec<Range<u64>> {
        let wanted: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
        let entries =
            self.manifest.diff.iter().filter(|entry| entry.paths().any(|path| path.starts_with(&wanted)));
        entries.map(|entry| entry.bytes.clone()).collect()
    }

    /// Whether a path that the job changed is still as the job left it.
    pub fn is_as_left(&self, root: &Path, path: &Path) -> bool {
        Root::open(root).is_ok_and(|root| self.is_as_left_in(&root, path))
    }

    fn is_as_left_in(&self, root: &Root, path: &Path) -> bool {
        self.manifest.history(path).is_some_and(|history| is_as_left(history, root) == Ok(true))
    }

    /// The paths of [`Record::files`] that are no longer as the job left them, or cannot be checked.
    pub fn changed_since(&self, root: &Path) -> Vec<PathBuf> {
        let root = Root::open(root).ok();
        let is_unchanged = |path: &&Path| root.as_ref().is_some_and(|root| self.is_as_left_in(root, path));
        let paths = self.manifest.diff.iter().flat_map(DiffEntry::paths);
        paths.filter(|path| !is_unchanged(path)).map(Path::to_owned).collect()
    }
}

fn is_as_left(history: &History, root: &Root) -> nix::Result<bool> {
    let path = history.path();
    // Nothing is read, so this need not pay for the walk that avoids symlinks.
    if history.end_stamp.is_some_and(|stamp| !stamp.racy && lstat(&root.fd, path) == Ok(stamp.stat)) {
        return Ok(true);
    }
    let found = root.locate(path).and_then(|(dir, name)| Ok((lstat(&dir, name)?, dir, name)));
    let (stat, dir, name) = match found {
        Err(errno) if is_gone(errno) => return Ok(history.end == State::Absent),
        found => found?,
    };
    Ok(match &history.end {
        State::Absent => false,
        State::Dir { .. } | State::Tree => stat.kind.is_dir(),
        State::Other => stat.kind == Kind::Special,
        State::Symlink { target } => read_link(&dir, name)? == *target,
        State::File { hash: None, .. } => history.end_stamp.is_some_and(|stamp| stamp.stat == stat),
        State::File { mode, hash } => {
            let is_same_size =
                history.end_stamp.is_none_or(|stamp| stamp.racy || stamp.stat.size == stat.size);
            *mode == stat.mode && is_same_size && Hash::of_stream(open_file(&dir, name)?.0).ok() == *hash
        }
    })
}
