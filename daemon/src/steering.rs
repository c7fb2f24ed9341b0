//! Passes feedback to a running task. Its journal is the truth about what it has taken, so a resent request is never doubled.

use std::path::Path;
use std::time::Duration;

use codex::Codex;
use guard::{Scope, Territory};
use protocol::calls::{Caller, Continue};
use protocol::{ErrorCode, Result, TaskView};
use redact::Redactor;
use task::link::{Command, Link};
use task::{Feedback, State};
use tokio::time::Instant;

use crate::admission::{CANNOT_WAKE, order_wake_up, permit};
use crate::context::Daemon;
use crate::live::LiveTask;
use crate::lookup::still_running;
use crate::settings::Settings;
use crate::workspace::look_at;
use crate::{arguments, db};

/// For a task that takes no more feedback to capture its changes.
const PATIENCE: Duration = Duration::from_secs(240);

/// `None` if the task has ended without taking it.
pub async fn steer(
    daemon: &Daemon,
    task: &LiveTask,
    call: &Continue,
    caller: &Caller,
) -> Result<Option<TaskView>> {
    let (id, deadline) = (task.identity.id, Instant::now() + PATIENCE);
    task.wait_until(|state| state.format.is_some(), deadline).await;
    if task.with_state(|state| has_taken(state, call))? {
        return Ok(Some(TaskView { replayed: true, ..task.view() }));
    }
    if task.with_state(State::takes_feedback) {
        let spec = db::tasks::spec(daemon.tasks.db().await?, id).await?;
        let added = arguments::steering(call, &spec)?;
        task.with_state(|state| state.widened(spec.kind.scope()))?.joined(&added)?;
        let (added_paths, territory) = check_paths(daemon, &task.identity.root, added, caller).await?;
        let (request_id, message) = (call.request_id.clone(), Redactor::mask_shapes(&call.feedback));
        let command = Command::Steer(Feedback {
            request_id,
            digest: digest(call),
            message,
            added_paths,
            territory: territory.clone(),
        });
        if !spec.kind.calls_a_model() || !task.with_state(|state| command.is_understood_by(state.format)) {
            return Err(still_running(id));
        }
        daemon.tasks.scheduler.widen(id, &territory)?;
        // A runner that cannot be reached has ended, which the wait below sees.
        if let Ok(mut link) = Link::connect(&daemon.dir, id).await {
            link.send(&command).await;
        }
    }

    if !task.wait_until(|state| state.feedback_of(&call.request_id).is_some(), deadline).await {
        return Err(still_running(id));
    }
    if !task.with_state(|state| has_taken(state, call))? {
        return Ok(None);
    }
    let mut view = task.view();
    if call.wake == Some(true)
        && !order_wake_up(&task.run, caller, &Codex::locate(caller, &daemon.dir).await?).await
    {
        view.outcome.notes.push(CANNOT_WAKE.into());
    }
    Ok(Some(view))
}

pub fn has_taken(state: &State, call: &Continue) -> Result<bool> {
    match state.feedback_of(&call.request_id) {
        Some(taken) if taken.digest != digest(call) => Err(ErrorCode::RequestConflict
            .with(format!("request_id {:?} was used for other feedback. Use a new one.", call.request_id))),
        taken => Ok(taken.is_some()),
    }
}

fn digest(call: &Continue) -> String {
    blake3::hash(call.feedback.as_bytes()).to_hex().to_string()
}

async fn check_paths(
    daemon: &Daemon,
    root: &Path,
    added: Scope,
    caller: &Caller,
) -> Result<(Scope, Territory)> {
    if added.is_empty() {
        return Ok((added, Territory::default()));
    }
    let (dir, looked_at, caller) = (daemon.dir.clone(), root.to_owned(), caller.clone());
    look_at(root, move || {
        let root = &looked_at;
        let allowances = Settings::load(&dir)?.allowances(root, caller.var("HOME").map(Path::new));
        let added = permit(&added, root, &caller, &allowances.hidden)?;
        let territory = Territory::of_scope(&added, root);
        Ok((added, territory))
    })
    .await
}
