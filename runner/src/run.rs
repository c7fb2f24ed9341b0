//! The steps of a task, in order.

use std::sync::Arc;

use guard::{Locks, Reach};
use protocol::{ConfigDir, Context, OrLog, Result, blocking};
use task::journal::{Entry, FORMAT, Journal};
use task::turns::Seat;
use task::{Capture, Ending, Job, Kind, RunDir, Stage};

use crate::misspellings::{self, Moment};
use crate::project::Project;
use crate::secrets::Secrets;
use crate::stop::Stop;
use crate::supervise::Supervisor;
use crate::turn_taking::TurnTaking;
use crate::work::work;

pub enum Carried {
    Ended {
        ending: Ending,
        capture: Capture,
    },
    /// Nothing has been changed, and the save is still running on another thread.
    StoppedWhileSaving(Ending),
}

pub async fn carry(
    job: Job,
    config_dir: &ConfigDir,
    run: &RunDir,
    journal: Arc<Journal>,
    stop: Arc<Stop>,
) -> Carried {
    protocol::platform::swap_umask(job.caller.umask.unwrap_or(0o022));
    let supervisor = Supervisor::new(run.task_id(), journal, stop);
    tokio::select! {
        carried = take_steps(job, config_dir, run, &supervisor) => carried,
        never = supervisor.beat() => match never {},
    }
}

async fn take_steps(job: Job, config_dir: &ConfigDir, run: &RunDir, supervisor: &Supervisor) -> Carried {
    let journal = &supervisor.journal;
    let untouched = |ending| Carried::Ended { ending, capture: Capture::nothing() };
    if let Err(error) = begin(&job, journal).await {
        return untouched(Ending::Failed(error));
    }
    tokio::select! {
        () = await_start(journal) => {}
        ending = supervisor.stop.requested() => return untouched(ending),
    }
    let (job, seat) = match take_seat(job, config_dir, run, journal).await {
        Ok(seated) => seated,
        Err(error) => return untouched(Ending::Failed(error)),
    };
    let turns = TurnTaking::new(seat.clone(), Arc::clone(journal), Arc::clone(&supervisor.stop));

    let save = async {
        turns.announce().await?;
        turns.begin().await?;
        Project::save(Arc::clone(&job), config_dir.clone(), run.clone(), Arc::clone(journal), seat).await
    };
    let saved = tokio::select! {
        biased;
        ending = supervisor.stop.requested() => Err(Carried::StoppedWhileSaving(ending)),
        saved = save => saved.map_err(|error| untouched(Ending::Failed(error))),
    };
    let carried = match saved {
        Ok(saved) => work_and_capture(&job, config_dir, run, supervisor, saved, &turns).await,
        Err(carried) => carried,
    };
    turns.leave().await.or_log("leave the project");
    if let Carried::StoppedWhileSaving(_) = carried {
        // The turn must last as long as the save, which only our exit ends.
        std::mem::forget(turns);
    }
    carried
}

async fn work_and_capture(
    job: &Arc<Job>,
    config_dir: &ConfigDir,
    run: &RunDir,
    supervisor: &Supervisor,
    (project, reach, secrets): (Project, Reach, Secrets),
    turns: &TurnTaking,
) -> Carried {
    let ending = work(job, config_dir, run, supervisor, &project, (reach, secrets), turns)
        .await
        .unwrap_or_else(Ending::Failed);
    supervisor.end_processes().await;
    supervisor.journal.append(Entry::Stopped(ending.clone()));
    let is_read_only = job.spec.kind == Kind::Investigate;
    let capture = if is_read_only { Capture::nothing() } else { Capture::from(project.capture().await) };
    Carried::Ended { ending, capture }
}

/// Checks the scope against the project as the tasks before this one have left it, and joins those that run there.
async fn take_seat(
    mut job: Job,
    config_dir: &ConfigDir,
    run: &RunDir,
    journal: &Arc<Journal>,
) -> Result<(Arc<Job>, Option<Arc<Seat>>)> {
    let (config_dir, task, journal) = (config_dir.clone(), run.task_id(), Arc::clone(journal));
    blocking(move || {
        let root = &job.spec.workspace_root;
        let scope = job.spec.kind.scope().resolve(root)?;
        if job.parent.is_none() {
            misspellings::notes(&scope, root, Moment::BeforeWork)
                .into_iter()
                .for_each(|note| journal.note(note));
        }
        let seat = (job.spec.kind != Kind::Investigate).then(|| Seat::of_task(&config_dir, root, task));
        let seat = seat.transpose().context("take turns with the project's other tasks")?;
        job.spec.kind.set_scope(scope);
        Ok((Arc::new(job), seat.map(Arc::new)))
    })
    .await
}

/// Writes the journal's first entries.
async fn begin(job: &Job, journal: &Journal) -> Result<()> {
    let (started, boot_id) = blocking(|| {
        process::prevent_idle_sleep();
        Ok((process::own_start_time(), process::boot_id()))
    })
    .await?;
    journal.append(Entry::Begun {
        format: FORMAT,
        runner: std::process::id(),
        started,
        boot_id,
        workspace_root: job.spec.workspace_root.clone(),
        must_change_files: match job.spec.kind {
            Kind::Edit { .. } => true,
            // A check that was only tried has no model, and nor have its reruns.
            Kind::CheckOnly { .. } => !job.spec.model.is_empty(),
            Kind::Investigate => false,
        },
    });
    journal.append(match job.spec.kind {
        Kind::Investigate => Entry::Investigates,
        _ => Entry::Claims(job.territory.clone()),
    });
    for note in &job.notes {
        journal.note(note);
    }
    if job.probe.locks == Locks::Fail {
        journal.note(
            "Read-only paths do not hold in this Codex's sandbox, so the whole project was saved instead.",
        );
    }
    Ok(())
}

async fn await_start(journal: &Journal) {
    let mut written = journal.written();
    while journal.state().stage == Stage::Queued && written.changed().await.is_ok() {}
}
