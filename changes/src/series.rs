//! Diffs that are worked out on request: of several records joined, or of a job that is still running.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use crate::contents::Contents;
use crate::diff::{self, Net};
use crate::edit::{State, StepNumber};
use crate::manifest::History;
use crate::undo_log::UndoLog;
use crate::{Baseline, Error, Record, tracker};

/// One file's change. A side on which it does not exist is empty.
#[derive(Clone, Copy)]
pub struct Rewrite<'a> {
    pub path: &'a Path,
    pub earlier_path: &'a Path,
    pub before: &'a [u8],
    pub after: &'a [u8],
}

/// What is at a path before or after a change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Version {
    Absent,
    File {
        is_executable: bool,
        bytes: Arc<Vec<u8>>,
    },
    Symlink(Vec<u8>),
    /// Its content was not saved, or is too large to hold.
    Unknown,
}

/// Before and after.
type Piece = (Version, Version);

/// A list of steps with their contents.
pub struct Series {
    histories: Vec<History>,
    contents: Contents,
}

impl Series {
    /// Joins records, given oldest first, and then the steps so far of a running job. Edits that a revert
    /// has undone are left out.
    pub fn join(records: &[Record], running: Option<&Baseline>) -> Result<Self, Error> {
        let mut contents = Contents::default();
        let mut standing = Vec::new();
        for record in records {
            contents.add_shelf(Arc::clone(&record.shelf));
            let log = UndoLog::open(&record.dir)?;
            standing
                .extend(record.manifest.histories.iter().filter_map(|history| without_undone(history, &log)));
        }
        if let Some(baseline) = running {
            let histories = tracker::histories_so_far(baseline, &mut contents)?;
            standing.extend(histories.into_iter().filter(History::is_in_diff));
        }

        let mut joined: BTreeMap<_, History> = BTreeMap::new();
        for mut history in standing {
            let path = history.path().to_owned();
            if let Some(earlier) = joined.remove(&path) {
                history.edits.splice(..0, earlier.edits);
            }
            joined.insert(path, history);
        }
        Ok(Self { histories: joined.into_values().collect(), contents })
    }

    /// The steps of one record that come after `step`.
    pub fn after(record: &Record, step: StepNumber) -> Self {
        let mut contents = Contents::default();
        contents.add_shelf(Arc::clone(&record.shelf));
        let later_part = |history: &History| {
            let edits: Vec<_> = history.edits.iter().filter(|edit| edit.step > step).cloned().collect();
            Some(History { path: history.path.clone(), edits, end: history.end.clone(), end_stamp: None })
                .filter(History::is_in_diff)
        };
        Self { histories: record.manifest.histories.iter().filter_map(later_part).collect(), contents }
    }

    /// One step of a record, as it was made.
    pub fn of_step(record: &Record, step: StepNumber) -> Self {
        let mut series = Self::after(record, StepNumber(step.0.saturating_sub(1)));
        series.histories.retain_mut(|history| {
            history.edits.retain(|edit| edit.step == step && edit.attribution.is_in_diff());
            history.edits.last().map(|last| history.end = last.after.clone()).is_some()
        });
        series
    }

    /// Calls `visit` with each file in the diff whose contents are stored and are small enough to show.
    pub fn for_each_rewrite(&self, mut visit: impl FnMut(Rewrite)) -> Result<(), Error> {
        let load = |state: &State| match state {
            State::File { hash, .. } => hash.map_or(Ok(None), |hash| self.contents.load(hash)),
            _ => Ok(Some(Arc::default())),
        };
        for net in diff::net_changes(&self.histories, &self.contents)? {
            let Some(((before, _), (_, after))) = net.pieces.first().zip(net.pieces.last()) else { continue };
            if let Some((before, after)) = load(before)?.zip(load(after)?) {
                visit(Rewrite {
                    path: net.path,
                    earlier_path: net.from.unwrap_or(net.path),
                    before: &before,
                    after: &after,
                });
            }
        }
        Ok(())
    }

    /// Each path in the diff, with its versions before and after. A rename is a removal and an addition.
    /// There are several pairs only where others' edits lie between.
    pub fn changes(&self) -> impl Iterator<Item = Result<(&Path, Vec<Piece>), Error>> {
        let version = |state: &State| {
            Ok::<_, Error>(match state {
                State::File { mode, hash: Some(hash) } => match self.contents.load(*hash)? {
                    Some(bytes) => Version::File { is_executable: mode & 0o100 != 0, bytes },
                    None => Version::Unknown,
                },
                State::Symlink { target } => Version::Symlink(target.clone()),
                State::Absent | State::Dir { .. } => Version::Absent,
                _ => Version::Unknown,
            })
        };
        let nets =
            self.histories.iter().filter_map(|history| diff::net_change(history, &self.contents).transpose());
        nets.map(move |net| {
            let Net { path, pieces, .. } = net?;
            let pieces = pieces.iter().map(|(before, after)| Ok((version(before)?, version(after)?)));
            Ok((path, pieces.collect::<Result<_, Error>>()?))
        })
    }

    /// How many files and symlinks the diff has.
    pub fn count_files(&self) -> Result<usize, Error> {
        Ok(diff::net_changes(&self.histories, &self.contents)?.len())
    }

    /// Writes the diff of what is at or below `path` to `sink`, which is `destination`. Returns the number of files.
    pub fn write_diff(&self, path: &Path, sink: impl Write, destination: &Path) -> Result<usize, Error> {
        let mut nets = diff::net_changes(&self.histories, &self.contents)?;
        nets.retain(|Net { path: new, from, .. }| {
            new.starts_with(path) || from.is_some_and(|old| old.starts_with(path))
        });
        Ok(diff::write(&nets, &self.contents, sink, destination)?.len())
    }
}

/// `None` if nothing of it is left in the diff.
fn without_undone(history: &History, log: &UndoLog) -> Option<History> {
    let in_diff = history.edits.iter().enumerate().filter(|(_, edit)| edit.attribution.is_in_diff());
    let edits: Vec<_> =
        in_diff.filter(|(at, _)| !log.is_undone(&history.path, *at)).map(|(_, edit)| edit.clone()).collect();
    let last_after = edits.last()?.after.clone();
    let end = if log.undos(&history.path).is_empty() { history.end.clone() } else { last_after };
    Some(History { path: history.path.clone(), edits, end, end_stamp: None })
}
