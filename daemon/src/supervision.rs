//! Starts, follows, adopts and recovers runners. Nothing here polls, and nothing reruns a task.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use protocol::{Error, Result};
use runner::journal::{Ending, Finish, State};
use runner::link::{Link, live_tasks, spawn_runner};
use runner::{Job, Order, RunDir, Work};

use crate::claims::{Claim, Holder};
use crate::db::Db;
use crate::state::{Daemon, SHORT_WAIT};
use crate::tasks::{Identity, LiveTask};
use crate::workspace::Workspace;

const MAX_COMMIT_PAUSE: Duration = Duration::from_secs(30);

/// What to do if the runner goes without leaving a result.
#[derive(Clone, Copy)]
enum OnDeath {
    CaptureNow,
    /// Its project is not touched until someone asks about it.
    CaptureOnRequest,
}

impl Daemon {
    pub fn register(&self, identity: Identity) -> Arc<LiveTask> {
        let id = identity.id;
        let task = Arc::new(LiveTask::new(identity, RunDir::new(&self.dir, id)));
        self.live().insert(id, Arc::clone(&task));
        task
    }

    /// Starts the runner of a task that is in the database.
    pub async fn start(self: &Arc<Self>, task: Arc<LiveTask>, claim: Claim, job: Job) {
        match self.spawn(&task, Work::Run(Box::new(job))).await {
            Ok(link) => {
                drop(tokio::spawn(Arc::clone(self).follow(task, claim, Some(link), OnDeath::CaptureNow)))
            }
            Err(error) => drop(tokio::spawn(Arc::clone(self).conclude(
                task,
                claim,
                runner::never_started(Ending::Failed(error)),
            ))),
        }
    }

    /// Takes up the tasks that the last daemon left running, whatever has become of them since.
    pub async fn adopt_all(self: &Arc<Self>, db: &Db) -> Result<()> {
        let with_socket = live_tasks(&self.dir);
        let mut uncaptured = db.uncaptured().await?;
        let unexplained: Vec<_> =
            with_socket.iter().filter(|id| !uncaptured.iter().any(|(task, _)| task.id == **id)).collect();
        for &id in unexplained {
            // A runner outlives even a database that the user has moved aside, and still holds its project.
            let state = State::read(&RunDir::new(&self.dir, id));
            let is_unrecorded =
                db.task(id).await.is_err_and(|error| error.code == protocol::ErrorCode::TaskNotFound);
            match state.workspace_root.filter(|_| is_unrecorded && state.finish.is_none()) {
                Some(root) => uncaptured
                    .push((Identity { id, parent: None, root, created_at: Timestamp::now() }, false)),
                None => self.remove_socket(id),
            }
        }
        uncaptured.retain(|(task, ended)| !ended || with_socket.contains(&task.id));
        let mut adopted = Vec::new();
        for (identity, _) in uncaptured {
            let (link, run) =
                (Link::connect(&self.dir, identity.id).await.ok(), RunDir::new(&self.dir, identity.id));
            tracing::info!(task = %identity.id, alive = link.is_some(), "adopting");
            let state = State::read(&run);
            reap_if_child(state.runner);
            if link.is_none() {
                let (finish, at) = last_word(run, state).await;
                if db.finish(identity.id, &finish, at).await.is_ok() {
                    self.remove_socket(identity.id);
                    continue;
                }
            }
            adopted.push((identity, link));
        }
        // No await from here on: a caller that gave up halfway would have these adopted twice.
        for (identity, link) in adopted {
            let claim = self.claims.resume(Workspace::recorded(&identity.root), Holder::Task(identity.id));
            let on_death = if link.is_some() { OnDeath::CaptureNow } else { OnDeath::CaptureOnRequest };
            let task = self.register(identity);
            task.catch_up(b"");
            tokio::spawn(Arc::clone(self).follow(task, claim, link, on_death));
        }
        Ok(())
    }

    /// Has the changes of an ended task captured. None if its project is busy.
    pub fn capture_late(self: &Arc<Self>, identity: &Identity) -> Option<Arc<LiveTask>> {
        if let Some(under_way) = self.live_task(identity.id) {
            return Some(under_way);
        }
        let claim = self.claims.take(Workspace::recorded(&identity.root), Holder::Task(identity.id)).ok()?;
        let task = self.register(identity.clone());
        let (daemon, followed) = (Arc::clone(self), Arc::clone(&task));
        tokio::spawn(async move {
            let link = daemon.spawn(&followed, Work::RecoverLate).await.ok();
            daemon.follow(followed, claim, link, OnDeath::CaptureOnRequest).await;
        });
        Some(task)
    }

    /// Captures for every task that died unseen in or around the workspace.
    pub async fn capture_late_in(self: &Arc<Self>, workspace: &Workspace) -> Result<()> {
        for (identity, ended) in self.db().await?.uncaptured().await? {
            if ended
                && Workspace::recorded(&identity.root).overlaps(workspace)
                && let Some(task) = self.capture_late(&identity)
            {
                task.ended_by(tokio::time::Instant::now() + SHORT_WAIT).await;
            }
        }
        Ok(())
    }

    async fn spawn(&self, task: &LiveTask, work: Work) -> Result<Link> {
        let order = Order { task_id: task.identity.id, config_dir: self.dir.clone(), work };
        let link = spawn_runner(self.program.path(), &order).await;
        link.map_err(|error| Error::while_trying("start the task's runner", &error))
            .inspect_err(|error| tracing::error!("{error}"))
    }

    async fn follow(
        self: Arc<Self>,
        task: Arc<LiveTask>,
        claim: Claim,
        link: Option<Link>,
        on_death: OnDeath,
    ) {
        listen(&task, link).await;
        if task.news.borrow().reader.state.finish.is_none() && matches!(on_death, OnDeath::CaptureNow) {
            tracing::warn!(task = %task.identity.id, "the runner died");
            listen(&task, self.spawn(&task, Work::Recover).await.ok()).await;
        }
        let state = task.news.borrow().reader.state.clone();
        let finish = match state.finish {
            Some(finish) => finish,
            None => last_word(task.run.clone(), state).await.0,
        };
        self.conclude(task, claim, finish).await;
    }

    /// Commits the result, then wakes the waiters. If the database refuses, they are answered from
    /// memory until it accepts; the journal keeps the result for a later daemon.
    async fn conclude(self: Arc<Self>, task: Arc<LiveTask>, claim: Claim, finish: Finish) {
        let (id, finish, at) = (task.identity.id, Arc::new(finish), Timestamp::now());
        let commit = || async { self.opened_db()?.finish(id, &finish, at).await };
        let mut committed = commit().await;
        drop(claim);
        task.finish.send_replace(Some(Arc::clone(&finish)));
        tracing::info!(task = %id, status = protocol::wire_name(&finish.outcome.status), "ended");
        let mut pause = Duration::from_millis(100);
        while let Err(error) = committed {
            tracing::error!(task = %id, "{error}");
            tokio::time::sleep(pause).await;
            pause = MAX_COMMIT_PAUSE.min(pause * 2);
            committed = commit().await;
        }
        self.live().remove(&id);
        self.remove_socket(id);
        self.task_ended.notify_one();
    }

    fn remove_socket(&self, task: protocol::TaskId) {
        let _ = std::fs::remove_file(self.dir.live().join(task.to_string()));
    }
}

/// Reads the journal each time the runner rings, until it hangs up.
async fn listen(task: &LiveTask, link: Option<Link>) {
    if let Some(mut link) = link {
        let (mut cancelled, mut told) = (task.cancelled.subscribe(), false);
        loop {
            tokio::select! {
                line = link.next() => match line {
                    Some(line) => task.catch_up(&line),
                    None => break,
                },
                true = async { cancelled.wait_for(|cancelled| *cancelled).await.is_ok() }, if !told => {
                    told = true;
                    link.cancel().await;
                }
            }
        }
    }
    task.catch_up(b"");
}

/// The result of a runner that is gone, and when it ended. Whatever it left running is killed.
async fn last_word(run: RunDir, state: State) -> (Finish, Timestamp) {
    let at = state.finished_at.unwrap_or_else(Timestamp::now);
    let finish = state.finish.clone().unwrap_or_else(|| runner::uncaptured(&state));
    let _ = tokio::task::spawn_blocking(move || {
        state.end_processes(&run);
        run.remove_leftovers();
    })
    .await;
    (finish, at)
}

/// After a handover the old daemon's runners are still this process's children.
fn reap_if_child(runner: Option<u32>) {
    if let Some(pid) = runner {
        let _ = std::thread::Builder::new()
            .spawn(move || nix::sys::wait::waitpid(nix::unistd::Pid::from_raw(pid.cast_signed()), None));
    }
}
