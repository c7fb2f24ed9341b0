//! The work of a task, between saving the project and capturing its changes.

use std::sync::Arc;
use std::time::Duration;

use codex::{Isolation, NO_GATEWAY};
use gateway::{Gateway, Ledger, Provider, Rewriter, Shells};
use guard::Reach;
use protocol::{CheckStatus, ConfigDir, Context, OrLog, Result, TaskId, blocking};
use task::journal::{Entry, read_state};
use task::{Ending, Job, ModelAccess, RunDir, Spec, Unfinished};
use timeline::Timeline;

use crate::check::{Checked, Checker};
use crate::misspellings::{self, Moment};
use crate::parts::Parts;
use crate::project::Project;
use crate::sandbox::Sandbox;
use crate::secrets::Secrets;
use crate::supervise::Supervisor;
use crate::turn::{FromGateway, Line, Subagent};
use crate::turn_taking::{TurnTaking, with_clock_stopped};
use crate::{citations, conversation, out_of_reach, prompt};

pub async fn work(
    job: &Arc<Job>,
    config_dir: &ConfigDir,
    run: &RunDir,
    supervisor: &Supervisor,
    project: &Project,
    (reach, secrets): (Reach, Secrets),
    turns: &TurnTaking,
) -> Result<Ending> {
    let journal = &supervisor.journal;
    let parent = job.parent.as_ref().map(|parent| RunDir::new(config_dir, parent.task_id));
    if let Some(parent) = &job.parent
        && let Some(thread) = inherit_conversation(config_dir, parent.chain.clone(), run).await?
    {
        journal.append(Entry::Thread(thread));
    }
    let redactor = Arc::clone(&secrets.redactor);
    journal.mask_with(move |text| redactor.mask(text));

    let heard = FromGateway::default();
    let mut gateway = None;
    if let Some(access) = job.model_access.clone() {
        let observer = heard.observer(supervisor, Arc::clone(&secrets.redactor));
        let (budget, stall) = (access.budget, Duration::from_secs(job.stall_seconds));
        let (provider, rewriter) = connect(access, job.probe.isolation, run, &secrets).await?;
        gateway =
            Some(Gateway::start(provider, budget, Ledger::of(config_dir), stall, rewriter, observer).await?);
    }
    let gateway_url = gateway.as_ref().map_or(NO_GATEWAY, |(gateway, _)| gateway.url());
    let sandbox = open_sandbox(job, run, project, reach, gateway_url).await?;
    let parts = Parts { job, run, supervisor, journal, project, sandbox: &sandbox, secrets: &secrets, turns };
    let mut checker = None;
    if let Some(argv) = job.spec.kind.test_command() {
        checker = Some(Checker::new(parts, argv, parent).await?);
    }

    let ending = match (gateway, &checker) {
        (Some((gateway, edges)), _) => {
            let mut subagent =
                Subagent::new(parts, checker.as_ref(), Line { token: gateway.token(), edges, heard });
            let ending = edit_and_check(parts, &mut subagent, checker.as_ref()).await;
            journal.append(Entry::ClosedToFeedback);
            note_what_was_out_of_reach(parts, &subagent);
            drop(subagent);
            gateway.close().await;
            ending?
        }
        (None, Some(checker)) => match checker.run_after_turn().await? {
            Checked::Done(_) => Ending::Completed,
            Checked::Stopped(ending) => ending,
        },
        (None, None) => Ending::Completed,
    };
    if let Some(checker) = checker.filter(|_| ending == Ending::Completed) {
        checker.keep_for_follow_up().await;
    }
    if ending == Ending::Completed {
        check_paths(parts).await?;
    }
    Ok(ending)
}

/// Checks an answer's citations, and the spelling of the allowed paths that the subagent has had no use for.
async fn check_paths(parts: Parts<'_>) -> Result<()> {
    let (job, journal) = (Arc::clone(parts.job), Arc::clone(parts.journal));
    blocking(move || {
        let Spec { workspace_root: root, kind, .. } = &job.spec;
        let (answer, has_worked) = {
            let state = journal.state();
            (state.summary.clone().filter(|_| state.is_investigation), state.checkpoints_with_work > 0)
        };
        if let Some(answer) = answer {
            journal.append(Entry::BadCitations(citations::bad_in(&answer, root, &job.allowances.hidden)));
        } else if !has_worked && job.parent.is_none() {
            misspellings::notes(kind.scope(), root, Moment::AfterWork)
                .into_iter()
                .for_each(|note| journal.note(note));
        }
        Ok(())
    })
    .await
}

/// The subagent's turn, the check, and as many repair rounds as are needed and allowed.
async fn edit_and_check(
    parts: Parts<'_>,
    subagent: &mut Subagent<'_>,
    checker: Option<&Checker<'_>>,
) -> Result<Ending> {
    let Parts { job, journal, project, .. } = parts;
    let (opened, run, sandbox) = (Arc::clone(job), parts.run.clone(), Arc::clone(parts.sandbox));
    let write =
        move |timeline: &mut Timeline| Ok(prompt::first(&opened, &run, timeline.guard(), &sandbox.reach));
    let prompt::First { opening, follow_up } = project.with(write).await?;
    let mut ending = subagent.converse(follow_up.as_deref(), &opening).await?;
    let Some(checker) = checker else { return Ok(ending) };

    let mut rounds_left = job.spec.kind.repair_rounds();
    while ending == Ending::Completed {
        let report = match with_clock_stopped(&subagent.deadline, checker.run_after_turn()).await? {
            Checked::Done(report) => report,
            Checked::Stopped(ending) => return Ok(ending),
        };
        if journal.state().has_message_for_subagent() {
            ending = subagent.converse(Some(""), &opening).await?;
            continue;
        }
        // A repair round cannot bring what the subagent says that it lacks.
        let lacks_something = matches!(journal.state().unfinished, Some(Unfinished::Needs(_)));
        if report.status != CheckStatus::Failed || rounds_left == 0 || lacks_something {
            break;
        }

        rounds_left -= 1;
        journal.append(Entry::RepairRound);
        project.with(Timeline::find_new_credentials).await?;
        let repair = checker.repair_prompt(&report);
        ending = subagent.converse(Some(&repair), &format!("{opening}{repair}")).await?;
    }
    Ok(ending)
}

fn note_what_was_out_of_reach(parts: Parts, subagent: &Subagent) {
    let verification = parts.journal.state().verification.clone();
    let check_says_more =
        verification.is_some_and(|check| check.status == CheckStatus::Passed || check.fix.is_some());
    if let Some(advice) = out_of_reach::advice(&subagent.out_of_reach, &parts.job.spec.workspace_root)
        .filter(|_| !check_says_more)
    {
        parts.journal.note(parts.secrets.redactor.mask(&advice));
    }
}

/// Takes over the chain's conversation and returns its id, if it can be resumed. A task that ended at once never had it.
async fn inherit_conversation(
    config_dir: &ConfigDir,
    chain: Vec<TaskId>,
    run: &RunDir,
) -> Result<Option<String>> {
    let (config_dir, run) = (config_dir.clone(), run.clone());
    blocking(move || {
        let newest_first = chain.iter().rev().map(|task| RunDir::new(&config_dir, *task));
        let mut states = newest_first.map(|task| (read_state(&task), task));
        let latest = states.find(|(state, _)| state.thread.is_some() || state.spending.requests > 0);
        let latest = latest.and_then(|(state, task)| Some((state.thread?, task)));
        Ok(latest.and_then(|(thread, task)| {
            conversation::inherit(&config_dir, &task, &run)
                .or_log("inherit the conversation")
                .map(|()| thread)
        }))
    })
    .await
}

async fn connect(
    access: ModelAccess,
    isolation: Isolation,
    run: &RunDir,
    secrets: &Secrets,
) -> Result<(Provider, Rewriter)> {
    let shells = if isolation == Isolation::PerTurn { Shells::OnlyTheLoginShell } else { Shells::Any };
    let (redactor, conversations) = (Arc::clone(&secrets.redactor), run.conversations());
    blocking(move || {
        let rewriter = Rewriter::open(redactor, &conversations, access.model.patch_tool, shells)
            .context("read the conversation")?;
        Ok((Provider::new(&access.base_url, access.key)?, rewriter))
    })
    .await
}

async fn open_sandbox(
    job: &Arc<Job>,
    run: &RunDir,
    project: &Project,
    reach: Reach,
    gateway_url: &str,
) -> Result<Arc<Sandbox>> {
    let (job, run, gateway_url) = (Arc::clone(job), run.clone(), gateway_url.to_owned());
    let create = project.with(move |timeline| {
        let sandbox = Sandbox::create(&job, &run, timeline.guard(), reach, gateway_url)?;
        timeline.guard().put_up_scaffolding();
        Ok(Arc::new(sandbox))
    });
    create.await
}
