//! Carrying out a plan, so that a kill at any point loses nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use nix::sys::stat::fstat;
use nix::unistd::{UnlinkatFlags, fsync, unlinkat};

use super::outcome::{Change, Outcome, Plan, Planned};
use super::write::{Found, OWNER_ALL, Writer};
use crate::contents::Contents;
use crate::edit::State;
use crate::pack::PackWriter;
use crate::root::{Root, free_bytes, is_denied, is_gone};
use crate::stat::Stat;
use crate::tree::{bytes_of, path_of};
use crate::undo_log::{Pending, UndoLog};
use crate::{Error, Record};

const WRITERS: usize = 16;
const MIN_FILES_A_WRITER: usize = 8;

/// A path that changes between the plan and its write becomes a conflict. `opened` are the directories
/// that planning had to open, with their own modes.
pub(super) fn run(
    root: &Root,
    plan: &mut Plan,
    records: &[Record],
    logs: &mut [UndoLog],
    contents: &Contents,
    opened: BTreeMap<PathBuf, u32>,
) -> Result<(), Error> {
    let mut final_modes = opened;
    let written =
        save_and_announce(root, plan, records, logs, contents, &mut final_modes).and_then(|draft_name| {
            for (dir, mode) in &final_modes {
                if root.descend(dir).is_ok() {
                    root.context("open up", dir, root.set_dir_mode(dir, mode | OWNER_ALL))?;
                }
            }
            let writer = Writer { root, contents, draft_name: &draft_name };
            each_change(plan.iter_mut().rev(), |path, change, _| writer.remove(path, change))?;
            let is_plain_file =
                |change: &Change| matches!(change.to, State::File { .. }) && !change.is_in_place;
            let (mut files, others): (Vec<_>, Vec<_>) =
                plan.iter_mut().partition(|entry| entry.change().is_some_and(is_plain_file));
            each_change(others.into_iter(), |path, change, is_output| writer.make(path, change, is_output))?;
            make_side_by_side(&writer, &mut files)
        });
    let tidied = logs.iter().try_for_each(|log| remove_drafts(root, log));
    written.and(tidied).and(set_modes(root, final_modes.iter().map(|(dir, mode)| (dir.as_path(), *mode))))
}

/// Each file waits for the disk before it is renamed into place, and the disk can serve many such waits at once.
fn make_side_by_side(writer: &Writer, files: &mut [&mut Planned]) -> Result<(), Error> {
    let make = |number: usize, share: &mut [&mut Planned]| {
        let writer = Writer { draft_name: &draft_of(number, writer.draft_name), ..*writer };
        each_change(share.iter_mut().map(|entry| &mut **entry), |path, change, is_output| {
            writer.make(path, change, is_output)
        })
    };
    let shares = files.chunks_mut(files.len().div_ceil(WRITERS).max(MIN_FILES_A_WRITER));
    std::thread::scope(|threads| {
        let writers: Vec<_> =
            shares.enumerate().map(|(number, share)| threads.spawn(move || make(number, share))).collect();
        writers
            .into_iter()
            .try_for_each(|writer| writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn draft_of(writer: usize, draft_name: &str) -> String {
    if writer == 0 { draft_name.to_owned() } else { format!("{draft_name}{writer}") }
}

/// Cleans up after a revert that was killed.
pub(super) fn tidy(root: &Root, log: &UndoLog) -> Result<(), Error> {
    remove_drafts(root, log)?;
    set_modes(root, log.final_modes.iter().map(|(dir, mode)| (path_of(dir), *mode)))
}

/// Also syncs the directories that were written in.
fn remove_drafts(root: &Root, log: &UndoLog) -> Result<(), Error> {
    let dirs: BTreeSet<&Path> = log.pending.keys().filter_map(|path| path_of(path).parent()).collect();
    for dir in dirs {
        let tidied = root.descend(dir).and_then(|handle| {
            for writer in 0..WRITERS {
                match unlinkat(
                    &handle,
                    draft_of(writer, &log.draft_name).as_str(),
                    UnlinkatFlags::NoRemoveDir,
                ) {
                    Err(errno) if is_gone(errno) || is_denied(errno) => {}
                    removed => removed?,
                }
            }
            fsync(&handle)
        });
        match tidied {
            Err(errno) if is_gone(errno) || is_denied(errno) => {}
            tidied => root.context("tidy", dir, tidied)?,
        }
    }
    Ok(())
}

/// `modes` has parents first.
fn set_modes<'a>(root: &Root, modes: impl DoubleEndedIterator<Item = (&'a Path, u32)>) -> Result<(), Error> {
    // Children first, while their parents can still be entered.
    for (dir, mode) in modes.rev() {
        match root.set_dir_mode(dir, mode) {
            Err(errno) if is_gone(errno) || is_denied(errno) => {}
            set => root.context("set the mode of", dir, set)?,
        }
    }
    Ok(())
}

fn each_change<'p, 'a: 'p>(
    entries: impl Iterator<Item = &'p mut Planned<'a>>,
    mut act: impl FnMut(&Path, &mut Change, bool) -> Result<Found, Error>,
) -> Result<(), Error> {
    for entry in entries {
        if let Outcome::Change(change) = &mut entry.outcome
            && act(entry.path, change, entry.is_output)? == Found::Changed
        {
            entry.outcome = Outcome::Conflict;
        }
    }
    Ok(())
}

/// Durably stores what the writes displace, then the writes themselves. Adds to `final_modes` the
/// directories that need opening up or a new mode. Returns the name to use for drafts.
fn save_and_announce(
    root: &Root,
    plan: &mut Plan,
    records: &[Record],
    logs: &mut [UndoLog],
    contents: &Contents,
    final_modes: &mut BTreeMap<PathBuf, u32>,
) -> Result<String, Error> {
    let involved: BTreeSet<usize> =
        plan.iter().filter_map(Planned::change).flat_map(|change| &change.undos).map(|(at, _)| *at).collect();
    for &at in &involved {
        let keeper = Keeper { root, record: &records[at], contents };
        logs[at].store(|writer| {
            let concerns_record = |entry: &&mut Planned| {
                entry.change().is_some_and(|change| change.undos.iter().any(|(record, _)| *record == at))
            };
            each_change(plan.iter_mut().filter(concerns_record), |path, change, _| {
                keeper.keep(path, change, at, writer)
            })
        })?;
    }

    let writes = || {
        plan.iter().filter_map(|entry| Some((entry.path, entry.change().filter(|change| change.writes())?)))
    };
    for dir in writes().filter_map(|(path, _)| path.parent()).collect::<BTreeSet<_>>() {
        if let Ok(Stat { mode, .. }) = root.descend(dir).and_then(fstat).map(Stat::from)
            && mode & OWNER_ALL != OWNER_ALL
        {
            final_modes.entry(dir.to_owned()).or_insert(mode);
        }
    }
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let draft_name = format!(".revert-{:x}.draft", now.as_nanos());
    for (path, change) in writes() {
        if let State::Dir { mode } = change.to {
            final_modes.insert(path.to_owned(), mode);
        }
        for (at, undos) in &change.undos {
            let Change { from, to, is_in_place, .. } = change;
            let pending = Pending {
                from: from.clone(),
                to: to.clone(),
                undos: undos.clone(),
                is_in_place: *is_in_place,
            };
            logs[*at].pending.insert(bytes_of(path).to_vec(), pending);
        }
    }
    for at in involved {
        logs[at].draft_name.clone_from(&draft_name);
        logs[at].final_modes =
            final_modes.iter().map(|(dir, mode)| (bytes_of(dir).to_vec(), *mode)).collect();
        logs[at].write()?;
    }
    Ok(draft_name)
}

/// Stores, for one record, the contents that a reapply or a rerun will need.
struct Keeper<'a> {
    root: &'a Root,
    record: &'a Record,
    contents: &'a Contents,
}

impl Keeper<'_> {
    fn keep(
        &self,
        path: &Path,
        change: &mut Change,
        record: usize,
        writer: &PackWriter,
    ) -> Result<Found, Error> {
        let undos = change.undos.iter().filter(|(at, _)| *at == record).flat_map(|(_, undos)| undos);
        let states = undos
            .flat_map(|undo| [&undo.from, &undo.to].into_iter().chain(&undo.rest))
            .chain([&change.from, &change.to]);
        let mut is_displaced_saved = change.seen.state.hash().is_none();
        for hash in states.filter_map(State::hash) {
            let is_saved =
                self.record.shelf.spans.contains_key(&hash) || self.contents.copy_to(hash, writer)?;
            is_displaced_saved |= is_saved && change.seen.state.hash() == Some(hash);
        }
        if change.seen.state.is_unread_file() && !change.may_drop {
            return Ok(Found::Changed);
        }
        if is_displaced_saved {
            return Ok(Found::AsPlanned);
        }

        let (file, stat) = match self.root.open_as_owner(path) {
            Err(errno) if is_gone(errno) => return Ok(Found::Changed),
            opened => self.root.context("open", path, opened)?,
        };
        if change.may_drop && stat.size > free_bytes(&self.record.dir)? / 2 {
            return Ok(Found::AsPlanned);
        }
        change.seen.stat = Some(stat);
        let is_as_seen = Some(writer.add(file, stat.size, path)?.hash) == change.seen.state.hash();
        Ok(if is_as_seen { Found::AsPlanned } else { Found::Changed })
    }
}
