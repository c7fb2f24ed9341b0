//! Begins a timeline, from the project or from what a dead runner has left, and opens its tracker.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::SystemTime;

use changes::{Baseline, StepNumber, Tracker};
use guard::{Guard, MAX_SAVED_BYTES, Past, explain};
use protocol::{Context, ErrorCode, Result};

use super::Timeline;
use crate::past::{authored_credentials, changed_by_earlier};
use crate::terms::{Places, Recovery, Start};
use crate::window::{Window, WindowKind};

pub(super) enum Tracking {
    /// The start is on disk, and has not been loaded.
    Saved(Baseline),
    Open(Box<Tracker>),
    /// A checkpoint has failed. The log is still good.
    Failed,
}

impl Timeline {
    /// Classifies the project and saves what the subagent could change. It writes nothing there.
    /// Saving waits for the disk, so `meanwhile` runs beside it.
    pub fn start<T: Send>(
        places: Places,
        start: &Start,
        meanwhile: impl FnOnce(&Guard) -> T + Send,
    ) -> Result<(Self, T)> {
        let root = &places.root;
        let changed = changed_by_earlier(start.earlier).map_err(explain)?;
        let past = Past {
            is_follow_up: !start.earlier.is_empty(),
            authored: authored_credentials(root, start.earlier),
            changed,
            hidden_files: start.hidden_files.clone(),
        };
        let (mut guard, tree) = Guard::plan(root, &start.terms, &past)?;
        let saves = guard.classification().saves(&tree);
        let cache_dir = start.cache_dir;
        let save = || changes::save(root, tree, &saves, MAX_SAVED_BYTES, cache_dir, &places.record_dir);
        let (baseline, done_meanwhile) = rayon::join(save, || meanwhile(&guard));
        let baseline = baseline.map_err(explain)?;
        drop(saves);
        guard.lock_unsaved(baseline.unreadable())?;
        guard.store(&places.guard_file)?;

        let timeline = Self::new(places, guard, baseline);
        Ok((Self { authored: past.authored, inherited: past.changed, ..timeline }, done_meanwhile))
    }

    /// Takes over from a runner that died. `None` if it never got as far as the subagent.
    /// `logs_windows` is false for a runner of format 1.
    pub fn recover(places: Places, recovery: Recovery, logs_windows: bool) -> Result<Option<Self>> {
        // The subagent starts only once the guard and the starting point are on disk.
        let baseline = Baseline::open(&places.root, &places.record_dir).map_err(explain)?;
        let Some(baseline) = baseline.filter(|_| places.guard_file.exists()) else { return Ok(None) };
        let guard = Guard::load(&places.guard_file, Some(&places.root))?;
        let mut timeline = Self::new(places, guard, baseline);
        timeline.resume_from_log()?;

        let is_window_unknown = !logs_windows || matches!(recovery, Recovery::AfterReboot);
        if is_window_unknown && timeline.window.kind != WindowKind::Command {
            timeline.window = Window::new(WindowKind::Command, timeline.window.next_step());
            // Otherwise each new file would seem older than the window.
            timeline.window.opened_at = SystemTime::UNIX_EPOCH;
        }
        timeline.past = vec![(SystemTime::UNIX_EPOCH, WindowKind::Command)];
        timeline.trusted_until = match recovery {
            Recovery::AtOnce => None,
            Recovery::Later { last_alive } => Some(last_alive),
            Recovery::AfterReboot => Some(SystemTime::UNIX_EPOCH),
        };
        Ok(Some(timeline))
    }

    fn new(places: Places, guard: Guard, baseline: Baseline) -> Self {
        let [followed, authored, foreign, inherited] = Default::default();
        Self {
            places,
            guard,
            tracking: Tracking::Saved(baseline),
            window: Window::new(WindowKind::Idle, StepNumber(0)),
            past: Vec::new(),
            trusted_until: None,
            followed,
            authored,
            foreign,
            inherited,
            touched: Vec::new(),
            interrupted: None,
            has_changed_since_check: true,
            written_by_check: BTreeSet::new(),
            of_siblings: Vec::new(),
        }
    }

    /// Goes on in the window that the tracker's log ends with.
    fn resume_from_log(&mut self) -> Result<()> {
        let mut tracker = self.take_tracker()?;
        if !tracker.marker().is_empty() {
            self.window = Window::from_marker(tracker.marker()).context("read the last checkpoint")?;
        }
        for (path, is_own) in tracker.edited().filter(|(path, _)| self.guard.is_credential(path)) {
            if is_own { &mut self.authored } else { &mut self.foreign }.insert(path.to_owned());
        }
        self.followed = self.paths_to_follow(&self.window);
        tracker.keep_following(self.followed.iter().map(PathBuf::as_path));
        self.keep_tracker(tracker);
        Ok(())
    }

    /// Loads the saved start, which the first checkpoint would do otherwise. In a large project that is worth doing while Codex starts.
    pub fn get_ready(&mut self) -> Result<()> {
        self.take_tracker().map(|tracker| self.keep_tracker(tracker))
    }

    /// Unless it is given back, the checkpoint counts as failed.
    pub(super) fn take_tracker(&mut self) -> Result<Tracker> {
        match std::mem::replace(&mut self.tracking, Tracking::Failed) {
            Tracking::Saved(baseline) => Tracker::open(baseline, &self.checkpoint(false)).map_err(explain),
            Tracking::Open(tracker) => Ok(*tracker),
            Tracking::Failed => Err(ErrorCode::InternalError.with("An earlier checkpoint has failed.")),
        }
    }

    pub(super) fn keep_tracker(&mut self, tracker: Tracker) {
        self.tracking = Tracking::Open(Box::new(tracker));
    }
}
