//! The diff of a task, of one of its files or steps, or of its chain.

use maud::{Markup, html};
use protocol::calls::GetDiff;
use protocol::{Result, TaskView};
use serde::Deserialize;

use crate::Site;
use crate::layout::link;
use crate::patch::{self, File, Kind};

/// A browser lays this much out at once. The rest is a click away.
const PAGE_BYTES: u64 = 128 << 10;
const MAX_LISTED_FILES: usize = 300;

#[derive(Deserialize)]
pub struct Choice {
    path: Option<String>,
    step: Option<u32>,
    #[serde(default)]
    chain: bool,
    #[serde(default)]
    offset: u64,
    /// The file in which the part before ended.
    #[serde(default)]
    inside: String,
    /// The numbers of its next lines.
    old: Option<u64>,
    new: Option<u64>,
}

pub async fn section(site: &Site, task: &TaskView, choice: &Choice) -> Markup {
    let page = format!("task/{}", task.task_id);
    let is_whole_task = choice.path.is_none() && choice.step.is_none() && !choice.chain;
    let changed = &task.outcome.changed_files;
    html! {
        section.card {
            h2 { "Changes" }
            nav.tabs {
                a href=(page) aria-current=[is_whole_task.then_some("page")] { "This task" }
                @if task.parent_task_id.is_some() {
                    a href=(link(&page, &[("chain", "true")])) aria-current=[choice.chain.then_some("page")] { "Whole chain" }
                }
                @if let Some(step) = choice.step { span aria-current="page" { "Step " (step) } }
                @if let Some(path) = &choice.path { span.text aria-current="page" { (path) } }
            }
            ul.paths { @for file in changed.iter().take(MAX_LISTED_FILES) { li {
                a href=(link(&page, &[("path", &file.path)])) { code { @if let Some(from) = &file.from { (from) " → " } (file.path) } }
                @if let Some((added, removed)) = file.added.zip(file.removed) { " " span.good { "+" (added) } " " span.bad { "−" (removed) } }
            } } }
            @if changed.len() > MAX_LISTED_FILES { p.quiet { "and " (changed.len() - MAX_LISTED_FILES) " more files" } }
        }
        @match files(site, task, choice).await {
            Ok(files) => { (files) }
            Err(error) => { p.card.quiet.text { (error.message) } }
        }
    }
}

async fn files(site: &Site, task: &TaskView, choice: &Choice) -> Result<Markup> {
    let Choice { path, step, chain, offset, inside, old, new } = choice;
    let call = GetDiff {
        task_id: task.task_id.to_string(),
        path: path.clone(),
        chain: Some(*chain),
        step: *step,
        offset: Some(*offset),
        limit: Some(PAGE_BYTES),
    };
    let reply = site.client.call(&call).await?;
    let mut text = reply.text.unwrap_or_default();
    if let Some(end) = text.rfind('\n').filter(|_| reply.value.next_offset.is_some()) {
        text.truncate(end + 1);
    }
    let (shown_to, total) = (offset + text.len() as u64, reply.value.total_bytes);
    let mut numbers = [*old, *new];
    let mut files = patch::parse(&text, &mut numbers);
    if let Some(first) = files.first_mut().filter(|first| first.path.is_empty()) {
        first.path.clone_from(inside);
    }
    let step = step.map(|step| step.to_string()).unwrap_or_default();
    let [old, new] = numbers.map(|number| number.map(|number| number.to_string()).unwrap_or_default());
    let (page, chain, next_offset) =
        (format!("task/{}", task.task_id), chain.to_string(), shown_to.to_string());
    let first = [("path", path.as_deref().unwrap_or_default()), ("step", &step), ("chain", &chain)];
    let next = [
        ("offset", &*next_offset),
        ("inside", files.last().map_or("", |file| &file.path)),
        ("old", &old),
        ("new", &new),
    ];
    Ok(html! {
        @if total == 0 { p.card.empty { @if task.outcome.status.has_ended() { "No file was changed." } @else { "No file has been changed so far." } } }
        @for file in &files { (render(task, file, choice)) }
        @if shown_to < total || *offset > 0 { p {
            @if *offset > 0 { a.button href=(link(&page, &first)) { "First part" } " " }
            @if shown_to < total { a.button href=(link(&page, &[&first[..], &next].concat())) { "Next part" } " " }
            span.quiet { (shown_to.saturating_mul(100) / total.max(1)) "% shown" }
        } }
    })
}

fn render(task: &TaskView, file: &File, choice: &Choice) -> Markup {
    // A revert takes out all steps of a file, which is more than one step's diff shows.
    let can_revert =
        task.outcome.status.has_ended() && !task.reverted && !file.path.is_empty() && choice.step.is_none();
    let revert = link(
        &format!("task/{}/revert", task.task_id),
        &[("path", &file.path), ("chain", &choice.chain.to_string())],
    );
    html! { section.card.file {
        header {
            code.text { (file.path) }
            @if can_revert { a.revert-file href=(revert) { "Revert file…" } }
        }
        table.diff { @for line in &file.lines {
            @let (class, sign) = match line.kind {
                Kind::Remark => ("remark", ""),
                Kind::Same => ("same", " "),
                Kind::Added => ("added", "+"),
                Kind::Removed => ("removed", "−"),
            };
            tr class=(class) {
                td { @if let Some(number) = line.number { (number) } }
                td { (sign) }
                td {
                    (&line.text[..line.differs.start])
                    @if !line.differs.is_empty() { mark { (&line.text[line.differs.clone()]) } }
                    (&line.text[line.differs.end..])
                }
            }
        } }
    } }
}
