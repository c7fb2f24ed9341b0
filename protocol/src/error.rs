//! The one error type that crosses the socket and reaches users.

use std::any::Any;
use std::fmt::{self, Display};
use std::io;

use serde::{Deserialize, Serialize};

use crate::TaskId;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    // Refusals.
    NotRequested,
    InvalidArguments,
    InvalidConfig,
    RequestConflict,
    ProjectBusy,
    TaskNotFound,
    TaskRunning,
    FollowUpsStand,
    Expired,
    CannotCommit,
    MissingApiKey,
    CodexNotFound,
    CodexTooOld,
    SandboxUnavailable,
    WorkspaceUnreadable,
    ScopeTooLarge,
    CallerNotPermitted,
    UnknownPrice,
    DaemonUnavailable,
    DatabaseUnavailable,
    // Ways in which a task fails.
    BudgetExceeded,
    InvalidApiKey,
    InsufficientBalance,
    RateLimited,
    ProviderError,
    Stalled,
    Timeout,
    NoProgress,
    AgentError,
    DiskFull,
    /// Also stands for a code that a later release added.
    #[serde(other)]
    InternalError,
}

impl ErrorCode {
    /// The message names the cause and the next step.
    pub fn with(self, message: impl Into<String>) -> Error {
        Error { code: self, message: message.into(), task_id: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub code: ErrorCode,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task_id: Option<TaskId>,
}

impl Error {
    /// A failure of the machine. A full disk gets its own code.
    pub fn while_trying(action: impl Display, error: &(dyn std::error::Error + 'static)) -> Self {
        let disk_full = std::iter::successors(Some(error), |cause| cause.source())
            .filter_map(|cause| cause.downcast_ref::<io::Error>())
            .any(|cause| matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded));
        if disk_full {
            ErrorCode::DiskFull.with(format!("Cannot {action}: the disk is full ({error}). Free some space."))
        } else {
            ErrorCode::InternalError.with(format!("Cannot {action}: {error}"))
        }
    }

    pub fn about(self, task_id: TaskId) -> Self {
        Self { task_id: Some(task_id), ..self }
    }

    /// `{"error":{...}}`, as MCP replies and `--json` show it.
    pub fn to_json(&self) -> String {
        serde_json::json!({ "error": self }).to_string()
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Turns a failure of the machine into an [`Error`] that says what was being done.
pub trait Context<T> {
    fn context(self, action: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> Context<T> for Result<T, E> {
    fn context(self, action: impl Display) -> Result<T> {
        self.map_err(|error| Error::while_trying(action, &error))
    }
}

/// For a failure that must not stop the work, and must not pass unseen either.
pub trait OrLog<T> {
    /// Logs "cannot ACTION: CAUSE", and returns `None`.
    fn or_log(self, action: impl Display) -> Option<T>;
}

impl<T, E: Display> OrLog<T> for Result<T, E> {
    fn or_log(self, action: impl Display) -> Option<T> {
        self.inspect_err(|error| tracing::warn!("cannot {action}: {error}")).ok()
    }
}

/// Runs `work` on a thread where it may block, which the async thread must never do.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let output = run_erased(Box::new(move || Ok(Box::new(work()?)))).await?;
    output
        .downcast()
        .map(|output| *output)
        .map_err(|_| ErrorCode::InternalError.with("A thread gave the wrong type."))
}

type AnyOutput = Result<Box<dyn Any + Send>>;

/// Tokio compiles kilobytes of code for each type of task. With the types erased there is one, which keeps our processes small.
async fn run_erased(work: Box<dyn FnOnce() -> AnyOutput + Send>) -> AnyOutput {
    tokio::task::spawn_blocking(work).await.context("finish work on another thread")?
}
