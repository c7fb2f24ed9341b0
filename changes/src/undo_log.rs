//! Which of a record's edits reverts have undone, and the contents that they displaced or merged.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::contents::Shelf;
use crate::edit::{Edit, Run, State, runs};
use crate::error::{Context, if_present};
use crate::manifest::History;
use crate::pack::{Pack, PackWriter, Spans};
use crate::stored::{self, Tag};
use crate::{Error, format1};

const TAG: Tag = Tag(b"chg-rvrt");

/// One run of edits that was taken out of a path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Undo {
    /// Where the edits are in the path's history.
    pub positions: Vec<usize>,
    pub from: State,
    pub to: State,
    /// If only part of the run was in the file: its `after` without that part. The run then still stands.
    pub rest: Option<State>,
    pub undone_at: SystemTime,
}

/// A write that a revert announced and may or may not have made, since it did not finish.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Pending {
    pub from: State,
    pub to: State,
    /// The path's undos once the write is made.
    pub undos: Vec<Undo>,
    /// A kill can then leave the file half written.
    pub is_in_place: bool,
}

/// The maps are by path.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct UndoLog {
    /// The latest undo of each path is last.
    undos: BTreeMap<Vec<u8>, Vec<Undo>>,
    pub pending: BTreeMap<Vec<u8>, Pending>,
    /// The modes that directories must have when the revert ends.
    pub final_modes: BTreeMap<Vec<u8>, u32>,
    /// The name under which the revert writes a file before renaming it.
    pub draft_name: String,
    spans: Spans,
    #[serde(skip)]
    record_dir: PathBuf,
}

impl UndoLog {
    pub fn open(record_dir: &Path) -> Result<Self, Error> {
        let path = record_dir.join("revert.log");
        let log = match if_present(fs::read(&path)).context("read", &path)? {
            None => Self::default(),
            Some(bytes) if TAG.is_format_1(&bytes, &path)? => Self::from_format_1(TAG.unseal(&bytes, &path)?),
            Some(bytes) => TAG.unseal(&bytes, &path)?,
        };
        Ok(Self { record_dir: record_dir.to_owned(), ..log })
    }

    fn from_format_1(old: format1::RevertLog) -> Self {
        let undos = |step: &format1::RevertStep| match step.direction {
            format1::Direction::Undo => {
                let (from, to) = (step.from.clone(), step.to.clone());
                vec![Undo { positions: vec![0], from, to, rest: None, undone_at: SystemTime::UNIX_EPOCH }]
            }
            format1::Direction::Reapply => Vec::new(),
        };
        let mut log = Self {
            final_modes: old.final_modes,
            draft_name: old.draft_name,
            spans: old.spans,
            ..Self::default()
        };
        for (path, step) in &old.done {
            log.set_undos(path, undos(step));
        }
        for (path, step) in old.pending {
            log.pending.insert(
                path,
                Pending { undos: undos(&step), from: step.from, to: step.to, is_in_place: false },
            );
        }
        log
    }

    pub fn undos(&self, path: &[u8]) -> &[Undo] {
        self.undos.get(path).map_or(&[], Vec::as_slice)
    }

    /// Notes what has been done to a path, which settles any write that was pending on it.
    pub fn set_undos(&mut self, path: &[u8], undos: Vec<Undo>) {
        self.pending.remove(path);
        if undos.is_empty() {
            self.undos.remove(path);
        } else {
            self.undos.insert(path.to_vec(), undos);
        }
    }

    pub fn is_undone(&self, path: &[u8], position: usize) -> bool {
        self.undos(path).iter().any(|undo| undo.rest.is_none() && undo.positions.contains(&position))
    }

    /// The run's `after`, without the parts that earlier reverts have taken out.
    pub fn rest_of<'a>(&'a self, path: &[u8], run: &Run<'a>) -> &'a State {
        let latest = self.undos(path).iter().rfind(|undo| undo.positions == run.positions);
        latest.and_then(|undo| undo.rest.as_ref()).unwrap_or(run.after())
    }

    /// The runs of those chosen edits that no revert has undone.
    pub fn standing_runs<'a>(&self, history: &'a History, is_chosen: impl Fn(&Edit) -> bool) -> Vec<Run<'a>> {
        runs(&history.edits, |at, edit| is_chosen(edit) && !self.is_undone(&history.path, at))
    }

    /// The stored contents, if there are any.
    pub fn shelf(&self) -> Result<Option<Arc<Shelf>>, Error> {
        if self.spans.is_empty() {
            return Ok(None);
        }
        Ok(Some(Arc::new(Shelf { pack: Pack::open(&self.pack_path())?, spans: self.spans.clone() })))
    }

    /// Durably stores the contents that `fill` adds.
    pub fn store(&mut self, fill: impl FnOnce(&PackWriter) -> Result<(), Error>) -> Result<(), Error> {
        let writer = PackWriter::resume(&self.pack_path(), &self.spans)?;
        fill(&writer)?;
        let (pack, spans) = writer.finish()?;
        stored::sync(&pack.file, &pack.path)?;
        self.spans = spans;
        Ok(())
    }

    pub fn write(&self) -> Result<(), Error> {
        let path = self.record_dir.join("revert.log");
        stored::replace(&path, &TAG.seal(self, &path)?)?;
        stored::commit(&self.record_dir)
    }

    fn pack_path(&self) -> PathBuf {
        self.record_dir.join("revert.pack")
    }
}
