//! Deletes what has expired, and keeps the content cache within its bound.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use protocol::calls::{Collect, Collected, Reply};
use protocol::{OrLog, Result, TaskId, blocking};
use tokio::time::sleep;

use crate::context::{Daemon, RequestContext};
use crate::db::{self, history};
use crate::settings::Settings;

/// Long enough not to compete with the request that started the daemon.
const FIRST_SWEEP: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(6 * 3600);
const TRIM_DELAY: Duration = Duration::from_secs(5);

/// The daemon's only timer while it is idle.
pub async fn keep_house(daemon: Arc<Daemon>) {
    let sweeps = async {
        sleep(FIRST_SWEEP).await;
        loop {
            sweep(&daemon).await.or_log("delete what has expired");
            sleep(SWEEP_INTERVAL).await;
        }
    };
    let trim = async {
        loop {
            daemon.tasks.task_ended.notified().await;
            sleep(TRIM_DELAY).await;
            if let Some(settings) = load_settings(&daemon).await.or_log("read the settings") {
                trim_content(&daemon, &settings).await.or_log("trim the cache");
            }
        }
    };
    tokio::join!(sweeps, trim);
}

pub async fn collect(daemon: Arc<Daemon>, _: Collect, _: RequestContext) -> Result<Reply<Collected>> {
    sweep(&daemon).await.map(Reply::from)
}

/// Settings that cannot be read expire nothing: they may be the ones that keep everything.
async fn sweep(daemon: &Daemon) -> Result<Collected> {
    let settings = load_settings(daemon).await?;
    let mut collected = Collected {
        expired_tasks: Vec::new(),
        freed_bytes: trim_content(daemon, &settings).await.or_log("trim the cache").unwrap_or(0),
    };
    collected.freed_bytes += release_forgotten_starts(daemon).await?;
    if settings.retention_days == 0 {
        return Ok(collected);
    }
    let age = SignedDuration::from_hours(24 * i64::from(settings.retention_days));
    let cutoff = Timestamp::now().checked_sub(age).unwrap_or_default();
    let db = daemon.tasks.db().await?;
    collected.expired_tasks = history::ended_before(db, cutoff).await?;
    collected.expired_tasks.retain(|task| !daemon.tasks.scheduler.involves(*task));
    history::mark_expired(db, &collected.expired_tasks).await?;

    let mut doomed: Vec<PathBuf> = collected.expired_tasks.iter().map(|task| daemon.dir.run(*task)).collect();
    // A sweep that was cut short leaves runs that no row points to.
    let runs = daemon.dir.runs();
    for run in blocking(move || Ok(older_than(&runs, cutoff))).await? {
        if !history::keeps_files_of(db, &run.file_name().unwrap_or_default().to_string_lossy()).await? {
            doomed.push(run);
        }
    }
    let mut aging = vec![daemon.dir.ledgers(), daemon.dir.content_caches()];
    if daemon.tasks.live.ids().is_empty() {
        aging.extend(std::env::home_dir().map(|home| task::tool_caches(&home)));
    }
    let delete = move || {
        doomed
            .into_iter()
            .chain(aging.iter().flat_map(|dir| older_than(dir, cutoff)))
            .map(|path| delete(&path))
            .sum::<u64>()
    };
    collected.freed_bytes += blocking(move || Ok(delete())).await?;
    tracing::info!(tasks = collected.expired_tasks.len(), bytes = collected.freed_bytes, "expired");
    Ok(collected)
}

/// A runner that is killed just after its capture leaves its starting point behind. Returns the bytes freed.
async fn release_forgotten_starts(daemon: &Daemon) -> Result<u64> {
    let runs = daemon.dir.runs();
    let with_start = blocking(move || {
        let runs = fs::read_dir(runs)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|run| changes::holds_a_start(&run.path()));
        Ok(runs.filter_map(|run| run.file_name().to_str()?.parse().ok()).collect::<Vec<TaskId>>())
    });
    let mut freed = 0;
    for task in with_start.await? {
        if daemon.tasks.live.get(task).is_none()
            && db::tasks::has_diff(daemon.tasks.db().await?, task).await?
        {
            let run = daemon.dir.run(task);
            let release = move || {
                let before = size(&run);
                changes::release(&run).map_err(guard::explain)?;
                Ok(before.saturating_sub(size(&run)))
            };
            freed += blocking(release).await.or_log("release a starting point").unwrap_or(0);
        }
    }
    Ok(freed)
}

/// A running task has pinned its content, so trimming cannot harm it.
async fn trim_content(daemon: &Daemon, settings: &Settings) -> Result<u64> {
    let (caches, max_bytes) = (daemon.dir.content_caches(), u64::from(settings.content_cache_mib) << 20);
    blocking(move || changes::trim_caches(&caches, max_bytes).map_err(guard::explain)).await
}

async fn load_settings(daemon: &Daemon) -> Result<Settings> {
    let dir = daemon.dir.clone();
    blocking(move || Settings::load(&dir)).await
}

fn older_than(dir: &Path, cutoff: Timestamp) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries
        .filter(|entry| {
            entry
                .metadata()
                .and_then(|file| file.modified())
                .is_ok_and(|at| Timestamp::try_from(at).is_ok_and(|at| at < cutoff))
        })
        .map(|entry| entry.path())
        .collect()
}

/// Returns the bytes freed. Symlinks are not followed.
fn delete(path: &Path) -> u64 {
    let bytes = size(path);
    protocol::remove_all(path).or_log(format_args!("delete {}", path.display())).map_or(0, |()| bytes)
}

fn size(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => {
            fs::read_dir(path).into_iter().flatten().flatten().map(|entry| size(&entry.path())).sum()
        }
        found => found.map_or(0, |file| file.len()),
    }
}
