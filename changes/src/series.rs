//! Diffs that are worked out on request: of several records joined, or of a job that is still running.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use crate::contents::Contents;
use crate::diff::{self, Net};
use crate::manifest::History;
use crate::undo_log::UndoLog;
use crate::{Baseline, Error, Record, tracker};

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
