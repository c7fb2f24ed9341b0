//! How a request finds its task.

use std::sync::Arc;
use std::time::Duration;

use protocol::{Error, ErrorCode, OrLog, Result, TaskId};
use task::{Identity, Work};
use tokio::time::Instant;

use crate::db;
use crate::db::tasks::{Reversion, StoredTask};
use crate::live::LiveTask;
use crate::supervision::Supervisor;
use crate::workspace::Workspace;

/// How long a request waits for something that takes moments: a cancel, a late capture, a prompt.
pub const SHORT_WAIT: Duration = Duration::from_secs(30);

pub enum Found {
    Running(Arc<LiveTask>),
    Ended(Box<StoredTask>),
}

/// The task that `reference` names. A running task named by its whole id is found without the database.
pub async fn task_id(tasks: &Arc<Supervisor>, reference: &str) -> Result<TaskId> {
    if let Ok(id) = reference.trim().parse() {
        if tasks.live.get(id).is_none() {
            // Opening the database adopts the running tasks.
            tasks.db().await?;
        }
        return Ok(id);
    }
    match db::tasks::complete_id(tasks.db().await?, reference).await {
        // A task can outlive the database that recorded it.
        Err(error) if error.code == ErrorCode::TaskNotFound => {
            tasks.live.ids().into_iter().find(|id| id.is_named_by(reference)).ok_or(error)
        }
        found => found,
    }
}

/// The task, once it has ended or the deadline has come. This is where a task whose runner died
/// unseen gets its changes captured.
pub async fn find(tasks: &Arc<Supervisor>, id: TaskId, deadline: Instant) -> Result<Found> {
    let mut found = match tasks.live.get(id) {
        Some(live) => await_end(live, deadline).await,
        None => {
            let task = db::tasks::get(tasks.db().await?, id).await?;
            let capture =
                if task.captured || task.expired { None } else { capture_late(tasks, &task.identity).await };
            match capture {
                Some(live) => await_end(live, deadline.max(Instant::now() + SHORT_WAIT)).await,
                None => Found::Ended(Box::new(task)),
            }
        }
    };
    if let Found::Ended(task) = &mut found {
        task.reversion = tasks.unrecorded.get(id).unwrap_or(task.reversion);
    }
    Ok(found)
}

/// Starts the capture, unless the project is busy or is no longer there.
async fn capture_late(tasks: &Arc<Supervisor>, identity: &Identity) -> Option<Arc<LiveTask>> {
    Workspace::reopen(&identity.root).await.or_log("capture for a dead runner")?;
    tasks.capture_late(identity, Work::RecoverLate)
}

async fn await_end(live: Arc<LiveTask>, deadline: Instant) -> Found {
    let Some(verdict) = live.verdict_by(deadline).await else { return Found::Running(live) };
    Found::Ended(Box::new(StoredTask {
        identity: live.identity.clone(),
        outcome: verdict.outcome.clone(),
        captured: verdict.captured,
        reversion: Reversion::No,
        expired: false,
    }))
}

/// The task, which must have ended.
pub async fn find_ended(tasks: &Arc<Supervisor>, id: TaskId) -> Result<StoredTask> {
    match find(tasks, id, Instant::now()).await? {
        Found::Ended(task) => Ok(*task),
        Found::Running(_) => Err(still_running(id)),
    }
}

/// The task, whose captured changes must still be stored. `wanted` names them in the refusal.
pub async fn find_captured(tasks: &Arc<Supervisor>, id: TaskId, wanted: &str) -> Result<StoredTask> {
    let task = find_ended(tasks, id).await?;
    if task.expired {
        return Err(expired(id, wanted));
    }
    if !task.captured {
        return Err(ErrorCode::InternalError.with(task.outcome.notes.join(" ")).about(id));
    }
    Ok(task)
}

/// Whether a capture that has failed before is worth another process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    /// The project is about to be written to, which would spoil a later capture.
    Always,
    Never,
}

/// Captures for every task that died unseen in or around the workspace.
pub async fn capture_late_in(tasks: &Arc<Supervisor>, workspace: &Workspace, retry: Retry) -> Result<()> {
    for task in db::tasks::uncaptured(tasks.db().await?).await? {
        let is_due =
            task.has_ended && (retry == Retry::Always || !tasks.captured_late().contains(&task.identity.id));
        if is_due
            && Workspace::recorded(&task.identity.root).overlaps(workspace)
            && let Some(live) = capture_late(tasks, &task.identity).await
        {
            live.verdict_by(Instant::now() + SHORT_WAIT).await;
        }
    }
    Ok(())
}

pub fn still_running(task: TaskId) -> Error {
    ErrorCode::TaskRunning.with("The task is still running. Wait for its result, or cancel it.").about(task)
}

pub fn expired(task: TaskId, what: &str) -> Error {
    ErrorCode::Expired
        .with(format!("The task's {what} has expired and been deleted (retention_days in config.toml)."))
        .about(task)
}
