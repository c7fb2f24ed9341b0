//! What a journal adds up to. Folding it is a pure function.

use std::path::PathBuf;

use gateway::Charge;
use guard::{Scope, Territory};
use jiff::Timestamp;
use protocol::{Activity, Outcome, Reason, Usage, Verification};

use crate::entry::{Entry, Line};
use crate::evidence::{Capture, Ending, Evidence, Faults, Unfinished};
use crate::spec::Feedback;
use process::{ProcessId, RecordedProcesses};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Stage {
    /// The runner has not been told to start.
    #[default]
    Queued,
    Running(Phase),
    Ended {
        ending: Ending,
        capture: Capture,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    Working,
    Cancelling,
    /// The work has ended in this way.
    Capturing(Ending),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spending {
    pub requests: u64,
    pub usage: Option<Usage>,
    pub cost_usd: Option<f64>,
    /// A request reported no usage, so `cost_usd` holds an estimate for it.
    pub is_partly_estimated: bool,
    /// The estimate for a request that has not been charged yet.
    pub unsettled_usd: Option<f64>,
}

impl Spending {
    pub(crate) fn charge(&mut self, charge: Charge) {
        self.unsettled_usd = None;
        match charge {
            Charge::Metered { usage, cost_usd } => {
                *self.usage.get_or_insert_default() += usage;
                *self.cost_usd.get_or_insert(0.0) += cost_usd;
            }
            Charge::Estimated { cost_usd } => {
                self.is_partly_estimated = true;
                *self.cost_usd.get_or_insert(0.0) += cost_usd;
            }
            Charge::Waived => {}
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct State {
    pub stage: Stage,
    /// The journal's format; `None` until its first entry.
    pub format: Option<u32>,
    pub workspace_root: Option<PathBuf>,
    pub must_change_files: bool,
    pub is_investigation: bool,
    /// `None` for a runner that takes no turns with others.
    pub territory: Option<Territory>,
    pub processes: RecordedProcesses,
    /// The pid of the latest runner, which may be one that only captures.
    pub runner_pid: Option<u32>,
    /// The last sign of life from the runner that carried the task.
    pub last_alive: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub prompt_written: bool,
    /// The conversation, if it can be resumed.
    pub thread: Option<String>,
    /// The runner's own messages that the subagent has not been given yet.
    pub steering: Vec<String>,
    pub feedback: Vec<Feedback>,
    /// How much of it has been given to Codex, and how much has been in a request.
    feedback_delivered: usize,
    feedback_seen: usize,
    is_closed_to_feedback: bool,
    pub bad_citations: Vec<String>,
    pub last_activity: Option<Activity>,
    pub summary: Option<String>,
    pub unfinished: Option<Unfinished>,
    pub chain_has_changes: bool,
    /// The fingerprint of the project, if it ended as the latest check saw it.
    pub checked_project: Option<u64>,
    pub standing_faults: Faults,
    /// The start of the check's command line, without its quotation marks.
    pub check_command: String,
    /// The last step before the first repair round.
    pub step_before_repairs: Option<u32>,
    /// The first step in which `run-check` failed.
    pub step_of_failed_check: Option<u32>,
    last_step: u32,
    pub checkpoints_with_work: u64,
    pub notes: Vec<String>,
    pub verification: Option<Verification>,
    pub repair_rounds_used: u8,
    pub spending: Spending,
    pub secrets_withheld: usize,
    is_recovering: bool,
}

impl State {
    pub fn apply(&mut self, Line { at, entry }: Line) {
        if let Some(activity) = entry.activity() {
            self.last_activity = Some(activity);
        }
        match entry {
            Entry::Begun { format, runner, started, boot_id, workspace_root, must_change_files } => {
                self.format = Some(format);
                self.workspace_root = Some(workspace_root);
                self.must_change_files = must_change_files;
                self.runner_pid = Some(runner);
                self.processes.boot_id = boot_id;
                self.processes.runner =
                    started.map(|started| ProcessId { pid: runner.cast_signed(), started });
                if format == 1 {
                    // Such a runner starts by itself.
                    self.enter(Phase::Working);
                }
            }
            Entry::Started | Entry::TurnBegan => self.enter(Phase::Working),
            Entry::CheckBegan(command) | Entry::CheckIs(command) => {
                self.check_command = command.replace(['\'', '"'], "")
            }
            Entry::Cancelling => self.enter(Phase::Cancelling),
            Entry::Stopped(ending) => self.stage = Stage::Running(Phase::Capturing(ending)),
            Entry::Heartbeat
            | Entry::Activity(_)
            | Entry::Said { .. }
            | Entry::Results(_)
            | Entry::Nudged(_) => {}
            Entry::Changed { .. } => self.checkpoints_with_work += 1,
            Entry::Step { number, .. } => self.last_step = number,
            Entry::Processes(members) => self.processes.members = members,
            Entry::PromptWritten => self.prompt_written = true,
            Entry::Thread(thread) => self.thread = Some(thread),
            Entry::ConversationRejected => self.thread = None,
            Entry::Summary(summary) => self.summary = Some(summary),
            Entry::SummaryWithdrawn => self.summary = None,
            Entry::Unfinished(why) => self.unfinished = why,
            Entry::ProjectIsAsChecked(fingerprint) => self.checked_project = Some(fingerprint),
            Entry::ChainHasChanges => self.chain_has_changes = true,
            Entry::StandingFaults(faults) => self.standing_faults = faults,
            Entry::AskedCheckFailed => {
                self.step_of_failed_check = self.step_of_failed_check.or(Some(self.last_step))
            }
            Entry::Steered(message) => self.steering.push(message),
            Entry::Feedback(feedback) => {
                self.territory.get_or_insert_default().add(&feedback.territory);
                self.feedback.push(feedback);
            }
            Entry::SteeringDelivered => {
                self.steering.clear();
                self.feedback_delivered = self.feedback.len();
            }
            Entry::WideningRefused(request_id) => {
                let refused = self.feedback.iter_mut().filter(|feedback| feedback.request_id == request_id);
                refused.for_each(|feedback| feedback.added_paths = Scope::EMPTY);
            }
            Entry::ClosedToFeedback => self.is_closed_to_feedback = true,
            Entry::BadCitations(citations) => self.bad_citations = citations,
            Entry::Claims(territory) => self.territory = Some(territory),
            Entry::Investigates => self.is_investigation = true,
            Entry::Requested { estimate_usd } => {
                self.feedback_seen = self.feedback_delivered;
                self.spending.requests += 1;
                self.spending.unsettled_usd = Some(estimate_usd);
            }
            Entry::Charged(charge) => self.spending.charge(charge),
            Entry::Withheld(secrets) => self.secrets_withheld = secrets,
            Entry::Checked(verification) => self.verification = Some(verification),
            Entry::RepairRound => {
                self.repair_rounds_used = self.repair_rounds_used.saturating_add(1);
                self.step_before_repairs.get_or_insert(self.last_step);
            }
            Entry::Note(note) if self.notes.contains(&note) => {}
            Entry::Note(note) => self.notes.push(note),
            Entry::Recovering { runner } => {
                self.stage = Stage::Running(Phase::Capturing(self.ending()));
                self.runner_pid = Some(runner);
                self.processes.runner = None;
                self.is_recovering = true;
            }
            Entry::Ended { ending, capture } => self.end(at, ending, capture),
            Entry::Finished { ending, outcome, captured } => {
                let capture = capture_of_format_1(*outcome, captured, &self.notes);
                self.end(at, ending, capture);
            }
        }
        if !self.is_recovering {
            self.last_alive = Some(at);
        }
    }

    /// Why the work stopped or, if the journal does not say, what the death of its runner means.
    pub fn ending(&self) -> Ending {
        match &self.stage {
            Stage::Ended { ending, .. } | Stage::Running(Phase::Capturing(ending)) => ending.clone(),
            Stage::Queued | Stage::Running(_) => Ending::Interrupted,
        }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended { .. })
    }

    pub fn delivered_feedback(&self) -> &[Feedback] {
        &self.feedback[..self.feedback_delivered]
    }

    pub fn undelivered_feedback(&self) -> &[Feedback] {
        &self.feedback[self.feedback_delivered..]
    }

    pub fn unseen_feedback(&self) -> &[Feedback] {
        &self.feedback[self.feedback_seen..]
    }

    pub fn has_message_for_subagent(&self) -> bool {
        !self.steering.is_empty() || !self.undelivered_feedback().is_empty()
    }

    /// The scope with the paths that feedback has added.
    pub fn widened(&self, scope: &guard::Scope) -> protocol::Result<guard::Scope> {
        self.feedback.iter().try_fold(scope.clone(), |scope, feedback| scope.joined(&feedback.added_paths))
    }

    pub fn feedback_of(&self, request_id: &str) -> Option<&Feedback> {
        self.feedback.iter().find(|feedback| feedback.request_id == request_id)
    }

    pub fn takes_feedback(&self) -> bool {
        self.is_under_way() && !self.is_closed_to_feedback
    }

    fn is_under_way(&self) -> bool {
        matches!(self.stage, Stage::Queued | Stage::Running(Phase::Working))
    }

    /// Moves on to a phase, unless the task is already on its way out.
    fn enter(&mut self, phase: Phase) {
        if self.is_under_way() {
            self.stage = Stage::Running(phase);
        }
    }

    fn end(&mut self, at: Timestamp, ending: Ending, capture: Capture) {
        self.stage = Stage::Ended { ending, capture };
        self.ended_at.get_or_insert(at);
    }
}

/// Takes the evidence back out of a format 1 verdict, which added its own notes to the journal's.
fn capture_of_format_1(outcome: Outcome, captured: bool, journal_notes: &[String]) -> Capture {
    if !captured {
        return Capture::Pending("Its runner could not read the project.".into());
    }
    Capture::Done(Box::new(Evidence {
        did_work: !outcome.reasons.contains(&Reason::NoChanges),
        doubts: outcome.notes.into_iter().filter(|note| !journal_notes.contains(note)).collect(),
        changed_files: outcome.changed_files,
        out_of_scope: outcome.out_of_scope,
        changed_by_others: outcome.changed_by_others,
        byproducts: outcome.byproducts,
        uncertain: outcome.uncertain,
        ..Evidence::default()
    }))
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::entry::FORMAT;

    pub fn begun(format: u32) -> Entry {
        Entry::Begun {
            format,
            runner: 7,
            started: Some(1),
            boot_id: "boot".into(),
            workspace_root: "/p".into(),
            must_change_files: true,
        }
    }

    /// The entries come one second apart, from second 0.
    pub fn fold(entries: impl IntoIterator<Item = Entry>) -> State {
        let mut state = State::default();
        for (entry, second) in entries.into_iter().zip(0..) {
            state.apply(Line { at: Timestamp::from_second(second).unwrap(), entry });
        }
        state
    }

    #[test]
    fn a_task_goes_through_its_stages() {
        let ended = Entry::Ended { ending: Ending::Completed, capture: Capture::nothing() };
        let mut entries = Vec::new();
        for (entry, stage) in [
            (begun(FORMAT), Stage::Queued),
            (Entry::Started, Stage::Running(Phase::Working)),
            (Entry::TurnBegan, Stage::Running(Phase::Working)),
            (Entry::Stopped(Ending::Completed), Stage::Running(Phase::Capturing(Ending::Completed))),
            (ended, Stage::Ended { ending: Ending::Completed, capture: Capture::nothing() }),
        ] {
            entries.push(entry);
            assert_eq!(fold(entries.clone()).stage, stage);
        }
    }

    #[test]
    fn a_cancel_is_not_undone_by_a_late_phase_and_does_not_reopen_an_ended_task() {
        let cancelling = fold([begun(FORMAT), Entry::Cancelling, Entry::TurnBegan]);
        assert_eq!(cancelling.stage, Stage::Running(Phase::Cancelling));
        let ended = Entry::Ended { ending: Ending::Completed, capture: Capture::nothing() };
        assert!(fold([begun(FORMAT), ended, Entry::Cancelling]).has_ended());
    }

    #[test]
    fn a_format_1_runner_is_running_from_its_first_line() {
        assert_eq!(fold([begun(1)]).stage, Stage::Running(Phase::Working));
    }

    #[test]
    fn recovery_keeps_the_ending_and_is_no_sign_of_life() {
        let recovering = Entry::Recovering { runner: 8 };
        let state = fold([begun(FORMAT), Entry::Stopped(Ending::Completed), recovering.clone()]);
        assert_eq!(state.ending(), Ending::Completed);
        assert_eq!(state.last_alive, Timestamp::from_second(1).ok());
        assert_eq!((state.runner_pid, state.processes.runner), (Some(8), None));
        assert_eq!(fold([begun(FORMAT), Entry::TurnBegan, recovering]).ending(), Ending::Interrupted);
    }

    #[test]
    fn a_message_waits_until_it_is_delivered() {
        let steered = |text: &str| Entry::Steered(text.into());
        assert_eq!(fold([steered("a"), Entry::SteeringDelivered, steered("b")]).steering, ["b"]);
    }
}
