//! The diff of a task, of one of its files or steps, or of its chain.

use std::ops::Range;

use maud::{Markup, html};
use protocol::calls::GetDiff;
use protocol::{Result, TaskView};
use serde::Deserialize;

use crate::Site;
use crate::layout::link;
use crate::patch::{self, File, Kind, Line};
use crate::syntax::{self, Language};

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
    /// The sign of a very long line, if the part before ended within it.
    sign: Option<char>,
}

impl Choice {
    /// The address of the same diff, for one path or for all, with `more` parameters.
    fn link(&self, task: &TaskView, path: &str, more: &[(&str, &str)]) -> String {
        let (step, chain) = (or_empty(self.step), self.chain.to_string());
        link(
            &format!("task/{}", task.task_id),
            &[&[("path", path), ("step", &step), ("chain", &chain)], more].concat(),
        )
    }
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub async fn section(site: &Site, task: &TaskView, choice: &Choice, has_follow_ups: bool) -> Markup {
    let page = format!("task/{}", task.task_id);
    let is_of_task = choice.step.is_none() && !choice.chain;
    let Part { paths, files } = part(site, task, choice).await.unwrap_or_else(|error| Part {
        paths: Vec::new(),
        files: html! { p.card.quiet.text { (error.message) } },
    });
    let changed = &task.outcome.changed_files;
    html! {
        section.card {
            h2 { "Changes" }
            nav.tabs {
                a href=(page) aria-current=[(is_of_task && choice.path.is_none()).then_some("page")] { "This task" }
                @if task.parent_task_id.is_some() {
                    a href=(link(&page, &[("chain", "true")])) aria-current=[choice.chain.then_some("page")] {
                        @if has_follow_ups { "Chain up to this task" } @else { "Whole chain" }
                    }
                }
                @if let Some(step) = choice.step { span aria-current="page" { "Step " (step) } }
                @if let Some(path) = &choice.path { span.text aria-current="page" { (path) } }
            }
            @if is_of_task {
                ul.paths { @for file in changed.iter().take(MAX_LISTED_FILES) { li {
                    a href=(choice.link(task, &file.path, &[])) { code { @if let Some(from) = &file.from { (from) " → " } (file.path) } }
                    @if let Some((added, removed)) = file.added.zip(file.removed) { " " span.good { "+" (added) } " " span.bad { "−" (removed) } }
                } } }
                @if changed.len() > MAX_LISTED_FILES { p.quiet { "and " (changed.len() - MAX_LISTED_FILES) " more files" } }
            } @else {
                ul.paths { @for path in &paths { li { a href=(choice.link(task, path, &[])) { code { (path) } } } } }
            }
        }
        (files)
    }
}

/// As much of the diff as one page shows.
struct Part {
    paths: Vec<String>,
    files: Markup,
}

async fn part(site: &Site, task: &TaskView, choice: &Choice) -> Result<Part> {
    let Choice { path, step, chain, offset, inside, old, new, sign } = choice;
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
    let (shown_to, total) = (offset.saturating_add(text.len() as u64), reply.value.total_bytes);
    text.insert_str(0, &or_empty(*sign));
    let mut numbers = [*old, *new];
    let mut files = patch::parse(&text, &mut numbers);
    if let Some(first) = files.first_mut().filter(|first| first.path.is_empty()) {
        first.path.clone_from(inside);
    }
    let sign = text.chars().next().filter(|_| !text.ends_with('\n'));
    let [old, new] = if sign.is_some() { [*old, *new] } else { numbers };
    let path = path.as_deref().unwrap_or_default();
    let next = [
        ("offset", &*shown_to.to_string()),
        ("inside", files.last().map_or("", |file| &file.path)),
        ("old", &or_empty(old)),
        ("new", &or_empty(new)),
        ("sign", &or_empty(sign)),
    ];
    let markup = html! {
        @if total == 0 { p.card.empty { @if task.outcome.status.has_ended() { "No file was changed." } @else { "No file has been changed so far." } } }
        @for file in &files { (render(task, file, choice)) }
        @if shown_to < total || *offset > 0 { p {
            @if *offset > 0 { a.button href=(choice.link(task, path, &[])) { "First part" } " " }
            @if shown_to < total { a.button href=(choice.link(task, path, &next)) { "Next part" } " " }
            span.quiet { (shown_to.saturating_mul(100) / total.max(1)) "% shown" }
        } }
    };
    Ok(Part { paths: files.iter().map(|file| file.path.clone()).collect(), files: markup })
}

fn render(task: &TaskView, file: &File, choice: &Choice) -> Markup {
    // A revert takes out all steps of a file, which is more than one step's diff shows.
    let can_revert =
        task.outcome.status.has_ended() && !task.reverted && !file.path.is_empty() && choice.step.is_none();
    let revert = link(
        &format!("task/{}/revert", task.task_id),
        &[("path", &file.path), ("chain", &choice.chain.to_string())],
    );
    let language = Language::of(&file.path);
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
                td { (code(line, language.filter(|_| line.kind != Kind::Remark))) }
            }
        } }
    } }
}

/// The line in its syntax colours, with the words that differ marked.
fn code(line: &Line, language: Option<Language>) -> Markup {
    let tokens = syntax::tokens(line.text, language);
    let coloured = |part: Range<usize>| {
        html! { @for (token, range) in &tokens {
            @let text = line.text.get(range.start.max(part.start)..range.end.min(part.end)).unwrap_or_default();
            @match token.class().filter(|_| !text.is_empty()) {
                Some(class) => span class=(class) { (text) },
                None => (text),
            }
        } }
    };
    html! {
        (coloured(0..line.differs.start))
        @if !line.differs.is_empty() { mark { (coloured(line.differs.clone())) } }
        (coloured(line.differs.end..line.text.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_may_cut_through_a_token_and_markup_stays_text() {
        let line = Line { kind: Kind::Added, number: None, text: "return '<b> x'", differs: 12..13 };
        assert_eq!(
            code(&line, Language::of("a.py")).into_string(),
            "<span class=\"keyword\">return</span> <span class=\"string\">'&lt;b&gt; </span>\
             <mark><span class=\"string\">x</span></mark><span class=\"string\">'</span>"
        );
    }
}
