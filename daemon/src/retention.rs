//! Deletes what has expired, and keeps the content cache within its bound.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use protocol::calls::{Collect, Collected, Reply};
use protocol::{Context, Result};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::server::Asking;
use crate::settings::Settings;
use crate::state::Daemon;

/// Long enough not to compete with the request that started the daemon.
const FIRST_SWEEP: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(6 * 3600);
const TRIM_DELAY: Duration = Duration::from_secs(5);

impl Daemon {
    /// The daemon's only timer while it is idle.
    pub async fn keep_house(self: Arc<Self>) {
        let sweep = async {
            sleep(FIRST_SWEEP).await;
            loop {
                if let Err(error) = self.sweep().await {
                    tracing::warn!("housekeeping: {error}");
                }
                sleep(SWEEP_INTERVAL).await;
            }
        };
        let trim = async {
            loop {
                self.task_ended.notified().await;
                sleep(TRIM_DELAY).await;
                let _ = self.trim_content(&Settings::load(&self.dir).unwrap_or_default()).await;
            }
        };
        tokio::join!(sweep, trim);
    }

    pub async fn collect(self: Arc<Self>, _: Collect, _: Asking) -> Result<Reply<Collected>> {
        self.sweep().await.map(Reply::from)
    }

    /// Settings that cannot be read expire nothing: they may be the ones that keep everything.
    async fn sweep(self: &Arc<Self>) -> Result<Collected> {
        let settings = Settings::load(&self.dir)?;
        let mut collected =
            Collected { expired_tasks: Vec::new(), freed_bytes: self.trim_content(&settings).await? };
        if settings.retention_days == 0 {
            return Ok(collected);
        }
        let age = SignedDuration::from_hours(24 * i64::from(settings.retention_days));
        let cutoff = Timestamp::now().checked_sub(age).unwrap_or_default();
        let db = self.db().await?;
        collected.expired_tasks = db.ended_before(cutoff).await?;
        collected.expired_tasks.retain(|task| !self.claims.involves(*task));
        db.mark_expired(&collected.expired_tasks).await?;

        let mut doomed: Vec<PathBuf> =
            collected.expired_tasks.iter().map(|task| self.dir.run(*task)).collect();
        // A sweep that was cut short leaves runs that no row points to.
        let runs = self.dir.runs();
        for run in spawn_blocking(move || older_than(&runs, cutoff)).await.context("list old tasks")? {
            if !db.keeps_files_of(&run.file_name().unwrap_or_default().to_string_lossy()).await? {
                doomed.push(run);
            }
        }
        let mut aging = vec![self.dir.ledgers(), self.dir.content_caches()];
        if self.live().is_empty() {
            aging.extend(std::env::home_dir().map(|home| runner::tool_caches(&home)));
        }
        let delete = move || {
            doomed
                .into_iter()
                .chain(aging.iter().flat_map(|dir| older_than(dir, cutoff)))
                .map(|path| delete(&path))
                .sum::<u64>()
        };
        collected.freed_bytes += spawn_blocking(delete).await.context("delete expired files")?;
        tracing::info!(tasks = collected.expired_tasks.len(), bytes = collected.freed_bytes, "expired");
        Ok(collected)
    }

    /// A running task has pinned its content, so trimming cannot harm it.
    async fn trim_content(&self, settings: &Settings) -> Result<u64> {
        let (caches, max_bytes) = (self.dir.content_caches(), u64::from(settings.content_cache_mib) << 20);
        spawn_blocking(move || changes::trim_caches(&caches, max_bytes))
            .await
            .context("trim the cache")?
            .map_err(guard::explain)
    }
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
    if fs::remove_dir_all(path).or_else(|_| fs::remove_file(path)).is_ok() { bytes } else { 0 }
}

fn size(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => {
            fs::read_dir(path).into_iter().flatten().flatten().map(|entry| size(&entry.path())).sum()
        }
        found => found.map_or(0, |file| file.len()),
    }
}
