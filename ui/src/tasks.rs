//! The list of tasks, by project.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::response::Response;
use maud::{Markup, html};
use protocol::calls::List;
use protocol::{Result, TaskSummary, money};
use serde::Deserialize;

use crate::Site;
use crate::layout::{Page, badge, link, local_time, respond};

const FIRST_TASKS: u32 = 100;

#[derive(Deserialize)]
pub struct Filter {
    project: Option<PathBuf>,
    limit: Option<u32>,
}

pub async fn page(State(site): State<Arc<Site>>, Query(filter): Query<Filter>) -> Response {
    respond(&site, render(&site, filter).await)
}

async fn render(site: &Site, Filter { project, limit }: Filter) -> Result<Page> {
    let limit = limit.unwrap_or(FIRST_TASKS);
    let tasks = site.client.call(&List { workspace_root: project.clone(), limit }).await?.value;
    let mut projects: Vec<(&Path, Vec<&TaskSummary>)> = Vec::new();
    for task in &tasks {
        match projects.iter_mut().find(|(root, _)| *root == task.workspace_root) {
            Some((_, tasks)) => tasks.push(task),
            None => projects.push((&task.workspace_root, vec![task])),
        }
    }
    let project = project.unwrap_or_default();
    let more = link(
        ".",
        &[("project", &project.to_string_lossy()), ("limit", &limit.saturating_mul(5).to_string())],
    );
    let body = html! {
        h1 { "Tasks" }
        div #tasks data-live {
            @if tasks.is_empty() {
                section.card.empty {
                    p { "No tasks yet. Ask Codex to use DeepSeek, or run this in a project:" }
                    pre { "deepseek-subagent run \"What to do\" --allow src" }
                }
            }
            @for (root, tasks) in &projects { (project_card(root, tasks)) }
            @if tasks.len() == limit as usize { p { a.button href=(more) { "Show older tasks" } } }
        }
    };
    // A long list is not worth fetching again each second.
    Ok(Page { title: "Tasks".into(), is_live: limit <= FIRST_TASKS, body })
}

fn project_card(root: &Path, tasks: &[&TaskSummary]) -> Markup {
    html! { section.card {
        h2 {
            a href=(link(".", &[("project", &root.to_string_lossy())])) { (root.file_name().unwrap_or_default().to_string_lossy()) }
            " " span.quiet { (root.display()) }
        }
        ul.tasks { @for task in tasks {
            li { a href={ "task/" (task.task_id) } {
                span.status { (badge(task.status, task.reverted, task.partly_reverted)) }
                span.title {
                    (task.task)
                    @if let Some((parent, chain)) = task.parent_task_id.zip(task.chain) {
                        " " span.quiet { "continues " (parent.short()) " · " (chain.tasks) " tasks, " (money(Some(chain.cost_usd))) }
                    }
                }
                span.figures.quiet {
                    @if let Some(files @ 1..) = task.files_changed { (files) @if files == 1 { " file · " } @else { " files · " } }
                    (money(task.cost_usd)) " · " (local_time(task.created_at))
                }
            } }
        } }
    } }
}
