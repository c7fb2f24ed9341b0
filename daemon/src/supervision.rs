//! Starts, follows, adopts and recovers runners. Nothing here polls, and nothing reruns a task.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use guard::Territory;
use jiff::Timestamp;
use process::RecordedProcesses;
use protocol::{ConfigDir, Context, ErrorCode, OrLog, Result, TaskId, blocking};
use task::journal::{Reader, read_state};
use task::link::{Command, Link, News, live_tasks};
use task::verdict::{self, Verdict};
use task::{Identity, Job, Order, RunDir, Stage, State, Work};
use tokio::sync::{Notify, OnceCell};

use crate::db::{self, Db};
use crate::live::{LiveTask, LiveTasks};
use crate::reversions::UnrecordedReversions;
use crate::scheduler::{Claim, Occupancy, Purpose, Scheduler};
use crate::spawn::spawn_runner;
use crate::workspace::Workspace;

/// What to do if the runner goes without leaving a result.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OnDeath {
    CaptureNow,
    /// Its project is not touched until someone asks about it.
    CaptureOnRequest,
}

/// Owns the database and the running tasks.
pub struct Supervisor {
    dir: ConfigDir,
    pub live: LiveTasks,
    pub scheduler: Scheduler,
    pub task_ended: Notify,
    pub unrecorded: UnrecordedReversions,
    captured_late: Mutex<HashSet<TaskId>>,
    program: PathBuf,
    db: OnceCell<Db>,
}

impl Supervisor {
    pub fn new(dir: ConfigDir, program: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            dir,
            live: LiveTasks::default(),
            scheduler: Scheduler::default(),
            task_ended: Notify::new(),
            unrecorded: UnrecordedReversions::default(),
            captured_late: Mutex::default(),
            program,
            db: OnceCell::new(),
        })
    }

    /// The database, opened and its running tasks adopted. After a failure each request tries again.
    pub async fn db(self: &Arc<Self>) -> Result<&Db> {
        let open = || async {
            let db = Db::open(&self.dir).await.inspect_err(|error| tracing::error!("{error}"))?;
            self.adopt_all(&db).await?;
            Ok(db)
        };
        self.db.get_or_try_init(open).await
    }

    pub fn register(&self, identity: Identity) -> Arc<LiveTask> {
        let run = RunDir::new(&self.dir, identity.id);
        self.live.add(identity, run)
    }

    /// Starts the runner of a task that is in the database.
    pub async fn start(self: &Arc<Self>, task: Arc<LiveTask>, claim: Claim, job: Job) {
        match self.spawn(&task, Work::Run(Box::new(job))).await {
            Ok(mut link) => {
                if claim.try_to_start() {
                    task.set_queued(false);
                    link.send(&Command::Start).await;
                }
                tokio::spawn(Arc::clone(self).follow(task, claim, Some(link), OnDeath::CaptureNow));
            }
            Err(error) => {
                tokio::spawn(Arc::clone(self).conclude(task, claim, verdict::never_started(error)));
            }
        }
    }

    /// Has the changes of an ended task captured by `work`. `None` if its project is busy.
    pub fn capture_late(self: &Arc<Self>, identity: &Identity, work: Work) -> Option<Arc<LiveTask>> {
        if let Some(under_way) = self.live.get(identity.id) {
            return Some(under_way);
        }
        let claim = self.scheduler.claim(sole_writer(identity)).ok()?;
        let task = self.register(identity.clone());
        self.captured_late().insert(identity.id);
        let (supervisor, followed) = (Arc::clone(self), Arc::clone(&task));
        tokio::spawn(async move {
            let link = supervisor.spawn(&followed, work).await.ok();
            supervisor.follow(followed, claim, link, OnDeath::CaptureOnRequest).await;
        });
        Some(task)
    }

    /// The tasks for which this daemon has started a late capture.
    pub fn captured_late(&self) -> MutexGuard<'_, HashSet<TaskId>> {
        self.captured_late.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes up the tasks that the last daemon left running, whatever has become of them since.
    async fn adopt_all(self: &Arc<Self>, db: &Db) -> Result<()> {
        let mut adopted = Vec::new();
        for identity in self.left_running(db).await? {
            let link = Link::connect(&self.dir, identity.id).await.ok();
            tracing::info!(task = %identity.id, alive = link.is_some(), "adopting");
            let run = RunDir::new(&self.dir, identity.id);
            let journal = run.clone();
            let state = blocking(move || Ok(read_state(&journal))).await?;
            reap_if_child(state.runner_pid);
            let occupancy = occupancy_of(&identity, &state);
            if link.is_none() {
                let ended_at = state.ended_at.unwrap_or_else(Timestamp::now);
                let verdict = clean_up_and_judge(run, state).await;
                if db::tasks::finish(db, identity.id, &verdict, ended_at)
                    .await
                    .or_log("record a result")
                    .is_some()
                {
                    self.remove_socket(identity.id).await;
                    continue;
                }
            }
            adopted.push((identity, link, occupancy));
        }
        // No await from here on: a caller that gave up halfway would have these adopted twice.
        for (identity, link, occupancy) in adopted {
            let is_queued = occupancy.purpose == Purpose::Waiting;
            let claim = self.scheduler.restore(occupancy);
            let on_death = if link.is_some() { OnDeath::CaptureNow } else { OnDeath::CaptureOnRequest };
            let task = self.register(identity);
            task.set_queued(is_queued);
            tokio::spawn(Arc::clone(self).follow(task, claim, link, on_death));
        }
        Ok(())
    }

    /// The tasks that have no result in the database, or whose capture was under way.
    async fn left_running(&self, db: &Db) -> Result<Vec<Identity>> {
        let dir = self.dir.clone();
        let mut with_socket = blocking(move || Ok(live_tasks(&dir))).await?;
        let mut found = Vec::new();
        for task in db::tasks::uncaptured(db).await? {
            if !task.has_ended || with_socket.contains(&task.identity.id) {
                with_socket.retain(|id| *id != task.identity.id);
                found.push(task.identity);
            }
        }
        for id in with_socket {
            // A runner outlives even a database that the user has moved aside, and still holds its project.
            let is_unrecorded =
                db::tasks::get(db, id).await.is_err_and(|error| error.code == ErrorCode::TaskNotFound);
            let run = RunDir::new(&self.dir, id);
            let state = blocking(move || Ok(read_state(&run))).await?;
            match &state.workspace_root {
                Some(root) if is_unrecorded && !state.has_ended() => {
                    found.push(Identity {
                        id,
                        parent: None,
                        root: root.clone(),
                        created_at: Timestamp::now(),
                    });
                }
                _ => self.end_sandbox_and_remove_socket(id, state.processes).await,
            }
        }
        Ok(found)
    }

    async fn spawn(&self, task: &LiveTask, work: Work) -> Result<Link> {
        let order = Order { task_id: task.identity.id, config_dir: self.dir.clone(), work };
        let link = spawn_runner(&self.program, order).await.context("start the task's runner");
        link.inspect_err(|error| tracing::error!("{error}"))
    }

    async fn follow(
        self: Arc<Self>,
        task: Arc<LiveTask>,
        claim: Claim,
        link: Option<Link>,
        on_death: OnDeath,
    ) {
        let mut reader = Reader::new(&task.run);
        listen(&task, &claim, &mut reader, link).await;
        if on_death == OnDeath::CaptureNow && !task.with_state(State::has_ended) {
            tracing::warn!(task = %task.identity.id, "the runner died");
            listen(&task, &claim, &mut reader, self.spawn(&task, Work::Recover).await.ok()).await;
        }
        let verdict = if task.with_state(State::has_ended) {
            task.with_state(verdict::judge)
        } else {
            clean_up_and_judge(task.run.clone(), task.with_state(State::clone)).await
        };
        self.conclude(task, claim, verdict).await;
    }

    /// Commits the result, then wakes the waiters. If the database refuses, they are answered from
    /// memory until it accepts; the journal keeps the result for a later daemon.
    async fn conclude(self: Arc<Self>, task: Arc<LiveTask>, claim: Claim, verdict: Verdict) {
        let id = task.identity.id;
        let ended_at = Timestamp::now();
        let verdict = Arc::new(verdict);
        let commit = || async {
            let db = self
                .db
                .get()
                .ok_or_else(|| ErrorCode::DatabaseUnavailable.with("The database is not open yet."))?;
            db::tasks::finish(db, id, &verdict, ended_at).await
        };
        let committed = commit().await;
        drop(claim);
        task.end(Arc::clone(&verdict));
        tracing::info!(task = %id, status = protocol::wire_name(&verdict.outcome.status), "ended");
        if committed.or_log("record a result").is_none() {
            db::keep_trying(commit).await;
        }
        // The socket goes first: once the task is no longer live, a late capture may bind a new one.
        self.end_sandbox_and_remove_socket(id, task.with_state(|state| state.processes.clone())).await;
        self.live.remove(id);
        self.task_ended.notify_one();
    }

    /// The runner ends its frozen sandbox after it has given the result, and may be killed in between.
    /// For as long as the socket is there, the next daemon knows to do this too.
    async fn end_sandbox_and_remove_socket(&self, task: TaskId, processes: RecordedProcesses) {
        blocking(move || Ok(processes.end_members(task))).await.or_log("end a task's sandbox");
        self.remove_socket(task).await;
    }

    async fn remove_socket(&self, task: TaskId) {
        let socket = self.dir.live().join(task.to_string());
        blocking(move || protocol::remove_all(&socket).context("remove it"))
            .await
            .or_log("remove a runner's socket");
    }
}

fn sole_writer(identity: &Identity) -> Occupancy {
    let (workspace, territory) = (Workspace::recorded(&identity.root), Territory::whole_project());
    Occupancy { task: identity.id, purpose: Purpose::Writing, workspace, territory }
}

fn occupancy_of(identity: &Identity, state: &State) -> Occupancy {
    let purpose = match state.stage {
        _ if state.is_investigation => Purpose::Reading,
        Stage::Queued => Purpose::Waiting,
        _ => Purpose::Writing,
    };
    let territory = state.territory.clone().unwrap_or_else(Territory::whole_project);
    Occupancy { purpose, territory, ..sole_writer(identity) }
}

/// Reads the journal each time the runner says that it has grown, until the runner hangs up.
async fn listen(task: &LiveTask, claim: &Claim, reader: &mut Reader, link: Option<Link>) {
    catch_up(task, reader).await;
    let Some(mut link) = link else { return };
    let (mut has_sent_start, mut has_sent_cancel) = (false, false);
    loop {
        let awaits_start = task.with_state(|state| {
            state.stage == Stage::Queued && Command::Start.is_understood_by(state.format)
        });
        tokio::select! {
            news = link.next() => {
                catch_up(task, reader).await;
                match news {
                    Some(News::JournalGrew) => {}
                    Some(News::Unwritten(line)) => task.add_lines(vec![*line]),
                    None => return,
                }
            }
            () = claim.wait_to_start(), if awaits_start && !has_sent_start && !has_sent_cancel => {
                has_sent_start = true;
                task.set_queued(false);
                link.send(&Command::Start).await;
            }
            () = task.cancelled(), if !has_sent_cancel => {
                has_sent_cancel = true;
                link.send(&Command::Cancel).await;
            }
        }
    }
}

async fn catch_up(task: &LiveTask, reader: &mut Reader) {
    let mut ahead = reader.clone();
    let read = blocking(move || Ok((ahead.read_new(), ahead))).await;
    if let Some((lines, ahead)) = read.or_log("read a journal") {
        *reader = ahead;
        task.add_lines(lines);
    }
}

/// The verdict on a task whose runner is gone. Whatever it left running is killed.
async fn clean_up_and_judge(run: RunDir, state: State) -> Verdict {
    let verdict = verdict::judge(&state);
    let cleaned = blocking(move || {
        state.processes.end_members(run.task_id());
        run.remove_leftovers();
        Ok(())
    });
    cleaned.await.or_log("clean up after a runner");
    verdict
}

/// After a handover the old daemon's runners are still this process's children.
fn reap_if_child(runner: Option<u32>) {
    if let Some(pid) = runner {
        let reap = move || nix::sys::wait::waitpid(nix::unistd::Pid::from_raw(pid.cast_signed()), None);
        std::thread::Builder::new().spawn(reap).or_log("wait for an adopted runner");
    }
}
