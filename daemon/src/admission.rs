//! Admits tasks. Every refusal comes before any spend, and the task is committed before it starts.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use protocol::calls::{Audience, Caller, Continue, Implement, Reply};
use protocol::{Context, ErrorCode, Result, TaskId, TaskView};
use runner::codex::{Codex, Probe};
use runner::gateway::{Budget, Ledger};
use runner::{Job, Parent, Spec};
use tokio::time::Instant;

use crate::claims::Holder;
use crate::db::{NewTask, Reversion};
use crate::server::Asking;
use crate::settings::Settings;
use crate::state::Daemon;
use crate::tasks::Identity;
use crate::workspace::{Workspace, look_at};
use crate::{arguments, credentials, permission};

impl Daemon {
    pub async fn implement(self: Arc<Self>, call: Implement, asking: Asking) -> Result<Reply<TaskView>> {
        let request_id = call.request_id.clone();
        let spec = arguments::new_task(call)?;
        let path = spec.workspace_root.clone();
        let workspace = look_at(&spec.workspace_root, move || Workspace::open(&path)).await?;
        let spec = Spec { workspace_root: workspace.root().to_owned(), ..spec };
        self.admit(&request_id, spec, workspace, None, asking).await
    }

    pub async fn continue_task(self: Arc<Self>, call: Continue, asking: Asking) -> Result<Reply<TaskView>> {
        arguments::requested(call.user_requested, &call.request_id)?;
        let earlier = self.find_ended(&call.task_id).await?;
        let request_id = call.request_id.clone();
        let spec = arguments::follow_up(call, self.db().await?.spec(earlier.identity.id).await?)?;
        let workspace = Workspace::reopen(&earlier.identity.root).await?;
        let reverted = earlier.reversion != Reversion::No;
        let parent = Parent { task_id: earlier.identity.id, summary: earlier.outcome.summary, reverted };
        self.admit(&request_id, spec, workspace, Some(parent), asking).await
    }

    async fn admit(
        self: &Arc<Self>,
        request_id: &str,
        spec: Spec,
        workspace: Workspace,
        parent: Option<Parent>,
        Asking { audience, caller, .. }: Asking,
    ) -> Result<Reply<TaskView>> {
        let parent_id = parent.as_ref().map(|parent| parent.task_id);
        let fingerprint = fingerprint(&spec, parent_id)?;
        if let Some(id) = self.resent(workspace.root(), request_id, &fingerprint).await? {
            return self.replay(id, audience).await;
        }
        let job = self.prepare(spec, &workspace, parent, caller, audience).await?;
        self.capture_late_in(&workspace).await?;

        let admission = self.admission.lock().await;
        if let Some(id) = self.resent(workspace.root(), request_id, &fingerprint).await? {
            drop(admission);
            return self.replay(id, audience).await;
        }
        let root = workspace.root().to_owned();
        let identity =
            Identity { id: TaskId::random(), parent: parent_id, root, created_at: Timestamp::now() };
        let claim = self.claims.take(workspace, Holder::Task(identity.id))?;
        // Registered first, so that whoever finds the new row also finds the task running.
        let task = self.register(identity.clone());
        let new_task =
            NewTask { identity: &identity, request_id, fingerprint: &fingerprint, spec: &job.spec };
        self.opened_db()?.insert(new_task).await.inspect_err(|_| drop(self.live().remove(&identity.id)))?;
        drop(admission);

        tracing::info!(task = %identity.id, root = ?identity.root, "admitted");
        self.start(Arc::clone(&task), claim, job).await;
        Ok(task.view().into())
    }

    /// The task of an earlier request with this id.
    async fn resent(
        self: &Arc<Self>,
        root: &Path,
        request_id: &str,
        fingerprint: &str,
    ) -> Result<Option<TaskId>> {
        match self.db().await?.by_request(root, request_id).await? {
            Some((task, earlier)) if earlier != fingerprint => Err(ErrorCode::RequestConflict
                .with(format!("request_id {request_id:?} was used here with other arguments. Use a new one for a new task."))
                .about(task)),
            earlier => Ok(earlier.map(|(task, _)| task)),
        }
    }

    async fn replay(self: &Arc<Self>, task: TaskId, audience: Audience) -> Result<Reply<TaskView>> {
        let mut reply = self.describe(self.find(task, Instant::now()).await?, audience).await;
        reply.value.replayed = true;
        Ok(reply)
    }

    /// Gathers what the runner needs, or refuses.
    async fn prepare(
        &self,
        mut spec: Spec,
        workspace: &Workspace,
        parent: Option<Parent>,
        caller: Caller,
        audience: Audience,
    ) -> Result<Job> {
        let (dir, looked_at, scope) = (self.dir.clone(), workspace.clone(), spec.allowed_paths.clone());
        let (scope, settings, allowances, caller) = look_at(workspace.root(), move || {
            let (root, home) = (looked_at.root(), caller.var("HOME").map(PathBuf::from));
            looked_at.check_is_a_project(&dir, home.as_deref())?;
            let scope = scope.resolve(root)?;
            permission::check(&caller, root, scope.paths())?;
            let settings = Settings::load(&dir)?;
            let allowances = settings.allowances(root, home.as_deref());
            Ok((scope, settings, allowances, caller))
        })
        .await?;
        spec.allowed_paths = scope;
        if spec.model.is_empty() {
            spec.model.clone_from(&settings.model);
        }
        let (key, _) = credentials::find(&caller, &self.dir)?;

        // A person may raise their own cap for one task. A model may only lower it.
        let mut notes = Vec::new();
        if audience == Audience::Planner && spec.max_cost_usd.is_some_and(|cap| cap > settings.max_cost_usd) {
            notes.push(format!(
                "max_cost_usd stays at {}, the user's cap in config.toml.",
                settings.max_cost_usd
            ));
            spec.max_cost_usd = None;
        }
        let budget = Budget {
            price: settings.price_of(&spec.model)?,
            max_cost_usd: spec.max_cost_usd.unwrap_or(settings.max_cost_usd),
            daily_cost_usd: settings.daily_cost_usd,
        };
        Ledger::of(&self.dir).check(budget.daily_cost_usd)?;

        let probing = self.probing.lock().await;
        let codex = Codex::locate(&caller, &self.dir).await?;
        let probe = Probe::remembered_or_run(&codex, &caller).await?;
        drop(probing);
        Ok(Job {
            spec,
            parent,
            base_url: settings.base_url()?,
            key,
            budget,
            verify_timeout_seconds: settings.verify_timeout_seconds,
            stall_seconds: settings.stall_seconds,
            allowances,
            codex,
            probe,
            caller,
            notes,
        })
    }
}

/// Stored with the task. The list is spelled out so that a new field cannot change old digests.
fn fingerprint(spec: &Spec, parent: Option<TaskId>) -> Result<String> {
    let texts = (&spec.task, &spec.context, &spec.acceptance_criteria, &spec.feedback, &spec.model);
    let terms = (
        &spec.allowed_paths,
        &spec.test_command,
        spec.reasoning_effort,
        spec.timeout_seconds,
        spec.max_cost_usd,
        spec.repair_rounds,
    );
    let json = serde_json::to_vec(&(parent, texts, terms)).context("digest the request")?;
    Ok(blake3::hash(&json).to_hex()[..32].to_owned())
}
