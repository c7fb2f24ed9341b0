//! Deciding, without writing, what a revert does to each path.

use std::collections::HashSet;
use std::path::Path;

use super::Direction;
use super::journal::{Journal, Step};
use super::merge::{Merged, merge};
use super::observe::{Observer, Sight};
use super::select::{Choice, Selection};
use crate::record::{PathChange, State};
use crate::tree::path_of;
use crate::{Error, Handling, Record};

/// Sorted by path, so parents come first.
pub(super) type Plan<'a> = Vec<Planned<'a>>;

pub(super) struct Planned<'a> {
    pub change: &'a PathChange,
    pub implied: bool,
    pub outcome: Outcome,
}

pub(super) enum Outcome {
    Write(Box<Write>),
    /// Already as wanted.
    Settled,
    Conflict,
    Skipped,
    /// A directory that would be removed if it held nothing else.
    Occupied,
}

pub(super) struct Write {
    pub step: Step,
    pub seen: Sight,
    /// The content of `step.to`, if it is the result of a merge.
    pub merged: Option<Vec<u8>>,
}

impl Write {
    /// Whether what is there must go first, as a rename cannot replace it.
    pub fn removes(&self) -> bool {
        let (seen, goal) = (&self.seen.state, &self.step.to);
        *seen != State::Absent && (*goal == State::Absent || seen.is_dir() != goal.is_dir())
    }
}

/// Steps that turn out to have been taken, by a killed run or by hand, are noted in `journal`.
pub(super) fn plan<'a>(
    record: &'a Record,
    selection: &Selection,
    direction: Direction,
    observer: &mut Observer,
    journal: &mut Journal,
) -> Result<Plan<'a>, Error> {
    let mut plan = Plan::new();
    for (&at, &choice) in selection {
        let change = &record.manifest.changes[at];
        let outcome = match choice {
            Choice::Withheld if change.handling == Handling::Secret => Outcome::Skipped,
            Choice::Withheld if journal.last_step(change).direction == direction => Outcome::Settled,
            Choice::Withheld => Outcome::Skipped,
            Choice::Chosen | Choice::Implied => decide(change, direction, observer, journal)?,
        };
        plan.push(Planned { change, implied: choice == Choice::Implied, outcome });
    }
    keep_occupied_directories(&mut plan, observer);
    require_parents(&mut plan, observer);
    Ok(plan)
}

fn decide(
    change: &PathChange,
    direction: Direction,
    observer: &mut Observer,
    journal: &mut Journal,
) -> Result<Outcome, Error> {
    let path = change.path();
    let mut last = journal.last_step(change);
    if !last.from.is_restorable() {
        return Ok(if last.direction == direction { Outcome::Settled } else { Outcome::Skipped });
    }
    let Some(seen) = observer.look(path)? else {
        return Ok(Outcome::Conflict);
    };
    let mut current = seen.state.clone();
    if let Some(pending) = journal.log.pending.get(&change.path).cloned() {
        let merged = merge(observer.root, journal, path, [&pending.from, &current, &pending.to])?;
        if merged.is_some_and(|merged| merged.state == current) {
            last = pending.clone();
            journal.complete(change, pending);
        } else if current == State::Absent && pending.from.is_dir() != pending.to.is_dir() {
            // Killed between removing one kind of entry and making the other.
            current = pending.from;
        } else {
            journal.log.pending.remove(&change.path);
        }
    }

    let (step, merged) = if last.direction == direction {
        // Done before. It is done again only if exactly what it displaced is back.
        if current != last.from && current == seen.state || !last.to.is_restorable() {
            return Ok(Outcome::Settled);
        }
        let to = if current == last.from { last.to } else { current };
        (Step { to, ..last }, None)
    } else {
        // A content that was never read is known by its stat alone.
        let unread_and_untouched = matches!(last.to, State::File { hash: None, .. })
            && change.stamp.zip(seen.stat).is_some_and(|(stamp, stat)| stamp.stat.same_data(&stat));
        let base = if unread_and_untouched { &current } else { &last.to };
        if !unread_and_untouched && matches!(current, State::File { hash: None, .. }) {
            return Ok(Outcome::Conflict);
        }
        let Some(Merged { state, bytes }) =
            merge(observer.root, journal, path, [base, &current, &last.from])?
        else {
            return Ok(Outcome::Conflict);
        };
        if state == current && state == seen.state {
            if observer.is_behind_symlink(path) {
                return Ok(Outcome::Conflict);
            }
            journal.complete(change, Step { direction, from: last.to, to: last.from });
            return Ok(Outcome::Settled);
        }
        (Step { direction, from: current, to: state }, bytes)
    };
    Ok(if step.to == seen.state {
        Outcome::Settled
    } else {
        Outcome::Write(Box::new(Write { step, seen, merged }))
    })
}

/// A directory can go only if everything in it goes.
fn keep_occupied_directories(plan: &mut Plan, observer: &mut Observer) {
    let mut leaving: HashSet<&Path> = HashSet::new();
    for entry in plan.iter_mut().rev() {
        let (Outcome::Write(write), path) = (&entry.outcome, entry.change.path()) else {
            continue;
        };
        let is_leaving = |name: &Vec<u8>| leaving.contains(path.join(path_of(name)).as_path());
        let is_occupied = write.seen.state.is_dir()
            && write.removes()
            && !observer.names(path).is_ok_and(|names| names.unwrap_or_default().iter().all(is_leaving));
        match (is_occupied, write.step.to == State::Absent) {
            (true, false) if !entry.implied => entry.outcome = Outcome::Conflict,
            (true, _) => entry.outcome = Outcome::Occupied,
            (false, true) => drop(leaving.insert(path)),
            (false, false) => {}
        }
    }
}

/// An entry can be made only in a real directory, one that exists or is about to.
fn require_parents(plan: &mut Plan, observer: &mut Observer) {
    let mut coming: HashSet<&Path> = HashSet::new();
    for entry in plan {
        let (Outcome::Write(write), path) = (&entry.outcome, entry.change.path()) else {
            continue;
        };
        let parent = path.parent().unwrap_or(path);
        if !coming.contains(parent) && !matches!(observer.names(parent), Ok(Some(_))) {
            entry.outcome = Outcome::Conflict;
        } else if write.step.to.is_dir() {
            coming.insert(path);
        }
    }
}
