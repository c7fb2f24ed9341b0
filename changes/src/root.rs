//! Access to the entries under a root, relative to its open descriptor.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use nix::dir::{Dir, Type};
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat, readlinkat};
use nix::sys::stat::{FchmodatFlags, Mode, fchmod, fchmodat, fstat, fstatat};

use crate::error::Context;
use crate::stat::{Stat, permissions};
use crate::{Error, Kind};

const READ: OFlag = OFlag::O_RDONLY.union(OFlag::O_CLOEXEC);
const DIRECTORY: OFlag = READ.union(OFlag::O_DIRECTORY).union(OFlag::O_NOFOLLOW);

pub(crate) struct Root {
    pub path: PathBuf,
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

    /// Opens a file, granting its owner read permission for just that moment if need be.
    pub fn open_as_owner(&self, path: &Path) -> nix::Result<(File, Stat)> {
        let (dir, name) = self.locate(path)?;
        match open_file(&dir, name) {
            Err(Errno::EACCES) => {}
            opened => return opened,
        }
        let mode = lstat(&dir, name)?.mode;
        fchmodat(&dir, name, permissions(mode | 0o400), FchmodatFlags::NoFollowSymlink)
            .or(Err(Errno::EACCES))?;
        let (file, _) = open_file(&dir, name)?;
        fchmod(&file, permissions(mode))?;
        let stat = fstat(&file)?.into();
        Ok((file, stat))
    }

    pub fn set_dir_mode(&self, dir: &Path, mode: u32) -> nix::Result<()> {
        match self.descend(dir) {
            Err(Errno::EACCES) => {
                let (parent, name) = self.locate(dir)?;
                fchmodat(parent, name, permissions(mode), FchmodatFlags::NoFollowSymlink)
            }
            handle => fchmod(handle?, permissions(mode)),
        }
    }
}

/// Directories that their owner could not enter, opened until this is dropped.
pub(crate) struct OpenedDirs<'a> {
    root: &'a Root,
    /// With their own modes. Parents come first.
    dirs: BTreeMap<PathBuf, u32>,
}

impl<'a> OpenedDirs<'a> {
    pub fn new(root: &'a Root) -> Self {
        Self { root, dirs: BTreeMap::new() }
    }

    /// Returns whether its mode was in the way and has been changed. Its parent must be open.
    pub fn open(&mut self, dir: &Path) -> bool {
        const READ_AND_ENTER: u32 = 0o500;
        let Ok(stat) = self.root.locate(dir).and_then(|(parent, name)| lstat(parent, name)) else {
            return false;
        };
        let is_shut = stat.kind == Kind::Dir && stat.mode & READ_AND_ENTER != READ_AND_ENTER;
        if !is_shut || self.root.set_dir_mode(dir, stat.mode | READ_AND_ENTER).is_err() {
            return false;
        }
        self.dirs.insert(dir.to_owned(), stat.mode);
        true
    }

    /// The mode that a directory had before it was opened.
    pub fn own_mode(&self, dir: &Path) -> Option<u32> {
        self.dirs.get(dir).copied()
    }

    /// Hands the duty of closing them again to the caller.
    pub fn into_modes(mut self) -> BTreeMap<PathBuf, u32> {
        std::mem::take(&mut self.dirs)
    }
}

impl Drop for OpenedDirs<'_> {
    fn drop(&mut self) {
        for (dir, mode) in self.dirs.iter().rev() {
            if let Err(errno) = self.root.set_dir_mode(dir, *mode) {
                tracing::warn!("cannot restore the mode of {}: {errno}", dir.display());
            }
        }
    }
}

/// How many bytes an ordinary user may still write on the volume of `dir`.
#[allow(clippy::useless_conversion, reason = "the field types differ between platforms")]
pub(crate) fn free_bytes(dir: &Path) -> Result<u64, Error> {
    let volume = nix::sys::statvfs::statvfs(dir).context("inspect", dir)?;
    Ok(u64::from(volume.blocks_available()).saturating_mul(u64::from(volume.fragment_size())))
}

pub(crate) fn open_dir(dir: impl AsFd, path: &Path) -> nix::Result<OwnedFd> {
    openat(dir, if path == OsStr::new("") { Path::new(".") } else { path }, DIRECTORY, Mode::empty())
}

/// The names in a directory, sorted. They share `buffer`, as an allocation each would slow a scan.
pub(crate) fn names_in<'a>(dir: &mut Dir, buffer: &'a mut Vec<u8>) -> nix::Result<Vec<&'a [u8]>> {
    Ok(typed_names_in(dir, buffer)?.into_iter().map(|(name, _)| name).collect())
}

/// The same, each with whether the directory says that it is a regular file. Some volumes never say.
pub(crate) fn typed_names_in<'a>(
    dir: &mut Dir,
    buffer: &'a mut Vec<u8>,
) -> nix::Result<Vec<(&'a [u8], bool)>> {
    let mut ranges = Vec::with_capacity(32);
    for entry in dir.iter() {
        let entry = entry?;
        match entry.file_name().to_bytes() {
            b"." | b".." => {}
            name => {
                ranges.push((buffer.len()..buffer.len() + name.len(), entry.file_type() == Some(Type::File)));
                buffer.extend_from_slice(name);
            }
        }
    }
    let mut names: Vec<_> = ranges.into_iter().map(|(range, is_file)| (&buffer[range], is_file)).collect();
    names.sort_unstable_by_key(|(name, _)| *name);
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
