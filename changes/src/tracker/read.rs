//! Reads the entries that a walk found, saving what may be saved and what there is room for.

use std::path::Path;
use std::time::SystemTime;

use rayon::prelude::*;

use super::known::Known;
use super::walk::Finding;
use crate::content::Hash;
use crate::index::Content;
use crate::pack::PackWriter;
use crate::root::{Root, free_bytes, is_denied, is_gone, read_link};
use crate::save::store_file;
use crate::stat::Stat;
use crate::{Error, Kind};

/// The most that one checkpoint saves.
const MAX_CHECKPOINT_BYTES: u64 = 4 << 30;

/// Less than this is saved without asking how much room there is.
const SMALL_CHECKPOINT_BYTES: u64 = 1 << 20;

/// Left free for the record, the journal and the user's own programs.
const SPARE_BYTES: u64 = 4 << 20;

/// Fills in the content of each finding. `max_bytes` says how large a file may be to be saved.
pub(super) fn read_all(
    findings: &mut [Finding],
    root: &Root,
    writer: &PackWriter,
    record_dir: &Path,
    max_bytes: impl Fn(&Path, &Stat) -> Option<u64> + Sync,
) -> Result<(), Error> {
    let size_to_save = |finding: &Finding| {
        let stat = finding.now.as_ref().map(|now| now.stat).filter(|stat| stat.kind == Kind::File)?;
        (stat.size <= max_bytes(&finding.path, &stat)?).then_some(stat.size)
    };
    let sizes: Vec<Option<u64>> = findings.par_iter().map(size_to_save).collect();
    let saves = within_room(&sizes, record_dir)?;
    findings.par_iter_mut().zip(saves).try_for_each(|(finding, saves)| read(finding, saves, root, writer))
}

/// Which files there is room for, taking the smallest first.
fn within_room(sizes: &[Option<u64>], record_dir: &Path) -> Result<Vec<bool>, Error> {
    let total = sizes.iter().flatten().fold(0, |total: u64, size| total.saturating_add(*size));
    if total <= SMALL_CHECKPOINT_BYTES {
        return Ok(sizes.iter().map(Option::is_some).collect());
    }
    // The record takes a second copy of each content.
    let room = (free_bytes(record_dir)?.saturating_sub(SPARE_BYTES) / 2)
        .clamp(SMALL_CHECKPOINT_BYTES, MAX_CHECKPOINT_BYTES);
    let mut by_size: Vec<(u64, usize)> =
        sizes.iter().enumerate().filter_map(|(at, size)| Some(((*size)?, at))).collect();
    by_size.sort_unstable();
    let mut saves = vec![false; sizes.len()];
    let mut used = 0_u64;
    for (size, at) in by_size {
        used = used.saturating_add(size);
        saves[at] = used <= room;
    }
    Ok(saves)
}

fn read(finding: &mut Finding, saves: bool, root: &Root, writer: &PackWriter) -> Result<(), Error> {
    let Finding { path, was, now: Some(now), .. } = finding else { return Ok(()) };
    match now.stat.kind {
        Kind::Symlink => {
            if let Ok(target) = root.locate(path).and_then(|(dir, name)| read_link(dir, name)) {
                now.content = Content::Target(target);
            }
            Ok(())
        }
        Kind::File => read_file(path, was.as_ref(), now, saves, root, writer),
        _ => Ok(()),
    }
}

fn read_file(
    path: &Path,
    was: Option<&Known>,
    now: &mut Known,
    saves: bool,
    root: &Root,
    writer: &PackWriter,
) -> Result<(), Error> {
    let same_size = was.and_then(Known::blob).filter(|blob| blob.span.size == now.stat.size);
    if !saves && same_size.is_none() {
        return Ok(());
    }
    let (mut file, stat) = match root.open_as_owner(path) {
        Err(errno) if is_gone(errno) || is_denied(errno) => return Ok(()),
        opened => root.context("open", path, opened)?,
    };
    if let Some(blob) = same_size {
        // A file that was only touched needs no second copy.
        let read_at = SystemTime::now();
        if root.context("read", path, Hash::of_stream(&file))? == blob.hash {
            now.stat = stat;
            now.content = if stat.is_racy(read_at) { Content::Racy(blob) } else { Content::Saved(blob) };
            now.attributes = was.and_then(|was| was.attributes.clone());
            if saves {
                now.attributes = crate::attributes::store(&file, writer, path)?.map(Box::new);
            }
            return Ok(());
        }
        root.context("read", path, std::io::Seek::rewind(&mut file))?;
    }
    if saves {
        let stored = store_file(writer, file, stat, path)?;
        now.stat = stored.stat;
        now.content = stored.content;
        now.attributes = stored.attributes.map(Box::new);
    }
    Ok(())
}
