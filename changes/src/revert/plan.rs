//! Deciding, without writing, what a revert does to each path.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::observe::{Observer, Sight};
use super::outcome::{Change, Outcome, Planned};
use super::request::Direction;
use super::select::{Choice, takes};
use crate::attribution::Attribution;
use crate::contents::Contents;
use crate::edit::{Edit, Run, State, StepNumber, runs};
use crate::manifest::{self, History};
use crate::merge::{keeps_change, merge};
use crate::scan::scan;
use crate::tree::bytes_of;
use crate::undo_log::{Undo, UndoLog};
use crate::{Error, Record};

pub(super) struct Planner<'a, 'r> {
    /// Oldest first, each with its log.
    pub records: &'a [Record],
    pub logs: &'a [UndoLog],
    pub contents: &'a Contents,
    pub observer: &'a mut Observer<'r>,
    /// What was at the paths that a killed revert left halfway.
    pub interrupted: &'a HashMap<PathBuf, State>,
    pub credentials: &'a [PathBuf],
}

impl Planner<'_, '_> {
    pub fn plan<'p>(
        &mut self,
        path: &'p Path,
        choice: Choice,
        direction: Direction,
    ) -> Result<Planned<'p>, Error> {
        let records = self.records.iter().enumerate();
        let histories: Vec<(usize, &History)> =
            records.filter_map(|(at, record)| Some((at, record.manifest.history(path)?))).collect();
        let mut edits = histories.iter().flat_map(|(_, history)| &history.edits);
        let is_file = edits.any(|edit| manifest::Change::between(&edit.before, &edit.after).is_some());
        let mut planned = Planned {
            path,
            choice,
            outcome: Outcome::Settled,
            is_file,
            is_withheld: false,
            is_not_found: false,
            is_output: false,
        };
        planned.outcome = match direction {
            Direction::Undo { to_step } => self.undo(&mut planned, &histories, to_step)?,
            Direction::Reapply => self.reapply(&mut planned, &histories)?,
        };
        Ok(planned)
    }

    /// Takes the runs out one by one, newest first. One conflict leaves the whole path alone.
    fn undo(
        &mut self,
        planned: &mut Planned,
        histories: &[(usize, &History)],
        to_step: StepNumber,
    ) -> Result<Outcome, Error> {
        let Planned { path, choice, .. } = *planned;
        let mut runs: Vec<(usize, Run)> = Vec::new();
        for &(at, history) in histories {
            let log = &self.logs[at];
            let is_taken = |edit: &Edit| edit.step > to_step && takes(choice, history, edit);
            runs.extend(log.standing_runs(history, is_taken).into_iter().map(|run| (at, run)));
            let is_withheld =
                |edit: &Edit| edit.step > to_step && edit.attribution.is_in_diff() && !is_taken(edit);
            planned.is_withheld |=
                choice != Choice::Implied && !log.standing_runs(history, is_withheld).is_empty();
        }
        let Some((newest_record, newest)) = runs.last() else {
            planned.is_withheld |= choice == Choice::Named
                && histories.iter().all(|(at, history)| self.is_out_of_reach(*at, history));
            return Ok(Outcome::Settled);
        };
        planned.is_output = choice != Choice::Named
            && runs.iter().all(|(_, run)| run.last.attribution == Attribution::Output);
        if runs.iter().any(|(_, run)| !run.before().is_restorable()) {
            return Ok(Outcome::Unsaved);
        }
        let expected_size =
            newest.last.stamp.filter(|_| newest.after().hash().is_some()).map(|stamp| stamp.stat.size);
        let Some((seen, mut from)) = self.look(path, expected_size)? else { return Ok(Outcome::Conflict) };
        if self.is_unsaved_credential(path, &seen) {
            return Ok(if newest.after().is_unread_file() { Outcome::Unsaved } else { Outcome::Conflict });
        }
        let may_drop =
            self.is_unsaved_and_untouched(path, &self.records[*newest_record], newest.last, &seen, choice);
        if may_drop && from.is_dir() {
            from = State::Tree;
        }

        let mut current = from.clone();
        let mut undos: Vec<(usize, Vec<Undo>)> = Vec::new();
        let mut origin = None;
        for (index, (at, run)) in runs.iter().rev().enumerate() {
            let after = self.logs[*at].rest_of(bytes_of(path), run);
            let taken = if index == 0 && may_drop {
                Taken::Whole(run.before().clone())
            } else {
                self.take_out(path, (run.before(), after), &current, &from)?
            };
            let (next, rest) = match taken {
                Taken::Conflict => return Ok(Outcome::Conflict),
                Taken::Nothing => {
                    planned.is_not_found |= run.last.attribution.is_in_diff() && !run.is_of_a_directory();
                    continue;
                }
                Taken::Part { next, rest } => (next, Some(rest)),
                Taken::Whole(next) => (next, None),
            };
            planned.is_not_found |= rest.is_some();
            if undos.last().is_none_or(|(record, _)| record != at) {
                undos.push((*at, self.logs[*at].undos(bytes_of(path)).to_vec()));
            }
            if let Some((_, list)) = undos.last_mut() {
                let (positions, undone_at) = (run.positions.clone(), SystemTime::now());
                list.push(Undo { positions, from: current, to: next.clone(), rest, undone_at });
            }
            origin = run.first.origin;
            current = next;
        }
        if undos.is_empty() {
            return Ok(if self.observer.is_behind_symlink(path) {
                Outcome::Conflict
            } else {
                Outcome::Settled
            });
        }
        Ok(Outcome::Change(Box::new(Change {
            origin,
            may_drop,
            ..change(seen, from, current, undos, histories)
        })))
    }

    /// Takes one edit out of `current`. `first_seen` is what was there before any was.
    fn take_out(
        &self,
        path: &Path,
        (before, after): (&State, &State),
        current: &State,
        first_seen: &State,
    ) -> Result<Taken, Error> {
        let Some(next) = self.merge(path, after, current, before)? else { return Ok(Taken::Conflict) };
        let is_kept_in = |state| keeps_change(self.contents, before, after, state);
        let is_text = [before, after, current].iter().all(|state| state.hash().is_some());
        // An edit that was lost and then made again has gone out with its repetition.
        if (next != *current && (!is_text || is_kept_in(current)?))
            || (current != first_seen && is_kept_in(first_seen)?)
        {
            return Ok(Taken::Whole(next));
        }
        if next == *current {
            return Ok(Taken::Nothing);
        }
        let rest = merge(self.contents, current, after, &next)?.unwrap_or_else(|| after.clone());
        Ok(Taken::Part { next, rest })
    }

    /// Reverses the path's undos, the latest first.
    fn reapply(&mut self, planned: &mut Planned, histories: &[(usize, &History)]) -> Result<Outcome, Error> {
        let (path, logs) = (planned.path, self.logs);
        let undone: Vec<(usize, &[Undo])> = histories
            .iter()
            .map(|(at, history)| (*at, logs[*at].undos(&history.path)))
            .filter(|(_, undos)| !undos.is_empty())
            .collect();
        let mut undos: Vec<&Undo> = undone.iter().flat_map(|(_, undos)| undos.iter().rev()).collect();
        undos.sort_by_key(|undo| Reverse(undo.undone_at));
        if undos.is_empty() {
            planned.is_not_found = self.is_edit_missing(path, histories)?;
            return Ok(Outcome::Settled);
        }
        let is_saved = |state: &State| {
            state.is_restorable() && state.hash().is_none_or(|hash| self.contents.holds(hash))
        };
        if !undos.iter().all(|undo| is_saved(&undo.from)) {
            return Ok(Outcome::Unsaved);
        }
        let size_now = self.observer.stat(path).ok().flatten().map(|stat| stat.size);
        let Some((seen, from)) = self.look(path, size_now)? else { return Ok(Outcome::Conflict) };
        if self.is_unsaved_credential(path, &seen) {
            return Ok(Outcome::Conflict);
        }
        let mut current = from.clone();
        for undo in undos {
            let Some(next) = self.merge(path, &undo.to, &current, &undo.from)? else {
                return Ok(Outcome::Conflict);
            };
            current = next;
        }
        if current == seen.state && self.observer.is_behind_symlink(path) {
            return Ok(Outcome::Conflict);
        }
        let undos = undone.iter().map(|(at, _)| (*at, Vec::new())).collect();
        Ok(Outcome::Change(Box::new(change(seen, from, current, undos, histories))))
    }

    /// Whether the path is as if its newest edit had never been made.
    fn is_edit_missing(&mut self, path: &Path, histories: &[(usize, &History)]) -> Result<bool, Error> {
        let own_runs = histories
            .iter()
            .flat_map(|(_, history)| runs(&history.edits, |_, edit| edit.attribution.is_own()));
        let Some(newest) = own_runs.last().filter(|run| !run.is_of_a_directory()) else { return Ok(false) };
        let Some((_, now)) = self.look(path, None)? else { return Ok(false) };
        Ok(self.merge(path, newest.after(), &now, newest.before())? == Some(now))
    }

    /// A revert saves whatever it displaces, and a credential must not be saved.
    fn is_unsaved_credential(&self, path: &Path, seen: &Sight) -> bool {
        let is_unsaved =
            seen.state.is_unread_file() || seen.state.hash().is_some_and(|hash| !self.contents.holds(hash));
        is_unsaved && self.credentials.iter().any(|credential| credential == path)
    }

    /// What is there, and what counts as being there.
    fn look(&mut self, path: &Path, expected_size: Option<u64>) -> Result<Option<(Sight, State)>, Error> {
        let Some(seen) = self.observer.look(path, expected_size)? else { return Ok(None) };
        let from = self.interrupted.get(path).unwrap_or(&seen.state).clone();
        Ok(Some((seen, from)))
    }

    fn merge(
        &self,
        path: &Path,
        base: &State,
        current: &State,
        goal: &State,
    ) -> Result<Option<State>, Error> {
        if current != base && current != goal {
            self.observer.remember_text(path, current, self.contents)?;
        }
        merge(self.contents, base, current, goal)
    }

    /// Whether only someone else's edits are recorded for a path, which no request can take.
    fn is_out_of_reach(&self, record: usize, history: &History) -> bool {
        self.logs[record].undos(&history.path).is_empty()
            && !history.edits.iter().any(|edit| takes(Choice::Named, history, edit))
    }

    /// Whether the job left something here that it did not save, and nobody has touched it since.
    fn is_unsaved_and_untouched(
        &self,
        path: &Path,
        record: &Record,
        edit: &Edit,
        seen: &Sight,
        choice: Choice,
    ) -> bool {
        match (&edit.after, edit.stamp, seen.stat) {
            // Nobody could see what became of it, so naming it restores it whatever it holds.
            (State::File { hash: None, .. }, None, _) => {
                edit.attribution == Attribution::Unseen && seen.state != edit.before
            }
            (State::File { hash: None, .. }, Some(stamp), Some(stat)) => stamp.stat.same_data(&stat),
            (State::Tree, _, Some(stat)) if seen.state.is_dir() => {
                let limit = if choice == Choice::Named { record.manifest.sealed_at } else { edit.seen_at };
                let tree = scan(&self.observer.root.path.join(path), usize::MAX, &|_, _| true);
                stat.changed_at() <= limit
                    && tree.is_ok_and(|tree| tree.last_change().is_none_or(|at| at <= limit))
            }
            _ => false,
        }
    }
}

/// What came of taking one run of edits out of a path.
enum Taken {
    Conflict,
    /// The edit is not there.
    Nothing,
    /// Some of it is not there. `rest` is the edit's `after` without the part that was.
    Part {
        next: State,
        rest: State,
    },
    Whole(State),
}

fn change(
    seen: Sight,
    from: State,
    to: State,
    undos: Vec<(usize, Vec<Undo>)>,
    histories: &[(usize, &History)],
) -> Change {
    // If the file has other names and is still the one that the job found, its edits reached them all.
    let mut origins = histories.iter().flat_map(|(_, history)| &history.edits).filter_map(|edit| edit.origin);
    let is_in_place = seen.has_other_names
        && origins.next().is_some_and(|origin| seen.stat.is_some_and(|stat| stat.inode == origin.inode));
    Change { seen, from, to, undos, origin: None, is_in_place, may_drop: false }
}
