//! Answers questions about the installation and its history. None of it is billed.

use std::path::PathBuf;
use std::sync::Arc;

use guard::Locks;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use protocol::calls::{
    CodexInfo, Finding, GetSpend, GetStatus, Inspect, KeySource, List, Overview, Reply, Spend,
};
use protocol::{Result, TaskSummary};
use runner::codex::{Codex, Probe};

use crate::credentials;
use crate::server::Asking;
use crate::settings::Settings;
use crate::state::Daemon;
use crate::workspace::{Workspace, look_at};

const RECENT_TASKS: u32 = 5;

impl Daemon {
    pub async fn status(
        self: Arc<Self>,
        call: GetStatus,
        Asking { caller, .. }: Asking,
    ) -> Result<Reply<Overview>> {
        let root = self.filter_root(call.workspace_root).await?;
        let tasks = async {
            let db = self.db().await?;
            let mut active = db.unfinished().await?;
            active.retain(|task| {
                root.as_ref().is_none_or(|root| {
                    task.workspace_root.starts_with(root) || root.starts_with(&task.workspace_root)
                })
            });
            let mut recent = db.latest(root.as_deref(), RECENT_TASKS + active.len() as u32).await?;
            recent.retain(|task| task.status.has_ended());
            recent.truncate(RECENT_TASKS as usize);
            Ok((self.with_live_figures(active), recent))
        };
        let (tasks, key, codex) =
            (tasks.await, credentials::find(&caller, &self.dir), Codex::locate(&caller, &self.dir).await);
        let problems = [
            key.as_ref().err(),
            codex.as_ref().err(),
            Settings::load(&self.dir).as_ref().err(),
            tasks.as_ref().err(),
        ]
        .map(Option::<&_>::cloned);
        let problems: Vec<_> = problems.into_iter().flatten().collect();
        let (active_tasks, recent_tasks) = tasks.unwrap_or_default();
        Ok(Reply::from(Overview {
            ready: problems.is_empty(),
            problems,
            key_source: key.ok().map(|(_, source)| source),
            codex: codex.ok().map(|codex| CodexInfo { path: codex.path, version: codex.version.to_string() }),
            daemon: self.info(),
            active_tasks,
            recent_tasks,
        }))
    }

    pub async fn list(self: Arc<Self>, call: List, _: Asking) -> Result<Reply<Vec<TaskSummary>>> {
        let root = self.filter_root(call.workspace_root).await?;
        let db = self.db().await?;
        let mut tasks = db.latest(root.as_deref(), call.limit).await?;
        for above in root.iter().flat_map(|root| root.ancestors().skip(1)) {
            if tasks.is_empty() {
                tasks = db.latest(Some(above), call.limit).await?;
            }
        }
        Ok(self.with_live_figures(tasks).into())
    }

    pub async fn spend(self: Arc<Self>, call: GetSpend, _: Asking) -> Result<Reply<Vec<Spend>>> {
        let day = |at: Timestamp| Offset::UTC.to_datetime(at).date().to_string();
        let back = SignedDuration::from_hours(24 * i64::from(call.days.clamp(1, 36_500) - 1));
        let db = self.db().await?;
        let mut rows = db.spend_since(&day(Timestamp::now().checked_sub(back).unwrap_or_default())).await?;
        for task in db.unfinished().await? {
            let (Some(live), model) = (self.live_task(task.task_id), db.spec(task.task_id).await?.model)
            else {
                continue;
            };
            let is_its = |row: &&mut Spend| {
                row.day == day(task.created_at)
                    && row.workspace_root == task.workspace_root
                    && row.model == model
            };
            if let Some(row) = rows.iter_mut().find(is_its) {
                let so_far = live.view().outcome;
                row.usage += so_far.usage.unwrap_or_default();
                row.cost_usd += so_far.cost_usd.unwrap_or_default();
            }
        }
        Ok(rows.into())
    }

    pub async fn inspect(
        self: Arc<Self>,
        _: Inspect,
        Asking { caller, .. }: Asking,
    ) -> Result<Reply<Vec<Finding>>> {
        let (key, settings) = (credentials::find(&caller, &self.dir), Settings::load(&self.dir));
        let key_found = key.clone().map(|(_, source)| match source {
            KeySource::Environment => "from DEEPSEEK_API_KEY".to_owned(),
            KeySource::File => format!("in {}", self.dir.key_file().display()),
        });
        let settings_read = settings.as_ref().map_err(Clone::clone).and_then(|settings| {
            settings.price_of(&settings.model)?;
            let Settings { model, max_cost_usd, daily_cost_usd, .. } = settings;
            Ok(format!(
                "{model} at {}; at most ${max_cost_usd} a task and ${daily_cost_usd} a day",
                settings.base_url()?
            ))
        });
        let codex = Codex::locate(&caller, &self.dir).await;
        let codex_found = codex.clone().map(|codex| format!("{} at {}", codex.version, codex.path.display()));
        let mut findings = vec![
            Finding::new("key", key_found),
            Finding::new("config", settings_read),
            Finding::new("codex", codex_found),
        ];
        if let Ok(codex) = codex {
            let probed = Probe::run(&codex, &caller).await.map(|probe| match probe.locks {
                Locks::Hold => "starts, hides credentials, and its locks hold".to_owned(),
                Locks::Fail => {
                    "starts and hides credentials; its locks do not hold, so whole projects are saved"
                        .to_owned()
                }
            });
            findings.push(Finding::new("sandbox", probed));
        }
        findings.push(Finding::new("database", async { self.db().await?.check().await }.await));
        Ok(findings.into())
    }

    /// The stored spelling of a directory that a query is limited to. It may no longer exist.
    async fn filter_root(self: &Arc<Self>, path: Option<PathBuf>) -> Result<Option<PathBuf>> {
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
        let _ = self.capture_late_in(&workspace).await;
        Ok(Some(workspace.root().to_owned()))
    }

    fn with_live_figures(&self, mut tasks: Vec<TaskSummary>) -> Vec<TaskSummary> {
        for task in tasks.iter_mut().filter(|task| !task.status.has_ended()) {
            if let Some(live) = self.live_task(task.task_id) {
                let now = live
                    .finish
                    .borrow()
                    .as_ref()
                    .map_or_else(|| live.view().outcome, |finish| finish.outcome.clone());
                (task.status, task.cost_usd) = (now.status, now.cost_usd);
            }
        }
        tasks
    }
}
