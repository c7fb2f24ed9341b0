//! Finishes for a runner that died, or that could not capture.

use std::path::PathBuf;
use std::sync::Arc;

use changes::Record;
use gateway::{Charge, Ledger};
use guard::{Guard, explain};
use protocol::{ConfigDir, OrLog, Result, blocking};
use task::journal::{Entry, Journal};
use task::turns::Seat;
use task::{Capture, Evidence, RunDir, State};
use timeline::{Recovery, Timeline};

use crate::run::Carried;
use crate::supervise::note_survivors;
use crate::{evidence, project};

pub enum Death {
    /// A daemon was watching, so no time has passed since.
    Seen,
    /// The user may have edited the project since.
    Unseen { moved_to: Option<PathBuf> },
}

pub async fn capture(config_dir: &ConfigDir, run: &RunDir, journal: &Arc<Journal>, death: Death) -> Carried {
    journal.append(Entry::Recovering { runner: std::process::id() });
    let state = journal.state().clone();
    let ending = state.ending();
    let (ledger, run, journal) = (Ledger::of(config_dir), run.clone(), Arc::clone(journal));
    let config_dir = config_dir.clone();
    let captured = blocking(move || {
        note_survivors(&journal, &state.processes.end_members(run.task_id()));
        if let Some(cost_usd) = state.spending.unsettled_usd {
            journal.append(Entry::Charged(Charge::Estimated { cost_usd }));
            ledger.charge(cost_usd).or_log("charge the dead runner's last request");
        }
        if state.is_investigation {
            return Ok(Evidence::default());
        }
        let root = state.workspace_root.as_ref();
        let seat = root
            .and_then(|root| Seat::of_task(&config_dir, root, run.task_id()).or_log("find the other tasks"));
        let evidence = capture_from_disk(&run, &state, death, &journal, seat.as_ref());
        seat.iter().for_each(Seat::leave);
        evidence
    });
    Carried::Ended { ending, capture: Capture::from(captured.await) }
}

fn capture_from_disk(
    run: &RunDir,
    state: &State,
    death: Death,
    journal: &Journal,
    seat: Option<&Seat>,
) -> Result<Evidence> {
    // The subagent starts only once the guard is on disk.
    if !run.guard().exists() {
        return Ok(without_a_start(state));
    }
    let guard = Guard::load(&run.guard(), None)?;
    if let Some(record) = Record::open(run.path()).map_err(explain)? {
        // Only the journal's last line is missing.
        return Ok(evidence::of(&record, guard.classification(), state));
    }
    let (recovery, moved_to) = match death {
        Death::Seen => (Recovery::AtOnce, None),
        Death::Unseen { moved_to } if state.format == Some(1) || state.processes.are_of_this_boot() => (
            Recovery::Later {
                last_alive: state
                    .last_alive
                    .and_then(|at| at.try_into().ok())
                    .unwrap_or(std::time::UNIX_EPOCH),
            },
            moved_to,
        ),
        Death::Unseen { moved_to } => (Recovery::AfterReboot, moved_to),
    };
    let places = project::places(moved_to.as_deref().unwrap_or(guard.root()), run);
    match Timeline::recover(places, recovery, state.format != Some(1))? {
        Some(timeline) => project::capture(timeline, journal, seat),
        None => Ok(without_a_start(state)),
    }
}

/// A task with no saved start has either not begun, or has had its files deleted.
fn without_a_start(state: &State) -> Evidence {
    let lost = "The task's saved files have been deleted, so its changes can be neither listed nor undone. Look at the project itself.";
    Evidence { doubts: Vec::from_iter(state.prompt_written.then(|| lost.to_owned())), ..Evidence::default() }
}
