//! Finishes for a runner that died, or that could not capture.

use std::sync::Arc;

use changes::Baseline;
use gateway::{Charge, Ledger};
use guard::{Guard, explain};
use protocol::{ConfigDir, OrLog, Result, blocking};
use task::journal::{Entry, Journal};
use task::{Capture, Evidence, RunDir, State};

use crate::run::Carried;
use crate::supervise::note_survivors;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Death {
    /// A daemon was watching, so no time has passed since.
    Seen,
    /// The user may have edited the project since.
    Unseen,
}

pub async fn capture(config_dir: &ConfigDir, run: &RunDir, journal: &Arc<Journal>, death: Death) -> Carried {
    journal.append(Entry::Recovering { runner: std::process::id() });
    let state = journal.state().clone();
    let ending = state.ending();
    let (ledger, run, journal) = (Ledger::of(config_dir), run.clone(), Arc::clone(journal));
    let captured = blocking(move || {
        note_survivors(&journal, &state.processes.end_members(run.task_id()));
        if let Some(cost_usd) = state.spending.unsettled_usd {
            journal.append(Entry::Charged(Charge::Estimated { cost_usd }));
            ledger.charge(cost_usd).or_log("charge the dead runner's last request");
        }
        capture_from_disk(&run, &state, death)
    });
    Carried::Ended { ending, capture: Capture::from(captured.await) }
}

fn capture_from_disk(run: &RunDir, state: &State, death: Death) -> Result<Evidence> {
    // The subagent starts only once the guard and the starting point are on disk.
    if !run.guard().exists() {
        return Ok(Evidence::default());
    }
    let guard = Guard::load(&run.guard())?;
    let Some(baseline) = Baseline::open(guard.root(), run.path()).map_err(explain)? else {
        return Ok(Evidence::default());
    };
    let trusted_until = (death == Death::Unseen).then(|| state.last_alive.unwrap_or_default());
    crate::capture::capture(&guard, &baseline, trusted_until)
}
