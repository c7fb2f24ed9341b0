//! Answers questions about one task, and cancels.

use std::sync::Arc;

use protocol::calls::{Cancel, GetResult, Progress, Reply, Watch};
use protocol::{ErrorCode, Result, TaskView};
use task::link::cancel_directly;
use tokio::time::Instant;

use crate::context::{Daemon, RequestContext};
use crate::lookup::{self, SHORT_WAIT};
use crate::view::describe;

pub async fn result(
    daemon: Arc<Daemon>,
    call: GetResult,
    request: RequestContext,
) -> Result<Reply<TaskView>> {
    let id = lookup::task_id(&daemon.tasks, &call.task_id).await?;
    let found = lookup::find(&daemon.tasks, id, request.deadline).await?;
    Ok(describe(&daemon, found, request.audience).await)
}

pub async fn watch(daemon: Arc<Daemon>, call: Watch, request: RequestContext) -> Result<Reply<Progress>> {
    let id = lookup::task_id(&daemon.tasks, &call.task_id).await?;
    let live = daemon.tasks.live.get(id);
    if let Some(live) = &live {
        live.await_news(call.seen, request.deadline).await;
    }
    let found = lookup::find(&daemon.tasks, id, Instant::now()).await?;
    let task = describe(&daemon, found, request.audience).await.value;
    Ok(Reply::from(match live {
        Some(live) => live.progress(task, call.seen),
        None => Progress { task, activities: Vec::new(), files_edited: 0, seen: call.seen },
    }))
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
