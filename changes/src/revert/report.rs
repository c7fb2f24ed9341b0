//! Says what a revert did, and how much of each job is undone now.

use std::path::Path;

use super::constraints::position;
use super::outcome::{Outcome, Plan, Planned};
use super::request::{Direction, Reversion, Revert, Reverted};
use super::select::Choice;
use crate::edit::{Edit, State};
use crate::manifest::History;
use crate::undo_log::UndoLog;
use crate::{Attribution, Record};

pub(super) fn report(plan: &Plan, records: &[Record], logs: &[UndoLog], request: &Revert) -> Reverted {
    let direction = request.direction;
    let lists_aside = !request.paths.is_empty() && direction != Direction::Reapply;
    let mut report = Reverted::default();
    let mut last_listed: Option<&Path> = None;
    for entry in plan.iter().rev() {
        // A directory speaks through what is listed below it.
        if !entry.is_file && last_listed.is_some_and(|listed| listed.starts_with(entry.path)) {
            continue;
        }
        let written = entry.change().filter(|change| change.writes());
        let is_conflict = matches!(entry.outcome, Outcome::Conflict);
        let is_skipped = match entry.outcome {
            Outcome::Unsaved => true,
            Outcome::Occupied => entry.choice != Choice::Implied,
            Outcome::Conflict => false,
            Outcome::Settled => entry.is_withheld || (lists_aside && is_left_aside(entry, records, logs)),
            Outcome::Change(_) => entry.is_withheld,
        };
        for (list, belongs) in [
            (&mut report.restored, written.is_some()),
            (&mut report.removed, written.is_some_and(|change| change.to == State::Absent)),
            (&mut report.conflicts, is_conflict && !entry.is_output),
            (&mut report.skipped, is_skipped),
            (&mut report.not_found, entry.is_not_found && !is_conflict),
        ] {
            if belongs {
                list.push(entry.path.to_owned());
                last_listed = Some(entry.path);
            }
        }
    }
    for list in [
        &mut report.restored,
        &mut report.removed,
        &mut report.conflicts,
        &mut report.skipped,
        &mut report.not_found,
    ] {
        list.reverse();
    }
    report.reversions =
        records.iter().zip(logs).map(|(record, log)| reversion(record, log, plan, direction)).collect();
    report
}

/// Whether a file in a named directory has an edit of the check's, or on a locked path, which only its own name reverts.
fn is_left_aside(entry: &Planned, records: &[Record], logs: &[UndoLog]) -> bool {
    let is_aside = |edit: &Edit| matches!(edit.attribution, Attribution::Locked | Attribution::Check);
    let has_one = |(record, log): (&Record, &UndoLog)| {
        let history = record.manifest.history(entry.path).filter(|history| !history.is_in_diff());
        history.is_some_and(|history| !log.standing_runs(history, is_aside).is_empty())
    };
    entry.is_file && entry.choice == Choice::Covered && records.iter().zip(logs).any(has_one)
}

fn reversion(record: &Record, log: &UndoLog, plan: &Plan, direction: Direction) -> Reversion {
    let histories = &record.manifest.histories;
    let has_undone =
        histories.iter().any(|history| history.is_in_diff() && !log.undos(&history.path).is_empty());
    let stands = |history: &History| {
        let runs = log.standing_runs(history, |edit| edit.attribution.may_be_own());
        runs.iter().any(|run| !run.is_of_a_directory() || directory_stands(history, record, plan))
    };
    match (histories.iter().any(stands), has_undone) {
        (true, true) => Reversion::Partly,
        (false, true) => Reversion::Wholly,
        (false, false) if direction != Direction::Reapply => Reversion::Wholly,
        (_, false) => Reversion::No,
    }
}

/// A directory that came or went counts only if it is empty, and is still there to be undone.
fn directory_stands(history: &History, record: &Record, plan: &Plan) -> bool {
    let has_recorded_contents = record.manifest.below(history.path()).len() > 1;
    let is_dealt_with = position(plan, history.path()).map(|at| &plan[at]).is_some_and(|entry| {
        matches!(entry.outcome, Outcome::Settled | Outcome::Occupied) && !entry.is_withheld
    });
    !has_recorded_contents && !is_dealt_with
}
