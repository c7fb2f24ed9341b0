//! Undoing a record's changes in place, and putting them back.
//!
//! A run plans a step for each path, durably saves what the steps displace and the steps themselves,
//! and only then writes. A killed run is tidied up by the next, which sees from the files which steps
//! were taken.

mod apply;
mod journal;
mod merge;
mod observe;
mod plan;
mod select;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::journal::Journal;
use self::observe::Observer;
use self::plan::{Outcome, Plan};
use crate::record::State;
use crate::root::Root;
use crate::{Error, Handling, Record};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    #[default]
    Undo,
    /// Puts back what an undo displaced.
    Reapply,
}

#[derive(Clone, Debug, Default)]
pub struct Revert {
    /// Empty for all [`Handling::Own`] changes. A directory names everything below it.
    pub paths: Vec<PathBuf>,
    pub direction: Direction,
    pub dry_run: bool,
}

/// The lists hold files and symlinks, and directories with nothing listed below them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reverted {
    /// Written by this run. A path that was already as wanted is in no list.
    pub restored: Vec<PathBuf>,
    /// Left alone because of edits made since.
    pub conflicts: Vec<PathBuf>,
    /// Doubtful and not named, secret, never saved, or a created directory that holds other things.
    pub skipped: Vec<PathBuf>,
    /// Whether, counting earlier runs, no own change still stands.
    pub wholly_undone: bool,
}

impl Record {
    /// Undoes or reapplies changes, keeping edits made since. The caller excludes concurrent runs.
    pub fn revert(&self, request: &Revert) -> Result<Reverted, Error> {
        let root = Root::open(&self.root)?;
        let mut journal = Journal::open(self)?;
        let selection = select::select(&self.manifest, request, &journal)?;
        if !request.dry_run {
            apply::tidy(&root, &journal)?;
        }
        let mut observer = Observer::new(&root, request.dry_run);
        let mut plan = plan::plan(self, &selection, request.direction, &mut observer, &mut journal)?;
        if !request.dry_run {
            apply::run(&root, &mut plan, &mut journal)?;
        }
        for entry in &plan {
            if let Outcome::Write(write) = &entry.outcome {
                journal.complete(entry.change, write.step.clone());
            }
        }
        if !request.dry_run {
            journal.close()?;
        }
        Ok(self.report(&plan, &journal))
    }

    fn report(&self, plan: &Plan, journal: &Journal) -> Reverted {
        let mut report = Reverted::default();
        let mut last_listed: Option<&Path> = None;
        for entry in plan.iter().rev() {
            let (change, path) = (entry.change, entry.change.path());
            let list = match entry.outcome {
                Outcome::Write(_) => &mut report.restored,
                Outcome::Conflict => &mut report.conflicts,
                Outcome::Skipped => &mut report.skipped,
                Outcome::Occupied if !entry.implied => &mut report.skipped,
                Outcome::Occupied | Outcome::Settled => continue,
            };
            let is_file = change.before.is_file_or_symlink() || change.after.is_file_or_symlink();
            if is_file || !last_listed.is_some_and(|listed| listed.starts_with(path)) {
                list.push(path.to_owned());
                last_listed = Some(path);
            }
        }
        for list in [&mut report.restored, &mut report.conflicts, &mut report.skipped] {
            list.reverse();
        }

        let mut own = self.manifest.changes.iter().filter(|change| change.handling == Handling::Own);
        report.wholly_undone = own.all(|change| {
            // A created directory that was left for the sake of what it holds is no change in itself.
            let is_occupied = || {
                let planned = plan.binary_search_by(|entry| entry.change.path().cmp(change.path()));
                change.before == State::Absent
                    && planned.is_ok_and(|at| matches!(plan[at].outcome, Outcome::Occupied))
            };
            let is_undone = journal.last_step(change).direction == Direction::Undo
                && !journal.log.pending.contains_key(&change.path);
            is_undone || is_occupied()
        });
        report
    }
}
