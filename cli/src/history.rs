//! Tables of tasks and of spending, and expiry on demand.

use std::path::PathBuf;

use console::truncate_str;
use jiff::tz::TimeZone;
use protocol::calls::{Collect, GetReplyBytes, GetSpend, List, Spend};
use protocol::{Result, TaskSummary, wire_name};

use crate::app::{App, Exit};
use crate::subject::absolute;
use crate::terminal::{count, money, one_line, short_path, table};

const TASK_COLUMN_WIDTH: usize = 40;

/// The column for chains comes after the cost, and only if there are any.
const CHAIN_COLUMN: usize = 5;

pub async fn list(app: &App, dir: Option<PathBuf>, limit: u32) -> Result<Exit> {
    let call = List { workspace_root: dir.as_deref().map(absolute).transpose()?, limit };
    let tasks = app.client.call(&call).await?.value;
    app.format.report(&tasks, |tasks| task_table(tasks)).map(|()| Exit::Success)
}

pub async fn usage(app: &App, days: u32) -> Result<Exit> {
    let rows = app.client.call(&GetSpend { days }).await?.value;
    let reply_bytes = app.client.call(&GetReplyBytes { days }).await?.value;
    let text = |rows: &Vec<Spend>| match ui::spending_in_words(rows, reply_bytes) {
        Some(words) => format!("{}\n{words}\n", spend_table(rows)),
        None => spend_table(rows),
    };
    app.format.report(&rows, text).map(|()| Exit::Success)
}

pub async fn gc(app: &App) -> Result<Exit> {
    let collected = app.client.call(&Collect {}).await?.value;
    let (tasks, freed) =
        (count(collected.expired_tasks.len(), "task"), indicatif::HumanBytes(collected.freed_bytes));
    app.format.report(&collected, |_| format!("{tasks} expired; {freed} freed.\n")).map(|()| Exit::Success)
}

fn task_table(tasks: &[TaskSummary]) -> String {
    if tasks.is_empty() {
        return "No tasks yet.\n".into();
    }
    let zone = TimeZone::system();
    let has_chains = tasks.iter().any(|task| task.chain.is_some());
    let rows = tasks.iter().map(|task| {
        let mut row = vec![
            task.task_id.short(),
            status_cell(task),
            zone.to_datetime(task.created_at).strftime("%m-%d %H:%M").to_string(),
            task.files_changed.map_or("-".into(), |files| files.to_string()),
            money(task.cost_usd),
            one_line(&task.workspace_root.file_name().unwrap_or_default().to_string_lossy()),
            truncate_str(&one_line(&task.task), TASK_COLUMN_WIDTH, "…").into_owned(),
        ];
        if has_chains {
            row.insert(CHAIN_COLUMN, chain_cell(task));
        }
        row
    });
    let mut header = vec!["ID", "STATUS", "STARTED", "FILES", "COST", "PROJECT", "TASK"];
    if has_chains {
        header.insert(CHAIN_COLUMN, "CHAIN");
    }
    table(&header, &["FILES", "COST"], rows)
}

fn status_cell(task: &TaskSummary) -> String {
    if task.reverted {
        "reverted".into()
    } else if task.partly_reverted {
        "partly reverted".into()
    } else {
        wire_name(&task.status)
    }
}

/// Which task it continues, and what the chain has cost up to it.
fn chain_cell(task: &TaskSummary) -> String {
    let Some((parent, chain)) = task.parent_task_id.zip(task.chain) else { return String::new() };
    format!("after {}; {} tasks, {}", parent.short(), chain.tasks, money(Some(chain.cost_usd)))
}

fn spend_table(rows: &[Spend]) -> String {
    if rows.is_empty() {
        return "Nothing spent in that time.\n".into();
    }
    let figures = |rows: &[Spend]| {
        let picks: [fn(&Spend) -> u64; 4] = [
            |row| row.tasks,
            |row| row.usage.input_tokens,
            |row| row.usage.cached_input_tokens,
            |row| row.usage.output_tokens,
        ];
        let counts = picks.map(|pick| rows.iter().map(pick).fold(0, u64::saturating_add).to_string());
        counts.into_iter().chain([money(Some(rows.iter().map(|row| row.cost_usd).sum()))])
    };
    let line = |labels: [String; 3], rows| labels.into_iter().chain(figures(rows)).collect::<Vec<_>>();
    let lines = rows.iter().map(|row| {
        line(
            [row.day.clone(), short_path(&row.workspace_root), one_line(&row.model)],
            std::slice::from_ref(row),
        )
    });
    let total = line(["total".into(), String::new(), String::new()], rows);
    let header = ["DAY (UTC)", "PROJECT", "MODEL", "TASKS", "INPUT", "CACHED", "OUTPUT", "COST"];
    table(&header, &header[3..], lines.chain([total]))
}
