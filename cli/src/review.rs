//! Reading a task's diff, prompt and steps.

use std::io::IsTerminal;
use std::path::PathBuf;

use console::style;
use indicatif::ProgressBar;
use protocol::Result;
use protocol::calls::{Call, GetDiff, GetPrompt, GetSteps, GetSummary, Page};
use protocol::transcript::{Detail, Event, as_text};
use serde_json::json;

use crate::app::{App, Exit};
use crate::args::Which;
use crate::live;
use crate::subject::Subject;
use crate::terminal::{Format, complain, print, print_if_read, safe, typed_path};

pub async fn diff(app: &App, which: &Which, path: Option<PathBuf>, chain: bool) -> Result<Exit> {
    let subject = Subject::find_edit(app, which).await?;
    let call = GetDiff {
        task_id: subject.task_id.to_string(),
        path: path.as_deref().map(typed_path),
        chain: Some(chain),
        ..GetDiff::default()
    };
    let diff = all_pages(app, |offset| GetDiff { offset, ..call.clone() }).await?;
    // In a pipe it must stay a patch that applies, byte for byte.
    let text = |diff: &str| if std::io::stdout().is_terminal() { coloured(diff) } else { diff.to_owned() };
    print_whole(app, &subject, &diff, text)
}

pub async fn prompt(app: &App, which: &Which) -> Result<Exit> {
    let subject = Subject::find(app, which).await?;
    let call = GetPrompt { task_id: subject.task_id.to_string(), ..GetPrompt::default() };
    let prompt = all_pages(app, |offset| GetPrompt { offset, ..call.clone() }).await?;
    print_whole(app, &subject, &prompt, safe)
}

pub async fn log(app: &App, which: &Which, follows: bool, detail: Detail) -> Result<Exit> {
    let subject = Subject::find(app, which).await?;
    let task_id = subject.task_id.to_string();
    let has_ended = async || {
        app.client
            .call(&GetSummary { task_id: task_id.clone() })
            .await
            .is_ok_and(|task| task.value.status.has_ended())
    };
    if follows && !has_ended().await {
        let show = |event: &Event, line: &str| print(&format!("{}\n", live::style_of(event).apply_to(line)));
        if app.format == Format::Text {
            print(&format!("{}\n", subject.heading()))?;
        }
        live::follow(app, task_id.clone(), detail, &ProgressBar::hidden(), show).await?;
        if app.format == Format::Text {
            return Ok(Exit::Success);
        }
    }
    let steps = app.client.call(&GetSteps { task_id }).await?.value;
    app.format.report(&steps, |steps| {
        let text = if steps.is_empty() { "No steps.\n".into() } else { safe(&as_text(steps, detail)) };
        format!("{}\n{text}", subject.heading())
    })?;
    Ok(Exit::Success)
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

fn print_whole(app: &App, subject: &Subject, whole: &str, text: impl FnOnce(&str) -> String) -> Result<Exit> {
    if app.format == Format::Json {
        let reply = json!({ "total_bytes": whole.len(), "text": whole });
        app.format.report(&subject.beside(&reply), |_| String::new())?;
    } else if print_if_read(&text(whole))? {
        // Last, where a long text has not scrolled it away.
        complain(&subject.aside());
    }
    Ok(Exit::Success)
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
