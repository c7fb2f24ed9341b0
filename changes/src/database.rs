//! SQLite databases. A database file and the files beside it only make sense together.

use std::fs::File;
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use crate::Error;
use crate::contents::Contents;
use crate::edit::State;
use crate::tree::{bytes_of, path_of};

pub(crate) const MAGIC: &[u8] = b"SQLite format 3\0";

const SIDE_FILE_SUFFIXES: [&str; 3] = ["-journal", "-shm", "-wal"];

/// Whether the saved content of a file starts as a database does.
pub(crate) fn is_saved_as_one(state: &State, contents: &Contents) -> Result<bool, Error> {
    state.hash().map_or(Ok(false), |hash| Ok(contents.head(hash, MAGIC.len() as u64)? == MAGIC))
}

/// The database that a path would belong to, going by its name: itself, unless it is named like a side file.
pub(crate) fn main_file(path: &Path) -> &Path {
    let stripped =
        SIDE_FILE_SUFFIXES.iter().find_map(|suffix| bytes_of(path).strip_suffix(suffix.as_bytes()));
    stripped.filter(|main| !main.is_empty() && !main.ends_with(b"/")).map_or(path, path_of)
}

/// The database file, then its side files.
pub(crate) fn unit_of(path: &Path) -> Vec<PathBuf> {
    let main = bytes_of(main_file(path));
    let suffixes = [""].into_iter().chain(SIDE_FILE_SUFFIXES);
    suffixes.map(|suffix| path_of(&[main, suffix.as_bytes()].concat()).to_owned()).collect()
}

/// Whether another process holds a lock on the file, as an open connection in WAL mode always does.
#[allow(clippy::unnecessary_cast, reason = "the constants' types differ between platforms")]
pub(crate) fn is_in_use(file: &File) -> bool {
    let mut lock = libc::flock {
        l_type: libc::F_WRLCK as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    };
    fcntl(file, FcntlArg::F_GETLK(&mut lock)).is_ok() && lock.l_type != libc::F_UNLCK as libc::c_short
}
