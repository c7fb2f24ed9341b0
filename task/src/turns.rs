//! How the tasks of one project act in turn. It rests on file locks, so it needs no daemon and a crash frees the project.
//!
//! Each task has a file that holds its territory. The file's time says until when the task may have written, and it is locked while
//! the task's work is half made. All of this blocks.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use guard::Territory;
use protocol::{ConfigDir, OrLog, TaskId, create_private_dir, open_private};

/// Held by the task whose step or check is running.
const ACT: &str = "act";

/// Shared by the checks that have waited long. A task must get past it to begin its work.
const GATE: &str = "gate";

/// The start of the name of a revert's file.
const REVERT: &str = "revert-";

/// Longer than any window of a timeline.
pub const FOR_GOOD: Duration = Duration::from_secs(24 * 3600);

/// A lock, until it is dropped.
pub struct Held(#[expect(dead_code, reason = "closing it unlocks")] File);

/// The place of one task, or one revert, among those of its project.
pub struct Seat {
    config_dir: ConfigDir,
    dir: PathBuf,
    name: String,
    file: File,
}

impl Seat {
    pub fn of_task(config_dir: &ConfigDir, root: &Path, task: TaskId) -> io::Result<Self> {
        Self::take(config_dir, root, task.to_string())
    }

    /// A revert waits for nobody. Tasks tell its changes by its territory, and checks wait for it.
    pub fn of_revert(config_dir: &ConfigDir, root: &Path, territory: &Territory) -> io::Result<Self> {
        let seat = Self::take(config_dir, root, format!("{REVERT}{}", TaskId::random()))?;
        seat.announce(territory)?;
        seat.set_half_made(true)?;
        seat.set_writing(FOR_GOOD).map(|()| seat)
    }

    fn take(config_dir: &ConfigDir, root: &Path, name: String) -> io::Result<Self> {
        let dir = config_dir.turns().join(crate::caches::project_key(root));
        create_private_dir(&dir)?;
        let seat = Self { config_dir: config_dir.clone(), file: open_private(&dir.join(&name))?, dir, name };
        if seat.siblings().is_empty() {
            for file in seat.others().filter(|file| !is_locked(file) && !seat.is_of_a_live_task(file)) {
                protocol::remove_all(&file)?;
            }
        }
        Ok(seat)
    }

    /// A territory only grows, so the new text covers the old.
    pub fn announce(&self, territory: &Territory) -> io::Result<()> {
        self.file.write_all_at(&serde_json::to_vec(territory)?, 0)
    }

    /// Says for how much longer it may be writing.
    pub fn set_writing(&self, time: Duration) -> io::Result<()> {
        self.file.set_modified(SystemTime::now() + time)
    }

    pub fn set_half_made(&self, is_half_made: bool) -> io::Result<()> {
        if is_half_made { self.file.lock() } else { self.file.unlock() }
    }

    /// Waits for the right to act. One whose work `is_new` first lets the checks run that have waited long.
    pub fn wait_to_act(&self, is_new: bool) -> io::Result<Held> {
        if is_new {
            open_private(&self.dir.join(GATE))?.lock()?;
        }
        let act = open_private(&self.dir.join(ACT))?;
        act.lock().map(|()| Held(act))
    }

    pub fn close_gate(&self) -> io::Result<Held> {
        let gate = open_private(&self.dir.join(GATE))?;
        gate.lock_shared().map(|()| Held(gate))
    }

    pub fn is_any_work_half_made(&self) -> bool {
        self.others().any(|file| is_locked(&file))
    }

    /// The other tasks that are running.
    pub fn siblings(&self) -> Vec<Territory> {
        self.others()
            .filter(|file| self.is_of_a_live_task(file))
            .filter_map(|file| territory_in(&file))
            .collect()
    }

    /// Where others may have written since then, and until when.
    pub fn written_since(&self, since: SystemTime) -> Vec<(Territory, SystemTime)> {
        let written = |file: PathBuf| {
            let until = file.metadata().ok()?.modified().ok().filter(|until| *until >= since)?;
            // A revert holds its lock for as long as it writes. One that was killed has only left its time behind.
            let is_revert = file.file_name()?.as_encoded_bytes().starts_with(REVERT.as_bytes());
            if is_revert && until > SystemTime::now() && !is_locked(&file) {
                return None;
            }
            Some((territory_in(&file)?, until))
        };
        self.others().filter_map(written).collect()
    }

    /// Its file stays, for a sibling whose window has been open all this time.
    pub fn leave(&self) {
        let (own, left) = (self.dir.join(&self.name), self.dir.join(format!("{}.left", self.name)));
        let leave =
            self.set_writing(Duration::ZERO).and(self.set_half_made(false)).and(fs::rename(own, left));
        leave.or_log("leave the project to its other tasks");
    }

    fn is_of_a_live_task(&self, file: &Path) -> bool {
        file.file_name().is_some_and(|name| self.config_dir.live().join(name).exists())
    }

    fn others(&self) -> impl Iterator<Item = PathBuf> {
        let files = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        files
            .filter(|file| ![ACT, GATE, &self.name].iter().any(|name| file.file_name() == *name))
            .map(|file| file.path())
    }
}

fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

fn territory_in(file: &Path) -> Option<Territory> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}
