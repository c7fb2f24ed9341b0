//! Undoes a task's changes in place, or puts them back.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use changes::{Direction, Record};
use guard::{Guard, explain, relative_path};
use protocol::calls::{Caller, Reply, Revert, Reverted};
use protocol::{Context, ErrorCode, Result};
use task::RunDir;

use crate::context::{Daemon, RequestContext};
use crate::db::tasks::Reversion;
use crate::scheduler::{Occupancy, Purpose};
use crate::workspace::Workspace;
use crate::{db, lookup, permission};

pub async fn revert(daemon: Arc<Daemon>, call: Revert, request: RequestContext) -> Result<Reply<Reverted>> {
    let paths = named_paths(call.paths)?;
    let id = lookup::task_id(&daemon.tasks, &call.task_id).await?;
    let task = lookup::find_captured(&daemon.tasks, id, "saved content").await?;
    let workspace = Workspace::reopen(&task.identity.root).await?;
    lookup::capture_late_in(&daemon.tasks, &workspace).await?;
    let _claim =
        daemon.tasks.scheduler.claim(Occupancy { task: id, purpose: Purpose::Reverting, workspace })?;

    let db = daemon.tasks.db().await?;
    let direction = if call.reapply == Some(true) { Direction::Reapply } else { Direction::Undo };
    let follow_ups =
        if direction == Direction::Undo { db::tasks::standing_follow_ups(db, id).await? } else { Vec::new() };
    if !follow_ups.is_empty() {
        let message = format!(
            "Its follow-ups build on it. Revert them first, in this order: {}.",
            follow_ups.join(", ")
        );
        return Err(ErrorCode::FollowUpsStand.with(message).about(id));
    }

    let (run, dry_run, whole) = (RunDir::new(&daemon.dir, id), call.dry_run == Some(true), paths.is_empty());
    let revert = changes::Revert { paths, direction, dry_run };
    let rewrite = move || rewrite(&task.identity.root, &run, revert, &request.caller);
    let Some(done) = tokio::task::spawn_blocking(rewrite).await.context("revert")?? else {
        return Ok(Reverted { dry_run, ..Reverted::default() }.into());
    };
    if !dry_run {
        let reversion = match direction {
            Direction::Undo
                if done.wholly_undone && (done.skipped.is_empty() || !done.restored.is_empty()) =>
            {
                Reversion::Wholly
            }
            _ if done.restored.is_empty() => task.reversion,
            Direction::Reapply if whole && done.conflicts.is_empty() => Reversion::No,
            _ => Reversion::Partly,
        };
        db::tasks::set_reversion(db, id, reversion).await?;
        tracing::info!(task = %id, ?direction, restored = done.restored.len(), conflicts = done.conflicts.len(), "reverted");
    }
    let shown = |paths: Vec<PathBuf>| paths.iter().map(|path| path.to_string_lossy().into_owned()).collect();
    Ok(Reverted {
        restored: shown(done.restored),
        conflicts: shown(done.conflicts),
        skipped: shown(done.skipped),
        dry_run,
    }
    .into())
}

/// An empty list or the root must not quietly stand for everything, the doubtful files included.
fn named_paths(paths: Option<Vec<String>>) -> Result<Vec<PathBuf>> {
    let invalid = |why: String| {
        ErrorCode::InvalidArguments.with(format!("paths: {why}. Leave paths out to revert the whole task."))
    };
    if paths.as_ref().is_some_and(Vec::is_empty) {
        return Err(invalid("the list is empty".into()));
    }
    let parse = |text: &String| {
        let path = relative_path(text)
            .and_then(|path| if path.as_os_str().is_empty() { Err("is the project root") } else { Ok(path) });
        path.map_err(|why| invalid(format!("{:?} {why}", protocol::text::head(text, 200))))
    };
    paths.iter().flatten().map(parse).collect()
}

/// None for a task that ended before it could change anything.
fn rewrite(
    root: &Path,
    run: &RunDir,
    mut request: changes::Revert,
    caller: &Caller,
) -> Result<Option<changes::Reverted>> {
    let Some(record) = Record::open(root, run.path()).map_err(explain)? else { return Ok(None) };
    let changed: Vec<PathBuf> = record.files().into_iter().map(|file| file.path).collect();
    if !request.paths.is_empty() {
        let guard = Guard::load(&run.guard())?;
        let lockfiles = request.paths.iter().flat_map(|path| guard.classification().lockfiles_with(path));
        let lockfiles: Vec<PathBuf> =
            lockfiles.map(Path::to_owned).filter(|lockfile| changed.contains(lockfile)).collect();
        request.paths.extend(lockfiles);
    }
    if !request.dry_run {
        let touched = if request.paths.is_empty() { &changed } else { &request.paths };
        permission::check(caller, root, touched.iter().map(PathBuf::as_path))?;
    }
    record.revert(&request).map(Some).map_err(explain)
}
