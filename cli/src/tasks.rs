//! Starting, showing and cancelling tasks.

use std::path::Path;

use protocol::calls::{self, Cancel, GetResult, Implement, TryCheck};
use protocol::{ErrorCode, Result, Status, TaskId, TaskView};
use task::RunDir;
use task::journal::read_state;
use task::link::{cancel_directly, live_tasks};

use crate::app::{App, Exit};
use crate::args::{Continue, Effort, Run, Start, Which};
use crate::subject::{Subject, absolute, reference};
use crate::{live, verdict};

pub async fn run_task(app: &App, run: Run) -> Result<Exit> {
    let call = Implement {
        user_requested: true,
        request_id: request_id(&run.start),
        workspace_root: absolute(&run.dir)?,
        task: run.task,
        allowed_paths: run.allow,
        context: run.context,
        acceptance_criteria: run.acceptance_criteria,
        test_command: run.start.test_command.clone(),
        reasoning_effort: run.reasoning_effort.map(|effort| match effort {
            Effort::Low => calls::Effort::Low,
            Effort::High => calls::Effort::High,
            Effort::Max => calls::Effort::Max,
        }),
        timeout_seconds: run.timeout_seconds,
        model: run.model,
        max_cost_usd: run.max_cost_usd,
        repair_rounds: run.repair_rounds,
    };
    started(app, app.client.call(&call).await?.value, &run.start).await
}

pub async fn continue_task(app: &App, Continue { id, feedback, allow, start }: Continue) -> Result<Exit> {
    let call = calls::Continue {
        user_requested: true,
        request_id: request_id(&start),
        task_id: id,
        feedback,
        check_only: None,
        allowed_paths: allow,
        test_command: start.test_command.clone(),
    };
    started(app, app.client.call(&call).await?.value, &start).await
}

pub async fn check(app: &App, which: &Which, start: &Start) -> Result<Exit> {
    let request_id = request_id(start);
    let task = match (&which.id, start.test_command.clone()) {
        (None, Some(test_command)) => {
            app.client
                .call(&TryCheck { request_id, workspace_root: absolute(which.dir())?, test_command })
                .await?
        }
        (_, test_command) => {
            let task_id = reference(app, which).await?;
            let call = calls::Continue {
                request_id,
                task_id,
                test_command,
                check_only: Some(true),
                ..Default::default()
            };
            app.client.call(&call).await?
        }
    };
    started(app, task.value, start).await
}

async fn started(app: &App, task: TaskView, start: &Start) -> Result<Exit> {
    if !start.detach {
        return live::watch(app, task.task_id.to_string()).await;
    }
    app.format.report(&task, |task| format!("{}\n", task.task_id)).map(|()| Exit::Success)
}

pub async fn show(app: &App, which: &Which) -> Result<Exit> {
    let task = app.client.call(&GetResult { task_id: reference(app, which).await? }).await?.value;
    verdict::report(app, &task).await?;
    Ok(Exit::success_if(task.outcome.status == Status::ReadyForReview || !task.outcome.status.has_ended()))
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

fn request_id(start: &Start) -> String {
    start.request_id.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string())
}
