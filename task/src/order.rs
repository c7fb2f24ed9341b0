//! What the daemon hands a runner, on its stdin.

use std::path::PathBuf;

use codex::{Codex, Probe};
use gateway::{ApiKey, Budget, ModelSettings};
use guard::Territory;
use protocol::calls::Caller;
use protocol::{ConfigDir, TaskId};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::evidence::Faults;
use crate::spec::Spec;

/// What the user's `config.toml` opens up or hides for one project.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Allowances {
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
    pub env: Vec<String>,
    pub allow_local_network: bool,
}

/// The task that a follow-up continues.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parent {
    pub task_id: TaskId,
    /// The parent and the tasks that it continues, oldest first.
    pub chain: Vec<TaskId>,
    /// The latest that the chain has.
    pub summary: Option<String>,
    /// Of the chain so far, oldest first.
    pub feedback: Vec<String>,
    /// What the chain was sent too late to act on.
    pub unseen_feedback: Vec<String>,
    /// Some or all of the changes of the chain have been undone.
    pub reverted: bool,
    pub faults: Faults,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ModelAccess {
    pub base_url: Url,
    pub key: ApiKey,
    pub budget: Budget,
    #[serde(default)]
    pub model: ModelSettings,
}

/// Everything needed to carry a task. It holds secrets, so it is never stored.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub spec: Spec,
    pub territory: Territory,
    pub parent: Option<Parent>,
    /// `None` for a task that only runs the check.
    pub model_access: Option<ModelAccess>,
    pub verify_timeout_seconds: u64,
    pub baseline_seconds: u64,
    pub stall_seconds: u64,
    pub allowances: Allowances,
    pub codex: Codex,
    pub probe: Probe,
    pub caller: Caller,
    pub notes: Vec<String>,
}

impl Job {
    /// The provider's key, unless it is too short to be one: a local server takes any word, such as "none".
    pub fn secret_key(&self) -> Option<&str> {
        const MIN_KEY_BYTES: usize = 12;
        self.model_access.as_ref().map(|access| access.key.expose()).filter(|key| key.len() >= MIN_KEY_BYTES)
    }

    pub fn context_window(&self) -> u32 {
        self.model_access.as_ref().map(|access| access.model).unwrap_or_default().context_window
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Run(Box<Job>),
    /// Capture for a runner that has just died.
    Recover,
    /// Capture for a runner that died unseen, so that later edits may be the user's.
    RecoverLate,
    /// The same, for a project that has since been renamed to this.
    RecoverMoved(PathBuf),
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub task_id: TaskId,
    pub config_dir: ConfigDir,
    pub work: Work,
}
