//! Changing one path, if it is still as the plan saw it.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::{fchmod, fstat, mkdirat};
use nix::unistd::{UnlinkatFlags, fchown, fsync, symlinkat, unlinkat};

use super::outcome::Change;
use crate::attributes::{self, Attributes};
use crate::content::Hash;
use crate::contents::Contents;
use crate::edit::State;
use crate::root::{Root, is_gone, lstat, open_file};
use crate::stat::{Stat, permissions, time_of};
use crate::tree::path_of;
use crate::{Error, stored};

pub(super) const OWNER_ALL: u32 = 0o700;

/// Whether the path was as planned, and so could be dealt with.
#[derive(PartialEq, Eq)]
pub(super) enum Found {
    AsPlanned,
    Changed,
}

pub(super) struct Writer<'a> {
    pub root: &'a Root,
    pub contents: &'a Contents,
    /// The name under which a file is written before it is renamed.
    pub draft_name: &'a str,
}

impl Writer<'_> {
    /// The directory and name of `path`, if what is there is what the plan saw.
    fn locate<'p>(&self, path: &'p Path, seen: Option<Stat>) -> Result<Option<(OwnedFd, &'p Path)>, Error> {
        let (dir, name) = match self.root.locate(path) {
            Err(errno) if is_gone(errno) => return Ok(None),
            located => self.root.context("open the directory of", path, located)?,
        };
        let as_seen = match (lstat(&dir, name), seen) {
            (Err(Errno::ENOENT), seen) => seen.is_none(),
            (Ok(now), Some(seen)) if seen.kind.is_dir() => now.kind.is_dir(),
            // The ctime is left out, as removing another link to the file moves it.
            (now, seen) => {
                let now = self.root.context("inspect", path, now)?;
                seen.is_some_and(|seen| seen.same_data(&now))
            }
        };
        Ok(as_seen.then_some((dir, name)))
    }

    pub fn remove(&self, path: &Path, change: &mut Change) -> Result<Found, Error> {
        if !change.removes() {
            return Ok(Found::AsPlanned);
        }
        let Some((dir, name)) = self.locate(path, change.seen.stat)? else { return Ok(Found::Changed) };
        let removed = if change.from == State::Tree {
            fs::remove_dir_all(self.root.path.join(path))
        } else if change.seen.state.is_dir() {
            unlinkat(&dir, name, UnlinkatFlags::RemoveDir).map_err(io::Error::from)
        } else {
            unlinkat(&dir, name, UnlinkatFlags::NoRemoveDir).map_err(io::Error::from)
        };
        use io::ErrorKind::{AlreadyExists, DirectoryNotEmpty, PermissionDenied};
        match removed {
            Err(error) if matches!(error.kind(), DirectoryNotEmpty | AlreadyExists | PermissionDenied) => {
                return Ok(Found::Changed);
            }
            removed => self.root.context("remove", path, removed)?,
        }
        if change.to != State::Absent {
            change.seen.state = State::Absent;
            change.seen.stat = None;
        }
        Ok(Found::AsPlanned)
    }

    /// With `keeps_mtime`, a file that comes back is as old as it was, so that no build takes it for fresh.
    pub fn make(&self, path: &Path, change: &Change, keeps_mtime: bool) -> Result<Found, Error> {
        if change.to == State::Absent || !change.writes() {
            return Ok(Found::AsPlanned);
        }
        if let State::File { mode, hash: Some(hash) } = change.to {
            if change.seen.state.hash() == Some(hash) {
                let set = self.root.open_as_owner(path).and_then(|(file, _)| fchmod(file, permissions(mode)));
                return self.root.context("set the mode of", path, set).map(|()| Found::AsPlanned);
            }
            if change.is_in_place {
                return self.rewrite_in_place(path, change, mode, hash);
            }
        }
        let Some((dir, name)) = self.locate(path, change.seen.stat)? else { return Ok(Found::Changed) };
        match &change.to {
            State::Dir { mode } => {
                if !change.seen.state.is_dir() {
                    self.root.context("restore", path, mkdirat(&dir, name, permissions(OWNER_ALL)))?;
                }
                // It gets its own mode once it is filled.
                self.root.context("restore", path, self.root.set_dir_mode(path, mode | OWNER_ALL))?;
                return Ok(Found::AsPlanned);
            }
            State::Symlink { target } => {
                self.root.context("restore", path, symlinkat(path_of(target), &dir, self.draft_name))?
            }
            State::File { mode, hash: Some(hash) } => {
                let file = self.write_draft(path, &dir, change, *hash)?;
                if let Some(origin) = change.origin.filter(|_| keeps_mtime) {
                    self.root.context("write", path, file.set_modified(time_of(origin.mtime)))?;
                }
                self.root.context(
                    "write",
                    path,
                    fchmod(&file, permissions(*mode)).and_then(|()| fsync(&file)),
                )?;
            }
            State::Absent | State::Other | State::Tree | State::File { hash: None, .. } => {
                return Ok(Found::Changed);
            }
        }
        // Writing the draft may have taken a while.
        if self.locate(path, change.seen.stat)?.is_none() {
            self.root.context("tidy", path, unlinkat(&dir, self.draft_name, UnlinkatFlags::NoRemoveDir))?;
            return Ok(Found::Changed);
        }
        self.root.context("replace", path, renameat(&dir, self.draft_name, &dir, name))?;
        Ok(Found::AsPlanned)
    }

    /// The draft takes the owner and attributes of the file that it replaces.
    fn write_draft(&self, path: &Path, dir: &OwnedFd, change: &Change, hash: Hash) -> Result<File, Error> {
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let file = File::from(self.root.context(
            "restore",
            path,
            openat(dir, self.draft_name, flags, permissions(0o600)),
        )?);
        self.contents.extract(hash, &file, path)?;

        let mut attributes = self.saved_attributes(path, change)?;
        if let Some(Ok((replaced, _))) = path.file_name().map(|name| open_file(dir, name.as_ref())) {
            attributes.extend(attributes::read(&replaced));
            let owner = self.root.context("inspect", path, fstat(&replaced))?;
            match fchown(&file, Some(owner.st_uid.into()), Some(owner.st_gid.into())) {
                // Only root may give a file away; for anyone else it stays their own.
                Err(Errno::EPERM | Errno::EINVAL | Errno::EOPNOTSUPP) => {}
                changed => self.root.context("set the owner of", path, changed)?,
            }
        }
        attributes::write(&file, &attributes, path);
        Ok(file)
    }

    /// The extended attributes from before the job's edit, which an edit such as `sed -i` drops.
    fn saved_attributes(&self, path: &Path, change: &Change) -> Result<Attributes, Error> {
        let Some(hash) = change.origin.and_then(|origin| origin.attributes) else {
            return Ok(Attributes::new());
        };
        self.contents.load(hash)?.map_or(Ok(Attributes::new()), |bytes| stored::decode(&bytes, path))
    }

    /// Writes through the file itself, so that its other names get the content too.
    fn rewrite_in_place(&self, path: &Path, change: &Change, mode: u32, hash: Hash) -> Result<Found, Error> {
        let Some((dir, name)) = self.locate(path, change.seen.stat)? else {
            // Another of its names may just have been restored.
            let now = self.root.open_as_owner(path).ok().and_then(|(file, _)| Hash::of_stream(file).ok());
            return Ok(if now == Some(hash) { Found::AsPlanned } else { Found::Changed });
        };
        // A damaged content must be found before the file is emptied.
        self.contents.extract(hash, io::sink(), path)?;
        let (readable, stat) = self.root.context("open", path, self.root.open_as_owner(path))?;
        if stat.mode & 0o200 == 0 {
            self.root.context("restore", path, fchmod(&readable, permissions(stat.mode | 0o200)))?;
        }
        let flags = OFlag::O_WRONLY | OFlag::O_TRUNC | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let file =
            File::from(self.root.context("restore", path, openat(&dir, name, flags, permissions(0)))?);
        self.contents.extract(hash, &file, path)?;
        let mut attributes = self.saved_attributes(path, change)?;
        let present = attributes::read(&readable);
        attributes.retain(|name, _| !present.contains_key(name));
        attributes::write(&file, &attributes, path);
        if stat.mode | 0o200 != mode {
            self.root.context("set the mode of", path, fchmod(&file, permissions(mode)))?;
        }
        self.root.context("write", path, fsync(&file))?;
        Ok(Found::AsPlanned)
    }
}
