//! Undoing records' edits in place, and putting them back.
//!
//! A revert plans each path, durably saves what its writes displace and the writes themselves, and only
//! then writes. A killed revert is tidied up by the next, which sees from the files which writes were made.

mod apply;
mod constraints;
mod observe;
mod outcome;
mod plan;
mod report;
mod request;
mod resume;
mod select;
mod write;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use self::observe::Observer;
use self::outcome::{Outcome, Plan};
use self::plan::Planner;
pub use self::request::{Direction, Naming, Reversion, Revert, Reverted};
use self::select::Choice;
use crate::contents::Contents;
use crate::root::Root;
use crate::tree::bytes_of;
use crate::undo_log::UndoLog;
use crate::{Error, Record, database};

/// Undoes or reapplies the edits of `records`, given oldest first, and keeps everyone else's. The caller
/// excludes concurrent reverts.
pub fn revert(root: &Path, records: &[Record], request: &Revert) -> Result<Reverted, Error> {
    let steps = records.iter().map(|record| record.manifest.last_step).max().unwrap_or_default();
    if matches!(request.direction, Direction::Undo { to_step } if to_step > steps) {
        return Err(Error::NoSuchStep { steps: steps.0 });
    }
    let selection = select::select(records, &request.paths)?;
    let root = Root::open(root)?;
    let mut contents = Contents::default();
    let mut logs = Vec::new();
    for record in records {
        let log = UndoLog::open(&record.dir)?;
        contents.add_shelf(Arc::clone(&record.shelf));
        if let Some(shelf) = log.shelf()? {
            contents.add_shelf(shelf);
        }
        if !request.dry_run {
            apply::tidy(&root, &log)?;
        }
        logs.push(log);
    }

    let mut observer = Observer::new(&root);
    let interrupted = resume::settle_pending(&mut logs, &mut observer, &contents)?;
    let mut planner = Planner {
        records,
        logs: &logs,
        contents: &contents,
        observer: &mut observer,
        interrupted: &interrupted,
        credentials: &request.credentials,
    };
    let mut plan = Plan::new();
    for (path, choice) in selection {
        plan.push(planner.plan(path, choice, request.direction)?);
    }
    bring_directories(&mut plan, &mut planner, request.direction)?;
    for main in constraints::databases_written(&plan, planner.observer, &contents)? {
        bring_side_files(&main, &mut plan, &mut planner, request.direction)?;
        constraints::keep_database_whole(&main, &mut plan, planner.observer, records);
    }
    constraints::keep_occupied_directories(&mut plan, &mut observer);
    constraints::require_parents(&mut plan, &mut observer);

    if !request.dry_run {
        apply::run(&root, &mut plan, records, &mut logs, &contents, observer.opened.into_modes())?;
    }
    for entry in &plan {
        let path = bytes_of(entry.path);
        match entry.change() {
            Some(change) => {
                change.undos.iter().for_each(|(at, undos)| logs[*at].set_undos(path, undos.clone()))
            }
            None if interrupted.contains_key(entry.path) => {}
            None => logs.iter_mut().for_each(|log| drop(log.pending.remove(path))),
        }
    }
    if !request.dry_run {
        for log in &mut logs {
            log.final_modes.clear();
            log.write()?;
        }
    }
    Ok(report::report(&plan, records, &logs, request))
}

/// A directory that is not the job's own for sure still comes and goes with the job's files in it.
fn bring_directories(plan: &mut Plan, planner: &mut Planner, direction: Direction) -> Result<(), Error> {
    let changing = plan.iter().filter(|entry| entry.change().is_some());
    let dirs: BTreeSet<&Path> = changing.flat_map(|entry| entry.path.ancestors().skip(1)).collect();
    for entry in plan.iter_mut().filter(|entry| dirs.contains(entry.path)) {
        if matches!(entry.outcome, Outcome::Settled) && entry.choice == Choice::Covered {
            let implied = planner.plan(entry.path, Choice::Implied, direction)?;
            if implied.change().is_some() {
                *entry = implied;
            }
        }
    }
    Ok(())
}

/// The files of a database go together, though the ignore rules may cover only some of them.
fn bring_side_files(
    main: &Path,
    plan: &mut Plan,
    planner: &mut Planner,
    direction: Direction,
) -> Result<(), Error> {
    let members: Vec<usize> =
        database::unit_of(main).iter().filter_map(|member| constraints::position(plan, member)).collect();
    if members.iter().all(|at| plan[*at].change().is_none() || plan[*at].is_output) {
        return Ok(());
    }
    let is_named = members.iter().any(|at| plan[*at].choice == Choice::Named);
    for at in members {
        if matches!(plan[at].outcome, Outcome::Settled) && (is_named || !plan[at].is_withheld) {
            let named = planner.plan(plan[at].path, Choice::Named, direction)?;
            if named.change().is_some() {
                plan[at] = named;
            }
        }
    }
    Ok(())
}
