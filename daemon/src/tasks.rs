//! A task that the daemon is following.

use std::collections::{HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use protocol::calls::Progress;
use protocol::{Activity, Status, TaskId, TaskView};
use runner::RunDir;
use runner::journal::{Finish, Reader};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::db::{Reversion, StoredTask};

const KEPT_ACTIVITIES: usize = 300;

/// What never changes about a task.
#[derive(Clone, Debug)]
pub struct Identity {
    pub id: TaskId,
    pub parent: Option<TaskId>,
    pub root: PathBuf,
    pub created_at: Timestamp,
}

pub struct News {
    pub reader: Reader,
    activities: VecDeque<Activity>,
    activity_count: u64,
    edited: HashSet<String>,
}

pub struct LiveTask {
    pub identity: Identity,
    pub run: RunDir,
    pub news: watch::Sender<News>,
    pub cancelled: watch::Sender<bool>,
    /// Apart from the news, so that a wait wakes only at the end.
    pub finish: watch::Sender<Option<Arc<Finish>>>,
}

impl LiveTask {
    pub fn new(identity: Identity, run: RunDir) -> Self {
        let news = News {
            reader: Reader::new(&run),
            activities: VecDeque::new(),
            activity_count: 0,
            edited: HashSet::new(),
        };
        Self {
            identity,
            run,
            news: watch::Sender::new(news),
            cancelled: watch::Sender::default(),
            finish: watch::Sender::default(),
        }
    }

    /// Reads what the journal has gained, then the line that came by socket, if any.
    pub fn catch_up(&self, sent_line: &[u8]) {
        self.news.send_modify(|news| {
            news.reader.catch_up(|activity| {
                if let Activity::Edit(path) = &activity {
                    news.edited.insert(path.clone());
                }
                if news.activities.len() == KEPT_ACTIVITIES {
                    news.activities.pop_front();
                }
                news.activities.push_back(activity);
                news.activity_count += 1;
            });
            news.reader.accept(sent_line);
        });
    }

    /// None if it is still running at the deadline.
    pub async fn ended_by(&self, deadline: Instant) -> Option<StoredTask> {
        let mut finish = self.finish.subscribe();
        if deadline > Instant::now() {
            let _ = timeout_at(deadline, finish.wait_for(Option::is_some)).await;
        }
        let finish = finish.borrow().clone()?;
        let (identity, outcome) = (self.identity.clone(), finish.outcome.clone());
        Some(StoredTask {
            identity,
            outcome,
            captured: finish.captured,
            reversion: Reversion::No,
            expired: false,
        })
    }

    /// Waits for the next journal entry, or the end.
    pub async fn news_by(&self, deadline: Instant) {
        let mut news = self.news.subscribe();
        tokio::select! {
            _ = news.changed() => {}
            _ = self.ended_by(deadline) => {}
        }
    }

    pub fn view(&self) -> TaskView {
        let state = &self.news.borrow().reader.state;
        let seconds_since =
            |then: Timestamp| Timestamp::now().duration_since(then).as_secs().max(0).cast_unsigned();
        let mut view = TaskView::new(self.identity.id, self.identity.parent, state.outcome.clone());
        view.outcome.round_cost();
        // Until the end it is only the latest remark, which `last_activity` has shown.
        view.outcome.summary = None;
        if *self.cancelled.borrow() {
            view.outcome.status = Status::Cancelling;
        }
        view.elapsed_seconds = Some(seconds_since(self.identity.created_at));
        view.heartbeat_age_seconds = state.last_alive.map(seconds_since);
        view.last_activity = state.last_activity.as_ref().map(Activity::to_string);
        view
    }

    pub fn progress(&self, task: TaskView, seen: u64) -> Progress {
        let news = self.news.borrow();
        let unseen = usize::try_from(news.activity_count.saturating_sub(seen)).unwrap_or(usize::MAX);
        let activities =
            news.activities.iter().skip(news.activities.len().saturating_sub(unseen)).cloned().collect();
        Progress { task, activities, files_edited: news.edited.len(), seen: news.activity_count }
    }

    pub fn has_news_since(&self, seen: u64) -> bool {
        self.news.borrow().activity_count > seen
    }
}
