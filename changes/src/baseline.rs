//! The handle on a job's saved starting point.

use std::path::{Path, PathBuf};

use crate::error::Context;
use crate::{Error, stored};

/// A saved starting point. It lives on disk.
#[derive(Debug)]
pub struct Baseline {
    pub(crate) root: PathBuf,
    pub(crate) record_dir: PathBuf,
    pub(crate) unreadable: Vec<PathBuf>,
}

impl Baseline {
    pub(crate) fn at(root: &Path, record_dir: &Path) -> Self {
        Self { root: root.to_owned(), record_dir: record_dir.to_owned(), unreadable: Vec::new() }
    }

    /// Finds a starting point that another process saved. `None` if the save never completed, or it
    /// has been released.
    pub fn open(root: &Path, record_dir: &Path) -> Result<Option<Self>, Error> {
        let baseline = Self::at(root, record_dir);
        let index = baseline.index_path();
        Ok(index.try_exists().context("open", &index)?.then_some(baseline))
    }

    /// The wanted files that [`save`](crate::save) was not permitted to read. They count as unsaved: a
    /// change to one is reported but cannot be reverted. Empty after [`Baseline::open`].
    pub fn unreadable(&self) -> &[PathBuf] {
        &self.unreadable
    }

    pub(crate) fn clear(&self) -> Result<(), Error> {
        // The index goes first: without it, what is left counts as no starting point.
        for path in [self.index_path(), self.steps_log_path(), self.steps_pack_path(), self.pack_path()] {
            stored::remove(&path)?;
            stored::remove(&stored::draft_of(&path))?;
        }
        Ok(())
    }

    pub(crate) fn index_path(&self) -> PathBuf {
        self.record_dir.join("start.index")
    }

    pub(crate) fn pack_path(&self) -> PathBuf {
        self.record_dir.join("start.pack")
    }

    pub(crate) fn steps_log_path(&self) -> PathBuf {
        self.record_dir.join("steps.log")
    }

    pub(crate) fn steps_pack_path(&self) -> PathBuf {
        self.record_dir.join("steps.pack")
    }
}

/// Drops a job's starting point, whole or half saved, its checkpoints and its pin on the cache. Only the record stays.
pub fn release(record_dir: &Path) -> Result<(), Error> {
    Baseline::at(Path::new(""), record_dir).clear()
}

/// Whether there is anything for [`release`] to drop. The pack is the first file to come and the last to go.
pub fn holds_a_start(record_dir: &Path) -> bool {
    Baseline::at(Path::new(""), record_dir).pack_path().exists()
}
