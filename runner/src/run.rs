//! The steps of a task, in order.

use std::sync::Arc;
use std::time::Duration;

use gateway::{Gateway, Ledger, Observer, Provider, Report};
use guard::Locks;
use protocol::{Activity, ConfigDir, OrLog, Result, blocking};
use task::journal::{Entry, FORMAT, Journal, read_state};
use task::{Capture, Ending, Job, Kind, RunDir, Stage, process};
use timeline::Timeline;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::check::{self, Checked};
use crate::project::Project;
use crate::prompt;
use crate::sandbox::Sandbox;
use crate::stop::Stop;
use crate::subagent::Subagent;
use crate::supervise::Supervisor;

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
        must_change_files: matches!(job.spec.kind, Kind::Edit { .. }),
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

/// Sets up the gateway and the sandbox, and has the work done in them.
async fn work(
    job: &Arc<Job>,
    config_dir: &ConfigDir,
    run: &RunDir,
    supervisor: &Supervisor,
    project: &Project,
) -> Result<Ending> {
    let (observer, broken_stream) = observe_gateway(supervisor);
    let (base_url, key) = (job.base_url.clone(), job.key.clone());
    let provider = blocking(move || Provider::new(&base_url, key)).await?;
    let stall = Duration::from_secs(job.stall_seconds);
    let (gateway, edges) =
        Gateway::start(provider, job.budget, Ledger::of(config_dir), stall, observer).await?;

    let (sandbox, thread) = open_sandbox(job, config_dir, run, gateway.url()).await?;
    if let Some(thread) = thread {
        supervisor.journal.append(Entry::Thread(thread));
    }
    project
        .with(|timeline| {
            timeline.guard().put_up_scaffolding();
            Ok(())
        })
        .await?;

    let mut subagent = Subagent {
        job,
        run,
        supervisor,
        project,
        sandbox: &sandbox,
        token: gateway.token(),
        edges,
        broken_stream,
        deadline: Instant::now() + Duration::from_secs(job.spec.timeout_seconds),
    };
    let ending = edit_and_check(&mut subagent).await;
    gateway.close().await;
    ending
}

/// Creates the sandbox. For a follow-up, also returns the parent's conversation if it can be resumed.
async fn open_sandbox(
    job: &Arc<Job>,
    config_dir: &ConfigDir,
    run: &RunDir,
    gateway_url: &str,
) -> Result<(Arc<Sandbox>, Option<String>)> {
    let (job, config_dir, run) = (Arc::clone(job), config_dir.clone(), run.clone());
    let gateway_url = gateway_url.to_owned();
    blocking(move || {
        let sandbox = Sandbox::create(&job, &config_dir, &run, gateway_url)?;
        let thread = job.parent.as_ref().and_then(|parent| {
            let earlier = RunDir::new(&config_dir, parent.task_id);
            let thread = read_state(&earlier).thread?;
            sandbox
                .home
                .inherit_conversations(&earlier.codex_home())
                .or_log("copy the earlier conversation")?;
            Some(thread)
        });
        Ok((Arc::new(sandbox), thread))
    })
    .await
}

/// The subagent's turn, the check, and as many repair rounds as are needed and allowed.
async fn edit_and_check(subagent: &mut Subagent<'_>) -> Result<Ending> {
    let Subagent { job, supervisor, project, sandbox, .. } = *subagent;
    let journal = &supervisor.journal;
    let opened = Arc::clone(job);
    let opening = blocking(move || Ok(prompt::opening(&opened.spec, opened.parent.as_ref()))).await?;

    let mut ending = Ending::Completed;
    if job.spec.kind.calls_a_model() {
        let feedback = job.parent.as_ref().map(|parent| prompt::follow_up(&job.spec, parent));
        ending = subagent.converse(feedback.as_deref(), &opening).await?;
    }
    let Some(argv) = job.spec.kind.test_command() else { return Ok(ending) };

    let mut rounds_left = job.spec.kind.repair_rounds();
    while ending == Ending::Completed {
        project.begin_idle().await?;
        project.with(Timeline::find_new_credentials).await?;
        let began = Instant::now();
        let checked = check::run(argv, job.verify_timeout_seconds, supervisor, project, sandbox).await?;
        subagent.deadline += began.elapsed();
        let (verification, repairable) = match checked {
            Checked::Done { verification, repairable } => (verification, repairable),
            Checked::Stopped(ending) => return Ok(ending),
        };
        let exit_code = verification.exit_code;
        journal.append(Entry::Checked(verification));
        let Some(output) = repairable.filter(|_| rounds_left > 0) else { break };

        rounds_left -= 1;
        journal.append(Entry::RepairRound);
        project.begin_idle().await?;
        project.with(Timeline::find_new_credentials).await?;
        let repair = prompt::repair(exit_code, &output);
        ending = subagent.converse(Some(&repair), &format!("{opening}{repair}")).await?;
    }
    Ok(ending)
}

/// Turns the gateway's reports into journal entries. The receiver holds why the last stream broke, if it did.
fn observe_gateway(supervisor: &Supervisor) -> (Observer, watch::Receiver<Option<String>>) {
    let journal = Arc::clone(&supervisor.journal);
    let stop = Arc::clone(&supervisor.stop);
    let (broken, broken_stream) = watch::channel(None);
    let observer = move |report| match report {
        Report::Requested { estimate_usd } => {
            broken.send_replace(None);
            journal.append(Entry::Requested { estimate_usd });
        }
        Report::Charged(charge) => journal.append(Entry::Charged(charge)),
        Report::Waiting(why) => journal.append(Entry::Activity(Activity::Phase(why))),
        Report::Broken(cause) => {
            broken.send_replace(Some(cause));
        }
        Report::ConversationRejected => journal.append(Entry::ConversationRejected),
        Report::Fatal(error) => stop.request(Ending::Failed(error)),
    };
    (Arc::new(observer), broken_stream)
}
