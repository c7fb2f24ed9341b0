//! What the daemon hands a runner, on its stdin.

use std::path::PathBuf;

use protocol::calls::{Caller, Effort};
use protocol::{ConfigDir, TaskId};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::codex::{Codex, Probe};
use crate::gateway::{ApiKey, Budget};
use guard::Scope;

/// What was asked, with defaults filled in. It is stored, so its fields are only ever added to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub workspace_root: PathBuf,
    pub task: String,
    pub context: Option<String>,
    pub acceptance_criteria: Option<String>,
    /// Set for a follow-up.
    pub feedback: Option<String>,
    pub allowed_paths: Scope,
    pub test_command: Option<Vec<String>>,
    pub reasoning_effort: Effort,
    pub timeout_seconds: u64,
    pub model: String,
    /// None leaves the cap to `config.toml`.
    pub max_cost_usd: Option<f64>,
    pub repair_rounds: u8,
}

/// What the user's `config.toml` opens up for one project.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Allowances {
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub env: Vec<String>,
    pub allow_local_network: bool,
}

/// The task that a follow-up continues.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parent {
    pub task_id: TaskId,
    pub summary: Option<String>,
    /// Some or all of its changes have been undone.
    pub reverted: bool,
}

/// Everything needed to carry a task. It holds secrets, so it is never stored.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub spec: Spec,
    pub parent: Option<Parent>,
    pub base_url: Url,
    pub key: ApiKey,
    pub budget: Budget,
    pub verify_timeout_seconds: u64,
    pub stall_seconds: u64,
    pub allowances: Allowances,
    pub codex: Codex,
    pub probe: Probe,
    pub caller: Caller,
    pub notes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Run(Box<Job>),
    /// Capture for a runner that has just died.
    Recover,
    /// Capture for a runner that died unseen, so that later edits may be the user's.
    RecoverLate,
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub task_id: TaskId,
    pub config_dir: ConfigDir,
    pub work: Work,
}
