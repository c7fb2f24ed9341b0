//! The task's check: before the work, whenever the subagent asks for it, and after its turn.

mod execute;
mod hints;
mod last;
mod output;
mod requests;

use std::cell::{Cell, RefCell};

use protocol::text::tail;
use protocol::{Before, CheckStatus, OrLog, Result, Verification, blocking};
use serde::{Deserialize, Serialize};
use task::RunDir;
use task::journal::Entry;
use timeline::{Occasion, Timeline};

pub use self::execute::Checked;
pub use self::output::without_noise;
pub use self::requests::{Asker, Requests};
use crate::parts::Parts;
use crate::prompt;

/// How much output the subagent is shown of a run, and of the run before the work.
const SUBAGENT_BYTES: usize = 16 << 10;
const EARLIER_BYTES: usize = 4 << 10;

/// How much the planner is shown.
const FAILURE_BYTES: usize = 2000;
const SUCCESS_BYTES: usize = 300;

/// One run of the check.
#[derive(Clone, Serialize, Deserialize)]
pub struct Report {
    pub status: CheckStatus,
    exit_code: Option<i32>,
    /// Plain text, not yet redacted.
    output: String,
    fix: Option<String>,
}

pub struct Checker<'a> {
    parts: Parts<'a>,
    argv: &'a [String],
    is_baseline_due: Cell<bool>,
    before: RefCell<Option<Report>>,
    /// The report of the latest run; `None` while one is under way.
    latest: RefCell<Option<Report>>,
}

impl<'a> Checker<'a> {
    /// `parent` is the task that this one continues.
    pub async fn new(parts: Parts<'a>, argv: &'a [String], parent: Option<RunDir>) -> Result<Self> {
        let is_wanted = parts.job.baseline_seconds > 0;
        let mut before = None;
        if let Some(parent) = parent.filter(|_| is_wanted) {
            let argv = argv.to_vec();
            let reuse =
                move |timeline: &mut Timeline| Ok(last::reuse(&parent, &argv, timeline.fingerprint()?));
            before = parts.project.with(reuse).await?;
        }
        let is_baseline_due = Cell::new(is_wanted && before.is_none());
        Ok(Self { parts, argv, is_baseline_due, before: RefCell::new(before), latest: RefCell::default() })
    }

    /// True once, if the check is to run before the work.
    pub fn take_baseline_turn(&self) -> bool {
        self.is_baseline_due.take()
    }

    /// It waits for no other task: it is left out rather than judge half-made work.
    pub async fn run_before_work(&self) -> Result<()> {
        if self.parts.turns.is_others_work_half_made().await? {
            return Ok(());
        }
        let limit_seconds = self.parts.job.baseline_seconds.min(self.parts.job.verify_timeout_seconds);
        if let Checked::Done(report) = self.run(Occasion::BeforeWork, limit_seconds).await? {
            self.before.replace(Some(report));
        }
        Ok(())
    }

    /// Runs it for the subagent's `run-check`.
    pub async fn run_for(&self, asker: Asker, occasion: Occasion) -> Result<()> {
        if let Checked::Done(report) = self.run(occasion, self.parts.job.verify_timeout_seconds).await? {
            if report.status == CheckStatus::Failed {
                self.parts.journal.append(Entry::AskedCheckFailed);
            }
            let (exit_code, shown) = match report.status {
                CheckStatus::Passed => {
                    (0, format!("{}\nThe check passed.", tail(&self.redact(&report), SUCCESS_BYTES)))
                }
                CheckStatus::TimedOut => {
                    (124, format!("{}\nThe check timed out.", self.for_subagent(&report)))
                }
                _ => (report.exit_code.unwrap_or(1), self.for_subagent(&report)),
            };
            asker.answer(exit_code, shown.trim_start()).await;
        }
        Ok(())
    }

    /// Runs it, unless nothing has changed since it passed, and journals the result.
    pub async fn run_after_turn(&self) -> Result<Checked> {
        let Parts { project, journal, job, secrets, turns, supervisor, .. } = self.parts;
        project.begin_idle().await?;
        supervisor.kill_frozen().await;
        turns.begin_for_check().await?;
        if let Some(ending) = supervisor.stop.cause() {
            return Ok(Checked::Stopped(ending));
        }
        let passed = self.latest.borrow().clone().filter(|latest| latest.status == CheckStatus::Passed);
        let checked = match passed {
            Some(passed) if !project.with(Timeline::has_changed_since_check).await? => Checked::Done(passed),
            _ => {
                project.with(Timeline::find_new_credentials).await?;
                self.run(Occasion::AfterTurn, job.verify_timeout_seconds).await?
            }
        };
        if let Checked::Done(report) = &checked {
            let mask = |text: &str| secrets.redactor.mask(text);
            let output_tail = match report.status {
                CheckStatus::Passed => tail(&mask(&report.output), SUCCESS_BYTES),
                _ => output::digest(
                    &mask(&report.output),
                    self.earlier_failure().map(|earlier| mask(&earlier.output)).as_deref(),
                    FAILURE_BYTES,
                ),
            };
            let Report { status, exit_code, .. } = *report;
            let before = job.spec.kind.calls_a_model().then(|| self.before());
            journal.append(Entry::Checked(Verification {
                status,
                before,
                exit_code,
                output_tail,
                fix: report.fix.as_deref().map(mask),
            }));
            turns.note_work_is_whole();
        }
        Ok(checked)
    }

    pub fn repair_prompt(&self, report: &Report) -> String {
        let earlier =
            self.earlier_failure().map(|earlier| output::digest(&self.redact(&earlier), None, EARLIER_BYTES));
        prompt::repair(report.exit_code, &self.for_subagent(report), earlier.as_deref())
    }

    /// Stores the latest run for a follow-up.
    pub async fn keep_for_follow_up(&self) {
        let latest = self
            .latest
            .take()
            .filter(|latest| matches!(latest.status, CheckStatus::Passed | CheckStatus::Failed));
        // What a hint advises, such as installing a package, changes no scanned file.
        let Some(mut report) = latest.filter(|latest| latest.fix.is_none()) else { return };
        report.output = self.parts.secrets.redactor.mask(&report.output);
        let (run, argv) = (self.parts.run.clone(), self.argv.to_vec());
        let keep = blocking(move || last::store(&run, &argv, report));
        keep.await.or_log("keep the check's result for a follow-up");
    }

    async fn run(&self, occasion: Occasion, limit_seconds: u64) -> Result<Checked> {
        self.latest.take();
        let checked = execute::execute(self.parts, self.argv, occasion, limit_seconds).await?;
        if let Checked::Done(report) = &checked {
            self.latest.replace(Some(report.clone()));
        }
        Ok(checked)
    }

    fn before(&self) -> Before {
        match self.before.borrow().as_ref().map(|before| before.status) {
            Some(CheckStatus::Passed) => Before::Passed,
            Some(CheckStatus::Failed) => Before::Failed,
            _ => Before::Unknown,
        }
    }

    fn earlier_failure(&self) -> Option<Report> {
        self.before.borrow().clone().filter(|before| before.status == CheckStatus::Failed)
    }

    fn redact(&self, report: &Report) -> String {
        self.parts.secrets.redactor.redact(&report.output)
    }

    fn for_subagent(&self, report: &Report) -> String {
        let earlier = self.earlier_failure().map(|earlier| self.redact(&earlier));
        output::digest(&self.redact(report), earlier.as_deref(), SUBAGENT_BYTES)
    }
}
