//! Carries one task: saves the project, runs the subagent through the gateway, runs the check, and
//! captures the changes. It needs no daemon to finish, and never writes the database.

mod check;
mod citations;
mod conversation;
mod evidence;
mod link_server;
mod misspellings;
mod out_of_reach;
mod parts;
mod project;
mod prompt;
mod recover;
mod review;
mod run;
mod sandbox;
mod scratch;
mod secrets;
mod stop;
mod supervise;
mod tool_homes;
mod turn;
mod turn_taking;
mod work;

use std::io::{self, Read};
use std::process::ExitCode;
use std::sync::Arc;

use protocol::{OrLog, blocking};
use task::journal::{Entry, Journal};
use task::{Capture, Ending, Order, RunDir, WakeUp, Work, verdict};
use tokio::signal::unix::{SignalKind, signal};

use crate::link_server::LinkServer;
use crate::recover::Death;
use crate::run::Carried;
use crate::stop::Stop;

/// Reads an order from stdin, carries it out, and leaves the result in the task's journal.
pub fn main() -> ExitCode {
    // The daemon has pointed stderr at the task's log.
    tracing_subscriber::fmt()
        // On a full disk, saying that the log cannot be written would panic.
        .log_internal_errors(false)
        .with_target(false)
        .with_writer(io::stderr)
        .with_max_level(tracing::Level::INFO)
        .init();
    match serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn serve() -> io::Result<()> {
    let mut json = Vec::new();
    io::stdin().read_to_end(&mut json)?;
    // A parse error could quote the key.
    let order: Order =
        serde_json::from_slice(&json).map_err(|_| io::Error::other("the order is incomplete"))?;
    drop(json);
    let run = RunDir::new(&order.config_dir, order.task_id);
    let journal = Arc::new(Journal::open(&run)?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(carry_out(order, run, journal));
    // The result is in the journal, so no blocking thread is worth waiting for.
    runtime.shutdown_background();
    result
}

async fn carry_out(order: Order, run: RunDir, journal: Arc<Journal>) -> io::Result<()> {
    let stop = Arc::new(Stop::default());
    let link = LinkServer::on_stdout(Arc::clone(&journal), Arc::clone(&stop))?;
    interrupt_on_sigterm(Arc::clone(&stop))?;

    let config_dir = &order.config_dir;
    let carried = match order.work {
        Work::Run(job) => run::carry(*job, config_dir, &run, Arc::clone(&journal), stop).await,
        Work::Recover => recover::capture(config_dir, &run, &journal, Death::Seen).await,
        Work::RecoverLate => {
            recover::capture(config_dir, &run, &journal, Death::Unseen { moved_to: None }).await
        }
        Work::RecoverMoved(root) => {
            recover::capture(config_dir, &run, &journal, Death::Unseen { moved_to: Some(root) }).await
        }
    };
    let (ending, capture) = match carried {
        Carried::Ended { ending, capture } => (ending, capture),
        Carried::StoppedWhileSaving(ending) => {
            journal.append(Entry::Ended { ending, capture: Capture::nothing() });
            journal.flush().await;
            // The save is still writing to the project's cache. Our exit ends it and closes the link
            // in one go, so that the next task cannot meet it.
            clean_up(run, true).await;
            std::process::exit(0);
        }
    };
    let is_captured = matches!(capture, Capture::Done(_));
    journal.append(Entry::Ended { ending, capture });
    journal.flush().await;
    link.close().await;
    // Until the result is safely on disk, a later runner may need the starting point again.
    clean_up(run.clone(), is_captured && journal.sync().await).await;
    // The last turn's sandbox is still frozen. Taking it down any sooner would delay the result.
    let (processes, task) = (journal.state().processes.clone(), run.task_id());
    blocking(move || Ok(processes.end_members(task))).await.or_log("end the sandbox");
    let status = verdict::judge(&journal.state()).outcome.status;
    WakeUp::send_unless_collected(run, status).await;
    Ok(())
}

/// A logout or shutdown sends SIGTERM, and leaves time to capture.
fn interrupt_on_sigterm(stop: Arc<Stop>) -> io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::spawn(async move {
        terminate.recv().await;
        stop.request(Ending::Interrupted);
    });
    Ok(())
}

async fn clean_up(run: RunDir, releases_start: bool) {
    let cleaned = blocking(move || {
        run.remove_leftovers();
        if releases_start {
            changes::release(run.path()).map_err(guard::explain)?;
        }
        Ok(())
    });
    cleaned.await.or_log("release the starting point");
}
