//! Carrying out a plan, so that a kill at any point loses nothing.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat, renameat};
use nix::sys::stat::{FchmodatFlags, fchmod, fchmodat, fstat, fstatat, mkdirat};
use nix::unistd::{UnlinkatFlags, fchown, fsync, symlinkat, unlinkat};

use super::journal::Journal;
use super::observe::open_as_owner;
use super::plan::{Outcome, Plan, Planned, Write};
use crate::Error;
use crate::content::Hash;
use crate::pack::PackWriter;
use crate::record::State;
use crate::root::{Root, is_denied, is_gone, lstat};
use crate::stat::{Stat, permissions};
use crate::tree::{bytes_of, path_of};

const OWNER_ALL: u32 = 0o700;

/// A path that changes between the plan and its write becomes a conflict.
pub(super) fn run(root: &Root, plan: &mut Plan, journal: &mut Journal) -> Result<(), Error> {
    if writes(plan).next().is_none() {
        return Ok(());
    }
    journal.store(|journal, writer| {
        each_write(plan.iter_mut(), |path, write| keep_contents(root, path, write, journal, writer))
    })?;
    let read_only = announce(root, plan, journal)?;
    let written = read_only
        .iter()
        .try_for_each(|(dir, mode)| root.context("open up", dir, set_dir_mode(root, dir, mode | OWNER_ALL)))
        .and_then(|()| each_write(plan.iter_mut().rev(), |path, write| remove(root, path, write)))
        .and_then(|()| each_write(plan.iter_mut(), |path, write| make(root, path, write, journal)));
    written.and(tidy(root, journal))
}

/// Ends a run, this one or a killed one: removes its drafts, syncs its directories and sets their modes.
pub(super) fn tidy(root: &Root, journal: &Journal) -> Result<(), Error> {
    let dirs: BTreeSet<&Path> =
        journal.log.pending.keys().filter_map(|path| path_of(path).parent()).collect();
    for dir in dirs {
        let tidied = root.descend(dir).and_then(|handle| {
            let removed = unlinkat(&handle, journal.log.draft_name.as_str(), UnlinkatFlags::NoRemoveDir);
            fsync(&handle).and(removed)
        });
        match tidied {
            Err(errno) if is_gone(errno) || is_denied(errno) => {}
            tidied => root.context("tidy", dir, tidied)?,
        }
    }
    // Children first, while their parents can still be entered.
    for (dir, mode) in journal.log.final_modes.iter().rev() {
        match set_dir_mode(root, path_of(dir), *mode) {
            Err(errno) if is_gone(errno) || is_denied(errno) => {}
            set => root.context("set the mode of", path_of(dir), set)?,
        }
    }
    Ok(())
}

/// Whether the path was as planned, and so could be dealt with.
enum Found {
    AsPlanned,
    Changed,
}

fn writes<'p, 'a>(plan: &'p Plan<'a>) -> impl Iterator<Item = (&'a Path, &'p Write)> {
    plan.iter().filter_map(|entry| match &entry.outcome {
        Outcome::Write(write) => Some((entry.change.path(), &**write)),
        _ => None,
    })
}

fn each_write<'p, 'a: 'p>(
    entries: impl Iterator<Item = &'p mut Planned<'a>>,
    mut act: impl FnMut(&Path, &mut Write) -> Result<Found, Error>,
) -> Result<(), Error> {
    for entry in entries {
        if let Outcome::Write(write) = &mut entry.outcome
            && let Found::Changed = act(entry.change.path(), write)?
        {
            entry.outcome = Outcome::Conflict;
        }
    }
    Ok(())
}

/// Stores the content that a write displaces, and the one it brings if that is new.
fn keep_contents(
    root: &Root,
    path: &Path,
    write: &mut Write,
    journal: &Journal,
    writer: &PackWriter,
) -> Result<Found, Error> {
    if let Some(merged) = write.merged.take() {
        writer.add_bytes(&merged)?;
    }
    let hash = match write.seen.state {
        State::File { hash: None, .. } => return Ok(Found::Changed),
        State::File { hash: Some(hash), .. } if !journal.holds(hash) => hash,
        _ => return Ok(Found::AsPlanned),
    };
    let (file, stat) = match open_as_owner(root, path) {
        Err(errno) if is_gone(errno) => return Ok(Found::Changed),
        opened => root.context("open", path, opened)?,
    };
    write.seen.stat = Some(stat);
    Ok(if writer.add(file, stat.size, path)?.hash == hash { Found::AsPlanned } else { Found::Changed })
}

/// Durably logs the steps. Returns the read-only directories that they write in, with their modes.
fn announce<'a>(root: &Root, plan: &Plan<'a>, journal: &mut Journal) -> Result<Vec<(&'a Path, u32)>, Error> {
    let dirs: BTreeSet<&Path> = writes(plan).filter_map(|(path, _)| path.parent()).collect();
    let read_only: Vec<_> = (dirs.into_iter())
        .filter_map(|dir| Some((dir, Stat::from(root.descend(dir).and_then(fstat).ok()?).mode)))
        .filter(|(_, mode)| mode & OWNER_ALL != OWNER_ALL)
        .collect();
    let log = &mut journal.log;
    log.final_modes = read_only.iter().map(|(dir, mode)| (bytes_of(dir).to_vec(), *mode)).collect();
    for (path, write) in writes(plan) {
        log.pending.insert(bytes_of(path).to_vec(), write.step.clone());
        if let State::Dir { mode } = write.step.to {
            log.final_modes.insert(bytes_of(path).to_vec(), mode);
        }
    }
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    log.draft_name = format!(".revert-{:x}.draft", now.as_nanos());
    journal.write()?;
    Ok(read_only)
}

/// The directory and name of `path`, if what is there is what the plan saw.
fn locate<'p>(root: &Root, path: &'p Path, seen: Option<Stat>) -> Result<Option<(OwnedFd, &'p Path)>, Error> {
    let (dir, name) = match root.locate(path) {
        Err(errno) if is_gone(errno) => return Ok(None),
        located => root.context("open the directory of", path, located)?,
    };
    let as_seen = match (lstat(&dir, name), seen) {
        (Err(Errno::ENOENT), seen) => seen.is_none(),
        (Ok(now), Some(seen)) if seen.kind.is_dir() => now.kind.is_dir(),
        // The ctime is left out, as removing another link to the file moves it.
        (now, seen) => {
            let now = root.context("inspect", path, now)?;
            seen.is_some_and(|seen| seen.same_data(&now))
        }
    };
    Ok(as_seen.then_some((dir, name)))
}

fn remove(root: &Root, path: &Path, write: &mut Write) -> Result<Found, Error> {
    if !write.removes() {
        return Ok(Found::AsPlanned);
    }
    let Some((dir, name)) = locate(root, path, write.seen.stat)? else {
        return Ok(Found::Changed);
    };
    let flag = if write.seen.state.is_dir() { UnlinkatFlags::RemoveDir } else { UnlinkatFlags::NoRemoveDir };
    match unlinkat(&dir, name, flag) {
        Err(Errno::ENOTEMPTY | Errno::EEXIST) => return Ok(Found::Changed),
        removed => root.context("remove", path, removed)?,
    }
    (write.seen.state, write.seen.stat) = (State::Absent, None);
    Ok(Found::AsPlanned)
}

fn make(root: &Root, path: &Path, write: &Write, journal: &Journal) -> Result<Found, Error> {
    let draft = journal.log.draft_name.as_str();
    if write.step.to == State::Absent {
        return Ok(Found::AsPlanned);
    }
    if let (State::File { hash: seen, .. }, State::File { mode, hash }) = (&write.seen.state, &write.step.to)
        && seen == hash
    {
        let set = open_as_owner(root, path).and_then(|(file, _)| fchmod(file, permissions(*mode)));
        return root.context("set the mode of", path, set).map(|()| Found::AsPlanned);
    }
    let Some((dir, name)) = locate(root, path, write.seen.stat)? else {
        return Ok(Found::Changed);
    };
    match &write.step.to {
        State::Dir { mode } => {
            let made =
                if write.seen.state.is_dir() { Ok(()) } else { mkdirat(&dir, name, permissions(OWNER_ALL)) };
            // It gets its own mode once it is filled.
            let opened_up = made.and_then(|()| set_dir_mode(root, path, mode | OWNER_ALL));
            return root.context("restore", path, opened_up).map(|()| Found::AsPlanned);
        }
        State::Symlink { target } => {
            root.context("restore", path, symlinkat(path_of(target), &dir, draft))?
        }
        State::File { mode, hash: Some(hash) } => write_draft(root, path, &dir, (*mode, *hash), journal)?,
        State::Absent | State::Other | State::File { hash: None, .. } => return Ok(Found::Changed),
    }
    // Writing the draft may have taken a while.
    if locate(root, path, write.seen.stat)?.is_none() {
        root.context("tidy", path, unlinkat(&dir, draft, UnlinkatFlags::NoRemoveDir))?;
        return Ok(Found::Changed);
    }
    root.context("replace", path, renameat(&dir, draft, &dir, name))?;
    Ok(Found::AsPlanned)
}

fn write_draft(
    root: &Root,
    path: &Path,
    dir: &OwnedFd,
    (mode, hash): (u32, Hash),
    journal: &Journal,
) -> Result<(), Error> {
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let created = openat(dir, journal.log.draft_name.as_str(), flags, permissions(0o600));
    let file = File::from(root.context("restore", path, created)?);
    journal.extract(hash, &file, path)?;
    if let Some(Ok(replaced)) = path.file_name().map(|name| fstatat(dir, name, AtFlags::AT_SYMLINK_NOFOLLOW))
    {
        // Only root may give a file away; for anyone else it stays their own.
        let _ = fchown(&file, Some(replaced.st_uid.into()), Some(replaced.st_gid.into()));
    }
    root.context("write", path, fchmod(&file, permissions(mode)).and_then(|()| fsync(&file)))
}

fn set_dir_mode(root: &Root, dir: &Path, mode: u32) -> nix::Result<()> {
    match root.descend(dir) {
        Err(Errno::EACCES) => {
            let (parent, name) = root.locate(dir)?;
            fchmodat(parent, name, permissions(mode), FchmodatFlags::NoFollowSymlink)
        }
        handle => fchmod(handle?, permissions(mode)),
    }
}
