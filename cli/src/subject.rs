//! Which task a command is about, and how its output says so.

use std::path::{Path, PathBuf};

use console::{style, truncate_str};
use protocol::calls::{GetSummary, List};
use protocol::{ErrorCode, Result, TaskId, TaskSummary};
use serde::Serialize;

use crate::app::App;
use crate::args::Which;
use crate::terminal::one_line;

const TITLE_WIDTH: usize = 60;

#[derive(Clone, Debug, Serialize)]
pub struct Subject {
    pub task_id: TaskId,
    /// The start of the task's text; empty if the database cannot say.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub title: String,
}

impl Subject {
    fn of(task: &TaskSummary) -> Self {
        Self { task_id: task.task_id, title: task.task.clone() }
    }

    /// The task's title only decorates, so a task that the database has lost is still shown.
    pub async fn with_id(app: &App, task_id: TaskId) -> Self {
        match app.client.call(&GetSummary { task_id: task_id.to_string() }).await {
            Ok(reply) => Self::of(&reply.value),
            Err(_) => Self::untitled(task_id),
        }
    }

    pub fn untitled(task_id: TaskId) -> Self {
        Self { task_id, title: String::new() }
    }

    /// Without an id, passes over follow-ups that only ran the check again.
    pub async fn find(app: &App, which: &Which) -> Result<Self> {
        match &which.id {
            Some(id) => Ok(Self::of(&app.client.call(&GetSummary { task_id: id.clone() }).await?.value)),
            None => Self::past_checks(app, latest(app, which.dir()).await?).await,
        }
    }

    /// Passes over answered questions too, which have no changes.
    pub async fn find_edit(app: &App, which: &Which) -> Result<Self> {
        match &which.id {
            Some(_) => Self::find(app, which).await,
            None => Self::past_checks(app, latest_edit(app, which.dir()).await?).await,
        }
    }

    async fn past_checks(app: &App, mut task: TaskSummary) -> Result<Self> {
        let did_nothing = |task: &TaskSummary| {
            task.status.has_ended() && task.cost_usd == Some(0.0) && task.files_changed.unwrap_or(0) == 0
        };
        while let Some(parent) = task.parent_task_id.filter(|_| did_nothing(&task)) {
            task = app.client.call(&GetSummary { task_id: parent.to_string() }).await?.value;
        }
        Ok(Self::of(&task))
    }

    /// `task ID "TITLE"`.
    pub fn heading(&self) -> String {
        let title = one_line(self.title.trim());
        let title = if title.is_empty() {
            title
        } else {
            format!(" \"{}\"", truncate_str(&title, TITLE_WIDTH, "…"))
        };
        format!("task {}{title}", self.task_id.short())
    }

    /// The heading for output that must stay as it is, such as a patch. It goes to stderr.
    pub fn aside(&self) -> String {
        style(self.heading()).dim().for_stderr().to_string()
    }

    /// A reply's JSON, with the task's id and title in front.
    pub fn beside<'a, T: Serialize>(&'a self, reply: &'a T) -> impl Serialize + 'a {
        #[derive(Serialize)]
        struct Beside<'a, T> {
            #[serde(flatten)]
            subject: &'a Subject,
            #[serde(flatten)]
            reply: &'a T,
        }
        Beside { subject: self, reply }
    }
}

/// The id as it was typed, or that of the directory's latest task.
pub async fn reference(app: &App, which: &Which) -> Result<String> {
    match &which.id {
        Some(id) => Ok(id.clone()),
        None => Ok(latest(app, which.dir()).await?.task_id.to_string()),
    }
}

/// If there are only questions, the latest of them.
pub async fn latest_edit(app: &App, dir: &Path) -> Result<TaskSummary> {
    let task = latest(app, dir).await?;
    if !task.is_question {
        return Ok(task);
    }
    let tasks = app.client.call(&List { workspace_root: Some(absolute(dir)?), limit: 100 }).await?.value;
    Ok(tasks.into_iter().find(|task| !task.is_question).unwrap_or(task))
}

async fn latest(app: &App, dir: &Path) -> Result<TaskSummary> {
    let dir = absolute(dir)?;
    let mut tasks = app.client.call(&List { workspace_root: Some(dir.clone()), limit: 1 }).await?.value;
    tasks.pop().ok_or_else(|| {
        ErrorCode::TaskNotFound
            .with(format!("No task has run in {}. Give an id from `deepseek-subagent list`.", dir.display()))
    })
}

pub fn absolute(dir: &Path) -> Result<PathBuf> {
    std::path::absolute(dir)
        .map_err(|error| ErrorCode::InvalidArguments.with(format!("Cannot resolve {dir:?}: {error}.")))
}
