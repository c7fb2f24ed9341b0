//! The live view of a running task. It is drawn on stderr, so stdout holds only the verdict.

use std::time::Duration;

use console::Style;
use indicatif::{ProgressBar, ProgressStyle};
use protocol::calls::{Progress, Watch};
use protocol::transcript::{Detail, Event, Kind, Numbering};
use protocol::{Context, Result, TaskView};
use tokio::signal::unix::{SignalKind, signal};

use crate::app::{App, Exit};
use crate::terminal::{Format, complain, count, money, safe};
use crate::verdict;

/// The runner's heartbeat answers each call long before this; it bounds the wait for a stopped service.
const WAIT: Duration = Duration::from_secs(60);

/// `hidden` is a kind of event that the result will repeat.
pub async fn watch(app: &App, task_id: String, hidden: Option<Kind>) -> Result<Exit> {
    let mut interrupt = signal(SignalKind::interrupt()).context("handle Ctrl-C")?;
    let spinner = if app.format == Format::Json { ProgressBar::hidden() } else { ProgressBar::new_spinner() };
    spinner
        .set_style(ProgressStyle::with_template("{spinner:.cyan} {wide_msg}").context("draw the live view")?);
    spinner.enable_steady_tick(Duration::from_millis(100));
    let show = |event: &Event, line: &str| {
        if Some(event.kind) != hidden {
            complain(&style_of(event).for_stderr().apply_to(line).to_string());
        }
        Ok(())
    };
    let ended = tokio::select! {
        task = follow(app, task_id.clone(), Detail::Brief, &spinner, show) => Some(task),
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

/// Passes each line of the transcript to `show` as it comes.
pub async fn follow(
    app: &App,
    task_id: String,
    detail: Detail,
    spinner: &ProgressBar,
    show: impl Fn(&Event, &str) -> Result<()>,
) -> Result<TaskView> {
    let (mut call, mut wait, mut numbering) =
        (Watch { task_id, seen: 0 }, Duration::ZERO, Numbering::default());
    loop {
        let Progress { task, events, files_edited, seen } = app.client.call_waiting(&call, wait).await?.value;
        (call.seen, wait) = (seen, WAIT);
        for event in events.iter().filter(|_| app.format == Format::Text) {
            for line in numbering.lines(event, detail) {
                spinner.suspend(|| show(event, &safe(&line)))?;
            }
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

pub fn style_of(event: &Event) -> Style {
    match event.kind {
        _ if event.has_failed() => Style::new().red(),
        Kind::Changed => Style::new().green(),
        Kind::Message => Style::new().cyan(),
        Kind::Feedback | Kind::Nudge => Style::new().yellow(),
        Kind::Reasoning | Kind::Output | Kind::Wait => Style::new().dim(),
        _ => Style::new(),
    }
}
