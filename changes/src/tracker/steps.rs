//! The edits of a job's steps so far.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::log::{self, Frame};
use crate::contents::{Contents, Shelf};
use crate::edit::{Edit, StepNumber};
use crate::manifest::History;
use crate::pack::{Pack, Spans};
use crate::tree::{bytes_of, path_of};
use crate::{Baseline, Error};

#[derive(Default)]
pub(super) struct Steps {
    pub edits: BTreeMap<PathBuf, Vec<Edit>>,
    pub last_step: StepNumber,
    pub start_spans: Spans,
    pub step_spans: Spans,
}

impl Steps {
    pub fn add(&mut self, frame: Frame) {
        self.last_step = self.last_step.max(frame.step);
        self.start_spans.extend(frame.start_blobs.iter().map(|blob| (blob.hash, blob.span)));
        self.step_spans.extend(frame.step_blobs.iter().map(|blob| (blob.hash, blob.span)));
        for logged in frame.changes {
            // Most paths are edited once, and a million of them must not take room for four edits each.
            let edits =
                self.edits.entry(path_of(&logged.path).to_owned()).or_insert_with(|| Vec::with_capacity(1));
            edits.push(logged.edit);
        }
    }

    pub fn of(&self, path: &Path) -> &[Edit] {
        self.edits.get(path).map_or(&[], Vec::as_slice)
    }

    pub fn shelve(&self, baseline: &Baseline, contents: &mut Contents) -> Result<(), Error> {
        for (path, spans) in
            [(baseline.pack_path(), &self.start_spans), (baseline.steps_pack_path(), &self.step_spans)]
        {
            if !spans.is_empty() {
                contents.add_shelf(Arc::new(Shelf { pack: Pack::open(&path)?, spans: spans.clone() }));
            }
        }
        Ok(())
    }

    pub fn into_histories(self) -> Vec<History> {
        let history = |(path, edits): (PathBuf, Vec<Edit>)| {
            let last = edits.last()?;
            Some(History {
                path: bytes_of(&path).to_vec(),
                end: last.after.clone(),
                end_stamp: last.stamp,
                edits,
            })
        };
        self.edits.into_iter().filter_map(history).collect()
    }
}

/// What another process has logged up to its latest checkpoint. Adds its packs to `contents`.
pub(crate) fn histories_so_far(baseline: &Baseline, contents: &mut Contents) -> Result<Vec<History>, Error> {
    let mut steps = Steps::default();
    for (frame, _) in log::read(&baseline.steps_log_path())? {
        steps.add(frame);
    }
    steps.shelve(baseline, contents)?;
    Ok(steps.into_histories())
}
