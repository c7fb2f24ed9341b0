//! What was asked.

use std::path::PathBuf;

use guard::{Scope, Territory};
use jiff::Timestamp;
use protocol::TaskId;
use protocol::calls::Effort;
use serde::{Deserialize, Serialize};

/// What never changes about a task.
#[derive(Clone, Debug)]
pub struct Identity {
    pub id: TaskId,
    pub parent: Option<TaskId>,
    pub root: PathBuf,
    pub created_at: Timestamp,
}

/// The request, with defaults filled in. It is stored, so its fields are only ever added to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub workspace_root: PathBuf,
    #[serde(flatten)]
    pub kind: Kind,
    pub task: String,
    pub context: Option<String>,
    pub acceptance_criteria: Option<String>,
    /// Set for a follow-up.
    pub feedback: Option<String>,
    /// What its parent was told while it ran.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parents_steering: Vec<String>,
    pub reasoning_effort: Effort,
    pub timeout_seconds: u64,
    pub model: String,
    /// None leaves the cap to `config.toml`.
    pub max_cost_usd: Option<f64>,
}

/// What steers a task while it runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Feedback {
    /// The runner takes each only once.
    pub request_id: String,
    /// Of the message as it was sent, before any secret in it was masked.
    pub digest: String,
    pub message: String,
    pub added_paths: Scope,
    /// What those add to the task's.
    pub territory: Territory,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Kind {
    /// The subagent changes files, and then the check runs.
    Edit { allowed_paths: Scope, test_command: Option<Vec<String>>, repair_rounds: u8 },
    /// The subagent reads and answers. It may write nothing.
    Investigate,
    /// The check runs, and no model is called. The scope and the rounds are kept for later follow-ups.
    CheckOnly { allowed_paths: Scope, test_command: Vec<String>, repair_rounds: u8 },
}

impl Kind {
    /// What the task may write.
    pub fn scope(&self) -> &Scope {
        static NOTHING: Scope = Scope::EMPTY;
        match self {
            Self::Edit { allowed_paths, .. } | Self::CheckOnly { allowed_paths, .. } => allowed_paths,
            Self::Investigate => &NOTHING,
        }
    }

    pub fn set_scope(&mut self, scope: Scope) {
        if let Self::Edit { allowed_paths, .. } | Self::CheckOnly { allowed_paths, .. } = self {
            *allowed_paths = scope;
        }
    }

    pub fn test_command(&self) -> Option<&[String]> {
        match self {
            Self::Edit { test_command, .. } => test_command.as_deref(),
            Self::CheckOnly { test_command, .. } => Some(test_command),
            Self::Investigate => None,
        }
    }

    /// How often a failed check goes back to the subagent.
    pub fn repair_rounds(&self) -> u8 {
        match self {
            Self::Edit { repair_rounds, .. } | Self::CheckOnly { repair_rounds, .. } => *repair_rounds,
            Self::Investigate => 0,
        }
    }

    pub fn calls_a_model(&self) -> bool {
        !matches!(self, Self::CheckOnly { .. })
    }
}
