//! What the page can do to a task. Only a POST changes anything.

use std::sync::Arc;

use axum::extract::{Form, Path, Query, State};
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use protocol::calls::{Cancel, Continue, GetSummary, Reply, Revert, Reverted};
use protocol::{Result, TaskView};
use serde::Deserialize;

use crate::Site;
use crate::layout::{Page, link, paths, respond};

#[derive(Deserialize)]
pub struct Feedback {
    /// Made with the form, so that sending it twice does not double it.
    request_id: String,
    feedback: String,
    add_path: String,
}

#[derive(Clone, Deserialize)]
pub struct Undo {
    /// A digest of what the preview showed.
    previewed: Option<String>,
    path: Option<String>,
    to_step: Option<u32>,
    #[serde(default)]
    chain: bool,
    #[serde(default)]
    reapply: bool,
}

pub async fn continue_task(
    State(site): State<Arc<Site>>,
    Path(task_id): Path<String>,
    Form(form): Form<Feedback>,
) -> Response {
    let call = Continue {
        user_requested: true,
        request_id: form.request_id,
        task_id,
        feedback: form.feedback.replace("\r\n", "\n"),
        add_paths: Some(form.add_path.trim())
            .filter(|path| !path.is_empty())
            .map(|path| vec![path.to_owned()]),
        queue: Some(true),
        ..Continue::default()
    };
    go_to(&site, site.client.call(&call).await)
}

pub async fn check(State(site): State<Arc<Site>>, Path(task_id): Path<String>) -> Response {
    let call = Continue { task_id, check_only: Some(true), queue: Some(true), ..Continue::default() };
    go_to(&site, site.client.call(&call).await)
}

pub async fn cancel(State(site): State<Arc<Site>>, Path(task_id): Path<String>) -> Response {
    go_to(&site, site.client.call(&Cancel { task_id }).await)
}

fn go_to(site: &Site, task: Result<Reply<TaskView>>) -> Response {
    match task {
        Ok(task) => {
            Redirect::to(&format!("{}task/{}", site.access.base(), task.value.task_id)).into_response()
        }
        Err(error) => respond(site, Err(error)),
    }
}

pub async fn preview_revert(
    State(site): State<Arc<Site>>,
    Path(task_id): Path<String>,
    Query(undo): Query<Undo>,
) -> Response {
    respond(&site, run_revert(&site, task_id, undo, true).await)
}

/// If a follow-up or an edit has changed what it would do, this shows a new preview instead.
pub async fn revert(
    State(site): State<Arc<Site>>,
    Path(task_id): Path<String>,
    Query(undo): Query<Undo>,
) -> Response {
    let run = async {
        let now = digest(&site.client.call(&call_for(&task_id, &undo, true)).await?.value);
        let is_outdated = undo.previewed.as_ref().is_some_and(|previewed| *previewed != now);
        run_revert(&site, task_id, undo, is_outdated).await
    };
    respond(&site, run.await)
}

fn digest(plan: &Reverted) -> String {
    blake3::hash(format!("{:?}", (&plan.tasks, &plan.restored, &plan.removed)).as_bytes())
        .to_hex()
        .to_string()
}

fn call_for(task_id: &str, undo: &Undo, is_preview: bool) -> Revert {
    Revert {
        task_id: task_id.to_owned(),
        paths: undo.path.clone().map(|path| vec![path]),
        dry_run: Some(is_preview),
        reapply: Some(undo.reapply),
        chain: Some(undo.chain),
        to_step: undo.to_step,
        moved_to: None,
    }
}

async fn run_revert(site: &Site, task_id: String, undo: Undo, is_preview: bool) -> Result<Page> {
    let title = match &undo {
        Undo { reapply: true, chain: true, .. } => "Reapply the whole chain".to_owned(),
        Undo { reapply: true, .. } => "Reapply the task".to_owned(),
        Undo { path: Some(path), .. } => format!("Revert {path}"),
        Undo { to_step: Some(step), .. } => format!("Rewind to step {step}"),
        Undo { chain: true, .. } => "Revert the whole chain".to_owned(),
        Undo { .. } => "Revert the task".to_owned(),
    };
    let done = site.client.call(&call_for(&task_id, &undo, is_preview)).await?.value;
    let mut tasks = Vec::new();
    for task in &done.tasks {
        tasks.push(site.client.call(&GetSummary { task_id: task.to_string() }).await?.value);
    }
    let confirmation = link(
        &format!("task/{task_id}/revert"),
        &[
            ("path", undo.path.as_deref().unwrap_or_default()),
            ("to_step", &undo.to_step.map(|step| step.to_string()).unwrap_or_default()),
            ("chain", &undo.chain.to_string()),
            ("reapply", &undo.reapply.to_string()),
            ("previewed", &digest(&done)),
        ],
    );
    let body = html! {
        h1.text { (title) }
        section.card {
            @if is_preview && undo.previewed.is_some() { p.warn { "The task or its files have changed since the last preview. Look again." } }
            p #outcome { @match (is_preview, done.restored.is_empty()) {
                (true, true) => { "This would change no file." }
                (true, false) => { "Nothing has been changed yet. Your own edits will stay." }
                (false, true) => { "No file was changed." }
                (false, false) => { "Done." }
            } }
            @if !tasks.is_empty() {
                h3 { "It covers these tasks" }
                ul.paths { @for task in &tasks { li.text { a href={ "task/" (task.task_id) } { code { (task.task_id.short()) } } " " (task.task) } } }
            }
            (lists(&done))
            div.buttons {
                @if is_preview && !done.restored.is_empty() { form method="post" action=(confirmation) { button #confirm .primary { "Do it" } } }
                a.button href={ "task/" (task_id) } { "Back to the task" }
            }
        }
    };
    Ok(Page { title, is_live: false, body })
}

fn lists(done: &Reverted) -> Markup {
    let removed: std::collections::HashSet<&String> = done.removed.iter().collect();
    let rewritten: Vec<String> =
        done.restored.iter().filter(|path| !removed.contains(path)).cloned().collect();
    html! {
        (paths(if done.dry_run { "Will be restored" } else { "Restored" }, &rewritten))
        (paths(if done.dry_run { "Will be deleted" } else { "Deleted" }, &done.removed))
        (paths("Left alone: the same lines have been changed since", &done.conflicts))
        (paths("Left alone: perhaps not the subagent's, or not saved", &done.skipped))
        (paths("Left alone: the edit is not in the file now", &done.not_found))
    }
}
