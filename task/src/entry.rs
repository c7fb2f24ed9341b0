//! The typed events of a journal.

use std::path::PathBuf;

use gateway::Charge;
use guard::Territory;
use jiff::Timestamp;
use protocol::{Activity, Outcome, Verification};
use serde::{Deserialize, Serialize};

use crate::evidence::{Capture, Ending, Faults, Unfinished};
use crate::spec::Feedback;
use process::ProcessId;

/// The format that this release writes. It also says what a live runner understands on its link.
pub const FORMAT: u32 = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Line {
    pub at: Timestamp,
    pub entry: Entry,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// A runner has taken the task, and waits for the command to start.
    Begun {
        format: u32,
        runner: u32,
        /// The runner's start time, which tells it from a later process with its pid.
        started: Option<u64>,
        boot_id: String,
        workspace_root: PathBuf,
        /// Whether a task that changes no file has failed at its job.
        #[serde(default = "always")]
        must_change_files: bool,
    },
    /// What the task has to itself, once it runs.
    Claims(Territory),
    /// It writes nothing, and ends with an answer.
    Investigates,
    Started,
    Heartbeat,
    Processes(Vec<ProcessId>),
    PromptWritten,
    TurnBegan,
    Thread(String),
    ConversationRejected,
    Activity(Activity),
    /// A step begins. Each action is one tool call or the check.
    Step {
        number: u32,
        actions: Vec<String>,
    },
    /// A reply is complete.
    Said {
        reasoning: String,
        message: String,
        has_calls: bool,
    },
    Results(Vec<CallResult>),
    /// The subagent has stopped short, and is told this.
    Nudged(String),
    /// A checkpoint has found that the subagent changed `count` files. A long list of paths is collapsed.
    Changed {
        step: u32,
        paths: Vec<String>,
        count: usize,
    },
    Summary(String),
    /// The subagent has gone on working, so its earlier last words are no summary any more.
    SummaryWithdrawn,
    /// Whether a turn has left the work unfinished, which stands until a later turn says otherwise.
    Unfinished(Option<Unfinished>),
    /// This is a follow-up, and changes of the tasks that it continues are in the project.
    ChainHasChanges,
    /// This only runs the check again, and the task that it follows has these.
    StandingFaults(Faults),
    /// The runner has a message of its own for the subagent.
    Steered(String),
    Feedback(Feedback),
    /// The paths that the feedback with this request id adds could not be added.
    WideningRefused(String),
    /// From now on, feedback is for a follow-up.
    ClosedToFeedback,
    BadCitations(Vec<String>),
    /// The messages so far have been put into the conversation.
    SteeringDelivered,
    Requested {
        estimate_usd: f64,
    },
    Charged(Charge),
    /// How many distinct secrets have been kept from the provider so far.
    Withheld(usize),
    /// The check that follows a turn begins. It holds the start of the command line.
    CheckBegan(String),
    /// The start of the command line of any other run of the check: before the work, or at the subagent's request.
    CheckIs(String),
    Checked(Verification),
    /// At the end, nothing had changed since the latest check began. It holds the fingerprint of the project.
    ProjectIsAsChecked(u64),
    /// A run that the subagent asked for has failed.
    AskedCheckFailed,
    RepairRound,
    Note(String),
    Cancelling,
    /// The work is over, and the changes are being captured.
    Stopped(Ending),
    /// Another runner has taken over, to capture.
    Recovering {
        runner: u32,
    },
    Ended {
        ending: Ending,
        capture: Capture,
    },
    /// The last entry of a format 1 journal, which holds the verdict itself.
    Finished {
        ending: Ending,
        outcome: Box<Outcome>,
        captured: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallResult {
    /// Its place, from 1, if its step has several calls.
    pub call: Option<usize>,
    pub exit_code: Option<i32>,
    pub is_refused_patch: bool,
    /// Codex did not run it.
    #[serde(default)]
    pub is_refused_call: bool,
    /// Both ends of it.
    pub output: String,
}

fn always() -> bool {
    true
}

impl Entry {
    /// What a task is said to be doing after it.
    pub fn activity(&self) -> Option<Activity> {
        let phase = match self {
            Self::Activity(activity) => return Some(activity.clone()),
            Self::Changed { paths, .. } => {
                return Some(Activity::Edit(protocol::text::head(&paths.join(", "), 200)));
            }
            Self::Step { actions, .. } => protocol::text::headline(actions.last()?, 200),
            Self::Said { message, .. } if !message.is_empty() => protocol::text::head(message, 200),
            Self::Started => "saving the project".to_owned(),
            Self::TurnBegan => "the model is thinking".to_owned(),
            Self::CheckBegan(command) => format!("running the check: {command}"),
            Self::Feedback(_) => "feedback has come".to_owned(),
            Self::RepairRound => "the check failed; the subagent is repairing".to_owned(),
            _ => return None,
        };
        Some(Activity::Phase(phase))
    }
}
