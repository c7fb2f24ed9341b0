//! Which of a record's changes a request is about.

use std::collections::BTreeMap;

use super::journal::Journal;
use crate::record::{Manifest, PathChange, State};
use crate::{Direction, Error, Handling, Revert};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Choice {
    Chosen,
    /// A created or deleted directory above a chosen change, which comes and goes with it.
    Implied,
    /// Left alone, and reported as skipped.
    Withheld,
}

/// By position in the manifest.
pub(super) type Selection = BTreeMap<usize, Choice>;

pub(super) fn select(manifest: &Manifest, request: &Revert, journal: &Journal) -> Result<Selection, Error> {
    let Revert { paths, direction, .. } = request;
    // What was named to be undone needs no name to be put back.
    let is_safe_unnamed = |change: &PathChange| {
        change.handling == Handling::Own
            || (*direction == Direction::Reapply
                && (journal.last_step(change).direction == Direction::Undo
                    || journal.log.pending.contains_key(&change.path)))
    };
    let mut selection = Selection::new();
    if paths.is_empty() {
        selection.extend(manifest.changes.iter().enumerate().filter_map(
            |(at, change)| match change.handling {
                _ if is_safe_unnamed(change) => Some((at, Choice::Chosen)),
                Handling::Aside => None,
                _ => Some((at, Choice::Withheld)),
            },
        ));
    }
    for path in paths {
        let named = manifest.below(path);
        if named.is_empty() {
            return Err(Error::NoSuchChange(path.clone()));
        }
        // A directory that was there all along stands only for the job's own changes in it.
        let first = &manifest.changes[named.start];
        let came_or_went = first.before.is_dir() != first.after.is_dir();
        let vouches_for_all = first.path() == path && came_or_went && first.handling != Handling::Own;
        for at in named {
            let change = &manifest.changes[at];
            let chosen = is_safe_unnamed(change) || vouches_for_all || change.path() == path;
            if chosen && change.handling != Handling::Secret {
                selection.insert(at, Choice::Chosen);
            } else {
                selection.entry(at).or_insert(Choice::Withheld);
            }
        }
    }

    let chosen: Vec<usize> =
        selection.iter().filter(|(_, choice)| **choice == Choice::Chosen).map(|(at, _)| *at).collect();
    for dir in chosen.into_iter().flat_map(|at| manifest.changes[at].path().ancestors().skip(1)) {
        let Ok(at) = manifest.changes.binary_search_by(|change| change.path().cmp(dir)) else {
            continue;
        };
        let change = &manifest.changes[at];
        let follows = match (&change.before, &change.after) {
            (State::Dir { .. }, State::Dir { .. }) => false,
            (State::Absent, _) | (_, State::Absent) => change.handling != Handling::Secret,
            _ => change.handling == Handling::Own,
        };
        if follows && selection.get(&at) != Some(&Choice::Chosen) {
            selection.insert(at, Choice::Implied);
        }
    }
    Ok(selection)
}
