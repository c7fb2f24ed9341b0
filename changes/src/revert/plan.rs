//! Deciding, without writing, what a revert does to each path.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::observe::{Observer, Sight};
use super::outcome::{Change, Outcome, Planned};
use super::request::Direction;
use super::select::{Choice, takes};
use crate::attribution::Attribution;
use crate::contents::Contents;
use crate::edit::{Edit, Run, State, StepNumber};
use crate::manifest::{self, History};
use crate::merge::merge;
use crate::scan::scan;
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
            Direction::Reapply => self.reapply(path, &histories)?,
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
        let may_drop =
            self.is_unsaved_and_untouched(path, &self.records[*newest_record], newest.last, &seen, choice);
        if may_drop && from.is_dir() {
            from = State::Tree;
        }

        let mut current = from.clone();
        let mut undos: Vec<(usize, Vec<Undo>)> = Vec::new();
        let mut origin = None;
        for (index, (at, run)) in runs.iter().rev().enumerate() {
            let merged = if index == 0 && may_drop {
                Some(run.before().clone())
            } else {
                self.merge(path, run.after(), &current, run.before())?
            };
            let Some(next) = merged else { return Ok(Outcome::Conflict) };
            if next == current {
                planned.is_not_found |= run.last.attribution.is_in_diff() && !run.is_of_a_directory();
                continue;
            }
            if undos.last().is_none_or(|(record, _)| record != at) {
                undos.push((*at, self.logs[*at].undos(crate::tree::bytes_of(path)).to_vec()));
            }
            if let Some((_, list)) = undos.last_mut() {
                list.push(Undo { positions: run.positions.clone(), from: current, to: next.clone() });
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
        let is_in_place = is_same_linked_file(&seen, histories);
        Ok(Outcome::Change(Box::new(Change {
            seen,
            from,
            to: current,
            undos,
            origin,
            is_in_place,
            may_drop,
        })))
    }

    /// Reverses the path's undos, the latest first.
    fn reapply(&mut self, path: &Path, histories: &[(usize, &History)]) -> Result<Outcome, Error> {
        let logs = self.logs;
        let undone: Vec<(usize, &[Undo])> = histories
            .iter()
            .map(|(at, history)| (*at, logs[*at].undos(&history.path)))
            .filter(|(_, undos)| !undos.is_empty())
            .collect();
        let undos: Vec<&Undo> = undone.iter().flat_map(|(_, undos)| undos.iter().rev()).collect();
        if undos.is_empty() {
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
        let is_in_place = is_same_linked_file(&seen, histories);
        Ok(Outcome::Change(Box::new(Change {
            seen,
            from,
            to: current,
            undos,
            origin: None,
            is_in_place,
            may_drop: false,
        })))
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

/// Whether the file has other names and is still the one that the job found, so that its edits reached them all.
fn is_same_linked_file(seen: &Sight, histories: &[(usize, &History)]) -> bool {
    let mut origins = histories.iter().flat_map(|(_, history)| &history.edits).filter_map(|edit| edit.origin);
    seen.has_other_names
        && origins.next().is_some_and(|origin| seen.stat.is_some_and(|stat| stat.inode == origin.inode))
}
