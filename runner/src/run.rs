//! The steps of a task, in order.

use std::sync::Arc;

use guard::Locks;
use protocol::{ConfigDir, Result, blocking};
use task::journal::{Entry, FORMAT, Journal};
use task::{Capture, Ending, Job, Kind, RunDir, Stage, process};

use crate::project::Project;
use crate::stop::Stop;
use crate::supervise::Supervisor;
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
    let job = Arc::new(job);
    let supervisor = Supervisor::new(run.task_id(), journal, stop);
    tokio::select! {
        carried = take_steps(&job, config_dir, run, &supervisor) => carried,
        never = supervisor.beat() => match never {},
    }
}

async fn take_steps(
    job: &Arc<Job>,
    config_dir: &ConfigDir,
    run: &RunDir,
    supervisor: &Supervisor,
) -> Carried {
    let journal = &supervisor.journal;
    let untouched = |ending| Carried::Ended { ending, capture: Capture::nothing() };
    if let Err(error) = begin(job, journal).await {
        return untouched(Ending::Failed(error));
    }
    tokio::select! {
        () = await_start(journal) => {}
        ending = supervisor.stop.requested() => return untouched(ending),
    }

    let project = tokio::select! {
        saved = Project::save(Arc::clone(job), config_dir.clone(), run.clone(), Arc::clone(journal)) => match saved {
            Ok(project) => project,
            Err(error) => return untouched(Ending::Failed(error)),
        },
        ending = supervisor.stop.requested() => return Carried::StoppedWhileSaving(ending),
    };

    let ending = work(job, config_dir, run, supervisor, &project).await.unwrap_or_else(Ending::Failed);
    supervisor.end_processes().await;
    journal.append(Entry::Stopped(ending.clone()));

    Carried::Ended { ending, capture: Capture::from(project.capture().await) }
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
            Kind::CheckOnly { .. } => job.parent.is_some(),
            Kind::Investigate => false,
        },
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
