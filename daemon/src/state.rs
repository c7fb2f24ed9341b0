//! What the daemon holds, and how a request finds its task.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use protocol::calls::DaemonInfo;
use protocol::{ConfigDir, ErrorCode, Result, TaskId};
use tokio::sync::{Notify, OnceCell, RwLock};
use tokio::time::Instant;

use crate::Mode;
use crate::claims::Claims;
use crate::db::{Db, StoredTask};
use crate::handover::Program;
use crate::tasks::LiveTask;

/// How long a request waits for something that takes moments: a cancel, a late capture, a prompt.
pub const SHORT_WAIT: Duration = Duration::from_secs(30);

pub struct Daemon {
    pub dir: ConfigDir,
    pub mode: Mode,
    pub program: Program,
    pub claims: Claims,
    /// Orders the last look for a resent request, the claim and the insert.
    pub admission: tokio::sync::Mutex<()>,
    /// One probe at a time, so that a burst of first tasks runs only one.
    pub probing: tokio::sync::Mutex<()>,
    /// Shared by requests that change something; taken whole before the daemon stops or hands over.
    pub in_flight: RwLock<()>,
    pub task_ended: Notify,
    db: OnceCell<Db>,
    live: Mutex<HashMap<TaskId, Arc<LiveTask>>>,
}

pub enum Found {
    Running(Arc<LiveTask>),
    Ended(Box<StoredTask>),
}

impl Daemon {
    pub fn new(dir: ConfigDir, mode: Mode, program: Program) -> Arc<Self> {
        Arc::new(Self {
            dir,
            mode,
            program,
            claims: Claims::default(),
            admission: Default::default(),
            probing: Default::default(),
            in_flight: RwLock::default(),
            task_ended: Notify::new(),
            db: OnceCell::new(),
            live: Mutex::default(),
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

    /// For work that only exists once the database is open.
    pub fn opened_db(&self) -> Result<&Db> {
        self.db.get().ok_or_else(|| ErrorCode::DatabaseUnavailable.with("The database is not open yet."))
    }

    pub fn live(&self) -> MutexGuard<'_, HashMap<TaskId, Arc<LiveTask>>> {
        self.live.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn live_task(&self, id: TaskId) -> Option<Arc<LiveTask>> {
        self.live().get(&id).cloned()
    }

    pub fn info(&self) -> DaemonInfo {
        DaemonInfo {
            pid: std::process::id(),
            version: protocol::VERSION.into(),
            service: self.mode == Mode::Service,
        }
    }

    /// A running task named by its whole id is found without the database.
    pub async fn task_id(self: &Arc<Self>, reference: &str) -> Result<TaskId> {
        match reference.trim().parse() {
            Ok(id) if self.live().contains_key(&id) => Ok(id),
            Ok(id) => self.db().await.map(|_| id),
            Err(_) => self.db().await?.complete_id(reference).await.or_else(|error| {
                let unrecorded =
                    self.live().keys().copied().find(|id| runner::link::refers_to(reference, *id));
                unrecorded.filter(|_| error.code == ErrorCode::TaskNotFound).ok_or(error)
            }),
        }
    }

    /// The task, once it has ended or the deadline has come. This is where a task whose runner died
    /// unseen gets its changes captured.
    pub async fn find(self: &Arc<Self>, id: TaskId, deadline: Instant) -> Result<Found> {
        let task = match self.live_task(id) {
            Some(live) => match live.ended_by(deadline).await {
                Some(task) => task,
                None => return Ok(Found::Running(live)),
            },
            None => self.db().await?.task(id).await?,
        };
        if task.captured || task.expired {
            return Ok(Found::Ended(Box::new(task)));
        }
        Ok(match self.capture_late(&task.identity) {
            Some(live) => match live.ended_by(deadline.max(Instant::now() + SHORT_WAIT)).await {
                Some(task) => Found::Ended(Box::new(task)),
                None => Found::Running(live),
            },
            None => Found::Ended(Box::new(task)),
        })
    }

    /// The task, which must have ended.
    pub async fn find_ended(self: &Arc<Self>, reference: &str) -> Result<StoredTask> {
        let id = self.task_id(reference).await?;
        match self.find(id, Instant::now()).await? {
            Found::Ended(task) => Ok(*task),
            Found::Running(_) => Err(ErrorCode::TaskRunning
                .with("The task is still running. Wait for its result, or cancel it.")
                .about(id)),
        }
    }

    /// The task, whose captured changes must still be stored. `wanted` names them in the refusal.
    pub async fn find_captured(self: &Arc<Self>, reference: &str, wanted: &str) -> Result<StoredTask> {
        let task = self.find_ended(reference).await?;
        if task.expired {
            Err(crate::pages::expired(task.identity.id, wanted))
        } else if !task.captured {
            Err(ErrorCode::InternalError.with(task.outcome.notes.join(" ")).about(task.identity.id))
        } else {
            Ok(task)
        }
    }
}
