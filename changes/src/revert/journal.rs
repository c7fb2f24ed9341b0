//! What reverts have done to each path, and the contents they displaced or merged.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Direction;
use crate::content::Hash;
use crate::error::{Context, if_present};
use crate::pack::{Blob, Pack, PackWriter, Spans};
use crate::record::{PathChange, State};
use crate::stored::{self, Tag};
use crate::{Error, Record};

const TAG: Tag = Tag(b"chg-rvrt");

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Step {
    pub direction: Direction,
    pub from: State,
    pub to: State,
}

/// The maps are by path.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Log {
    done: BTreeMap<Vec<u8>, Step>,
    /// Announced by a run that did not finish, so taken or not.
    pub pending: BTreeMap<Vec<u8>, Step>,
    /// The modes that directories must have when the run ends.
    pub final_modes: BTreeMap<Vec<u8>, u32>,
    /// The name under which the run writes a file before renaming it.
    pub draft_name: String,
    spans: Spans,
}

pub(super) struct Journal<'a> {
    record: &'a Record,
    pub log: Log,
    pack: Option<Pack>,
}

impl<'a> Journal<'a> {
    pub fn open(record: &'a Record) -> Result<Self, Error> {
        let mut journal = Self { record, log: Log::default(), pack: None };
        let path = journal.log_path();
        if let Some(bytes) = if_present(fs::read(&path)).context("read", &path)? {
            journal.log = TAG.unseal(&bytes, &path)?;
        }
        if !journal.log.spans.is_empty() {
            journal.pack = Some(Pack::open(&journal.pack_path())?);
        }
        Ok(journal)
    }

    /// The job's own change counts as the first step.
    pub fn last_step(&self, change: &PathChange) -> Step {
        self.log.done.get(&change.path).cloned().unwrap_or_else(|| Step {
            direction: Direction::Reapply,
            from: change.before.clone(),
            to: change.after.clone(),
        })
    }

    pub fn complete(&mut self, change: &PathChange, step: Step) {
        self.log.pending.remove(&change.path);
        self.log.done.insert(change.path.clone(), step);
    }

    /// Durably stores the contents that `fill` adds.
    pub fn store(&mut self, fill: impl FnOnce(&Self, &PackWriter) -> Result<(), Error>) -> Result<(), Error> {
        let writer = match self.pack {
            Some(_) => PackWriter::append(&self.pack_path(), self.log.spans.clone())?,
            None => PackWriter::create(&self.pack_path())?,
        };
        fill(self, &writer)?;
        let (pack, spans) = writer.finish()?;
        stored::sync(&pack.file, &pack.path)?;
        (self.pack, self.log.spans) = (Some(pack), spans);
        Ok(())
    }

    pub fn write(&self) -> Result<(), Error> {
        let path = self.log_path();
        stored::replace(&path, &TAG.seal(&self.log, &path)?)?;
        stored::commit(&self.record.record_dir)
    }

    /// Notes that the run has ended, with nothing left to tidy.
    pub fn close(&mut self) -> Result<(), Error> {
        self.log.final_modes.clear();
        self.write()
    }

    pub fn holds(&self, hash: Hash) -> bool {
        self.find(hash).is_ok()
    }

    /// `None` if the content is too large to hold in memory.
    pub fn load(&self, hash: Hash) -> Result<Option<Vec<u8>>, Error> {
        let (pack, blob) = self.find(hash)?;
        pack.load(blob)
    }

    pub fn extract(&self, hash: Hash, sink: impl Write, destination: &Path) -> Result<(), Error> {
        let (pack, blob) = self.find(hash)?;
        pack.extract(blob, sink, destination)
    }

    fn find(&self, hash: Hash) -> Result<(&Pack, Blob), Error> {
        let recorded = self.record.manifest.blob(hash).map(|blob| (&self.record.pack, blob));
        let displaced = || Some((self.pack.as_ref()?, Blob { hash, span: *self.log.spans.get(&hash)? }));
        recorded.or_else(displaced).ok_or_else(|| Error::damaged(&self.log_path(), "a content is missing"))
    }

    fn log_path(&self) -> PathBuf {
        self.record.record_dir.join("revert.log")
    }

    fn pack_path(&self) -> PathBuf {
        self.record.record_dir.join("revert.pack")
    }
}
