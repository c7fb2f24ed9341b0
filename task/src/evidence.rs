//! How a task's work ended, and what was found in its project afterwards.

use protocol::{ChangedFile, CheckStatus, Error, Outcome, Reason, Status};
use serde::{Deserialize, Serialize};

/// Why the work stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Completed,
    Failed(Error),
    Cancelled,
    Interrupted,
}

/// Why a subagent that ended its turn has not finished.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unfinished {
    /// It says that it lacks this.
    Needs(String),
    /// It stopped, in this way, even after a nudge.
    Stopped(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Capture {
    Done(Box<Evidence>),
    /// The changes could not be captured, for this reason. The next request about the task tries again.
    Pending(String),
}

impl Capture {
    /// For a task that ended before it could change anything.
    pub fn nothing() -> Self {
        Self::Done(Box::default())
    }
}

impl From<protocol::Result<Evidence>> for Capture {
    fn from(captured: protocol::Result<Evidence>) -> Self {
        match captured {
            Ok(evidence) => Self::Done(Box::new(evidence)),
            Err(error) => Self::Pending(error.message),
        }
    }
}

/// What the files show. It is stored, so its fields are only ever added to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    pub changed_files: Vec<ChangedFile>,
    /// False if nothing in the diff is the subagent's work, as when the check alone has written a lockfile.
    pub did_work: bool,
    pub out_of_scope: Vec<String>,
    pub overwritten: Vec<String>,
    pub changed_by_others: Vec<String>,
    pub changed_by_check: Vec<String>,
    pub byproducts: Vec<String>,
    pub uncertain: Vec<String>,
    /// A repair round has deleted, skipped or rewired tests.
    pub repair_weakened_tests: bool,
    /// How the subagent has damaged text, in words.
    pub damage: Vec<String>,
    /// Why the lists may be wrong or incomplete, in words.
    pub doubts: Vec<String>,
    /// What else the reviewer should know.
    pub notes: Vec<String>,
}

/// What was wrong with a task besides its check. Running the check again mends none of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Faults {
    pub reasons: Vec<Reason>,
    pub out_of_scope: Vec<String>,
    pub needs: Option<String>,
    /// If so, what the subagent lacked may be what the check lacked, and a check that passes shows that it has come.
    pub had_failed_check: bool,
}

impl Faults {
    pub fn of(outcome: &Outcome) -> Self {
        let mut reasons = outcome.reasons.clone();
        reasons.retain(|reason| {
            !matches!(reason, Reason::VerificationFailed | Reason::NoChanges | Reason::OutOfScope)
        });
        if matches!(outcome.status, Status::Failed | Status::Cancelled | Status::Interrupted) {
            reasons.push(Reason::Incomplete);
        }
        let check = outcome.verification.as_ref().map(|check| check.status);
        Self {
            reasons,
            out_of_scope: outcome.out_of_scope.clone(),
            needs: outcome.needs.clone(),
            had_failed_check: check
                .is_some_and(|check| !matches!(check, CheckStatus::Passed | CheckStatus::Skipped)),
        }
    }
}
