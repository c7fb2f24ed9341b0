//! The diff: what an undo would take out of the files.

mod net;
mod patch;
mod renames;

use std::io::Write;
use std::path::Path;

use rayon::prelude::*;

pub(crate) use self::net::{Net, of as net_change};
use crate::Error;
use crate::contents::Contents;
use crate::error::Context;
use crate::manifest::{DiffEntry, History};
use crate::tree::bytes_of;

/// How many files' diffs are held in memory at once.
const BATCH: usize = 16;

/// The net change of each file, by path, with renames paired.
pub(crate) fn net_changes<'a>(histories: &'a [History], contents: &Contents) -> Result<Vec<Net<'a>>, Error> {
    let nets: Vec<Option<Net>> =
        histories.par_iter().map(|history| net::of(history, contents)).collect::<Result<_, _>>()?;
    renames::pair(nets.into_iter().flatten().collect(), contents)
}

/// Writes the diff to `sink`, which is `destination`, and says where each file is in it.
pub(crate) fn write(
    nets: &[Net],
    contents: &Contents,
    mut sink: impl Write,
    destination: &Path,
) -> Result<Vec<DiffEntry>, Error> {
    let mut entries = Vec::with_capacity(nets.len());
    let mut end = 0;
    for batch in nets.chunks(BATCH) {
        let patches: Vec<_> = batch.par_iter().map(|net| patch::render(net, contents)).collect();
        for (net, patch) in batch.iter().zip(patches) {
            let patch = patch?;
            sink.write_all(&patch.text).context("write", destination)?;
            let start = end;
            end += patch.text.len() as u64;
            entries.push(DiffEntry {
                path: bytes_of(net.path).to_vec(),
                from: net.from.map(|from| bytes_of(from).to_vec()),
                change: net.change,
                lines: patch.lines,
                is_overwritten: net.is_overwritten,
                bytes: start..end,
            });
        }
    }
    sink.flush().context("write", destination)?;
    Ok(entries)
}
