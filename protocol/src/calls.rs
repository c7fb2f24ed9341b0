//! The daemon's calls: `POST /v1/NAME` with a [`Request`], answered by a [`Reply`] or an error.
//!
//! An old shim outlives an upgrade, so calls and fields are only ever added. Every call can safely
//! be sent again. A `task_id` argument is an id, or a unique prefix or suffix of one.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::lists::Totals;
pub use crate::submit::{Continue, Effort, Implement, Investigate, TryCheck};
use crate::task::is_default;
use crate::transcript::{Event, Step};
use crate::{Error, ErrorCode, TaskId, TaskSummary, TaskView, Usage};

/// The client's release.
pub const VERSION_HEADER: &str = "x-client-version";

/// The `deepseek-subagent` program installed with the client, which an older daemon hands over to.
pub const PROGRAM_HEADER: &str = "x-client-program";

/// The most bytes in one page of a diff or prompt for a planner.
pub const MAX_PAGE_BYTES: u64 = 24_000;

pub trait Call: Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &'static str;
    /// Whether the daemon needs the caller's environment and sandbox.
    const NEEDS_CALLER: bool;
    /// How long the daemon may take over it, beyond the wait that was asked for.
    const PATIENCE: Duration;
    type Reply: Serialize + DeserializeOwned + Send;
}

macro_rules! calls {
    ($($call:ty: $name:literal, $needs_caller:literal, $seconds:literal => $reply:ty;)*) => {$(
        impl Call for $call {
            const NAME: &'static str = $name;
            const NEEDS_CALLER: bool = $needs_caller;
            const PATIENCE: Duration = Duration::from_secs($seconds);
            type Reply = $reply;
        }
    )*};
}

// Each call: its name, whether it needs the caller, its patience in seconds, and its reply.
calls! {
    Implement: "implement", true, 300 => TaskView;
    Investigate: "investigate", true, 300 => TaskView;
    Continue: "continue", true, 300 => TaskView;
    TryCheck: "try-check", true, 300 => TaskView;
    GetResult: "result", false, 90 => TaskView;
    GetResults: "results", false, 90 => Results;
    Watch: "watch", false, 90 => Progress;
    GetDiff: "diff", false, 90 => Page;
    GetPrompt: "prompt", false, 90 => Page;
    GetSteps: "steps", false, 90 => Vec<Step>;
    GetSummary: "summary", false, 90 => TaskSummary;
    Cancel: "cancel", false, 45 => TaskView;
    Revert: "revert", true, 1800 => Reverted;
    GetStatus: "status", true, 90 => Overview;
    List: "list", false, 90 => Vec<TaskSummary>;
    GetSpend: "spend", false, 90 => Vec<Spend>;
    GetReplyBytes: "reply-bytes", false, 90 => u64;
    GetRequest: "request", false, 90 => Asked;
    Collect: "collect", false, 1800 => Collected;
    Inspect: "inspect", true, 300 => Vec<Finding>;
    Ping: "ping", false, 15 => DaemonInfo;
}

#[derive(Serialize, Deserialize)]
pub struct Request<C> {
    pub call: C,
    pub audience: Audience,
    /// How much longer a call that waits may wait.
    pub wait_ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<Caller>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Audience {
    /// A model: long lists are cut, pages are small, and a short diff comes with the result.
    Planner,
    /// A terminal or a script: nothing is cut.
    Person,
}

/// Who is asking. It holds secrets, so it is never stored or logged and has no `Debug`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Caller {
    pub env: BTreeMap<String, String>,
    /// Codex's `codex/sandbox-state-meta`, where the client sent it.
    pub sandbox: Option<serde_json::Value>,
    /// The calling Codex's own program, where it has said so.
    pub codex: Option<PathBuf>,
    /// For the files that the subagent creates.
    pub umask: Option<u32>,
    /// The conversation of the calling Codex.
    pub thread: Option<String>,
}

impl Caller {
    pub fn from_process() -> Self {
        let env = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        // It can only be read by setting it.
        let umask = crate::platform::swap_umask(0o077);
        crate::platform::swap_umask(umask);
        Self { env, sandbox: None, codex: None, umask: Some(umask), thread: None }
    }

    /// The variable's value, unless it is unset or empty.
    pub fn var(&self, name: &str) -> Option<&str> {
        self.env.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reply<T> {
    pub value: T,
    /// A diff or a prompt, raw.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

impl<T> From<T> for Reply<T> {
    fn from(value: T) -> Self {
        Self { value, text: None }
    }
}

/// Waits until the task ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetResult {
    pub task_id: String,
}

/// Waits until all of the tasks have ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetResults {
    pub task_ids: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Results {
    pub tasks: Vec<TaskView>,
}

/// Waits until the task has news past `seen`, a [`Progress::seen`] from an earlier reply or 0.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Watch {
    pub task_id: String,
    pub seen: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub task: TaskView,
    /// The transcript after its first `seen` events.
    pub events: Vec<Event>,
    /// How many files the subagent has changed so far.
    pub files_edited: usize,
    pub seen: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetDiff {
    pub task_id: String,
    pub path: Option<String>,
    /// The net change of this task and those it continues.
    pub chain: Option<bool>,
    /// Only what this step of an ended task did. Only the review page offers it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<u32>,
    pub offset: Option<u64>,
    pub limit: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetPrompt {
    pub task_id: String,
    pub part: Option<Part>,
    pub offset: Option<u64>,
    pub limit: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Prompt,
    /// The numbered steps.
    Log,
    /// An investigation's.
    Answer,
}

/// The numbered steps so far.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetSteps {
    pub task_id: String,
}

/// The page's text is in [`Reply::text`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Page {
    pub total_bytes: u64,
    pub next_offset: Option<u64>,
}

/// Asks the task to stop, then waits a little until it has.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cancel {
    pub task_id: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Revert {
    pub task_id: String,
    pub paths: Option<Vec<String>>,
    pub dry_run: Option<bool>,
    pub reapply: Option<bool>,
    /// Every task of the chain, newest first.
    pub chain: Option<bool>,
    /// Undoes only the steps after this one.
    pub to_step: Option<u32>,
    /// Where the project is now, if it has been renamed. Only the command line offers it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moved_to: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reverted {
    /// The tasks of a chain that it covers, oldest first. A planner is not told.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<TaskId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub restored: Vec<String>,
    /// The part of `restored` that it deleted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<String>,
    /// The edit is not in the file at present, as when it is stashed, and so is not undone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_found: Vec<String>,
    /// After an undo, nothing of the subagent's is left. After a reapply, all of it is back.
    pub complete: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub dry_run: bool,
    #[serde(flatten, skip_deserializing)]
    pub totals: Totals,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetStatus {
    pub workspace_root: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overview {
    /// A key and a usable Codex were found. It says nothing of the key's validity.
    pub ready: bool,
    /// Why it is not ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Error>,
    pub key_source: Option<KeySource>,
    pub codex: Option<CodexInfo>,
    pub daemon: DaemonInfo,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub active_tasks: Vec<TaskSummary>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recent_tasks: Vec<TaskSummary>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeySource {
    Environment,
    File,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CodexInfo {
    pub path: PathBuf,
    pub version: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DaemonInfo {
    pub pid: u32,
    pub version: String,
    /// Run by launchd or systemd.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service: bool,
}

/// The latest tasks, newest first; with `workspace_root`, those at, above or below it within its project.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct List {
    pub workspace_root: Option<PathBuf>,
    pub limit: u32,
}

/// One task's row of the history.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetSummary {
    pub task_id: String,
}

/// Spend over the last `days` UTC days, today included; newest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetSpend {
    pub days: u32,
}

/// How many bytes of replies planners have been sent over the last `days` UTC days.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetReplyBytes {
    pub days: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetRequest {
    pub task_id: String,
}

/// What a task was asked to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Asked {
    /// The whole text of the task, or of a follow-up's feedback.
    pub text: String,
    pub has_check: bool,
}

/// The tasks that started on one UTC day, in one project, with one model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spend {
    pub day: String,
    pub workspace_root: PathBuf,
    pub model: String,
    pub tasks: u64,
    #[serde(flatten)]
    pub usage: Usage,
    pub cost_usd: f64,
}

/// Applies the retention settings now.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Collect {}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Collected {
    pub expired_tasks: Vec<TaskId>,
    pub freed_bytes: u64,
}

/// Checks key, settings, Codex, sandbox and database as the daemon sees them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inspect {
    /// A directory that it should be able to read. On macOS its permissions are not the terminal's.
    pub dir: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub check: String,
    pub ok: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<ErrorCode>,
    /// What was found; for a failure, with its fix.
    pub detail: String,
}

impl Finding {
    pub fn new(check: &str, found: Result<String, Error>) -> Self {
        Self {
            check: check.to_owned(),
            ok: found.is_ok(),
            code: found.as_ref().err().map(|error| error.code),
            detail: found.unwrap_or_else(|error| error.message),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ping {}
