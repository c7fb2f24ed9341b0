//! Turning differences into a record and a diff.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::SystemTime;

use rayon::prelude::*;

use crate::error::Context;
use crate::index::Content;
use crate::pack::{Pack, PackWriter};
use crate::record::{Manifest, PathChange, Stamp, State};
use crate::root::{Root, is_denied, is_gone, open_file, read_link};
use crate::stat::Stat;
use crate::tree::bytes_of;
use crate::{Baseline, Difference, Error, Handling, Kind, Record, patch, stored};

/// How many files' diffs are held in memory at once.
const DIFF_BATCH: usize = 16;

impl Baseline {
    /// Durably writes the record of these differences, with its own copy of their contents before and
    /// after, and the diff. It replaces any earlier capture, finished or not.
    pub fn capture(&self, mut differences: Vec<(Difference, Handling)>) -> Result<Record, Error> {
        differences.sort_by(|a, b| a.0.path.cmp(&b.0.path));
        differences.dedup_by(|a, b| a.0.path == b.0.path);
        let (record_path, diff_path) = (Record::path(&self.record_dir), Record::diff_path(&self.record_dir));
        let capture = Capture {
            root: Root::open(&self.root)?,
            start: Pack::open(&self.pack_path())?,
            writer: PackWriter::create(&stored::draft_of(&record_path))?,
        };
        let changes = (differences.par_iter())
            .map(|(difference, handling)| capture.change(difference, *handling))
            .collect::<Result<_, _>>()?;
        let (pack, spans) = capture.writer.finish()?;
        let mut manifest = Manifest { changes, spans };
        let diff = write_diff(&mut manifest, &pack, &diff_path)?;
        manifest.append_to(&pack)?;
        let synced =
            rayon::join(|| stored::sync(&diff, &diff_path), || stored::sync(&pack.file, &record_path));
        synced.0.and(synced.1)?;

        // A record is never seen beside another capture's diff.
        stored::remove(&record_path)?;
        stored::publish(&diff_path)?;
        stored::publish(&record_path)?;
        stored::commit(&self.record_dir)?;
        let pack = Pack { path: record_path, ..pack };
        Ok(Record { root: self.root.clone(), record_dir: self.record_dir.clone(), pack, manifest })
    }
}

/// Writes the draft of the diff, and notes each change's share of it.
fn write_diff(manifest: &mut Manifest, pack: &Pack, path: &Path) -> Result<File, Error> {
    let mut file = BufWriter::new(stored::create(&stored::draft_of(path))?);
    let mut end = 0;
    for batch in manifest.changes.chunks_mut(DIFF_BATCH) {
        let patches: Vec<_> =
            batch.par_iter().map(|change| patch::render(change, pack, &manifest.spans)).collect();
        for (change, patch) in batch.iter_mut().zip(patches) {
            let patch = patch?;
            file.write_all(patch.text.as_bytes()).context("write", path)?;
            change.lines = patch.lines;
            change.diff = end..end + patch.text.len() as u64;
            end = change.diff.end;
        }
    }
    file.into_inner().context("write", path)
}

struct Capture {
    root: Root,
    start: Pack,
    writer: PackWriter,
}

impl Capture {
    fn change(&self, difference: &Difference, handling: Handling) -> Result<PathChange, Error> {
        let before = self.before(difference, handling)?;
        let worth_reading = match handling {
            Handling::Own | Handling::Doubtful => !matches!(before, State::File { hash: None, .. }),
            Handling::Aside => matches!(before, State::File { hash: Some(_), .. }),
            Handling::Secret => false,
        };
        let mut stamp = difference.now.map(|stat| Stamp { stat, racy: true });
        let after = match difference.now {
            None => State::Absent,
            Some(Stat { kind: Kind::File, mode, .. }) if !worth_reading => State::File { mode, hash: None },
            Some(Stat { kind: Kind::File, mode, .. }) => match open_file(&self.root.fd, &difference.path) {
                Err(errno) if is_gone(errno) || is_denied(errno) => State::File { mode, hash: None },
                opened => {
                    let (file, stat) = self.root.context("open", &difference.path, opened)?;
                    stamp = Some(Stamp { stat, racy: stat.is_racy(SystemTime::now()) });
                    let blob = self.writer.add(file, stat.size, &difference.path)?;
                    State::File { mode: stat.mode, hash: Some(blob.hash) }
                }
            },
            Some(Stat { kind: Kind::Symlink, .. }) => read_link(&self.root.fd, &difference.path)
                .map_or(State::Other, |target| State::Symlink { target }),
            Some(Stat { kind: Kind::Special, .. }) => State::Other,
            Some(Stat { mode, .. }) => State::Dir { mode },
        };
        let path = bytes_of(&difference.path).to_vec();
        Ok(PathChange { path, handling, before, after, stamp, lines: None, diff: 0..0 })
    }

    fn before(&self, difference: &Difference, handling: Handling) -> Result<State, Error> {
        let Some((Stat { kind, mode, .. }, content)) = &difference.was else {
            return Ok(State::Absent);
        };
        let mode = *mode;
        Ok(match (kind, content) {
            (_, Content::Saved(blob) | Content::Racy(blob)) if handling != Handling::Secret => {
                State::File { mode, hash: Some(self.writer.adopt(&self.start, *blob)?.hash) }
            }
            (Kind::File, _) => State::File { mode, hash: None },
            (_, Content::Target(target)) => State::Symlink { target: target.clone() },
            (Kind::Dir, _) => State::Dir { mode },
            _ if kind.is_dir() && difference.after.is_some_and(Kind::is_dir) => State::Dir { mode },
            _ => State::Other,
        })
    }
}
