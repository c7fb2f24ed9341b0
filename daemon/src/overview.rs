//! Answers questions about the installation and its history. None of it is billed.

use std::sync::Arc;

use codex::{Codex, Isolation, Probe};
use guard::Locks;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use protocol::calls::{
    Caller, CodexInfo, Finding, GetSpend, GetStatus, Inspect, KeySource, Overview, Reply, Spend,
};
use protocol::{Result, blocking};

use crate::context::{Daemon, RequestContext};
use crate::db::history;
use crate::listing::{filter_root, with_live_figures};
use crate::settings::Settings;
use crate::workspace::{Workspace, look_at};
use crate::{credentials, db};

const RECENT_TASKS: u32 = 5;

pub async fn status(
    daemon: Arc<Daemon>,
    call: GetStatus,
    RequestContext { caller, .. }: RequestContext,
) -> Result<Reply<Overview>> {
    let root = filter_root(&daemon, call.workspace_root).await?;
    let tasks = async {
        let db = daemon.tasks.db().await?;
        let mut active = history::unfinished(db).await?;
        active.retain(|task| {
            root.as_ref().is_none_or(|root| {
                task.workspace_root.starts_with(root) || root.starts_with(&task.workspace_root)
            })
        });
        let mut recent = history::latest(db, root.as_deref(), RECENT_TASKS + active.len() as u32).await?;
        recent.retain(|task| task.status.has_ended());
        recent.truncate(RECENT_TASKS as usize);
        Ok((with_live_figures(&daemon, active), with_live_figures(&daemon, recent)))
    };
    let tasks = tasks.await;
    let (key, settings) = read_setup(&daemon, &caller).await?;
    let codex = Codex::locate(&caller, &daemon.dir).await;
    let problems = [key.as_ref().err(), codex.as_ref().err(), settings.as_ref().err(), tasks.as_ref().err()];
    let problems: Vec<_> = problems.into_iter().flatten().cloned().collect();
    let (active_tasks, recent_tasks) = tasks.unwrap_or_default();
    Ok(Reply::from(Overview {
        ready: problems.is_empty(),
        problems,
        key_source: key.ok(),
        codex: codex.ok().map(|codex| CodexInfo { path: codex.path, version: codex.version.to_string() }),
        daemon: daemon.info(),
        active_tasks,
        recent_tasks,
    }))
}

/// In UTC.
pub fn day_of(at: Timestamp) -> String {
    Offset::UTC.to_datetime(at).date().to_string()
}

/// Of the last `days`, today included.
pub fn first_day(days: u32) -> String {
    let back = SignedDuration::from_hours(24 * i64::from(days.clamp(1, 36_500) - 1));
    day_of(Timestamp::now().checked_sub(back).unwrap_or_default())
}

pub async fn spend(daemon: Arc<Daemon>, call: GetSpend, _: RequestContext) -> Result<Reply<Vec<Spend>>> {
    let db = daemon.tasks.db().await?;
    let mut rows = history::spend_since(db, &first_day(call.days)).await?;
    for task in history::unfinished(db).await? {
        let (Some(live), model) =
            (daemon.tasks.live.get(task.task_id), db::tasks::spec(db, task.task_id).await?.model)
        else {
            continue;
        };
        let is_its = |row: &&mut Spend| {
            row.day == day_of(task.created_at)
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
    daemon: Arc<Daemon>,
    call: Inspect,
    RequestContext { caller, .. }: RequestContext,
) -> Result<Reply<Vec<Finding>>> {
    let (key, settings) = read_setup(&daemon, &caller).await?;
    let key_found = key.map(|source| match source {
        KeySource::Environment => "from DEEPSEEK_API_KEY".to_owned(),
        KeySource::File => format!("in {}", daemon.dir.key_file().display()),
    });
    let settings_read = settings.as_ref().map_err(Clone::clone).and_then(|settings| {
        settings.price_of(&settings.model)?;
        let Settings { model, max_cost_usd, daily_cost_usd, .. } = settings;
        let warning = settings.price_warning(model).map(|warning| format!(". {warning}")).unwrap_or_default();
        Ok(format!(
            "{model} at {}; at most ${max_cost_usd} a task and ${daily_cost_usd} a day{warning}",
            settings.base_url()?
        ))
    });
    let codex = Codex::locate(&caller, &daemon.dir).await;
    let codex_found = codex.clone().map(|codex| format!("{} at {}", codex.version, codex.path.display()));
    let mut findings = vec![
        Finding::new("key", key_found),
        Finding::new("config", settings_read),
        Finding::new("codex", codex_found),
    ];
    if let Ok(codex) = codex {
        let is_per_command = settings.is_ok_and(|settings| settings.sandbox_per_command);
        let probed = Probe::run(&codex, &caller).await.map(|probe| {
            let works = match probe.locks {
                Locks::Hold => "starts, hides credentials, and its locks hold",
                Locks::Fail => {
                    "starts and hides credentials; its locks do not hold, so whole projects are saved"
                }
            };
            let unit =
                if is_per_command || probe.isolation == Isolation::PerCommand { "command" } else { "turn" };
            format!("{works}; one sandbox a {unit}")
        });
        findings.push(Finding::new("sandbox", probed));
    }
    if let Some(dir) = call.dir {
        let opened = look_at(&dir.clone(), move || Workspace::open(&dir)).await;
        findings.push(Finding::new(
            "project",
            opened.map(|_| "the daemon can read the current directory".into()),
        ));
    }
    findings.push(Finding::new("database", async { daemon.tasks.db().await?.check().await }.await));
    Ok(findings.into())
}

/// Where the caller's key comes from, and the settings.
async fn read_setup(daemon: &Daemon, caller: &Caller) -> Result<(Result<KeySource>, Result<Settings>)> {
    let (dir, caller) = (daemon.dir.clone(), caller.clone());
    blocking(move || Ok((credentials::find(&caller, &dir).map(|(_, source)| source), Settings::load(&dir))))
        .await
}
