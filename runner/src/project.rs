//! The task's project and its timeline. Everything that touches its files runs on a thread that may block.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use changes::{Record, shown};
use guard::{Guard, HiddenFiles, Reach, Terms, explain};
use protocol::{Activity, ConfigDir, ErrorCode, Result, blocking, lists};
use task::journal::{Entry, Journal};
use task::turns::Seat;
use task::{Evidence, Job, Kind, RunDir};
use timeline::{Call, Closed, Finished, Occasion, Places, Start, Timeline};

use crate::secrets::Secrets;
use crate::{evidence, sandbox};

/// How many of a step's changed paths its journal entry names.
const MAX_JOURNALED_PATHS: usize = 50;

pub struct Project {
    /// `None` once the changes are captured.
    timeline: Arc<Mutex<Option<Timeline>>>,
    journal: Arc<Journal>,
    seat: Option<Arc<Seat>>,
}

pub fn places(root: &std::path::Path, run: &RunDir) -> Places {
    Places { root: root.to_owned(), record_dir: run.path().to_owned(), guard_file: run.guard() }
}

impl Project {
    /// Classifies the project and saves what the subagent could change. It writes nothing there.
    /// Also finds what the task can read outside the project, and the secrets in all that it can read.
    pub async fn save(
        job: Arc<Job>,
        config_dir: ConfigDir,
        run: RunDir,
        journal: Arc<Journal>,
        seat: Option<Arc<Seat>>,
    ) -> Result<(Self, Reach, Secrets)> {
        blocking(move || {
            let root = &job.spec.workspace_root;
            let mut earlier = Vec::new();
            for task in job.parent.iter().flat_map(|parent| &parent.chain) {
                earlier.extend(Record::open(&config_dir.run(*task)).map_err(explain)?);
            }
            // An investigation saves no content, and must leave the project's cache to the tasks beside it.
            let is_read_only = job.spec.kind == Kind::Investigate;
            let cache_dir = if is_read_only {
                run.codex_home().join("cache")
            } else {
                task::content_cache(&config_dir, root)
            };
            let start = Start {
                terms: Terms {
                    scope: job.spec.kind.scope(),
                    locks: job.probe.locks,
                    caller: &job.caller,
                    hidden: &job.allowances.hidden,
                    is_read_only,
                },
                cache_dir: &cache_dir,
                earlier: &earlier,
                hidden_files: hidden_by_earlier(&job, &config_dir)?,
            };
            let look_around = |guard: &Guard| -> Result<_> {
                let reach = sandbox::find_reach(&job, &config_dir, &run, guard)?;
                Secrets::find(&job, &config_dir, guard, &reach).map(|secrets| (reach, secrets))
            };
            let (timeline, around) = Timeline::start(places(root, &run), &start, look_around)?;
            let (reach, secrets) = around?;
            if !timeline.inherited().is_empty() {
                journal.append(Entry::ChainHasChanges);
                if let Some(parent) = job.parent.as_ref().filter(|_| !job.spec.kind.calls_a_model()) {
                    let (mut faults, standing) =
                        (parent.faults.clone(), timeline.inherited().iter().map(|path| shown(path)));
                    let standing: HashSet<String> = standing.collect();
                    faults.out_of_scope.retain(|path| standing.contains(path));
                    journal.append(Entry::StandingFaults(faults));
                }
            }
            Ok((Self { timeline: Arc::new(Mutex::new(Some(timeline))), journal, seat }, reach, secrets))
        })
        .await
    }

    /// Work that is given up halfway still runs to its end, before any later work begins.
    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Timeline) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let timeline = Arc::clone(&self.timeline);
        blocking(move || {
            work(timeline.lock().unwrap_or_else(PoisonError::into_inner).as_mut().ok_or_else(captured)?)
        })
        .await
    }

    /// Takes the checkpoint before a reply's calls run. `actions` say what they are, for the journal.
    pub async fn begin_calls(&self, calls: Vec<Call>, actions: Vec<String>) -> Result<()> {
        self.begin_step(move |timeline| timeline.begin_calls(&calls), actions).await
    }

    pub async fn begin_check(&self, occasion: Occasion, command: &str) -> Result<()> {
        let begin = move |timeline: &mut Timeline| timeline.begin_check(occasion);
        let phase = match occasion {
            Occasion::BeforeWork => "running the check before the work",
            Occasion::Asked | Occasion::AskedBesideOthers => "running the check for the subagent",
            Occasion::AfterTurn => {
                self.journal.append(Entry::CheckBegan(command.to_owned()));
                return self.begin_step(begin, vec![format!("{}{command}", task::transcript::CHECK)]).await;
            }
        };
        self.journal.append(Entry::CheckIs(command.to_owned()));
        self.journal.append(Entry::Activity(Activity::Phase(phase.into())));
        self.close_window(begin).await
    }

    pub async fn end_check(&self) -> Result<()> {
        self.close_window(Timeline::end_check).await
    }

    /// Takes the checkpoint after a step, once none of its processes is left.
    pub async fn begin_idle(&self) -> Result<()> {
        self.close_window(Timeline::begin_idle).await
    }

    /// Takes a checkpoint as the model starts to think while a command is still alive.
    pub async fn leave_running(&self, scripts: Vec<String>) -> Result<()> {
        self.close_window(move |timeline| timeline.leave_running(&scripts)).await
    }

    /// Notes a look at the commands that were left running: its time if they were still alive, a time in which they
    /// may have written, and whether that was their end.
    pub async fn note_look(
        &self,
        seen_alive: Option<SystemTime>,
        busy: Option<Range<SystemTime>>,
        has_ended: bool,
    ) -> Result<()> {
        self.with(move |timeline| {
            let Some(commands) = timeline.left_running_mut() else { return Ok(()) };
            commands.last_seen_alive = seen_alive;
            if let Some(time) = busy {
                commands.note_busy(time);
                commands.has_ended = has_ended;
            }
            Ok(())
        })
        .await
    }

    /// For a turn that the gateway did not see.
    pub async fn assume_command(&self) -> Result<()> {
        self.with(|timeline| {
            timeline.assume_command();
            Ok(())
        })
        .await
    }

    async fn close_window(
        &self,
        close: impl FnOnce(&mut Timeline) -> Result<Closed> + Send + 'static,
    ) -> Result<()> {
        let (journal, seat) = (Arc::clone(&self.journal), self.seat.clone());
        self.with(move |timeline| {
            allow_for_siblings(timeline, seat.as_deref());
            close(timeline).map(|closed| note_changes(&journal, &closed))
        })
        .await
    }

    async fn begin_step(
        &self,
        begin: impl FnOnce(&mut Timeline) -> Result<Closed> + Send + 'static,
        actions: Vec<String>,
    ) -> Result<()> {
        let (journal, seat) = (Arc::clone(&self.journal), self.seat.clone());
        self.with(move |timeline| {
            allow_for_siblings(timeline, seat.as_deref());
            note_changes(&journal, &begin(timeline)?);
            journal.append(Entry::Step { number: timeline.step().0, actions });
            Ok(())
        })
        .await
    }

    /// Takes the last checkpoints and writes the record. No process of the task may be alive.
    pub async fn capture(self) -> Result<Evidence> {
        blocking(move || {
            let timeline = self.timeline.lock().unwrap_or_else(PoisonError::into_inner).take();
            capture(timeline.ok_or_else(captured)?, &self.journal, self.seat.as_deref())
        })
        .await
    }
}

/// What the latest task of the chain to have planned its sandbox has hidden.
fn hidden_by_earlier(job: &Job, config_dir: &ConfigDir) -> Result<HiddenFiles> {
    for task in job.parent.iter().flat_map(|parent| parent.chain.iter().rev()) {
        if let Some(files) = HiddenFiles::load(&RunDir::new(config_dir, *task).guard())? {
            return Ok(files);
        }
    }
    Ok(HiddenFiles::default())
}

/// This blocks.
pub fn capture(mut timeline: Timeline, journal: &Journal, seat: Option<&Seat>) -> Result<Evidence> {
    allow_for_siblings(&mut timeline, seat);
    if seat.is_some_and(|seat| !seat.siblings().is_empty()) {
        timeline.guard_mut().note_siblings();
    }
    let Finished { guard, record, closed, checked_project } = timeline.finish()?;
    note_changes(journal, &closed);
    if let Some(fingerprint) = checked_project {
        journal.append(Entry::ProjectIsAsChecked(fingerprint));
    }
    let state = journal.state().clone();
    Ok(evidence::of(&record, guard.classification(), &state))
}

fn allow_for_siblings(timeline: &mut Timeline, seat: Option<&Seat>) {
    if let Some(seat) = seat {
        timeline.allow_for_siblings(|since| seat.written_since(since));
    }
}

fn note_changes(journal: &Journal, closed: &Closed) {
    if !closed.changed.is_empty() {
        let all: Vec<String> = closed.changed.iter().map(|path| shown(path)).collect();
        let paths =
            lists::collapse(&all).into_iter().take(MAX_JOURNALED_PATHS).map(|(path, _)| path).collect();
        journal.append(Entry::Changed { step: closed.step.0, paths, count: all.len() });
    }
}

fn captured() -> protocol::Error {
    ErrorCode::InternalError.with("The task's changes have been captured already.")
}
