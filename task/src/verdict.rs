//! The verdict, from the journal alone. Neither Codex's exit code nor the model's claim of success counts.

use gateway::Charge;
use protocol::{CheckStatus, Outcome, Reason, Status, Usage, Verification};

use crate::evidence::{Capture, Ending, Evidence, Faults, Unfinished};
use crate::state::{Phase, Spending, Stage, State};

/// The result of a task whose runner is gone.
#[derive(Clone, Debug)]
pub struct Verdict {
    pub outcome: Outcome,
    /// False while the changes are still to be captured.
    pub captured: bool,
}

/// What is known of a task that is still running.
pub fn so_far(state: &State) -> Outcome {
    let is_cancelling =
        matches!(state.stage, Stage::Running(Phase::Cancelling | Phase::Capturing(Ending::Cancelled)));
    let status = if is_cancelling { Status::Cancelling } else { Status::Running };
    Outcome { status, ..account(state, state.spending) }
}

/// Judges a task whose runner is gone, whether it ended the task or died.
pub fn judge(state: &State) -> Verdict {
    let ending = state.ending();
    let mut outcome = Outcome { summary: state.summary.clone(), ..account(state, closed_spending(state)) };
    let mut reasons = Vec::new();
    match state.unfinished.clone() {
        Some(Unfinished::Needs(needs)) => outcome.needs = Some(needs),
        Some(Unfinished::Stopped(how)) => outcome.notes.push(how),
        None => {}
    }
    reasons.extend(state.unfinished.as_ref().map(|_| Reason::Incomplete));
    let check = outcome.verification.get_or_insert_with(Verification::skipped).status;
    if !matches!(check, CheckStatus::Passed | CheckStatus::Skipped) {
        reasons.push(Reason::VerificationFailed);
    }

    let evidence = match &state.stage {
        Stage::Ended { capture: Capture::Done(evidence), .. } => Ok(evidence),
        Stage::Ended { capture: Capture::Pending(cause), .. } => Err(cause.as_str()),
        Stage::Queued | Stage::Running(_) => Err("Its runner died."),
    };
    match evidence {
        Ok(evidence) => {
            reasons.extend(faults_in(evidence, state, check));
            report(evidence, &mut outcome);
        }
        Err(cause) => {
            reasons.push(Reason::AuditError);
            outcome.notes.push(format!("The changes are not captured yet; asking again retries. {cause}"));
        }
    }

    add_standing_faults(&state.standing_faults, check, &mut reasons, &mut outcome);

    if !state.unseen_feedback().is_empty() {
        outcome
            .notes
            .push("It ended before the subagent got the latest feedback. A follow-up will get it.".into());
    }
    if state.is_investigation {
        (outcome.answer, outcome.verification) = (outcome.summary.take(), None);
        outcome.bad_citations.clone_from(&state.bad_citations);
    }

    outcome.status = match ending {
        Ending::Completed if reasons.is_empty() && state.is_investigation => Status::Answered,
        Ending::Completed if reasons.is_empty() => Status::ReadyForReview,
        Ending::Completed => {
            outcome.reasons = reasons;
            Status::NeedsAttention
        }
        Ending::Failed(error) => {
            outcome.error = Some(error);
            Status::Failed
        }
        Ending::Cancelled => Status::Cancelled,
        Ending::Interrupted => Status::Interrupted,
    };
    Verdict { outcome, captured: evidence.is_ok() }
}

/// The verdict on a task for which no runner could be started.
pub fn never_started(error: protocol::Error) -> Verdict {
    let mut state = State::default();
    state.format = Some(crate::entry::FORMAT);
    state.stage = Stage::Ended { ending: Ending::Failed(error), capture: Capture::nothing() };
    judge(&state)
}

fn faults_in(evidence: &Evidence, state: &State, check: CheckStatus) -> impl Iterator<Item = Reason> {
    let has_passed = check == CheckStatus::Passed;
    // A follow-up that calls no model is there to judge the chain's changes, not to make any.
    let stands_on_chain = state.chain_has_changes && (has_passed || !state.prompt_written);
    let faults = [
        (Reason::NoChanges, state.must_change_files && !evidence.did_work && !stands_on_chain),
        (Reason::OutOfScope, !evidence.out_of_scope.is_empty()),
        (Reason::Overwritten, !evidence.overwritten.is_empty()),
        (Reason::TestsWeakened, has_passed && evidence.repair_weakened_tests),
        (Reason::TextDamaged, !evidence.damage.is_empty()),
        (Reason::AuditError, !evidence.doubts.is_empty()),
    ];
    faults.into_iter().filter_map(|(reason, found)| found.then_some(reason))
}

fn add_standing_faults(
    faults: &Faults,
    check: CheckStatus,
    reasons: &mut Vec<Reason>,
    outcome: &mut Outcome,
) {
    let mut standing = faults.reasons.clone();
    match &faults.needs {
        Some(needs) if faults.had_failed_check && check == CheckStatus::Passed => {
            standing.retain(|reason| *reason != Reason::Incomplete);
            outcome
                .notes
                .push(format!("While the check was failing, the subagent said that it needs: {needs}"));
        }
        Some(needs) => outcome.needs = Some(needs.clone()),
        None => {}
    }
    standing.extend((!faults.out_of_scope.is_empty()).then_some(Reason::OutOfScope));
    outcome.out_of_scope.extend_from_slice(&faults.out_of_scope);
    standing.retain(|reason| !reasons.contains(reason));
    if !standing.is_empty() {
        let names: Vec<String> = standing.iter().map(protocol::wire_name).collect();
        outcome.notes.push(format!(
            "Only the check was run again, so the earlier task's result still stands for: {}.",
            names.join(", ")
        ));
    }
    reasons.extend(standing);
}

fn report(evidence: &Evidence, outcome: &mut Outcome) {
    let evidence = evidence.clone();
    outcome.changed_files = evidence.changed_files;
    outcome.out_of_scope = evidence.out_of_scope;
    outcome.changed_by_others = evidence.changed_by_others;
    outcome.overwritten = evidence.overwritten;
    outcome.changed_by_check = evidence.changed_by_check;
    outcome.byproducts = evidence.byproducts;
    outcome.uncertain = evidence.uncertain;
    outcome.notes.extend(evidence.damage);
    outcome.notes.extend(evidence.doubts);
    outcome.notes.extend(evidence.notes);
}

/// The spending once no more charges can come.
fn closed_spending(state: &State) -> Spending {
    let mut spending = state.spending;
    if let Some(cost_usd) = spending.unsettled_usd {
        spending.charge(Charge::Estimated { cost_usd });
    }
    // With no request billed, zero is the truth. A journal that was lost proves nothing.
    if spending.cost_usd.is_none() && state.format.is_some() {
        spending.usage = Some(Usage::default());
        spending.cost_usd = Some(0.0);
    }
    spending
}

fn account(state: &State, spending: Spending) -> Outcome {
    Outcome {
        notes: state.notes.clone(),
        verification: state.verification.clone(),
        repair_rounds_used: state.repair_rounds_used,
        redacted: state.secrets_withheld,
        usage: spending.usage,
        usage_incomplete: spending.is_partly_estimated,
        cost_usd: spending.cost_usd.map(protocol::round_usd),
        ..Outcome::default()
    }
}

#[cfg(test)]
mod tests {
    use protocol::ErrorCode;

    use super::*;
    use crate::entry::{Entry, FORMAT};
    use crate::state::tests::{begun, fold};

    fn work() -> Evidence {
        Evidence { did_work: true, ..Evidence::default() }
    }

    fn outcome(middle: Vec<Entry>, ending: Ending, evidence: Evidence) -> Outcome {
        let ended = Entry::Ended { ending, capture: Capture::Done(Box::new(evidence)) };
        judge(&fold([vec![begun(FORMAT)], middle, vec![ended]].concat())).outcome
    }

    fn checked(status: CheckStatus) -> Entry {
        Entry::Checked(Verification { status, ..Verification::skipped() })
    }

    #[test]
    fn each_fault_gives_its_reason() {
        let path = || vec!["a".to_owned()];
        for (evidence, reasons) in [
            (Evidence { changed_by_others: path(), changed_by_check: path(), ..work() }, vec![]),
            (Evidence { overwritten: path(), ..work() }, vec![Reason::Overwritten]),
            (Evidence::default(), vec![Reason::NoChanges]),
            (Evidence { out_of_scope: path(), ..work() }, vec![Reason::OutOfScope]),
            (Evidence { doubts: path(), ..work() }, vec![Reason::AuditError]),
        ] {
            let outcome = outcome(vec![], Ending::Completed, evidence);
            let status = if reasons.is_empty() { Status::ReadyForReview } else { Status::NeedsAttention };
            assert_eq!((outcome.status, outcome.reasons), (status, reasons));
        }
    }

    #[test]
    fn the_last_check_decides() {
        let repaired = vec![checked(CheckStatus::Failed), Entry::RepairRound, checked(CheckStatus::Passed)];
        assert_eq!(outcome(repaired, Ending::Completed, work()).status, Status::ReadyForReview);
        for status in [CheckStatus::Failed, CheckStatus::TimedOut, CheckStatus::Blocked] {
            assert_eq!(
                outcome(vec![checked(status)], Ending::Completed, work()).reasons,
                [Reason::VerificationFailed]
            );
        }
    }

    #[test]
    fn good_work_does_not_hide_a_bad_ending() {
        let error = ErrorCode::Timeout.with("late");
        for (ending, status) in [
            (Ending::Failed(error), Status::Failed),
            (Ending::Cancelled, Status::Cancelled),
            (Ending::Interrupted, Status::Interrupted),
        ] {
            assert_eq!(outcome(vec![], ending, work()).status, status);
        }
    }

    #[test]
    fn a_task_that_need_not_change_files_is_not_faulted_for_it() {
        let mut state =
            fold([begun(FORMAT), Entry::Ended { ending: Ending::Completed, capture: Capture::nothing() }]);
        state.must_change_files = false;
        assert_eq!(judge(&state).outcome.status, Status::ReadyForReview);
    }

    #[test]
    fn a_dead_runner_leaves_its_request_estimated_and_its_changes_uncaptured() {
        let Verdict { outcome, captured } =
            judge(&fold([begun(FORMAT), Entry::Requested { estimate_usd: 0.25 }]));
        assert!(!captured && outcome.usage_incomplete);
        assert_eq!((outcome.status, outcome.cost_usd), (Status::Interrupted, Some(0.25)));
    }

    #[test]
    fn a_lost_journal_is_not_taken_for_a_free_task() {
        assert_eq!(judge(&fold([])).outcome.cost_usd, None);
        assert_eq!(judge(&fold([begun(FORMAT)])).outcome.cost_usd, Some(0.0));
    }
}
