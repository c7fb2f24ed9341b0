//! What the subagent was told, and the steps that it took.

use std::sync::Arc;

use changes::{Record, StepNumber};
use protocol::calls::{Asked, GetPrompt, GetRequest, GetSteps, Page, Part, Reply};
use protocol::transcript::{Detail, Step, as_text};
use protocol::{ErrorCode, OrLog, Result, Status, TaskId, blocking};
use task::RunDir;
use task::journal::Reader;
use tokio::time::Instant;

use crate::context::{Daemon, RequestContext};
use crate::db;
use crate::lookup::{self, SHORT_WAIT, expired};
use crate::paging::PageRequest;

pub async fn prompt(daemon: Arc<Daemon>, call: GetPrompt, request: RequestContext) -> Result<Reply<Page>> {
    let page = PageRequest::new(call.offset, call.limit, request.audience)?;
    let id = lookup::task_id(&daemon.tasks, &call.task_id).await?;
    if call.part == Some(Part::Log) {
        return page.of_text(&as_text(&read_steps(&daemon, id).await?, Detail::Brief));
    }
    if call.part == Some(Part::Answer) {
        let answer = lookup::find_ended(&daemon.tasks, id).await?.outcome.answer;
        let missing = || {
            ErrorCode::InvalidArguments
                .with("Only an investigation that has answered has an answer.")
                .about(id)
        };
        return page.of_text(&answer.ok_or_else(missing)?);
    }
    refuse_if_expired(&daemon, id, "prompt").await?;
    if let Some(live) = daemon.tasks.live.get(id)
        && db::tasks::spec(daemon.tasks.db().await?, id).await?.kind.calls_a_model()
    {
        let is_queued = live.view().outcome.status == Status::Queued;
        if is_queued || !live.wait_until(|state| state.prompt_written, Instant::now() + SHORT_WAIT).await {
            let message = "The task is queued, or its project is still being saved; there is no prompt yet.";
            return Err(ErrorCode::TaskRunning.with(message).about(id));
        }
    }
    let prompt = RunDir::new(&daemon.dir, id).prompt();
    blocking(move || page.read(&prompt, None)).await
}

pub async fn steps(daemon: Arc<Daemon>, call: GetSteps, _: RequestContext) -> Result<Reply<Vec<Step>>> {
    let id = lookup::task_id(&daemon.tasks, &call.task_id).await?;
    Ok(read_steps(&daemon, id).await?.into())
}

pub async fn request(daemon: Arc<Daemon>, call: GetRequest, _: RequestContext) -> Result<Reply<Asked>> {
    let id = lookup::task_id(&daemon.tasks, &call.task_id).await?;
    let spec = db::tasks::spec(daemon.tasks.db().await?, id).await?;
    let has_check = spec.kind.test_command().is_some();
    Ok(Asked { text: spec.feedback.unwrap_or(spec.task), has_check }.into())
}

pub async fn read_steps(daemon: &Daemon, id: TaskId) -> Result<Vec<Step>> {
    refuse_if_expired(daemon, id, "log").await?;
    let run = RunDir::new(&daemon.dir, id);
    blocking(move || {
        let mut steps = task::transcript::steps(Reader::new(&run).read_new());
        let undone =
            Record::open(run.path()).and_then(|record| record.map(|it| it.undone_steps()).transpose());
        let undone = undone.or_log("read which steps are undone").flatten().unwrap_or_default();
        steps.iter_mut().for_each(|step| step.is_undone = undone.contains(&StepNumber(step.step)));
        Ok(steps)
    })
    .await
}

async fn refuse_if_expired(daemon: &Daemon, id: TaskId, wanted: &str) -> Result<()> {
    if daemon.tasks.live.get(id).is_none() && db::tasks::get(daemon.tasks.db().await?, id).await?.expired {
        return Err(expired(id, wanted));
    }
    Ok(())
}
