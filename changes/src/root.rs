//! Access to the entries under a root, relative to its open descriptor.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat, readlinkat};
use nix::sys::stat::{Mode, fstat, fstatat};

use crate::error::Context;
use crate::stat::Stat;
use crate::{Error, Kind};

const READ: OFlag = OFlag::O_RDONLY.union(OFlag::O_CLOEXEC);
const DIRECTORY: OFlag = READ.union(OFlag::O_DIRECTORY).union(OFlag::O_NOFOLLOW);

pub(crate) struct Root {
    path: PathBuf,
    pub fd: OwnedFd,
}

impl Root {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let fd = open(path, READ | OFlag::O_DIRECTORY, Mode::empty()).context("open", path)?;
        Ok(Self { path: path.to_owned(), fd })
    }

    /// Adds the action and the whole path to a failure.
    pub fn context<T>(
        &self,
        action: &'static str,
        path: &Path,
        result: Result<T, impl Into<io::Error>>,
    ) -> Result<T, Error> {
        result.or_else(|error| Err(error).context(action, &self.path.join(path)))
    }

    /// Opens a directory one component at a time, so that none can be a symlink or lead outside.
    pub fn descend(&self, dir: &Path) -> nix::Result<OwnedFd> {
        dir.components().try_fold(open_dir(&self.fd, Path::new("."))?, |parent, part| match part {
            Component::Normal(name) => open_dir(&parent, Path::new(name)),
            _ => Err(Errno::EINVAL),
        })
    }

    /// The directory that holds `path`, reached as by `descend`, and the name in it.
    pub fn locate<'a>(&self, path: &'a Path) -> nix::Result<(OwnedFd, &'a Path)> {
        let (dir, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
        Ok((self.descend(dir)?, Path::new(name)))
    }
}

pub(crate) fn open_dir(dir: impl AsFd, path: &Path) -> nix::Result<OwnedFd> {
    openat(dir, if path == OsStr::new("") { Path::new(".") } else { path }, DIRECTORY, Mode::empty())
}

/// The names in a directory, sorted. They share `buffer`, as an allocation each would slow a scan.
pub(crate) fn names_in<'a>(dir: &mut Dir, buffer: &'a mut Vec<u8>) -> nix::Result<Vec<&'a [u8]>> {
    let mut ranges = Vec::with_capacity(32);
    for entry in dir.iter() {
        match entry?.file_name().to_bytes() {
            b"." | b".." => {}
            name => {
                ranges.push(buffer.len()..buffer.len() + name.len());
                buffer.extend_from_slice(name);
            }
        }
    }
    let mut names: Vec<&[u8]> = ranges.into_iter().map(|range| &buffer[range]).collect();
    names.sort_unstable();
    Ok(names)
}

pub(crate) fn lstat(dir: impl AsFd, path: &Path) -> nix::Result<Stat> {
    fstatat(dir, path, AtFlags::AT_SYMLINK_NOFOLLOW).map(Stat::from)
}

pub(crate) fn read_link(dir: impl AsFd, path: &Path) -> nix::Result<Vec<u8>> {
    readlinkat(dir, path).map(OsStringExt::into_vec)
}

/// Opens a regular file. A symlink is not followed and a pipe is not waited for.
pub(crate) fn open_file(dir: impl AsFd, path: &Path) -> nix::Result<(File, Stat)> {
    let fd = openat(dir, path, READ | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK, Mode::empty())?;
    let stat = Stat::from(fstat(&fd)?);
    if stat.kind == Kind::File { Ok((fd.into(), stat)) } else { Err(Errno::EINVAL) }
}

/// Whether the failure means that the entry is gone, or is no longer of the kind expected.
pub(crate) fn is_gone(errno: Errno) -> bool {
    matches!(errno, Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::EINVAL)
}

pub(crate) fn is_denied(errno: Errno) -> bool {
    matches!(errno, Errno::EACCES | Errno::EPERM | Errno::ENAMETOOLONG)
}
