//! Takes a task's project through its windows, from the first save to the record. All of it blocks.

mod opening;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use changes::{Attribution, Doubt, Extent, Seen, StepNumber, Tracker};
use guard::{Guard, Locks, Place, Scope, Territory, explain};
use protocol::calls::Caller;
use protocol::{Context, ErrorCode, Result};

use self::opening::Tracking;
use crate::attribution::{attribute_quiet, reconsider};
use crate::checkpoint::Checkpoint;
use crate::left_running::LeftRunning;
use crate::moves;
use crate::terms::{Closed, Finished, Occasion, Places, Recovery};
use crate::window::{Call, Window, WindowKind};

pub struct Timeline {
    places: Places,
    guard: Guard,
    tracking: Tracking,
    window: Window,
    /// When each earlier window opened.
    past: Vec<(SystemTime, WindowKind)>,
    /// Changes after this moment are not the subagent's for sure.
    trusted_until: Option<SystemTime>,
    followed: BTreeSet<PathBuf>,
    authored: BTreeSet<PathBuf>,
    foreign: BTreeSet<PathBuf>,
    inherited: BTreeSet<PathBuf>,
    /// The files that anyone has changed since the last time that this was taken.
    touched: Vec<PathBuf>,
    /// The window that goes on once the check that the subagent asked for has ended.
    interrupted: Option<Window>,
    has_changed_since_check: bool,
    written_by_check: BTreeSet<PathBuf>,
    /// Where other tasks or reverts may have written during this window, and until when.
    of_siblings: Vec<(Territory, SystemTime)>,
}

impl Timeline {
    pub fn guard(&self) -> &Guard {
        &self.guard
    }

    pub fn guard_mut(&mut self) -> &mut Guard {
        &mut self.guard
    }

    /// The files that still hold a change of a task that this one continues.
    pub fn inherited(&self) -> &BTreeSet<PathBuf> {
        &self.inherited
    }

    /// The number of the latest step.
    pub fn step(&self) -> StepNumber {
        self.window.step
    }

    /// The files that checkpoints have found changed since the last call, whoever changed them.
    pub fn take_touched(&mut self) -> Vec<PathBuf> {
        std::mem::take(&mut self.touched)
    }

    /// Hides the credentials that others have added since the start.
    pub fn find_new_credentials(&mut self) -> Result<()> {
        self.guard.find_new_credentials(&self.authored)?;
        self.touched.extend(self.guard.late_credentials().cloned());
        self.follow_hidden_files()
    }

    /// Hides the new names of the hidden files that others have renamed.
    pub fn follow_hidden_files(&mut self) -> Result<()> {
        if self.guard.follow_hidden_files()? {
            self.guard.store(&self.places.guard_file)?;
        }
        Ok(())
    }

    /// Adds to the scope, and saves what that makes writable. Nothing of the task may be running.
    pub fn widen(&mut self, more: &Scope, locks: Locks, caller: &Caller) -> Result<()> {
        self.begin_idle()?;
        let unsaved = self.guard.widen(more, locks, caller, &self.authored)?;
        self.guard.store(&self.places.guard_file)?;
        // A checkpoint saves a file that it has begun to follow.
        self.reopen_tracker(&unsaved)?;
        self.move_to(Window::new(WindowKind::Idle, self.window.step))?;
        // Once saved, they need not be followed.
        self.reopen_tracker(&[])
    }

    fn reopen_tracker(&mut self, to_follow: &[PathBuf]) -> Result<()> {
        let mut tracker = self.take_tracker()?.reopen(&self.checkpoint(false)).map_err(explain)?;
        tracker.keep_following(self.followed.iter().map(PathBuf::as_path));
        to_follow.iter().for_each(|file| tracker.follow(file));
        self.keep_tracker(tracker);
        Ok(())
    }

    /// To be called before a checkpoint. `written_since` says where other tasks may have written since a time.
    pub fn allow_for_siblings(
        &mut self,
        written_since: impl FnOnce(SystemTime) -> Vec<(Territory, SystemTime)>,
    ) {
        let may_write = matches!(self.window.kind, WindowKind::Command | WindowKind::Check);
        self.of_siblings = if may_write { written_since(self.window.opened_at) } else { Vec::new() };
    }

    /// The calls of one reply are about to run. They are the next step.
    pub fn begin_calls(&mut self, calls: &[Call]) -> Result<Closed> {
        self.move_to(self.window.next_with(calls, &self.places.root))
    }

    /// The check is about to run.
    pub fn begin_check(&mut self, occasion: Occasion) -> Result<Closed> {
        let next = match occasion {
            Occasion::BeforeWork => Window::new(WindowKind::Check, self.window.step),
            Occasion::AfterTurn => Window::new(WindowKind::Check, self.window.next_step()),
            Occasion::Asked => self.interrupted.insert(self.window.clone()).with_kind(WindowKind::Check),
            Occasion::AskedBesideOthers => self.interrupted.insert(self.window.clone()).clone(),
        };
        let closed = self.move_to(next)?;
        self.has_changed_since_check = false;
        Ok(closed)
    }

    pub fn end_check(&mut self) -> Result<Closed> {
        let Some(window) = self.interrupted.clone() else { return self.begin_idle() };
        let closed = self.move_to(window);
        self.interrupted = None;
        closed
    }

    /// Whether anything but the check itself has changed any file since the check last began. This scans the whole project, and
    /// nothing of the task may be running.
    pub fn has_changed_since_check(&mut self) -> Result<bool> {
        if !self.has_changed_since_check {
            self.move_to(Window::new(WindowKind::Idle, self.window.step))?;
            let mut tracker = self.take_tracker()?;
            self.look_at_unwatched(&mut tracker, Extent::Rest)?;
            self.keep_tracker(tracker);
        }
        Ok(self.has_changed_since_check)
    }

    /// Differs whenever a scanned file outside output does. Only a follow-up has examined enough at its start for this.
    pub fn fingerprint(&mut self) -> Result<u64> {
        let tracker = self.take_tracker()?;
        let fingerprint = tracker.fingerprint();
        self.keep_tracker(tracker);
        Ok(fingerprint)
    }

    /// Nothing of the task runs any more, but for Codex itself.
    pub fn begin_idle(&mut self) -> Result<Closed> {
        self.interrupted = None;
        self.guard.let_go_of_protected_names();
        if self.window.kind == WindowKind::Idle {
            return Ok(Closed { step: self.window.step, changed: Vec::new() });
        }
        self.move_to(Window::new(WindowKind::Idle, self.window.step))
    }

    /// The model starts to think while the commands with these scripts are still alive.
    pub fn leave_running(&mut self, scripts: &[String]) -> Result<Closed> {
        self.move_to(self.window.leaving_running(scripts))
    }

    pub fn left_running_mut(&mut self) -> Option<&mut LeftRunning> {
        self.window.left_running.as_mut()
    }

    /// Treats the time since the last checkpoint as a command's, for a turn that the gateway did not see.
    pub fn assume_command(&mut self) {
        self.window.kind = WindowKind::Command;
        self.window.step = self.window.next_step();
    }

    /// Takes the last checkpoints and writes the record. No process of the task may be alive.
    pub fn finish(mut self) -> Result<Finished> {
        if matches!(self.tracking, Tracking::Failed) {
            let recovered = Self::recover(self.places, Recovery::AtOnce, true)?
                .ok_or_else(|| ErrorCode::InternalError.with("The saved starting point is gone."))?;
            let Self { guard, of_siblings, inherited, .. } = self;
            return Self { guard, of_siblings, inherited, ..recovered }.finish();
        }
        self.guard.take_down();
        let closed = self.close(Window::new(WindowKind::Idle, self.window.step), true)?;

        let mut tracker = self.take_tracker()?;
        self.look_at_unwatched(&mut tracker, Extent::Rest)?;
        let checked_project = (!self.has_changed_since_check).then(|| tracker.fingerprint());
        let guard = self.guard;
        let record = tracker.seal(&|path, attribution, sharing| {
            reconsider(attribution, sharing, path, || guard.is_ignored(path, false))
        });
        Ok(Finished { guard, record: record.map_err(explain)?, closed, checked_project })
    }

    fn move_to(&mut self, mut next: Window) -> Result<Closed> {
        if matches!(next.kind, WindowKind::Command | WindowKind::Check) {
            next.heads = self.guard.head_stamps();
        }
        let closed = self.close(next, false)?;
        let is_patched_in_sandbox = self.window.kind == WindowKind::Patch && self.guard.has_lasting_sandbox();
        if is_patched_in_sandbox || matches!(self.window.kind, WindowKind::Command | WindowKind::Check) {
            self.guard.hold_protected_names();
        }
        Ok(closed)
    }

    /// Takes the checkpoint between the current window and `next`.
    fn close(&mut self, mut next: Window, is_last: bool) -> Result<Closed> {
        self.follow_hidden_files()?;
        let mut tracker = self.take_tracker()?;
        let mut newly_followed = self.paths_to_follow(&next);
        newly_followed.retain(|path| self.followed.insert(path.clone()));
        newly_followed.iter().for_each(|path| tracker.follow(path));
        let marker = next.to_marker().context("log a checkpoint")?;
        let checkpoint = self.checkpoint(is_last);
        let reconsider = |(seen, attribution): (&Seen, Attribution)| {
            // A file that is only now being followed may have changed in any window.
            let is_output = newly_followed.contains(seen.path) && seen.existed_at_start && !seen.was_own;
            if is_output {
                attribute_quiet(self.window_at(seen.changed_at), Place::Output)
            } else {
                self.doubt_if_late(seen, attribution)
            }
        };
        let mut moved_locks = Vec::new();
        let attribute = |changes: &[Seen]| {
            let moves = moves::find(changes, &self.guard, self.window.opened_at);
            let attributions = checkpoint.attribute(changes, &moves);
            moved_locks = moves.of_locks;
            changes.iter().zip(attributions).map(reconsider).collect()
        };
        let changes = tracker
            .checkpoint(Extent::Watched, &checkpoint, self.window.step_of_edits(), attribute, marker)
            .map_err(explain)?;
        self.note_changes_since_check(&changes);
        if self.guard.classification().has_output_dirs() {
            self.look_at_unwatched(&mut tracker, Extent::Output)?;
        }
        self.keep_tracker(tracker);
        for change in &changes {
            if self.guard.is_credential(&change.path) {
                self.note_author_of_credential(change);
            }
        }
        if self.guard.follow_locks(&changes, moved_locks) {
            self.guard.store(&self.places.guard_file)?;
        }

        let mut closed = Closed { step: self.window.step, changed: Vec::new() };
        for change in changes {
            self.touched.extend(change.is_file.then(|| change.path.clone()));
            if change.attribution.is_in_diff() && change.is_file {
                closed.changed.push(change.path);
            }
        }
        self.past.push((self.window.opened_at, self.window.kind));
        next.opened_at = SystemTime::now();
        self.window = next;
        Ok(closed)
    }

    fn note_author_of_credential(&mut self, change: &changes::Attributed) {
        let is_subagents =
            matches!(change.attribution, Attribution::Patched | Attribution::Named) && change.is_saved;
        if is_subagents {
            self.authored.insert(change.path.clone());
            self.guard.forget_credential(&change.path);
        } else if change.is_gone {
            self.authored.remove(&change.path);
            self.foreign.remove(&change.path);
        } else {
            self.authored.remove(&change.path);
            self.foreign.insert(change.path.clone());
            let is_beside_a_server = self.window.left_running.as_ref().is_some_and(|it| !it.has_ended);
            if change.attribution == Attribution::Others
                || is_beside_a_server
                || self.guard.is_returned_credential(&change.path)
            {
                self.guard.hide_new_credential(&change.path);
            }
        }
    }

    fn doubt_if_late(&self, seen: &Seen, attribution: Attribution) -> Attribution {
        let is_late = self.trusted_until.is_some_and(|limit| seen.changed_at > limit);
        if is_late && attribution.is_in_diff() {
            Attribution::Uncertain(Doubt::RunnerDied)
        } else {
            attribution
        }
    }

    /// The patched paths that a checkpoint might not look at by itself. A patch makes them source.
    fn paths_to_follow(&self, window: &Window) -> BTreeSet<PathBuf> {
        window.patched().filter(|path| self.guard.may_be_unwatched(path)).map(Path::to_owned).collect()
    }

    /// Takes a checkpoint of output or locked directories, whose changes are attributed by when they were made.
    fn look_at_unwatched(&mut self, tracker: &mut Tracker, extent: Extent) -> Result<()> {
        let attribute_one = |seen: &Seen| {
            // Every checkpoint looks for names that have gone from output.
            let is_just_gone = extent == Extent::Output && seen.after.is_none();
            let window = if is_just_gone { self.window.kind } else { self.window_at(seen.changed_at) };
            attribute_quiet(window, self.guard.place(seen))
        };
        let attribute = |changes: &[Seen]| changes.iter().map(attribute_one).collect();
        let marker = tracker.marker().to_vec();
        let changes = tracker
            .checkpoint(extent, &self.checkpoint(true), self.window.step_of_edits(), attribute, marker)
            .map_err(explain)?;
        self.note_changes_since_check(&changes);
        Ok(())
    }

    fn note_changes_since_check(&mut self, changes: &[changes::Attributed]) {
        use Attribution::{Byproduct, Check, CheckOnWork, Unreported};
        let counts = |change: &changes::Attributed| match change.attribution {
            Byproduct | Unreported => false,
            // Source that changes while the check runs may be the person's, and saved after the check had read it.
            Check | CheckOnWork => {
                let is_source = change.was_a_file && !self.written_by_check.contains(&change.path);
                self.interrupted.is_some() && is_source && !self.guard.is_ignored(&change.path, false)
            }
            _ => true,
        };
        self.has_changed_since_check |= changes.iter().any(counts);
        let by_check = changes.iter().filter(|change| change.attribution == Check);
        self.written_by_check.extend(by_check.map(|change| change.path.clone()));
    }

    /// The window that a file's time of change falls in.
    fn window_at(&self, changed_at: SystemTime) -> WindowKind {
        let newest_first =
            [(self.window.opened_at, self.window.kind)].into_iter().chain(self.past.iter().rev().copied());
        newest_first
            .into_iter()
            .find(|(opened_at, _)| *opened_at <= changed_at)
            .map_or(WindowKind::Idle, |(_, kind)| kind)
    }

    fn checkpoint(&self, is_last: bool) -> Checkpoint<'_> {
        let Self { guard, window, followed, authored, foreign, inherited, of_siblings, .. } = self;
        Checkpoint { guard, window, is_last, followed, authored, foreign, inherited, of_siblings }
    }
}
