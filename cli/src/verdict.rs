//! A task as text: the cause first, then the summary, the diffstat, the check and the cost.

use console::{Alignment, StyledObject, measure_text_width, pad_str, style};
use protocol::{
    Before, ChangedFile, CheckStatus, Outcome, Result, Status, TaskView, Verification, wire_name,
};
use serde::Serialize;

use crate::app::App;
use crate::subject::Subject;
use crate::terminal::{Format, collapsed, complain, count, money, one_line, print, safe};

const MAX_LISTED: usize = 40;
const MAX_BAR: u64 = 30;

pub async fn report(app: &App, task: &TaskView) -> Result<()> {
    let subject = Subject::with_id(app, task.task_id).await;
    if let Some(answer) = task.outcome.answer.as_ref().filter(|_| app.format == Format::Text) {
        // Only the answer goes into a pipe.
        print(&format!("{}\n", safe(answer)))?;
        complain(&format!("\n{}", render(task, &subject).replace("\n\n", "\n").trim_end()));
        return Ok(());
    }
    app.format.report(&Titled { task, title: &subject.title }, |_| render(task, &subject))
}

#[derive(Serialize)]
struct Titled<'a> {
    #[serde(flatten)]
    task: &'a TaskView,
    #[serde(skip_serializing_if = "str::is_empty")]
    title: &'a str,
}

pub fn render(task: &TaskView, subject: &Subject) -> String {
    let (outcome, id) = (&task.outcome, task.task_id.short());
    let mut causes: Vec<String> = outcome.error.iter().map(|error| wire_name(&error.code)).collect();
    causes.extend(outcome.reasons.iter().map(wire_name));
    for (is_set, word) in
        [(task.reverted, "reverted"), (task.partly_reverted, "partly reverted"), (task.expired, "expired")]
    {
        if is_set {
            causes.push(word.to_owned());
        }
    }
    let causes = if causes.is_empty() { String::new() } else { format!(" ({})", causes.join(", ")) };
    let follows =
        task.parent_task_id.map_or(String::new(), |parent| format!(", continuing {}", parent.short()));
    let mut lines = vec![format!("{}{causes}  {}{follows}", status(outcome.status), subject.heading())];
    lines.extend(outcome.error.iter().map(|error| safe(&error.message)));
    lines.extend(outcome.notes.iter().map(|note| format!("Note: {}", safe(note))));
    lines.extend(outcome.needs.iter().map(|needs| format!("Needs: {}", one_line(needs))));
    if let Some(seconds) = task.elapsed_seconds {
        lines.push(format!("{} so far; {}", clock(seconds), doing(task)));
    }

    lines.extend(outcome.summary.iter().map(|summary| format!("\n{}", quoted(summary))));
    if !outcome.changed_files.is_empty() {
        lines.push(format!("\n{}", diffstat(&outcome.changed_files)));
    }
    lines.push(String::new());
    for (title, paths) in [
        ("Cited, but not found", &outcome.bad_citations),
        ("Out of scope", &outcome.out_of_scope),
        ("Uncertain (may be your edits)", &outcome.uncertain),
        ("Changed by others", &outcome.changed_by_others),
        ("Changed by the check", &outcome.changed_by_check),
        ("Byproducts", &outcome.byproducts),
        ("Changed since", &task.workspace_changed_since_capture),
    ] {
        lines.extend((!paths.is_empty()).then(|| format!("{title}: {}", listed(paths))));
    }
    lines.extend(
        outcome.verification.iter().map(|verification| check(verification, outcome.repair_rounds_used)),
    );
    if outcome.redacted > 0 {
        lines.push(format!("Kept from the provider: {}", count(outcome.redacted, "secret")));
    }
    lines.push(cost(outcome));
    if let Some(chain) = task.chain {
        let files = chain
            .files_changed
            .map_or(String::new(), |files| format!(", {} changed", count(files as usize, "file")));
        lines.push(format!(
            "Chain: {}{files}, {}",
            count(chain.tasks as usize, "task"),
            money(Some(chain.cost_usd))
        ));
    }
    if !outcome.changed_files.is_empty() && !task.reverted && !task.expired {
        lines.push(
            style(format!("Review: deepseek-subagent diff {id}    Undo: deepseek-subagent revert {id}"))
                .dim()
                .to_string(),
        );
    }
    lines.join("\n") + "\n"
}

/// What a task that has not ended is doing.
pub fn doing(task: &TaskView) -> String {
    match task.outcome.status {
        Status::Queued => "waiting for other tasks".into(),
        _ => one_line(task.last_activity.as_deref().unwrap_or("starting")),
    }
}

fn status(status: Status) -> StyledObject<String> {
    let name = style(wire_name(&status)).bold();
    match status {
        Status::ReadyForReview | Status::Answered => name.green(),
        Status::Queued | Status::Running | Status::Cancelling => name.cyan(),
        Status::NeedsAttention | Status::Cancelled => name.yellow(),
        Status::Failed | Status::Interrupted => name.red(),
    }
}

pub fn clock(seconds: u64) -> String {
    format!("{}:{:02}", seconds / 60, seconds % 60)
}

/// The bar keeps a model's or a program's lines from passing for ours.
fn quoted(text: &str) -> String {
    text.lines().map(|line| format!("{} {}", style("│").dim(), safe(line))).collect::<Vec<_>>().join("\n")
}

fn listed(paths: &[String]) -> String {
    let mut shown = collapsed(paths);
    let more = shown.len().saturating_sub(MAX_LISTED);
    shown.truncate(MAX_LISTED);
    if more > 0 {
        shown.push(format!("and {more} more"));
    }
    shown.join(", ")
}

fn name(file: &ChangedFile) -> String {
    match &file.from {
        Some(from) => format!("{} => {}", one_line(from), one_line(&file.path)),
        None => one_line(&file.path),
    }
}

fn diffstat(files: &[ChangedFile]) -> String {
    let shown: Vec<(String, &ChangedFile)> =
        files.iter().take(MAX_LISTED).map(|file| (name(file), file)).collect();
    let width = shown.iter().map(|(path, _)| measure_text_width(path)).max().unwrap_or(0);
    let largest =
        files.iter().map(|file| file.added.unwrap_or(0) + file.removed.unwrap_or(0)).max().unwrap_or(0);
    let bar = |sign: &str, lines: u64| sign.repeat((lines * MAX_BAR).div_ceil(largest.max(MAX_BAR)) as usize);
    let mut lines: Vec<String> = shown
        .iter()
        .map(|(path, file)| {
            let size = match (file.added, file.removed) {
                (Some(added), Some(removed)) => {
                    let digits = largest.to_string().len();
                    format!(
                        "{:>digits$} {}{}",
                        added + removed,
                        style(bar("+", added)).green(),
                        style(bar("-", removed)).red()
                    )
                }
                _ => "no text diff".to_owned(),
            };
            format!(
                " {:<8} {} | {size}",
                wire_name(&file.change),
                pad_str(path, width, Alignment::Left, None)
            )
        })
        .collect();
    lines.extend((files.len() > MAX_LISTED).then(|| format!(" and {} more", files.len() - MAX_LISTED)));
    let (added, removed): (u64, u64) = (
        files.iter().filter_map(|file| file.added).sum(),
        files.iter().filter_map(|file| file.removed).sum(),
    );
    lines.push(format!(" {} changed, +{added} -{removed}", count(files.len(), "file")));
    lines.join("\n")
}

fn check(verification: &Verification, repairs: u8) -> String {
    let mut line = format!("Check: {}", wire_name(&verification.status));
    if let Some(code) = verification.exit_code.filter(|code| *code != 0) {
        line += &format!(" (exit {code})");
    }
    if repairs > 0 {
        line += &format!(", after {}", count(repairs.into(), "repair round"));
    }
    if verification.before == Some(Before::Failed) {
        line += "; it failed before the task";
    }
    let failed = verification.status != CheckStatus::Passed && !verification.output_tail.is_empty();
    let details = failed
        .then(|| quoted(&verification.output_tail))
        .into_iter()
        .chain(verification.fix.as_deref().map(safe));
    [line].into_iter().chain(details).collect::<Vec<_>>().join("\n")
}

fn cost(outcome: &Outcome) -> String {
    let tokens = outcome.usage.map_or(String::new(), |usage| {
        format!(
            " ({} tokens in, {} of them cached; {} out)",
            usage.input_tokens, usage.cached_input_tokens, usage.output_tokens
        )
    });
    let estimated = if outcome.usage_incomplete { ", partly estimated" } else { "" };
    format!("Cost: {}{estimated}{tokens}", money(outcome.cost_usd))
}
