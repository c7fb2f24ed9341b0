//! Starting, showing and cancelling tasks.

use std::path::Path;

use protocol::calls::{self, Cancel, GetResult, Implement, Investigate, TryCheck};
use protocol::{Error, ErrorCode, Result, TaskId, TaskView};
use task::RunDir;
use task::journal::read_state;
use task::link::{cancel_directly, live_tasks};

use crate::app::{App, Exit};
use crate::args::{Ask, Continue, Run, Start, Submit, Which};
use crate::subject::{Subject, absolute, latest_edit, reference};
use crate::typed::{take_text, text_or_stdin};
use crate::{live, verdict};

pub async fn run_task(app: &App, mut run: Run) -> Result<Exit> {
    let task = run.task.or_else(|| take_text(&mut run.allow, &run.dir)).ok_or_else(|| missing("task"))?;
    let call = Implement {
        user_requested: true,
        request_id: request_id(&run.start.submit),
        workspace_root: absolute(&run.dir)?,
        task: text_or_stdin(task)?,
        allowed_paths: run.allow,
        context: run.context,
        acceptance_criteria: run.acceptance_criteria,
        test_command: run.start.test_command,
        reasoning_effort: run.limits.reasoning_effort.map(Into::into),
        timeout_seconds: run.timeout_seconds,
        model: run.limits.model,
        max_cost_usd: run.limits.max_cost_usd,
        repair_rounds: run.repair_rounds,
        queue: Some(run.start.queue),
        wake: None,
    };
    started(app, app.client.call(&call).await?.value, &run.start.submit).await
}

pub async fn ask(app: &App, ask: Ask) -> Result<Exit> {
    let call = Investigate {
        user_requested: true,
        request_id: request_id(&ask.submit),
        workspace_root: absolute(&ask.dir)?,
        question: text_or_stdin(ask.question)?,
        context: ask.context,
        model: ask.limits.model,
        reasoning_effort: ask.limits.reasoning_effort.map(Into::into),
        max_cost_usd: ask.limits.max_cost_usd,
    };
    let task = app.client.call(&call).await?.value;
    if ask.submit.detach {
        return started(app, task, &ask.submit).await;
    }
    live::watch(app, task.task_id.to_string(), Some(protocol::transcript::Kind::Message)).await
}

pub async fn continue_task(app: &App, mut given: Continue) -> Result<Exit> {
    let mut which = Which { id: None, dir: given.dir };
    let looks_like_an_id =
        |word: &String| word.len() >= 4 && word.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    if given.words.len() == 2 || given.words.first().is_some_and(looks_like_an_id) {
        which.id = Some(given.words.remove(0));
    }
    let last_of = |paths: &mut Option<Vec<String>>| take_text(paths.as_mut()?, which.dir());
    let feedback =
        given.words.pop().or_else(|| last_of(&mut given.add)).or_else(|| last_of(&mut given.allow));
    let call = calls::Continue {
        user_requested: true,
        request_id: request_id(&given.start.submit),
        feedback: text_or_stdin(feedback.ok_or_else(|| missing("feedback"))?)?,
        task_id: reference(app, &which).await?,
        check_only: None,
        allowed_paths: given.allow,
        add_paths: given.add,
        test_command: given.start.test_command,
        model: given.limits.model,
        reasoning_effort: given.limits.reasoning_effort.map(Into::into),
        timeout_seconds: given.timeout_seconds,
        max_cost_usd: given.limits.max_cost_usd,
        queue: Some(given.start.queue),
        wake: None,
    };
    started(app, app.client.call(&call).await?.value, &given.start.submit).await
}

pub async fn check(app: &App, which: &Which, start: &Start) -> Result<Exit> {
    let (request_id, queue) = (request_id(&start.submit), Some(start.queue));
    let task = match (&which.id, start.test_command.clone()) {
        (None, Some(test_command)) => {
            app.client
                .call(&TryCheck { request_id, workspace_root: absolute(which.dir())?, test_command, queue })
                .await?
        }
        (_, test_command) => {
            let task_id = match &which.id {
                Some(id) => id.clone(),
                None => latest_edit(app, which.dir()).await?.task_id.to_string(),
            };
            let call = calls::Continue {
                request_id,
                task_id,
                test_command,
                check_only: Some(true),
                queue,
                ..Default::default()
            };
            app.client.call(&call).await?
        }
    };
    started(app, task.value, &start.submit).await
}

fn missing(text: &str) -> Error {
    ErrorCode::InvalidArguments
        .with(format!("The {text} is missing. Give it in quotes, before any list of paths."))
}

async fn started(app: &App, task: TaskView, submit: &Submit) -> Result<Exit> {
    if !submit.detach {
        return live::watch(app, task.task_id.to_string(), None).await;
    }
    app.format.report(&task, |task| format!("{}\n", task.task_id)).map(|()| Exit::Success)
}

pub async fn show(app: &App, which: &Which) -> Result<Exit> {
    let task = app.client.call(&GetResult { task_id: reference(app, which).await? }).await?.value;
    verdict::report(app, &task).await?;
    Ok(Exit::success_if(task.outcome.status.is_success() || !task.outcome.status.has_ended()))
}

/// Goes straight to the runner if the daemon or its database cannot help.
pub async fn cancel(app: &App, which: &Which) -> Result<Exit> {
    let through_daemon = async { app.client.call(&Cancel { task_id: reference(app, which).await? }).await };
    let task = match through_daemon.await {
        Err(error) if matches!(error.code, ErrorCode::DaemonUnavailable | ErrorCode::DatabaseUnavailable) => {
            let reference =
                which.id.clone().or_else(|| running_at(app, which.dir()).map(|task| task.to_string()));
            let task = cancel_directly(&app.dir, &reference.ok_or(error)?).await?;
            app.format.report(&task, |task| verdict::render(task, &Subject::untitled(task.task_id)))?;
            task
        }
        reply => {
            let task = reply?.value;
            verdict::report(app, &task).await?;
            task
        }
    };
    Ok(Exit::success_if(task.outcome.status.has_ended()))
}

fn running_at(app: &App, dir: &Path) -> Option<TaskId> {
    let dir = dir.canonicalize().ok()?;
    let is_here = |task: &TaskId| {
        read_state(&RunDir::new(&app.dir, *task)).workspace_root.is_some_and(|root| dir.starts_with(root))
    };
    live_tasks(&app.dir).into_iter().find(is_here)
}

fn request_id(submit: &Submit) -> String {
    submit.request_id.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string())
}
