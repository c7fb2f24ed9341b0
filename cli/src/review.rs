//! Reading a task's diff, prompt and steps.

use std::io::IsTerminal;
use std::path::PathBuf;

use console::style;
use protocol::calls::{Call, GetDiff, GetPrompt, GetSteps, Page};
use protocol::{Result, Step};
use serde_json::json;

use crate::app::{App, Exit};
use crate::args::Which;
use crate::subject::Subject;
use crate::terminal::{Format, complain, print_if_read, safe, typed_path};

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

pub async fn log(app: &App, which: &Which) -> Result<Exit> {
    let subject = Subject::find(app, which).await?;
    let steps = app.client.call(&GetSteps { task_id: subject.task_id.to_string() }).await?.value;
    app.format.report(&steps, |steps| {
        let lines: String = steps.iter().map(Step::to_string).collect();
        format!(
            "{}\n{}",
            subject.heading(),
            if lines.is_empty() { "No steps.\n".into() } else { safe(&lines) }
        )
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
