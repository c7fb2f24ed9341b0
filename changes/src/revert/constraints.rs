//! Rules that tie one path's fate to others': directories, and the files of a database.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::observe::Observer;
use super::outcome::{Outcome, Plan, Planned};
use super::select::Choice;
use crate::contents::Contents;
use crate::edit::State;
use crate::tree::path_of;
use crate::{Error, Record, database};

/// A directory can go only if everything in it goes.
pub(super) fn keep_occupied_directories(plan: &mut Plan, observer: &mut Observer) {
    let mut leaving: HashSet<&Path> = HashSet::new();
    for entry in plan.iter_mut().rev() {
        let path = entry.path;
        let Some(change) = entry.change().filter(|change| change.removes()) else { continue };
        let is_leaving = |name: &Vec<u8>| leaving.contains(path.join(path_of(name)).as_path());
        let is_occupied = change.from.is_dir()
            && !observer.names(path).is_ok_and(|names| names.unwrap_or_default().iter().all(is_leaving));
        let only_goes = change.to == State::Absent;
        if is_occupied {
            entry.outcome = if only_goes || entry.choice == Choice::Implied {
                Outcome::Occupied
            } else {
                Outcome::Conflict
            };
        } else if only_goes {
            leaving.insert(path);
        }
    }
}

/// An entry can be made only in a real directory, one that exists or is about to.
pub(super) fn require_parents(plan: &mut Plan, observer: &mut Observer) {
    let mut coming: HashSet<&Path> = HashSet::new();
    for entry in plan {
        let path = entry.path;
        let Some(change) = entry.change().filter(|change| change.writes()) else { continue };
        let parent = path.parent().unwrap_or(path);
        if !coming.contains(parent) && !matches!(observer.names(parent), Ok(Some(_))) {
            entry.outcome = Outcome::Conflict;
        } else if change.to.is_dir() {
            coming.insert(path);
        }
    }
}

/// The databases that the plan would write any file of.
pub(super) fn databases_written(
    plan: &Plan,
    observer: &mut Observer,
    contents: &Contents,
) -> Result<BTreeSet<PathBuf>, Error> {
    let mut found = BTreeSet::new();
    for entry in plan {
        let Some(change) = entry.change().filter(|change| change.writes()) else { continue };
        let main = database::main_file(entry.path);
        let is_database = if main == entry.path {
            let has_side_files =
                || database::unit_of(main).iter().skip(1).any(|side| position(plan, side).is_some());
            let is_missing = change.seen.state == State::Absent;
            let is_beside_one = |observer: &mut Observer| {
                database::unit_of(main).iter().skip(1).any(|side| matches!(observer.stat(side), Ok(Some(_))))
            };
            change.seen.is_database
                || (is_missing
                    && (has_side_files() || is_beside_one(observer))
                    && database::is_saved_as_one(&change.to, contents)?)
        } else {
            observer.look(main, None)?.is_some_and(|main| main.is_database)
        };
        if is_database {
            found.insert(main.to_owned());
        }
    }
    Ok(found)
}

/// A database and its side files are written all together or not at all, and never while it is open.
pub(super) fn keep_database_whole(main: &Path, plan: &mut Plan, observer: &mut Observer, records: &[Record]) {
    let members = database::unit_of(main);
    let sealed_at = records.iter().map(|record| record.manifest.sealed_at).max();
    let is_in_use = observer.root.open_as_owner(main).is_ok_and(|(file, _)| database::is_in_use(&file));
    let mut is_in_step = |member: &PathBuf| match position(plan, member).map(|at| &plan[at]) {
        Some(entry @ Planned { outcome: Outcome::Change(_), .. }) => !entry.is_withheld,
        Some(_)
            if records.iter().any(|record| {
                record.manifest.history(member).is_some_and(|history| {
                    history.edits.first().is_some_and(|first| !first.before.is_known_to_equal(&history.end))
                })
            }) =>
        {
            false
        }
        // The job left it alone, so it must not have changed since.
        _ => observer
            .stat(member)
            .is_ok_and(|stat| stat.is_none_or(|stat| Some(stat.changed_at()) <= sealed_at)),
    };
    if !is_in_use && members.iter().all(&mut is_in_step) {
        return;
    }
    for member in &members {
        if let Some(at) = position(plan, member).filter(|at| plan[*at].change().is_some()) {
            plan[at].outcome = Outcome::Conflict;
        }
    }
}

pub(super) fn position(plan: &Plan, path: &Path) -> Option<usize> {
    plan.binary_search_by(|entry| entry.path.cmp(path)).ok()
}
