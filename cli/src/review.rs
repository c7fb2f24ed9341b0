//! Reading a task's diff and prompt, and reverting it.

use std::io::IsTerminal;

use console::style;
use protocol::Result;
use protocol::calls::{self, Call, GetDiff, GetPrompt, Page, Reverted};
use serde_json::json;

use crate::app::{App, Exit};
use crate::args::{Revert, Which};
use crate::terminal::{one_line, safe};

pub async fn diff(app: &App, which: &Which, path: Option<String>) -> Result<Exit> {
    let task_id = crate::tasks::task_id(app, which).await?;
    let diff = all_pages(app, |offset| GetDiff {
        task_id: task_id.clone(),
        path: path.clone(),
        offset,
        limit: None,
    })
    .await?;
    // In a pipe it must stay a patch that applies, byte for byte.
    let text = |diff: &str| if std::io::stdout().is_terminal() { coloured(diff) } else { diff.to_owned() };
    print_whole(app, &diff, text)
}

pub async fn prompt(app: &App, which: &Which) -> Result<Exit> {
    let task_id = crate::tasks::task_id(app, which).await?;
    let prompt = all_pages(app, |offset| GetPrompt { task_id: task_id.clone(), offset, limit: None }).await?;
    print_whole(app, &prompt, safe)
}

async fn all_pages<C: Call<Reply = Page>>(app: &App, page_at: impl Fn(Option<u64>) -> C) -> Result<String> {
    let (mut whole, mut offset) = (String::new(), Some(0));
    while offset.is_some() {
        let page = app.client.call(&page_at(offset)).await?;
        whole.extend(page.text);
        offset = page.value.next_offset;
    }
    Ok(whole)
}

fn print_whole(app: &App, whole: &str, text: impl FnOnce(&str) -> String) -> Result<Exit> {
    app.format
        .report(&json!({ "total_bytes": whole.len(), "text": whole }), |_| text(whole))
        .map(|()| Exit::Success)
}

pub async fn revert(app: &App, Revert { which, paths, dry_run, reapply }: Revert) -> Result<Exit> {
    let call = calls::Revert {
        task_id: crate::tasks::task_id(app, &which).await?,
        paths,
        dry_run: Some(dry_run),
        reapply: Some(reapply),
    };
    let reverted = app.client.call(&call).await?.value;
    app.format.report(&reverted, reverted_text)?;
    Ok(Exit::success_if(reverted.conflicts.is_empty()))
}

fn coloured(diff: &str) -> String {
    let mut in_hunk = false;
    let colour = |line: &str| {
        in_hunk = line.starts_with("@@") || (in_hunk && line.starts_with([' ', '+', '-', '\\']));
        let shown = style(safe(line));
        let shown = match line.as_bytes().first() {
            _ if !in_hunk => shown.bold(),
            Some(b'@') => shown.cyan(),
            Some(b'+') => shown.green(),
            Some(b'-') => shown.red(),
            _ => shown,
        };
        format!("{shown}\n")
    };
    diff.split_terminator('\n').map(colour).collect()
}

fn reverted_text(reverted: &Reverted) -> String {
    let groups = [
        (style(if reverted.dry_run { "would restore" } else { "restored" }).green(), &reverted.restored, ""),
        (style("conflict").red(), &reverted.conflicts, "  (edited since; left alone)"),
        (style("skipped").yellow(), &reverted.skipped, "  (may be yours; name it with --path)"),
    ];
    let lines = groups.iter().flat_map(|(label, paths, hint)| {
        paths.iter().map(move |path| format!("{label}  {}{hint}\n", one_line(path)))
    });
    Some(lines.collect::<String>())
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| "Nothing to restore.\n".into())
}
