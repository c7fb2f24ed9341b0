//! A project's lasting cache. It may vanish at any moment, so jobs work on hard links to its files.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::SystemTime;

use crate::error::{Context, if_present};
use crate::{Baseline, Error, stored};

const PACK: &str = "pack";
const INDEX: &str = "index";

/// Links the cache's pack and index into the job's directory, the index as a draft, and reads the index.
pub(crate) fn pin(cache_dir: &Path, job: &Baseline) -> io::Result<Vec<u8>> {
    let index = stored::draft_of(&job.index_path());
    link(&cache_dir.join(PACK), &job.pack_path())?;
    link(&cache_dir.join(INDEX), &index)?;
    File::open(cache_dir)?.set_modified(SystemTime::now())?;
    fs::read(index)
}

/// Makes the job's pack and index the cache. A half-made update is noticed by the next job's checks.
pub(crate) fn update(cache_dir: &Path, job: &Baseline) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(cache_dir)?;
    link(&job.pack_path(), &cache_dir.join(PACK))?;
    link(&job.index_path(), &cache_dir.join(INDEX))
}

fn link(original: &Path, link: &Path) -> io::Result<()> {
    if_present(fs::remove_file(link))?;
    fs::hard_link(original, link)
}

/// Deletes the least recently used cache directories directly under `caches` until they total at most
/// `max_bytes`. Returns the bytes freed. Running jobs are not affected.
pub fn trim_caches(caches: &Path, max_bytes: u64) -> Result<u64, Error> {
    let mut found = Vec::new();
    for entry in if_present(fs::read_dir(caches)).context("list", caches)?.into_iter().flatten() {
        let dir = entry.context("list", caches)?.path();
        if let Some(Some((used_at, size))) = if_present(measure(&dir)).context("inspect", &dir)? {
            found.push((used_at, size, dir));
        }
    }
    found.sort();
    let excess = found.iter().map(|(_, size, _)| size).sum::<u64>().saturating_sub(max_bytes);
    let mut freed = 0;
    for (_, size, dir) in found {
        if freed >= excess {
            break;
        }
        match if_present(fs::remove_dir_all(&dir)) {
            // A job has just refilled it.
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
            removed => freed += removed.map(|_| size).context("remove", &dir)?,
        }
    }
    Ok(freed)
}

/// The time of last use and the size; `None` for anything but a directory.
fn measure(dir: &Path) -> io::Result<Option<(SystemTime, u64)>> {
    let metadata = fs::symlink_metadata(dir)?;
    if !metadata.is_dir() {
        return Ok(None);
    }
    let size = fs::read_dir(dir)?.map(|entry| Ok(entry?.metadata()?.len())).sum::<io::Result<u64>>()?;
    Ok(Some((metadata.modified()?, size)))
}
