//! Continues a task: steers it while it runs, and starts a follow-up once it has ended.

use std::sync::Arc;

use protocol::calls::{Continue, Reply};
use protocol::{Result, Status, TaskId, TaskView, blocking};
use task::journal::read_state;
use task::{Faults, Feedback, Parent, RunDir, State};

use crate::admission::{Ticket, admit, replay};
use crate::context::{Daemon, RequestContext};
use crate::db::chains::Member;
use crate::db::tasks::{Reversion, StoredTask};
use crate::workspace::Workspace;
use crate::{arguments, db, lookup, steering};

pub async fn continue_task(
    daemon: Arc<Daemon>,
    mut call: Continue,
    request: RequestContext,
) -> Result<Reply<TaskView>> {
    // A check costs nothing, so it needs no consent, and running it twice does no harm.
    let is_free = call.check_only == Some(true);
    if is_free && call.request_id.is_empty() {
        call.request_id = TaskId::random().to_string();
    }
    arguments::requested(call.user_requested || is_free, &call.request_id)?;
    let id = lookup::task_id(&daemon.tasks, &call.task_id).await?;
    let running = daemon.tasks.live.get(id).filter(|live| !is_free && live.verdict().is_none());
    if let Some(live) = running
        && let Some(steered) = steering::steer(&daemon, &live, &call, &request.caller).await?
    {
        return Ok(steered.into());
    }

    let earlier = lookup::find_ended(&daemon.tasks, id).await?;
    let run = RunDir::new(&daemon.dir, id);
    let state = blocking(move || Ok(read_state(&run))).await?;
    if steering::has_taken(&state, &call)? {
        return replay(&daemon, id, request.audience).await;
    }
    let mut inherited = db::tasks::spec(daemon.tasks.db().await?, id).await?;
    inherited.parents_steering = messages(&state.feedback);
    inherited.kind.set_scope(state.widened(inherited.kind.scope())?);
    let ticket = Ticket::new(&call.request_id, call.queue, call.wake);
    let spec = arguments::follow_up(call, inherited)?;
    let workspace = Workspace::reopen(&earlier.identity.root).await?;
    let parent = describe_parent(&daemon, earlier, &state).await?;
    admit(&daemon, ticket, spec, workspace, Some(parent), request).await
}

async fn describe_parent(daemon: &Daemon, parent: StoredTask, state: &State) -> Result<Parent> {
    let db = daemon.tasks.db().await?;
    let chain = db::chains::up_to(db, parent.identity.id).await?;
    let (mut faults, mut summary) = (None, None);
    let mut feedback = messages(&state.feedback);
    for task in chain.iter().rev() {
        let spec = db::tasks::spec(db, task.id).await?;
        if faults.is_none() || summary.is_none() {
            let is_parent = task.id == parent.identity.id;
            let outcome =
                if is_parent { parent.outcome.clone() } else { db::tasks::get(db, task.id).await?.outcome };
            // A check that was cut short says nothing about the work.
            if spec.kind.calls_a_model()
                || matches!(outcome.status, Status::ReadyForReview | Status::NeedsAttention)
            {
                faults.get_or_insert_with(|| Faults::of(&outcome));
            }
            summary = summary.or(outcome.summary).or(outcome.answer);
        }
        feedback.splice(..0, spec.parents_steering.into_iter().chain(spec.feedback));
    }
    Ok(Parent {
        task_id: parent.identity.id,
        chain: chain.iter().map(|task| task.id).collect(),
        summary,
        feedback,
        unseen_feedback: unseen_feedback(daemon, &chain).await?,
        faults: faults.unwrap_or_default(),
        reverted: chain
            .iter()
            .any(|task| daemon.tasks.unrecorded.get(task.id).unwrap_or(task.reversion) != Reversion::No),
    })
}

/// All that the chain has been sent since its last request to the model, oldest first.
async fn unseen_feedback(daemon: &Daemon, chain: &[Member]) -> Result<Vec<String>> {
    let mut unseen = Vec::new();
    for task in chain.iter().rev().take_while(|task| !task.expired) {
        let run = RunDir::new(&daemon.dir, task.id);
        let state = blocking(move || Ok(read_state(&run))).await?;
        unseen.splice(..0, messages(state.unseen_feedback()));
        if state.spending.requests > 0 {
            break;
        }
        unseen.splice(..0, db::tasks::spec(daemon.tasks.db().await?, task.id).await?.feedback);
    }
    Ok(unseen)
}

fn messages(feedback: &[Feedback]) -> Vec<String> {
    feedback.iter().map(|feedback| feedback.message.clone()).collect()
}
