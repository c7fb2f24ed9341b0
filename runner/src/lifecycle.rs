//! The runner process: reads its order, carries it out, and leaves the result in the journal.

use std::io::Read;
use std::process::ExitCode;
use std::sync::Arc;

use changes::Baseline;
use protocol::{ConfigDir, Context, Result};
use tokio::signal::unix::{SignalKind, signal};

use crate::capture::{Evidence, capture};
use crate::gateway::{Charge, Ledger};
use crate::journal::{Ending, Entry, FORMAT, Journal};
use crate::link::Switchboard;
use crate::session::{Session, save_project};
use crate::stop::Stop;
use crate::supervise::{Supervisor, survivors_note};
use crate::{Job, Order, RunDir, Work, process, verdict};
use guard::Guard;
use guard::explain;

/// How the work ended, what it changed, and the starting point if one was saved.
type Carried = (Ending, Result<Evidence>, Option<Baseline>);

pub fn main() -> ExitCode {
    let run = || {
        let mut order = Vec::new();
        std::io::stdin().read_to_end(&mut order)?;
        // A parse error could quote the key.
        let order =
            serde_json::from_slice(&order).map_err(|_| std::io::Error::other("the order is incomplete"))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(carry_out(order));
        // The result is in the journal, so no blocking thread is worth waiting for.
        runtime.shutdown_background();
        result
    };
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("runner: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn carry_out(Order { task_id, config_dir, work }: Order) -> std::io::Result<()> {
    let run = RunDir::new(&config_dir, task_id);
    let (journal, stop) = (Arc::new(Journal::open(&run)?), Arc::new(Stop::default()));
    let switchboard = Switchboard::on_stdout(&journal, Arc::clone(&stop))?;
    // A logout or shutdown sends SIGTERM, and leaves time to capture.
    let (mut terminate, on_signal) = (signal(SignalKind::terminate())?, Arc::clone(&stop));
    tokio::spawn(async move { terminate.recv().await.map(|()| on_signal.request(Ending::Interrupted)) });

    let (ending, evidence, baseline) = match work {
        Work::Run(job) => {
            journal.append(Entry::Begun {
                format: FORMAT,
                runner: std::process::id(),
                started: process::own_start_time(),
                boot_id: process::boot_id(),
                workspace_root: job.spec.workspace_root.clone(),
            });
            process::prevent_idle_sleep();
            protocol::platform::swap_umask(job.caller.umask.unwrap_or(0o022));
            let supervisor = Supervisor::new(task_id, Arc::clone(&journal), stop);
            tokio::select! {
                carried = run_job(Arc::from(job), &config_dir, &run, &supervisor) => carried,
                never = supervisor.beat() => match never {},
            }
        }
        Work::Recover | Work::RecoverLate => recover(&config_dir, &run, &journal, &work),
    };
    let finish = verdict::judge(&journal.state(), ending, evidence);
    let captured = finish.captured;
    journal.append(Entry::Finished(Box::new(finish)));
    if baseline.is_none() && matches!(journal.state().ending, Some(Ending::Cancelled | Ending::Interrupted)) {
        // A cancelled save may still be writing to the project's cache. Leave it to our exit to tell
        // the daemon that the task has ended, so that the next task cannot meet that save.
        run.remove_leftovers();
        std::process::exit(0);
    }
    switchboard.close().await;
    run.remove_leftovers();
    // Until the result is safely on disk, a later runner may need the starting point again.
    match baseline.filter(|_| captured && journal.sync().is_ok()) {
        Some(baseline) => baseline.release().map_err(std::io::Error::other),
        None => Ok(()),
    }
}

async fn run_job(job: Arc<Job>, config_dir: &ConfigDir, run: &RunDir, supervisor: &Supervisor) -> Carried {
    job.notes.iter().for_each(|note| supervisor.journal.note(note));
    supervisor.journal.phase("saving the project");
    let saving = blocking({
        let (job, config_dir, run) = (Arc::clone(&job), config_dir.clone(), run.clone());
        move || save_project(&job, &config_dir, &run)
    });
    let (mut guard, baseline) = tokio::select! {
        saved = saving => match saved.flatten() {
            Ok(saved) => saved,
            Err(error) => return (Ending::Failed(error), Ok(Evidence::default()), None),
        },
        ending = supervisor.stop.requested() => return (ending, Ok(Evidence::default()), None),
    };
    let ending = match Session::open(&job, config_dir, run, supervisor, &mut guard).await {
        Ok(session) => session.carry(config_dir).await.unwrap_or_else(Ending::Failed),
        Err(error) => Ending::Failed(error),
    };
    supervisor.end_processes();
    match blocking(move || (capture(&guard, &baseline, None), baseline)).await {
        Ok((evidence, baseline)) => (ending, evidence, Some(baseline)),
        Err(error) => (ending, Err(error), None),
    }
}

/// Finishes for a runner that died, or that could not capture.
fn recover(config_dir: &ConfigDir, run: &RunDir, journal: &Journal, work: &Work) -> Carried {
    journal.append(Entry::Recovering { runner: std::process::id() });
    let state = journal.state().clone();
    let survivors = state.end_processes(run);
    if !survivors.is_empty() {
        journal.note(survivors_note(&survivors));
    }
    if let Some(cost_usd) = state.unsettled_usd {
        journal.append(Entry::Charged(Charge::Estimated { cost_usd }));
        let _ = Ledger::of(config_dir).charge(cost_usd);
    }
    let ending = state.ending.unwrap_or(Ending::Interrupted);
    let last_alive = state.last_alive.unwrap_or_default();
    let trusted_until = matches!(work, Work::RecoverLate).then_some(last_alive);
    let reopen = || {
        // The subagent starts only once both are on disk, so without them nothing has changed.
        let Some(guard) = run.guard().exists().then(|| Guard::load(&run.guard())).transpose()? else {
            return Ok(None);
        };
        Ok(Baseline::open(guard.root(), run.path()).map_err(explain)?.map(|baseline| (guard, baseline)))
    };
    match reopen() {
        Ok(Some((guard, baseline))) => (ending, capture(&guard, &baseline, trusted_until), Some(baseline)),
        Ok(None) => (ending, Ok(Evidence::default()), None),
        Err(error) => (ending, Err(error), None),
    }
}

/// Keeps the heartbeat and the socket going while `work` blocks.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("track the project's files")
}
