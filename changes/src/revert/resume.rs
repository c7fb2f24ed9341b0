//! Working out from the files which writes a killed revert had made.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::observe::Observer;
use crate::Error;
use crate::contents::Contents;
use crate::edit::State;
use crate::merge::merge;
use crate::tree::path_of;
use crate::undo_log::{Pending, UndoLog};

/// Settles each pending write as made or not. Returns the paths that were left halfway, with what had been there.
pub(super) fn settle_pending(
    logs: &mut [UndoLog],
    observer: &mut Observer,
    contents: &Contents,
) -> Result<HashMap<PathBuf, State>, Error> {
    let mut interrupted = HashMap::new();
    for log in logs {
        for (bytes, pending) in log.pending.clone() {
            let path = path_of(&bytes);
            let size = observer.stat(path).ok().flatten().map(|stat| stat.size);
            let Some(seen) = observer.look(path, size.filter(|_| pending.from.hash().is_some()))? else {
                continue;
            };
            if seen.state == pending.to {
                log.set_undos(&bytes, pending.undos);
            } else if seen.state == pending.from {
                log.pending.remove(&bytes);
            } else if is_halfway(path, &pending, &seen.state, observer, contents)? {
                interrupted.insert(path.to_owned(), pending.from);
            } else {
                // It has been edited since, so the question is whether the write is in it.
                observer.remember_text(path, &seen.state, contents)?;
                if merge(contents, &pending.from, &seen.state, &pending.to)?.as_ref() == Some(&seen.state) {
                    log.set_undos(&bytes, pending.undos);
                } else {
                    log.pending.remove(&bytes);
                }
            }
        }
    }
    Ok(interrupted)
}

fn is_halfway(
    path: &Path,
    pending: &Pending,
    now: &State,
    observer: &Observer,
    contents: &Contents,
) -> Result<bool, Error> {
    // Killed between removing one kind of entry and making the other.
    if *now == State::Absent {
        return Ok(pending.from.is_dir() != pending.to.is_dir());
    }
    let Some(goal) = pending.to.hash().filter(|_| pending.is_in_place && now.hash().is_some()) else {
        return Ok(false);
    };
    let (file, stat) = observer.root.context("open", path, observer.root.open_as_owner(path))?;
    let mut written = Vec::new();
    let compared_bytes = stat.size.min(1 << 20);
    observer.root.context("read", path, file.take(compared_bytes).read_to_end(&mut written))?;
    Ok(contents.head(goal, compared_bytes)? == written)
}
