//! The live view of a running task. It is drawn on stderr, so stdout holds only the verdict.

use std::time::Duration;

use console::{Term, style, truncate_str};
use indicatif::{ProgressBar, ProgressStyle};
use protocol::calls::{Progress, Watch};
use protocol::{Activity, Context, Result, TaskView};
use tokio::signal::unix::{SignalKind, signal};

use crate::app::{App, Exit};
use crate::terminal::{Format, complain, count, money, one_line};
use crate::verdict;

/// The runner's heartbeat answers each call long before this; it bounds the wait for a stopped service.
const WAIT: Duration = Duration::from_secs(60);

pub async fn watch(app: &App, task_id: String) -> Result<Exit> {
    let mut interrupt = signal(SignalKind::interrupt()).context("handle Ctrl-C")?;
    let spinner = if app.format == Format::Json { ProgressBar::hidden() } else { ProgressBar::new_spinner() };
    spinner
        .set_style(ProgressStyle::with_template("{spinner:.cyan} {wide_msg}").context("draw the live view")?);
    spinner.enable_steady_tick(Duration::from_millis(100));
    let ended = tokio::select! {
        task = follow(app, task_id.clone(), &spinner) => Some(task),
        _ = interrupt.recv() => None,
    };
    spinner.finish_and_clear();
    let Some(task) = ended.transpose()? else {
        let id = task_id.parse().map_or(task_id, protocol::TaskId::short);
        complain(&format!(
            "\nThe task is still running.\n  Watch:  deepseek-subagent watch {id}\n  Cancel: deepseek-subagent cancel {id}"
        ));
        return Ok(Exit::Failure);
    };
    verdict::report(app, &task).await?;
    Ok(Exit::success_if(task.outcome.status.is_success()))
}

async fn follow(app: &App, task_id: String, spinner: &ProgressBar) -> Result<TaskView> {
    let (mut call, mut wait) = (Watch { task_id, seen: 0 }, Duration::ZERO);
    loop {
        let Progress { task, activities, files_edited, seen } =
            app.client.call_waiting(&call, wait).await?.value;
        (call.seen, wait) = (seen, WAIT);
        for line in activities.iter().filter(|_| app.format == Format::Text).filter_map(log_line) {
            let width = Term::stderr().size_checked().map_or(usize::MAX, |(_, columns)| columns.into());
            spinner.suspend(|| complain(&truncate_str(&line, width, "…")));
        }
        if task.outcome.status.has_ended() {
            return Ok(task);
        }
        spinner.set_message(format!(
            "{}  {}  {} edited  {}  {}",
            task.task_id.short(),
            verdict::clock(task.elapsed_seconds.unwrap_or(0)),
            count(files_edited, "file"),
            money(task.outcome.cost_usd),
            verdict::doing(&task),
        ));
    }
}

/// The subagent's remarks show beside the spinner, and its last one in the verdict.
fn log_line(activity: &Activity) -> Option<String> {
    let line = style(one_line(&activity.to_string())).for_stderr();
    match activity {
        Activity::Command(_) => Some(line.to_string()),
        Activity::Edit(_) => Some(line.green().to_string()),
        Activity::Phase(_) => Some(line.dim().to_string()),
        Activity::Message(_) => None,
    }
}
