//! The files of one task.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use protocol::{ConfigDir, OrLog, TaskId};

#[derive(Clone, Debug)]
pub struct RunDir {
    task_id: TaskId,
    path: PathBuf,
}

impl RunDir {
    pub fn new(config_dir: &ConfigDir, task_id: TaskId) -> Self {
        Self { task_id, path: config_dir.run(task_id) }
    }

    pub fn task_id(&self) -> TaskId {
        self.task_id
    }

    /// Also where the saved contents and the diff are.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn journal(&self) -> PathBuf {
        self.path.join("journal.jsonl")
    }

    pub fn prompt(&self) -> PathBuf {
        self.path.join("prompt.txt")
    }

    pub fn guard(&self) -> PathBuf {
        self.path.join("guard.json")
    }

    /// Failures that did not stop the runner, and what it prints if it panics.
    pub fn log(&self) -> PathBuf {
        self.path.join("runner.log")
    }

    pub fn codex_home(&self) -> PathBuf {
        self.path.join("codex")
    }

    /// Codex's conversations, and what the gateway keeps with them. A follow-up inherits all of it.
    pub fn conversations(&self) -> PathBuf {
        self.codex_home().join("sessions")
    }

    /// Says which follow-up has taken the conversations.
    pub fn handover(&self) -> PathBuf {
        self.path.join("handover.json")
    }

    /// Says whom to wake at the end. It goes once the result is collected.
    pub fn wake_up(&self) -> PathBuf {
        self.path.join("wake.json")
    }

    /// The last run of the check, for a follow-up to reuse.
    pub fn last_check(&self) -> PathBuf {
        self.path.join("check.json")
    }

    /// Holds the task's `TMPDIR` and the programs that we put on its `PATH`. The config directory is hidden from the sandbox, so it lies elsewhere.
    pub fn scratch(&self) -> io::Result<PathBuf> {
        // The name is short, since the whole path of a tool's socket in there may have only 103 bytes.
        Ok(protocol::user_temp_dir()?.join(self.task_id.short()))
    }

    /// Removes what only a running task needs. The conversation stays, for follow-ups.
    pub fn remove_leftovers(&self) {
        let home = fs::read_dir(self.codex_home()).into_iter().flatten().flatten();
        let spent = home.filter(|entry| {
            !["sessions", "config.toml", "models.json"].iter().any(|kept| entry.file_name() == *kept)
        });
        for path in spent.map(|entry| entry.path()).chain(self.scratch()) {
            protocol::remove_all(&path).or_log(format_args!("remove {}", path.display()));
        }
    }
}
