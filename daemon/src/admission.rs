//! Admits tasks. Every refusal comes before any spend, and the task is committed before it starts.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use codex::{Codex, Isolation, Probe};
use gateway::{Budget, Ledger};
use guard::{Locks, Scope, Territory};
use jiff::Timestamp;
use protocol::calls::{Audience, Caller, Implement, Investigate, Reply, TryCheck};
use protocol::{Context, ErrorCode, OrLog, Result, TaskId, TaskView, blocking};
use redact::Redactor;
use task::{Identity, Job, Kind, ModelAccess, Parent, RunDir, Spec, WakeUp};
use tokio::time::Instant;

use crate::context::{Daemon, RequestContext};
use crate::db::tasks::NewTask;
use crate::lookup::Retry;
use crate::scheduler::{Occupancy, Purpose};
use crate::settings::Settings;
use crate::workspace::{Workspace, look_at};
use crate::{arguments, check_command, credentials, db, lookup, permission, view};

/// How a task is to be admitted. None of it changes what the task does.
pub struct Ticket {
    pub request_id: String,
    pub queue: bool,
    pub wake: bool,
}

impl Ticket {
    pub fn new(request_id: &str, queue: Option<bool>, wake: Option<bool>) -> Self {
        Self { request_id: request_id.to_owned(), queue: queue == Some(true), wake: wake == Some(true) }
    }
}

pub async fn implement(
    daemon: Arc<Daemon>,
    call: Implement,
    request: RequestContext,
) -> Result<Reply<TaskView>> {
    let ticket = Ticket::new(&call.request_id, call.queue, call.wake);
    admit_new(&daemon, ticket, arguments::new_task(call)?, request).await
}

pub async fn investigate(
    daemon: Arc<Daemon>,
    call: Investigate,
    request: RequestContext,
) -> Result<Reply<TaskView>> {
    let ticket = Ticket::new(&call.request_id, None, None);
    admit_new(&daemon, ticket, arguments::investigation(call)?, request).await
}

pub async fn try_check(
    daemon: Arc<Daemon>,
    call: TryCheck,
    request: RequestContext,
) -> Result<Reply<TaskView>> {
    let ticket = Ticket::new(&call.request_id, call.queue, None);
    admit_new(&daemon, ticket, arguments::trial(call)?, request).await
}

async fn admit_new(
    daemon: &Daemon,
    ticket: Ticket,
    spec: Spec,
    request: RequestContext,
) -> Result<Reply<TaskView>> {
    let path = spec.workspace_root.clone();
    let workspace = look_at(&spec.workspace_root, move || Workspace::open(&path)).await?;
    let spec = Spec { workspace_root: workspace.root().to_owned(), ..spec };
    admit(daemon, ticket, spec, workspace, None, request).await
}

pub async fn admit(
    daemon: &Daemon,
    ticket: Ticket,
    spec: Spec,
    workspace: Workspace,
    parent: Option<Parent>,
    RequestContext { audience, caller, .. }: RequestContext,
) -> Result<Reply<TaskView>> {
    let request_id = ticket.request_id.as_str();
    let parent_id = parent.as_ref().map(|parent| parent.task_id);
    let fingerprint = fingerprint(&spec, parent_id)?;
    if let Some(id) = resent(daemon, workspace.root(), request_id, &fingerprint).await? {
        return replay(daemon, id, audience).await;
    }
    let mut job = prepare(daemon, spec, &workspace, parent, caller, audience).await?;
    lookup::capture_late_in(&daemon.tasks, &workspace, Retry::Always).await?;

    let admission = daemon.admission.lock().await;
    if let Some(id) = resent(daemon, workspace.root(), request_id, &fingerprint).await? {
        drop(admission);
        return replay(daemon, id, audience).await;
    }
    let db = daemon.tasks.db().await?;
    let root = workspace.root().to_owned();
    let identity = Identity { id: TaskId::random(), parent: parent_id, root, created_at: Timestamp::now() };
    let (purpose, territory) = (Purpose::of(&job.spec.kind, ticket.queue), job.territory.clone());
    let claim =
        daemon.tasks.scheduler.claim(Occupancy { task: identity.id, purpose, workspace, territory })?;
    // Registered first, so that whoever finds the new row also finds the task running.
    let task = daemon.tasks.register(identity.clone());
    task.set_queued(!claim.try_to_start());
    let new_task =
        NewTask { identity: &identity, request_id, fingerprint: &fingerprint, spec: &for_storing(&job) };
    if let Err(error) = db::tasks::insert(db, new_task).await {
        daemon.tasks.live.remove(identity.id);
        return Err(error);
    }
    drop(admission);

    tracing::info!(task = %identity.id, root = ?identity.root, "admitted");
    if ticket.wake && !order_wake_up(&task.run, &job.caller, &job.codex).await {
        job.notes.push(CANNOT_WAKE.into());
    }
    daemon.tasks.start(Arc::clone(&task), claim, job).await;
    Ok(task.view().into())
}

pub const CANNOT_WAKE: &str =
    "wake works only when Codex is the caller. Collect the result with get_task_result.";

/// Returns whether the caller can be woken.
pub async fn order_wake_up(run: &RunDir, caller: &Caller, codex: &Codex) -> bool {
    let Some(wake_up) = WakeUp::of(caller, codex) else { return false };
    let run = run.clone();
    blocking(move || wake_up.order(&run).context("write it")).await.or_log("order a wake-up").is_some()
}

/// The task of an earlier request with this id.
async fn resent(daemon: &Daemon, root: &Path, request_id: &str, fingerprint: &str) -> Result<Option<TaskId>> {
    match db::tasks::by_request(daemon.tasks.db().await?, root, request_id).await? {
        Some((task, earlier)) if earlier != fingerprint => Err(ErrorCode::RequestConflict
            .with(format!(
                "request_id {request_id:?} was used here with other arguments. Use a new one for a new task."
            ))
            .about(task)),
        earlier => Ok(earlier.map(|(task, _)| task)),
    }
}

pub async fn replay(daemon: &Daemon, task: TaskId, audience: Audience) -> Result<Reply<TaskView>> {
    let mut reply =
        view::describe(daemon, lookup::find(&daemon.tasks, task, Instant::now()).await?, audience).await;
    reply.value.replayed = true;
    Ok(reply)
}

/// Gathers what the runner needs, or refuses.
async fn prepare(
    daemon: &Daemon,
    mut spec: Spec,
    workspace: &Workspace,
    parent: Option<Parent>,
    caller: Caller,
    audience: Audience,
) -> Result<Job> {
    let dir = daemon.dir.clone();
    let looked_at = workspace.clone();
    let scope = spec.kind.scope().clone();
    let (calls_a_model, test_command) =
        (spec.kind.calls_a_model(), spec.kind.test_command().unwrap_or_default().to_vec());
    let is_read_only = spec.kind == Kind::Investigate;
    let (scope, territory, settings, allowances, key, caller) = look_at(workspace.root(), move || {
        let root = looked_at.root();
        let home = caller.var("HOME").map(PathBuf::from);
        looked_at.check_is_a_project(&dir, home.as_deref())?;
        let settings = Settings::load(&dir)?;
        let mut allowances = settings.allowances(root, home.as_deref());
        let scope = if is_read_only { scope } else { permit(&scope, root, &caller, &allowances.hidden)? };
        allowances.hidden.extend(permission::unreadable_in(&caller, root)?);
        check_command::find_program(&test_command, root, &scope, &caller)?;
        let key = calls_a_model.then(|| credentials::find(&caller, &dir)).transpose()?.map(|(key, _)| key);
        let territory = Territory::of_scope(&scope, root);
        Ok((scope, territory, settings, allowances, key, caller))
    })
    .await?;
    spec.kind.set_scope(scope);
    if spec.model.is_empty() && calls_a_model {
        spec.model.clone_from(&settings.model);
    }

    // A person may raise their own cap for one task. A model may only lower it.
    let mut notes = Vec::new();
    if audience == Audience::Planner && spec.max_cost_usd.is_some_and(|cap| cap > settings.max_cost_usd) {
        notes
            .push(format!("max_cost_usd stays at {}, the user's cap in config.toml.", settings.max_cost_usd));
        spec.max_cost_usd = None;
    }
    let mut model_access = None;
    if let Some(key) = key {
        let budget = Budget {
            price: settings.price_of(&spec.model)?,
            max_cost_usd: spec.max_cost_usd.unwrap_or(settings.max_cost_usd),
            daily_cost_usd: settings.daily_cost_usd,
        };
        let ledger = Ledger::of(&daemon.dir);
        blocking(move || ledger.check(budget.daily_cost_usd)).await?;
        notes.extend(settings.price_warning(&spec.model));
        let model = settings.model_settings(&spec.model);
        model_access = Some(ModelAccess { base_url: settings.base_url()?, key, budget, model });
    }

    let probing = daemon.probing.lock().await;
    let codex = Codex::locate(&caller, &daemon.dir).await?;
    let mut probe = Probe::remembered_or_run(&codex, &caller).await?;
    drop(probing);
    if is_read_only && probe.locks == Locks::Fail {
        let message = "Read-only paths do not hold in this Codex's sandbox, so an investigation could write. Upgrade Codex.";
        return Err(ErrorCode::SandboxUnavailable.with(message));
    }
    if settings.sandbox_per_command {
        probe.isolation = Isolation::PerCommand;
    }
    Ok(Job {
        spec,
        territory,
        parent,
        model_access,
        baseline_seconds: settings.baseline_seconds.into(),
        verify_timeout_seconds: settings.verify_timeout_seconds,
        stall_seconds: settings.stall_seconds,
        allowances,
        codex,
        probe,
        caller,
        notes,
    })
}

/// Resolves the paths that a task is to write, or refuses them. This blocks.
pub fn permit(scope: &Scope, root: &Path, caller: &Caller, hidden: &[PathBuf]) -> Result<Scope> {
    let scope = scope.resolve(root)?;
    permission::check(caller, root, scope.paths())?;
    refuse_hidden(&scope, root, hidden).map(|()| scope)
}

fn refuse_hidden(scope: &Scope, root: &Path, hidden: &[PathBuf]) -> Result<()> {
    match scope.paths().find(|path| hidden.iter().any(|hidden| root.join(path).starts_with(hidden))) {
        Some(path) => Err(ErrorCode::InvalidArguments
            .with(format!("allowed_paths: {path:?} is hidden by the `hidden` setting in config.toml."))),
        None => Ok(()),
    }
}

/// The history keeps a task's text for good, so a token that it quotes is masked there.
fn for_storing(job: &Job) -> Spec {
    let mut spec = job.spec.clone();
    let optional =
        [&mut spec.context, &mut spec.acceptance_criteria, &mut spec.feedback].into_iter().flatten();
    for text in optional.chain([&mut spec.task]).chain(&mut spec.parents_steering) {
        if let Some(key) = job.secret_key() {
            *text = text.replace(key, "[hidden]");
        }
        *text = Redactor::mask_shapes(text);
    }
    spec
}

/// Stored with the task. The list is spelled out so that a new field cannot change old digests.
fn fingerprint(spec: &Spec, parent: Option<TaskId>) -> Result<String> {
    let texts = (&spec.task, &spec.context, &spec.acceptance_criteria, &spec.feedback, &spec.model);
    let terms = (
        spec.kind.scope(),
        spec.kind.test_command(),
        spec.reasoning_effort,
        spec.timeout_seconds,
        spec.max_cost_usd,
        spec.kind.repair_rounds(),
    );
    let json = serde_json::to_vec(&(parent, texts, terms)).context("digest the request")?;
    Ok(blake3::hash(&json).to_hex()[..32].to_owned())
}
