//! Looking at what is at a path now, never through a symlink.

use std::collections::HashMap;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::sys::stat::fstat;

use crate::content::{Hash, MAX_TEXT_BYTES};
use crate::contents::Contents;
use crate::edit::State;
use crate::root::{OpenedDirs, Root, is_denied, is_gone, lstat, names_in, read_link};
use crate::stat::Stat;
use crate::{Error, Kind, database};

/// A larger file is known by its stat alone, unless the record has a hash to compare it with.
const MAX_HASHED_BYTES: u64 = 1 << 30;

#[derive(Clone)]
pub(super) struct Sight {
    pub state: State,
    pub stat: Option<Stat>,
    pub has_other_names: bool,
    pub is_database: bool,
}

impl Sight {
    fn of(state: State, stat: Option<Stat>) -> Self {
        Self { state, stat, has_other_names: false, is_database: false }
    }
}

pub(super) struct Observer<'a> {
    pub root: &'a Root,
    pub opened: OpenedDirs<'a>,
    /// `None` for a directory that does not exist.
    listings: HashMap<PathBuf, Option<Vec<Vec<u8>>>>,
}

impl<'a> Observer<'a> {
    pub fn new(root: &'a Root) -> Self {
        Self { root, opened: OpenedDirs::new(root), listings: HashMap::new() }
    }

    /// `None` if permissions hide the path. `expected_size` is that of a file which is worth hashing however large.
    pub fn look(&mut self, path: &Path, expected_size: Option<u64>) -> Result<Option<Sight>, Error> {
        let stat = match self.stat(path) {
            Err(errno) if is_denied(errno) => return Ok(None),
            stat => self.root.context("inspect", path, stat)?,
        };
        let state = match stat {
            None => State::Absent,
            Some(stat @ Stat { kind: Kind::File, .. }) => {
                return self.look_at_file(path, stat, expected_size).map(Some);
            }
            Some(Stat { kind: Kind::Symlink, .. }) => {
                let target = self.root.locate(path).and_then(|(dir, name)| read_link(dir, name));
                State::Symlink { target: self.root.context("read", path, target)? }
            }
            Some(Stat { kind: Kind::Special, .. }) => State::Other,
            Some(Stat { mode, .. }) => State::Dir { mode: self.opened.own_mode(path).unwrap_or(mode) },
        };
        Ok(Some(Sight::of(state, stat)))
    }

    fn look_at_file(&self, path: &Path, stat: Stat, expected_size: Option<u64>) -> Result<Sight, Error> {
        let (file, stat) = match self.root.open_as_owner(path) {
            Err(errno) if is_denied(errno) => {
                return Ok(Sight::of(State::File { mode: stat.mode, hash: None }, Some(stat)));
            }
            opened => self.root.context("open", path, opened)?,
        };
        let mut head = Vec::new();
        self.root.context("read", path, (&file).take(database::MAGIC.len() as u64).read_to_end(&mut head))?;
        let mut hash = None;
        if stat.size <= MAX_HASHED_BYTES || expected_size == Some(stat.size) {
            hash = Some(self.root.context("read", path, Hash::of_stream(head.chain(&file)))?);
        }
        Ok(Sight {
            state: State::File { mode: stat.mode, hash },
            stat: Some(stat),
            has_other_names: self.root.context("inspect", path, fstat(&file))?.st_nlink > 1,
            is_database: head == database::MAGIC,
        })
    }

    /// Makes the file's text available for merging, unless it is too large.
    pub fn remember_text(&self, path: &Path, state: &State, contents: &Contents) -> Result<(), Error> {
        if state.hash().is_none_or(|hash| contents.holds(hash)) {
            return Ok(());
        }
        let (file, stat) = self.root.context("open", path, self.root.open_as_owner(path))?;
        if stat.size <= MAX_TEXT_BYTES {
            // If it is being edited right now, its hash differs and the merge finds no text.
            let mut text = Vec::new();
            self.root.context("read", path, file.take(MAX_TEXT_BYTES).read_to_end(&mut text))?;
            contents.remember(text);
        }
        Ok(())
    }

    pub fn is_behind_symlink(&mut self, path: &Path) -> bool {
        let mut dirs = path.ancestors().skip(1);
        dirs.any(|dir| matches!(self.stat(dir), Ok(Some(Stat { kind: Kind::Symlink, .. }))))
    }

    /// The names in `dir`, or `None` if it is no directory. One that its owner cannot enter is opened.
    pub fn names(&mut self, dir: &Path) -> nix::Result<Option<&[Vec<u8>]>> {
        if !self.listings.contains_key(dir) {
            let listed = if dir.parent().is_none() || self.is_listed(dir)? {
                self.list(dir)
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

    fn list(&mut self, dir: &Path) -> nix::Result<Vec<Vec<u8>>> {
        self.opened.open(dir);
        let mut handle = Dir::from_fd(self.root.descend(dir)?)?;
        Ok(names_in(&mut handle, &mut Vec::new())?.into_iter().map(<[u8]>::to_vec).collect())
    }

    pub fn stat(&mut self, path: &Path) -> nix::Result<Option<Stat>> {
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
