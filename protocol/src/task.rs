//! A task as users see it. [`Outcome`] is also stored, so its fields are only ever added to.

use std::fmt::{self, Display};
use std::ops::AddAssign;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::lists::Totals;
use crate::{Error, TaskId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Queued,
    #[default]
    Running,
    Cancelling,
    ReadyForReview,
    Answered,
    NeedsAttention,
    Failed,
    Cancelled,
    Interrupted,
}

impl Status {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running | Self::Cancelling)
    }

    pub fn is_success(self) -> bool {
        matches!(self, Self::ReadyForReview | Self::Answered)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Incomplete,
    VerificationFailed,
    NoChanges,
    OutOfScope,
    Overwritten,
    TestsWeakened,
    TextDamaged,
    AuditError,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Added,
    Modified,
    Deleted,
    Renamed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangedFile {
    pub path: String,
    pub change: Change,
    /// The earlier path of a renamed file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// Lines; null for a file without a text diff.
    pub added: Option<u64>,
    pub removed: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckStatus {
    Passed,
    Failed,
    TimedOut,
    Blocked,
    Skipped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Before {
    Passed,
    Failed,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verification {
    pub status: CheckStatus,
    /// How the check fared before the work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<Before>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output_tail: String,
    /// The setting or step that may open the way, if something besides the code seems to be at fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

impl Verification {
    pub fn skipped() -> Self {
        Self {
            status: CheckStatus::Skipped,
            before: None,
            exit_code: None,
            output_tail: String::new(),
            fix: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Includes the cached ones.
    pub input_tokens: u64,
    pub cached_input_tokens: u64,
    pub output_tokens: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.cached_input_tokens = self.cached_input_tokens.saturating_add(more.cached_input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
    }
}

/// The verdict on a task and its evidence; while it runs, what is known so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<Reason>,
    /// Things the reviewer should know that have no field of their own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    /// An investigation has it in place of a summary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
    /// Each `path:line` in the answer that does not exist.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bad_citations: Vec<String>,
    /// What the subagent said that it lacks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changed_files: Vec<ChangedFile>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub out_of_scope: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overwritten: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changed_by_others: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changed_by_check: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub byproducts: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub uncertain: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification: Option<Verification>,
    #[serde(skip_serializing_if = "is_default")]
    pub repair_rounds_used: u8,
    /// How many distinct secrets were kept from the provider.
    #[serde(skip_serializing_if = "is_default")]
    pub redacted: usize,
    pub usage: Option<Usage>,
    /// A request reported no usage, so `usage` lacks it and `cost_usd` holds an estimate for it.
    #[serde(skip_serializing_if = "is_default")]
    pub usage_incomplete: bool,
    pub cost_usd: Option<f64>,
}

/// Drops the noise that sums of floats gather, which a planner would pay to read.
pub fn round_usd(cost: f64) -> f64 {
    (cost * 1e8).round() / 1e8
}

pub fn money(usd: Option<f64>) -> String {
    match usd {
        None => "-".into(),
        Some(usd) if usd > 0.0 && usd < 0.0001 => "<$0.0001".into(),
        Some(usd) => format!("${usd:.4}"),
    }
}

/// The reply of every call that answers with one task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskView {
    pub task_id: TaskId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_task_id: Option<TaskId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub replayed: bool,
    #[serde(flatten)]
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workspace_changed_since_capture: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reverted: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub partly_reverted: bool,
    /// For a follow-up: this task and those it continues, together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chain: Option<Chain>,
    /// Its diff, saved contents and conversation have been deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expired: bool,
    /// Where the rest of an answer that has been cut begins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer_next_offset: Option<u64>,
    /// The size of a diff that does not come with this reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub elapsed_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heartbeat_age_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_activity: Option<String>,
    /// The last few lines of its transcript, while it runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recent_steps: Vec<String>,
    #[serde(flatten, skip_deserializing)]
    pub totals: Totals,
}

impl TaskView {
    pub fn new(task_id: TaskId, parent_task_id: Option<TaskId>, outcome: Outcome) -> Self {
        Self {
            task_id,
            parent_task_id,
            replayed: false,
            outcome,
            workspace_changed_since_capture: Vec::new(),
            reverted: false,
            partly_reverted: false,
            chain: None,
            expired: false,
            answer_next_offset: None,
            diff_bytes: None,
            elapsed_seconds: None,
            heartbeat_age_seconds: None,
            last_activity: None,
            recent_steps: Vec::new(),
            totals: Totals::default(),
        }
    }
}

/// Several tasks that continue one another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chain {
    pub tasks: u64,
    /// In their net diff. It is left out where it is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files_changed: Option<u64>,
    pub cost_usd: f64,
}

/// One row of the history.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskSummary {
    pub task_id: TaskId,
    pub status: Status,
    pub workspace_root: PathBuf,
    /// The start of the task's text.
    pub task: String,
    pub created_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files_changed: Option<u64>,
    pub cost_usd: Option<f64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reverted: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub partly_reverted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_task_id: Option<TaskId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_question: bool,
    /// For a follow-up: this task and those it continues, together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chain: Option<Chain>,
}

/// Something that a running task does. The text may be the model's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    /// A step of the runner or the gateway, such as saving or being queued.
    Phase(String),
    Command(String),
    /// Paths that the subagent changed.
    Edit(String),
    Message(String),
}

impl Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Phase(text) | Self::Message(text) => f.write_str(text),
            Self::Command(command) => write!(f, "$ {command}"),
            Self::Edit(path) => write!(f, "edited {path}"),
        }
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
