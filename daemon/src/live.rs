//! The tasks that the daemon is following.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use protocol::transcript::Event;
use protocol::{Activity, Status, TaskId, TaskView};
use task::journal::{Entry, Line};
use task::transcript::Transcriber;
use task::verdict::{self, Verdict};
use task::{Identity, RunDir, Stage, State};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

const KEPT_EVENTS: usize = 50;
const RECENT_STEPS: usize = 4;
const RECENT_STEP_BYTES: usize = 120;

#[derive(Default)]
pub struct LiveTasks(Mutex<HashMap<TaskId, Arc<LiveTask>>>);

impl LiveTasks {
    pub fn add(&self, identity: Identity, run: RunDir) -> Arc<LiveTask> {
        let task = Arc::new(LiveTask {
            identity,
            run,
            news: watch::Sender::default(),
            is_queued: AtomicBool::new(false),
            cancelled: watch::Sender::default(),
            verdict: watch::Sender::default(),
        });
        self.lock().insert(task.identity.id, Arc::clone(&task));
        task
    }

    pub fn get(&self, id: TaskId) -> Option<Arc<LiveTask>> {
        self.lock().get(&id).cloned()
    }

    pub fn remove(&self, id: TaskId) {
        self.lock().remove(&id);
    }

    pub fn ids(&self) -> Vec<TaskId> {
        self.lock().keys().copied().collect()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<TaskId, Arc<LiveTask>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
struct News {
    state: State,
    transcriber: Transcriber,
    /// The latest ones.
    events: VecDeque<Event>,
    event_count: u64,
    edited: HashSet<String>,
    /// Changed files that a collapsed list does not name.
    edited_unnamed: usize,
}

impl News {
    fn add(&mut self, line: Line) {
        if let Entry::Changed { paths, count, .. } = &line.entry {
            self.edited.extend(paths.iter().cloned());
            self.edited_unnamed += count.saturating_sub(paths.len());
        }
        for event in self.transcriber.events_of(&line.entry) {
            if self.events.len() == KEPT_EVENTS {
                self.events.pop_front();
            }
            self.events.push_back(event);
            self.event_count += 1;
        }
        self.state.apply(line);
    }
}

pub struct LiveTask {
    pub identity: Identity,
    pub run: RunDir,
    news: watch::Sender<News>,
    is_queued: AtomicBool,
    cancelled: watch::Sender<bool>,
    /// Apart from the news, so that a wait wakes only at the end.
    verdict: watch::Sender<Option<Arc<Verdict>>>,
}

impl LiveTask {
    pub fn add_lines(&self, lines: Vec<Line>) {
        self.news.send_modify(|news| lines.into_iter().for_each(|line| news.add(line)));
    }

    pub fn with_state<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.news.borrow().state)
    }

    pub fn set_queued(&self, is_queued: bool) {
        self.is_queued.store(is_queued, Ordering::Relaxed);
    }

    pub fn cancel(&self) {
        self.cancelled.send_replace(true);
    }

    pub async fn cancelled(&self) {
        wait_for(&self.cancelled, |cancelled| *cancelled).await;
    }

    /// Waits until the state is as wanted, or the task has ended. Returns false at the deadline.
    pub async fn wait_until(&self, is_wanted: impl Fn(&State) -> bool, deadline: Instant) -> bool {
        tokio::select! {
            () = wait_for(&self.news, |news| is_wanted(&news.state)) => true,
            verdict = self.verdict_by(deadline) => verdict.is_some(),
        }
    }

    /// Wakes those who wait for the end.
    pub fn end(&self, verdict: Arc<Verdict>) {
        self.verdict.send_replace(Some(verdict));
    }

    pub fn verdict(&self) -> Option<Arc<Verdict>> {
        self.verdict.borrow().clone()
    }

    /// `None` if the task is still running at the deadline.
    pub async fn verdict_by(&self, deadline: Instant) -> Option<Arc<Verdict>> {
        if deadline > Instant::now() {
            timeout_at(deadline, wait_for(&self.verdict, Option::is_some)).await.ok()?;
        }
        self.verdict()
    }

    /// Waits for the next journal entry or the end, unless there are events past `seen` already.
    pub async fn await_news(&self, seen: u64, deadline: Instant) {
        let mut news = self.news.subscribe();
        if news.borrow().event_count <= seen {
            tokio::select! {
                _ = news.changed() => {}
                _ = self.verdict_by(deadline) => {}
            }
        }
    }

    /// The task as far as it has come.
    pub fn view(&self) -> TaskView {
        let News { state, events, .. } = &*self.news.borrow();
        let seconds_since =
            |then: Timestamp| Timestamp::now().duration_since(then).as_secs().max(0).cast_unsigned();
        let mut view = TaskView::new(self.identity.id, self.identity.parent, verdict::so_far(state));
        if *self.cancelled.borrow() {
            view.outcome.status = Status::Cancelling;
        } else if self.is_queued.load(Ordering::Relaxed) && state.stage == Stage::Queued {
            view.outcome.status = Status::Queued;
        }
        view.elapsed_seconds = Some(seconds_since(self.identity.created_at));
        view.heartbeat_age_seconds = state.last_alive.map(seconds_since);
        view.last_activity = state.last_activity.as_ref().map(Activity::to_string);
        let brief = |event: &Event| Some(format!("{} {}", event.step, event.headline(RECENT_STEP_BYTES)?));
        view.recent_steps = events.iter().rev().filter_map(brief).take(RECENT_STEPS).collect();
        view.recent_steps.reverse();
        view
    }

    /// `None` if they are no longer all in memory.
    pub fn events_after(&self, seen: u64) -> Option<Vec<Event>> {
        let news = self.news.borrow();
        let unseen = usize::try_from(news.event_count.saturating_sub(seen)).ok()?;
        Some(news.events.iter().skip(news.events.len().checked_sub(unseen)?).cloned().collect())
    }

    pub fn files_edited(&self) -> usize {
        let news = self.news.borrow();
        news.edited.len() + news.edited_unnamed
    }
}

async fn wait_for<T>(value: &watch::Sender<T>, holds: impl FnMut(&T) -> bool) {
    // Waiting fails only without a sender, and `value` is one.
    value.subscribe().wait_for(holds).await.ok();
}
