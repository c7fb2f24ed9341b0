//! Which of a record's changes a request is about.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::record::{Manifest, State};
use crate::{Error, Handling};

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

pub(super) fn select(manifest: &Manifest, paths: &[PathBuf]) -> Result<Selection, Error> {
    let mut selection = Selection::new();
    if paths.is_empty() {
        selection.extend(manifest.changes.iter().enumerate().filter_map(
            |(at, change)| match change.handling {
                Handling::Own => Some((at, Choice::Chosen)),
                Handling::Doubtful | Handling::Secret => Some((at, Choice::Withheld)),
                Handling::Aside => None,
            },
        ));
    }
    for path in paths {
        let named = manifest.below(path);
        if named.is_empty() {
            return Err(Error::NoSuchChange(path.clone()));
        }
        selection.extend(named.map(|at| match manifest.changes[at].handling {
            Handling::Secret => (at, Choice::Withheld),
            _ => (at, Choice::Chosen),
        }));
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
