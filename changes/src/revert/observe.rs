//! Looking at what is at a path now, never through a symlink.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::sys::stat::{FchmodatFlags, fchmod, fchmodat, fstat};

use crate::content::Hash;
use crate::record::State;
use crate::root::{Root, is_denied, is_gone, lstat, names_in, open_file, read_link};
use crate::stat::{Stat, permissions};
use crate::{Error, Kind};

pub(super) struct Sight {
    pub state: State,
    pub stat: Option<Stat>,
}

pub(super) struct Observer<'a> {
    pub root: &'a Root,
    dry_run: bool,
    /// `None` for a directory that does not exist.
    listings: HashMap<PathBuf, Option<Vec<Vec<u8>>>>,
}

impl<'a> Observer<'a> {
    pub fn new(root: &'a Root, dry_run: bool) -> Self {
        Self { root, dry_run, listings: HashMap::new() }
    }

    /// `None` if permissions hide the path.
    pub fn look(&mut self, path: &Path) -> Result<Option<Sight>, Error> {
        let stat = match self.stat(path) {
            Err(errno) if is_denied(errno) => return Ok(None),
            stat => self.root.context("inspect", path, stat)?,
        };
        let state = match stat {
            None => State::Absent,
            Some(stat @ Stat { kind: Kind::File, .. }) => return self.look_at_file(path, stat).map(Some),
            Some(Stat { kind: Kind::Symlink, .. }) => {
                let target = self.root.locate(path).and_then(|(dir, name)| read_link(dir, name));
                State::Symlink { target: self.root.context("read", path, target)? }
            }
            Some(Stat { kind: Kind::Special, .. }) => State::Other,
            Some(Stat { mode, .. }) => State::Dir { mode },
        };
        Ok(Some(Sight { state, stat }))
    }

    fn look_at_file(&self, path: &Path, stat: Stat) -> Result<Sight, Error> {
        let opened = if self.dry_run {
            self.root.locate(path).and_then(|(dir, name)| open_file(dir, name))
        } else {
            open_as_owner(self.root, path)
        };
        let (hash, stat) = match opened {
            Err(errno) if is_denied(errno) => (None, stat),
            opened => {
                let (file, stat) = self.root.context("open", path, opened)?;
                (Some(self.root.context("read", path, Hash::of_stream(file))?), stat)
            }
        };
        Ok(Sight { state: State::File { mode: stat.mode, hash }, stat: Some(stat) })
    }

    pub fn is_behind_symlink(&mut self, path: &Path) -> bool {
        let mut dirs = path.ancestors().skip(1);
        dirs.any(|dir| matches!(self.stat(dir), Ok(Some(Stat { kind: Kind::Symlink, .. }))))
    }

    /// The names in `dir`, or `None` if it is no directory.
    pub fn names(&mut self, dir: &Path) -> nix::Result<Option<&[Vec<u8>]>> {
        if !self.listings.contains_key(dir) {
            let listed = if dir.parent().is_none() || self.is_listed(dir)? {
                self.root.descend(dir).and_then(Dir::from_fd).and_then(|mut handle| {
                    Ok(names_in(&mut handle, &mut Vec::new())?.into_iter().map(<[u8]>::to_vec).collect())
                })
            } else {
                Err(Errno::ENOENT)
            };
            let names = match listed {
                Err(errno) if is_gone(errno) => None,
                listed => Some(listed?),
            };
            self.listings.insert(dir.to_owned(), names);
        }
        Ok(self.listings.get(dir).and_then(Option::as_deref))
    }

    fn stat(&mut self, path: &Path) -> nix::Result<Option<Stat>> {
        if !self.is_listed(path)? {
            return Ok(None);
        }
        match self.root.locate(path).and_then(|(dir, name)| lstat(dir, name)) {
            Err(errno) if is_gone(errno) => Ok(None),
            stat => stat.map(Some),
        }
    }

    /// Goes by the listing, because on a volume that folds case `lstat` finds `A` when asked for `a`.
    fn is_listed(&mut self, path: &Path) -> nix::Result<bool> {
        let Some((dir, name)) = path.parent().zip(path.file_name()) else {
            return Ok(false);
        };
        let names = self.names(dir)?.unwrap_or_default();
        Ok(names.binary_search_by(|listed| listed[..].cmp(name.as_bytes())).is_ok())
    }
}

/// Opens a file, granting its owner read permission for just that moment if need be.
pub(super) fn open_as_owner(root: &Root, path: &Path) -> nix::Result<(File, Stat)> {
    let (dir, name) = root.locate(path)?;
    match open_file(&dir, name) {
        Err(Errno::EACCES) => {}
        opened => return opened,
    }
    let mode = lstat(&dir, name)?.mode;
    fchmodat(&dir, name, permissions(mode | 0o400), FchmodatFlags::NoFollowSymlink).or(Err(Errno::EACCES))?;
    let (file, _) = open_file(&dir, name)?;
    fchmod(&file, permissions(mode))?;
    let stat = fstat(&file)?.into();
    Ok((file, stat))
}
