//! Answers questions about tasks, and cancels.

use std::sync::Arc;

use protocol::calls::{Audience, Cancel, GetResult, GetResults, Progress, Reply, Results, Watch};
use protocol::{ErrorCode, Result, TaskId, TaskView};
use task::link::cancel_directly;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::brevity::{MAX_JSON_BYTES, MAX_REPLY_BYTES};
use crate::context::{Daemon, RequestContext};
use crate::lookup::{self, Found, SHORT_WAIT};
use crate::story;
use crate::view::{MAX_ANSWER_BYTES, cut_answer, describe, note_collected};

/// A full queue, and those that run before it.
const MAX_TASKS: usize = 40;

pub async fn result(
    daemon: Arc<Daemon>,
    call: GetResult,
    request: RequestContext,
) -> Result<Reply<TaskView>> {
    let id = lookup::task_id(&daemon.tasks, &call.task_id).await?;
    let found = lookup::find(&daemon.tasks, id, request.deadline).await?;
    Ok(describe(&daemon, found, request.audience).await)
}

/// A planner gets the diffs too, as many as fit.
pub async fn results(
    daemon: Arc<Daemon>,
    call: GetResults,
    request: RequestContext,
) -> Result<Reply<Results>> {
    if !(1..=MAX_TASKS).contains(&call.task_ids.len()) {
        let message = format!("task_ids takes 1 to {MAX_TASKS} ids, not {}.", call.task_ids.len());
        return Err(ErrorCode::InvalidArguments.with(message));
    }
    let mut ids = Vec::new();
    for reference in &call.task_ids {
        let id = lookup::task_id(&daemon.tasks, reference).await?;
        // An id that names nothing is refused before the wait.
        lookup::find(&daemon.tasks, id, Instant::now()).await?;
        if !ids.contains(&id) {
            ids.push(id);
        }
    }
    // A task that ends before the others is being waited for all the same, and must wake nobody.
    let wait = |id: &TaskId| {
        let (daemon, id) = (Arc::clone(&daemon), *id);
        async move {
            if let Ok(Found::Ended(_)) = lookup::find(&daemon.tasks, id, request.deadline).await {
                note_collected(&daemon, id, request.audience);
            }
        }
    };
    ids.iter().map(wait).collect::<JoinSet<()>>().join_all().await;

    let mut replies = Vec::new();
    for id in &ids {
        let found = lookup::find(&daemon.tasks, *id, Instant::now()).await?;
        let mut reply = describe(&daemon, found, request.audience).await;
        if request.audience == Audience::Planner {
            cut_answer(&mut reply.value, MAX_ANSWER_BYTES / ids.len());
        }
        replies.push(reply);
    }
    let json_bytes: usize =
        replies.iter().map(|reply| serde_json::json!(reply.value).to_string().len()).sum();
    let (mut tasks, mut diffs) = (Vec::new(), String::new());
    for Reply { value: mut task, text } in replies {
        if let Some(diff) = text {
            let titled = format!("# task {}\n{diff}", task.task_id);
            if json_bytes.min(MAX_JSON_BYTES) + diffs.len() + titled.len() <= MAX_REPLY_BYTES {
                diffs.push_str(&titled);
            } else {
                task.diff_bytes = Some(diff.len() as u64);
            }
        }
        tasks.push(task);
    }
    Ok(Reply { value: Results { tasks }, text: Some(diffs).filter(|diffs| !diffs.is_empty()) })
}

pub async fn watch(daemon: Arc<Daemon>, call: Watch, request: RequestContext) -> Result<Reply<Progress>> {
    let id = lookup::task_id(&daemon.tasks, &call.task_id).await?;
    let live = daemon.tasks.live.get(id);
    if let Some(live) = &live {
        live.await_news(call.seen, request.deadline).await;
    }
    let found = lookup::find(&daemon.tasks, id, Instant::now()).await?;
    let task = describe(&daemon, found, request.audience).await.value;
    let events = match live.as_ref().and_then(|live| live.events_after(call.seen)) {
        Some(events) => events,
        None if task.expired => Vec::new(),
        None => {
            let events = story::read_steps(&daemon, id).await?.into_iter().flat_map(|step| step.events);
            events.skip(usize::try_from(call.seen).unwrap_or(usize::MAX)).collect()
        }
    };
    let (files_edited, seen) = (live.map_or(0, |live| live.files_edited()), call.seen + events.len() as u64);
    Ok(Progress { task, events, files_edited, seen }.into())
}

pub async fn cancel(daemon: Arc<Daemon>, call: Cancel, request: RequestContext) -> Result<Reply<TaskView>> {
    let id = match lookup::task_id(&daemon.tasks, &call.task_id).await {
        Err(error) if error.code == ErrorCode::DatabaseUnavailable => {
            return cancel_directly(&daemon.dir, &call.task_id).await.map(Reply::from).map_err(|_| error);
        }
        id => id?,
    };
    if let Some(live) = daemon.tasks.live.get(id) {
        live.cancel();
    }
    let found = lookup::find(&daemon.tasks, id, Instant::now() + SHORT_WAIT).await?;
    Ok(describe(&daemon, found, request.audience).await)
}
