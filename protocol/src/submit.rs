//! The calls that start a task, or steer one.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effort {
    Low,
    #[default]
    High,
    Max,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Implement {
    #[serde(default)]
    pub user_requested: bool,
    pub request_id: String,
    pub workspace_root: PathBuf,
    pub task: String,
    pub allowed_paths: Vec<String>,
    pub context: Option<String>,
    pub acceptance_criteria: Option<String>,
    pub test_command: Option<Vec<String>>,
    pub reasoning_effort: Option<Effort>,
    pub timeout_seconds: Option<u64>,
    pub model: Option<String>,
    pub max_cost_usd: Option<f64>,
    pub repair_rounds: Option<u8>,
    /// In a busy project, runs beside the others if it can, and otherwise after them.
    pub queue: Option<bool>,
    /// Wakes the calling Codex if the task ends with nobody waiting.
    pub wake: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Investigate {
    #[serde(default)]
    pub user_requested: bool,
    pub request_id: String,
    pub workspace_root: PathBuf,
    pub question: String,
    pub context: Option<String>,
    pub model: Option<String>,
    pub reasoning_effort: Option<Effort>,
    pub max_cost_usd: Option<f64>,
}

/// Steers a running task, or starts a follow-up of an ended one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Continue {
    #[serde(default)]
    pub user_requested: bool,
    #[serde(default)]
    pub request_id: String,
    pub task_id: String,
    #[serde(default)]
    pub feedback: String,
    /// Runs the check again, and calls no model.
    pub check_only: Option<bool>,
    pub allowed_paths: Option<Vec<String>>,
    pub add_paths: Option<Vec<String>>,
    pub test_command: Option<Vec<String>>,
    pub model: Option<String>,
    pub reasoning_effort: Option<Effort>,
    pub timeout_seconds: Option<u64>,
    pub max_cost_usd: Option<f64>,
    /// In a busy project, runs beside the others if it can, and otherwise after them.
    pub queue: Option<bool>,
    /// Wakes the calling Codex if the task ends with nobody waiting.
    pub wake: Option<bool>,
}

/// Runs a command as a check, outside any chain of tasks. It calls no model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TryCheck {
    pub request_id: String,
    pub workspace_root: PathBuf,
    pub test_command: Vec<String>,
    pub queue: Option<bool>,
}
