//! The verdict, from evidence alone: neither an exit code nor the model's own account counts.

use protocol::{CheckStatus, Outcome, Reason, Result, Status, Usage, Verification};

use crate::capture::Evidence;
use crate::gateway::Charge;
use crate::journal::{Ending, Finish, State};

pub fn judge(state: &State, ending: Ending, evidence: Result<Evidence>) -> Finish {
    let mut outcome = account(state);
    let captured = evidence.is_ok();
    let mut reasons = Vec::new();
    let check = outcome.verification.get_or_insert_with(Verification::skipped).status;
    if !matches!(check, CheckStatus::Passed | CheckStatus::Skipped) {
        reasons.push(Reason::VerificationFailed);
    }
    match evidence {
        Ok(evidence) => {
            if !evidence.did_work {
                reasons.push(Reason::NoChanges);
            }
            if !evidence.out_of_scope.is_empty() {
                reasons.push(Reason::OutOfScope);
            }
            if let Some(dir) = evidence.unreadable.first() {
                reasons.push(Reason::AuditError);
                outcome
                    .notes
                    .push(format!("{dir} has become unreadable, so changes inside it are not listed."));
            } else if !evidence.uncertain.is_empty() {
                reasons.push(Reason::AuditError);
            }
            outcome.changed_files = evidence.changed_files;
            outcome.out_of_scope = evidence.out_of_scope;
            outcome.changed_by_others = evidence.changed_by_others;
            outcome.byproducts = evidence.byproducts;
            outcome.uncertain = evidence.uncertain;
        }
        Err(error) => {
            reasons.push(Reason::AuditError);
            outcome.notes.push(format!("The changes are not captured yet; asking again retries. {error}"));
        }
    }
    match &ending {
        Ending::Completed if reasons.is_empty() => outcome.status = Status::ReadyForReview,
        Ending::Completed => (outcome.status, outcome.reasons) = (Status::NeedsAttention, reasons),
        Ending::Failed(error) => (outcome.status, outcome.error) = (Status::Failed, Some(error.clone())),
        Ending::Cancelled => outcome.status = Status::Cancelled,
        Ending::Interrupted => outcome.status = Status::Interrupted,
    }
    Finish { ending, outcome, captured }
}

/// The verdict on a task whose runner has died, before anyone has looked at its project.
pub fn uncaptured(state: &State) -> Finish {
    let cause = protocol::ErrorCode::InternalError.with("Its runner died.");
    judge(state, state.ending.clone().unwrap_or(Ending::Interrupted), Err(cause))
}

/// The result so far, with the spending closed.
fn account(state: &State) -> Outcome {
    let mut state = state.clone();
    if let Some(cost_usd) = state.unsettled_usd {
        state.charge(Charge::Estimated { cost_usd });
    }
    let mut outcome = state.outcome;
    // With no request billed, zero is the truth. A journal that was lost proves nothing.
    if outcome.cost_usd.is_none() && state.runner.is_some() {
        (outcome.usage, outcome.cost_usd) = (Some(Usage::default()), Some(0.0));
    }
    outcome.round_cost();
    outcome
}

/// The verdict on a task for which no runner could be started.
pub fn never_started(ending: Ending) -> Finish {
    let mut finish = judge(&State::default(), ending, Ok(Evidence::default()));
    (finish.outcome.usage, finish.outcome.cost_usd) = (Some(Usage::default()), Some(0.0));
    finish
}
