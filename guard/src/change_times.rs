//! Tells from its times whether a file or a directory needs another look.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use changes::CLOCK_LAG;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::sys::stat::fstatat;
use rayon::prelude::*;

/// Fewer paths than this are not worth waking another thread for.
pub const BATCH: usize = 128;

/// Those of the absolute paths that have changed. Most lie in `root`, from where they are quicker to reach.
pub fn changed_among<'a>(
    root: &Path,
    paths: impl Iterator<Item = &'a PathBuf>,
    since: SystemTime,
) -> Vec<PathBuf> {
    let Ok(opened) = File::open(root) else { return paths.cloned().collect() };
    let paths: Vec<&PathBuf> = paths.collect();
    let root = [root.as_os_str().as_bytes(), b"/"].concat();
    let changed = paths.into_par_iter().with_min_len(BATCH).filter(|path| {
        let path = path.as_os_str().as_bytes();
        let relative = path.strip_prefix(&root[..]).filter(|relative| !relative.is_empty());
        has_changed_at(opened.as_fd(), OsStr::from_bytes(relative.unwrap_or(path)).as_ref(), since)
    });
    changed.cloned().collect()
}

/// When a file was made, which no rename or edit alters. On a volume that does not keep that, its last write stands in.
pub fn birth_time(file: &Metadata) -> Option<SystemTime> {
    file.created().or_else(|_| file.modified()).ok()
}

/// How far a file's times may lag behind the clock.
pub fn lag_of(file: &Metadata) -> Duration {
    CLOCK_LAG + rounding(file.ctime_nsec())
}

/// Some volumes round their times down, by as much as two seconds.
fn rounding(nanoseconds: i64) -> Duration {
    Duration::from_secs(if nanoseconds == 0 { 2 } else { 0 })
}

pub fn has_changed(path: &Path, since: SystemTime) -> bool {
    has_changed_at(AT_FDCWD, path, since)
}

fn has_changed_at(dir: BorrowedFd, path: &Path, since: SystemTime) -> bool {
    let Ok(found) = fstatat(dir, path, AtFlags::empty()) else { return false };
    let changed_at = UNIX_EPOCH
        + Duration::new(found.st_ctime.unsigned_abs(), u32::try_from(found.st_ctime_nsec).unwrap_or(0));
    changed_at + rounding(found.st_ctime_nsec) >= since
}
