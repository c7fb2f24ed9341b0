//! The steps of a task, in order.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use gateway::{Gateway, Ledger, Observer, Provider, Report};
use guard::{Locks, Reach};
use protocol::text::tail;
use protocol::{Activity, CheckStatus, ConfigDir, Context, OrLog, Result, blocking};
use redact::Conversation;
use task::journal::{Entry, FORMAT, Journal, read_state};
use task::{Capture, Ending, Job, Kind, RunDir, Stage, process};
use timeline::Timeline;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::check::{self, Checked};
use crate::project::Project;
use crate::sandbox::{self, Sandbox};
use crate::secrets::Secrets;
use crate::stop::Stop;
use crate::subagent::Subagent;
use crate::supervise::Supervisor;
use crate::{out_of_reach, prompt};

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
    if let Some(thread) = inherit_conversation(job, config_dir, run).await? {
        supervisor.journal.append(Entry::Thread(thread));
    }
    let (reach, secrets) = look_around(job, config_dir, project).await?;

    let (observer, broken_stream) = observe_gateway(supervisor);
    let (base_url, key) = (job.base_url.clone(), job.key.clone());
    let (redactor, redactions) = (Arc::clone(&secrets.redactor), run.redactions());
    let (provider, conversation) = blocking(move || {
        Ok((
            Provider::new(&base_url, key)?,
            Conversation::open(redactor, redactions).context("read the conversation")?,
        ))
    })
    .await?;
    let stall = Duration::from_secs(job.stall_seconds);
    let (gateway, edges) =
        Gateway::start(provider, job.budget, Ledger::of(config_dir), stall, conversation, observer).await?;

    let (sandboxed, run_dir, gateway_url) = (Arc::clone(job), run.clone(), gateway.url().to_owned());
    let create = project.with(move |timeline| {
        let sandbox = Sandbox::create(&sandboxed, &run_dir, reach, gateway_url)?;
        timeline.guard().put_up_scaffolding();
        Ok(Arc::new(sandbox))
    });
    let sandbox = create.await?;

    let mut subagent = Subagent {
        job,
        run,
        supervisor,
        project,
        sandbox: &sandbox,
        secrets: &secrets,
        out_of_reach: BTreeSet::new(),
        token: gateway.token(),
        edges,
        broken_stream,
        deadline: Instant::now() + Duration::from_secs(job.spec.timeout_seconds),
    };
    let ending = edit_and_check(&mut subagent).await;
    let check_says_more = supervisor
        .journal
        .state()
        .verification
        .as_ref()
        .is_some_and(|check| check.status == CheckStatus::Passed || check.fix.is_some());
    if let Some(advice) =
        out_of_reach::advice(&subagent.out_of_reach, &job.spec.workspace_root).filter(|_| !check_says_more)
    {
        supervisor.journal.note(secrets.redactor.mask(&advice));
    }
    gateway.close().await;
    ending
}

/// For a follow-up, copies the parent's conversation and returns its id, if it can be resumed.
async fn inherit_conversation(job: &Job, config_dir: &ConfigDir, run: &RunDir) -> Result<Option<String>> {
    let Some(parent) = &job.parent else { return Ok(None) };
    let (earlier, home) = (RunDir::new(config_dir, parent.task_id), run.codex_home());
    blocking(move || {
        let copy = |_: &String| {
            codex::inherit_conversations(&earlier.codex_home(), &home)
                .or_log("copy the earlier conversation")
                .is_some()
        };
        Ok(read_state(&earlier).thread.filter(copy))
    })
    .await
}

/// Finds what the task can read outside its project, and the secrets in all that it can read.
async fn look_around(job: &Arc<Job>, config_dir: &ConfigDir, project: &Project) -> Result<(Reach, Secrets)> {
    let (job, config_dir, scanned_at) = (Arc::clone(job), config_dir.clone(), project.scanned_at);
    let look = project.with(move |timeline| {
        let reach = sandbox::find_reach(&job, &config_dir, timeline.guard());
        let secrets = Secrets::find(&job, &config_dir, timeline.guard(), &reach, scanned_at)?;
        Ok((reach, secrets))
    });
    look.await
}

/// The subagent's turn, the check, and as many repair rounds as are needed and allowed.
async fn edit_and_check(subagent: &mut Subagent<'_>) -> Result<Ending> {
    let Subagent { job, supervisor, project, sandbox, secrets, .. } = *subagent;
    let journal = &supervisor.journal;
    let opened = Arc::clone(job);
    let opening = blocking(move || {
        Ok(prompt::opening(&opened.spec, opened.parent.as_ref(), &opened.allowances.hidden))
    })
    .await?;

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
        let checked =
            check::run(argv, job.verify_timeout_seconds, supervisor, project, sandbox, secrets).await?;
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
        project.with(Timeline::find_new_credentials).await?;
        let repair =
            prompt::repair(exit_code, &tail(&secrets.redactor.redact(&output), check::SUBAGENT_BYTES));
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
        Report::Withheld { secrets } if secrets == journal.state().secrets_withheld => {}
        Report::Withheld { secrets } => journal.append(Entry::Withheld(secrets)),
        Report::Waiting(why) => journal.append(Entry::Activity(Activity::Phase(why))),
        Report::Broken(cause) => {
            broken.send_replace(Some(cause));
        }
        Report::ConversationRejected => journal.append(Entry::ConversationRejected),
        Report::Fatal(error) => stop.request(Ending::Failed(error)),
    };
    (Arc::new(observer), broken_stream)
}
