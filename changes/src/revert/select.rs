//! Which paths a request is about, and which of their edits.

use std::collections::BTreeMap;
use std::path::Path;

use super::request::Naming;
use crate::attribution::Attribution;
use crate::edit::{Edit, State};
use crate::manifest::History;
use crate::{Error, Record, database};

/// How firmly a request points at a path. A firmer choice takes more edits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Choice {
    /// A directory above a chosen path, which comes and goes with it.
    Implied,
    /// It lies within what was asked for, so the job's own edits are taken.
    Covered,
    /// Its doubtful edits are taken too or, if it has none in the diff, those that are set aside.
    Named,
}

pub(super) type Selection<'a> = BTreeMap<&'a Path, Choice>;

pub(super) fn select<'a>(records: &'a [Record], paths: &[Naming]) -> Result<Selection<'a>, Error> {
    let mut selection = Selection::new();
    if paths.is_empty() {
        let histories = records.iter().flat_map(|record| &record.manifest.histories);
        selection.extend(histories.map(|history| (history.path(), Choice::Covered)));
        return Ok(selection);
    }
    for naming in paths {
        match naming {
            Naming::Exact(path) => select_below(records, path, &mut selection)?,
            Naming::Companion(path) => choose(records, path, Choice::Covered, &mut selection),
        }
    }
    // The two names of a renamed file are one change.
    for entry in records.iter().flat_map(|record| &record.manifest.diff).filter(|entry| entry.from.is_some())
    {
        if let Some(choice) = entry.paths().filter_map(|path| selection.get(path).copied()).max() {
            entry.paths().for_each(|path| choose(records, path, choice, &mut selection));
        }
    }
    for (path, choice) in selection.clone() {
        for member in database::unit_of(path).iter().filter(|_| choice == Choice::Named) {
            choose(records, member, Choice::Covered, &mut selection);
        }
        for dir in path.ancestors().skip(1) {
            choose(records, dir, Choice::Implied, &mut selection);
        }
    }
    Ok(selection)
}

fn select_below<'a>(records: &'a [Record], path: &Path, selection: &mut Selection<'a>) -> Result<(), Error> {
    let below: Vec<&History> = records.iter().flat_map(|record| record.manifest.below(path)).collect();
    if below.is_empty() {
        return Err(Error::NoSuchChange(path.to_owned()));
    }
    // A directory that was there all along stands only for the job's own changes in it.
    let came_or_went =
        |edit: &Edit| edit.before.is_dir() != edit.after.is_dir() && !edit.attribution.is_own();
    let stands_for_all =
        below.iter().any(|history| history.path() == path && history.edits.iter().any(came_or_went));
    for history in below {
        let is_named = stands_for_all || history.path() == path;
        choose(records, history.path(), if is_named { Choice::Named } else { Choice::Covered }, selection);
    }
    Ok(())
}

/// Does nothing for a path that no record has.
fn choose<'a>(records: &'a [Record], path: &Path, choice: Choice, selection: &mut Selection<'a>) {
    if let Some(history) = records.iter().find_map(|record| record.manifest.history(path)) {
        let chosen = selection.entry(history.path()).or_insert(choice);
        *chosen = choice.max(*chosen);
    }
}

/// Whether an undo takes this edit of the history.
pub(super) fn takes(choice: Choice, history: &History, edit: &Edit) -> bool {
    let went_missing =
        edit.attribution == Attribution::Output && history.end == State::Absent && !history.is_in_diff();
    match choice {
        _ if edit.attribution == Attribution::Others => false,
        Choice::Implied => {
            let came_or_went = edit.before == State::Absent || edit.after == State::Absent;
            edit.before.is_dir() != edit.after.is_dir() && (came_or_went || edit.attribution.is_own())
        }
        Choice::Covered => edit.attribution.is_own() || (went_missing && edit.before.is_restorable()),
        Choice::Named if history.is_in_diff() => edit.attribution.is_in_diff(),
        // A new file on a locked path cannot have come through a lapsed lock.
        Choice::Named => edit.attribution != Attribution::Locked || edit.before != State::Absent,
    }
}
