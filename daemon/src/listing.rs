//! Rows of the history: the latest tasks of a directory, with their chains.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use protocol::calls::{GetSummary, List, Reply};
use protocol::{Chain, OrLog, Result, TaskSummary};

use crate::context::{Daemon, RequestContext};
use crate::db::tasks::Reversion;
use crate::db::{Db, chains, history};
use crate::lookup::{self, Retry};
use crate::workspace::{Workspace, look_at};

pub async fn list(daemon: Arc<Daemon>, call: List, _: RequestContext) -> Result<Reply<Vec<TaskSummary>>> {
    let dir = filter_root(&daemon, call.workspace_root).await?;
    let db = daemon.tasks.db().await?;
    let tasks = match dir {
        Some(dir) => latest_around(db, &dir, call.limit).await?,
        None => history::latest(db, None, call.limit).await?,
    };
    let mut tasks = with_live_figures(&daemon, tasks);
    for task in tasks.iter_mut().filter(|task| task.parent_task_id.is_some()) {
        let members = chains::up_to(db, task.task_id).await?;
        let cost_usd = chains::cost(&members, task.task_id, task.cost_usd);
        task.chain = Some(Chain { tasks: members.len() as u64, files_changed: None, cost_usd });
    }
    Ok(tasks.into())
}

pub async fn summary(daemon: Arc<Daemon>, call: GetSummary, _: RequestContext) -> Result<Reply<TaskSummary>> {
    let id = lookup::task_id(&daemon.tasks, &call.task_id).await?;
    let task = history::one(daemon.tasks.db().await?, id).await?;
    Ok(with_live_figures(&daemon, vec![task]).remove(0).into())
}

/// The latest tasks at, above and below `dir`, within its project. That is its repository or, without
/// one, whatever a task at or above it has covered; a mere folder of projects has no tasks.
async fn latest_around(db: &Db, dir: &Path, limit: u32) -> Result<Vec<TaskSummary>> {
    let mut below = history::roots_below(db, dir).await?;
    let looked_at = dir.to_owned();
    let (top, below) = look_at(dir, move || {
        let top = repository_top(&looked_at).map(Path::to_owned);
        below.retain(|root| repository_top(root) == top.as_deref());
        Ok((top, below))
    })
    .await?;

    let (inside, outside): (Vec<&Path>, Vec<&Path>) =
        dir.ancestors().partition(|above| top.as_ref().is_none_or(|top| above.starts_with(top)));
    let mut tasks = latest_in(db, inside, limit).await?;
    if top.is_some() || !tasks.is_empty() {
        tasks.extend(latest_in(db, below.iter().map(PathBuf::as_path).collect(), limit).await?);
    }
    if tasks.is_empty() {
        // A task can cover several repositories from above.
        tasks = latest_in(db, outside, limit).await?;
    }
    tasks.sort_by_key(|task| Reverse(task.created_at));
    tasks.truncate(limit as usize);
    Ok(tasks)
}

async fn latest_in(db: &Db, roots: Vec<&Path>, limit: u32) -> Result<Vec<TaskSummary>> {
    let mut tasks = Vec::new();
    for root in roots {
        tasks.extend(history::latest(db, Some(root), limit).await?);
    }
    Ok(tasks)
}

/// An empty `.git` directory is a placeholder of the sandbox.
fn repository_top(dir: &Path) -> Option<&Path> {
    dir.ancestors().find(|dir| dir.join(".git").is_file() || dir.join(".git/HEAD").exists())
}

/// The stored spelling of a directory that a query is limited to. It may no longer exist.
pub async fn filter_root(daemon: &Daemon, path: Option<PathBuf>) -> Result<Option<PathBuf>> {
    let Some(path) = path else { return Ok(None) };
    let opened = path.clone();
    let open = move || {
        if opened.is_absolute() && !opened.exists() {
            Ok(Workspace::recorded(&opened))
        } else {
            Workspace::open(&opened)
        }
    };
    let workspace = look_at(&path, open).await?;
    // A database that fails here is reported by the query that follows.
    lookup::capture_late_in(&daemon.tasks, &workspace, Retry::Never)
        .await
        .or_log("capture for a dead runner");
    Ok(Some(workspace.root().to_owned()))
}

/// Adds what the database does not know yet.
pub fn with_live_figures(daemon: &Daemon, mut tasks: Vec<TaskSummary>) -> Vec<TaskSummary> {
    for task in &mut tasks {
        if let Some(reversion) = daemon.tasks.unrecorded.get(task.task_id) {
            task.reverted = reversion == Reversion::Wholly;
            task.partly_reverted = reversion == Reversion::Partly;
        }
        if let Some(live) = daemon.tasks.live.get(task.task_id).filter(|_| !task.status.has_ended()) {
            (task.status, task.cost_usd) = match live.verdict() {
                Some(verdict) => (verdict.outcome.status, verdict.outcome.cost_usd),
                None => {
                    let so_far = live.view().outcome;
                    (so_far.status, so_far.cost_usd)
                }
            };
        }
    }
    tasks
}
