//! The subagent's turns: `codex exec`, from prompt to exit.

mod activity;
mod attend;
mod last_words;
mod listen;
mod loops;
mod overflow;
mod refusals;
mod shared_sandbox;
mod transcript;
mod windows;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use codex::Isolation;
use futures_util::future::LocalBoxFuture;
use gateway::Edges;
use guard::{Occupant, Profile};
use protocol::text::{head, tail};
use protocol::{Context, Error, ErrorCode, OrLog, Result, blocking};
use task::journal::Entry;
use task::{Ending, Feedback, RunDir, Unfinished};
use timeline::Timeline;
use tokio::io::AsyncWriteExt;
use tokio::time::Instant;

use self::attend::Attendant;
use self::last_words::LastWords;
pub use self::listen::FromGateway;
use self::listen::{FromCodex, TurnEnd};
use self::loops::Loops;
use self::overflow::{Overflow, RESTART_PROMPT, Restarts};
use self::shared_sandbox::SharedSandbox;
use crate::check::Checker;
use crate::parts::Parts;
use crate::supervise::{Exit, read_tail};
use crate::turn_taking::with_clock_stopped;
use crate::{out_of_reach, prompt};

const KEPT_STDERR_BYTES: usize = 4096;

/// The runner's end of the gateway.
pub struct Line<'a> {
    /// What Codex presents to it.
    pub token: &'a str,
    pub edges: Edges,
    pub heard: FromGateway,
}

struct News {
    feedback: String,
    /// The runner's own.
    remarks: String,
}

pub struct Subagent<'a> {
    parts: Parts<'a>,
    checker: Option<&'a Checker<'a>>,
    line: Line<'a>,
    loops: Loops,
    restarts: Restarts,
    /// What its failed commands named and could not read.
    pub out_of_reach: BTreeSet<PathBuf>,
    /// For all of its turns together. Time spent in checks that it did not ask for moves it back.
    pub deadline: Cell<Instant>,
}

impl<'a> Subagent<'a> {
    pub fn new(parts: Parts<'a>, checker: Option<&'a Checker<'a>>, line: Line<'a>) -> Self {
        let deadline = Cell::new(Instant::now() + Duration::from_secs(parts.job.spec.timeout_seconds));
        Self {
            parts,
            checker,
            line,
            loops: Loops::default(),
            restarts: Restarts::default(),
            out_of_reach: BTreeSet::new(),
            deadline,
        }
    }

    /// Sends `message` into the conversation or, if there is none to resume, `fresh` into a new one. It takes a further
    /// turn for each message that comes meanwhile, and for one nudge if the subagent stops short.
    pub async fn converse(&mut self, message: Option<&str>, fresh: &str) -> Result<Ending> {
        let journal = self.parts.journal;
        let mut message = message.map(str::to_owned);
        let (mut nudge, mut has_nudged) = ("", false);
        loop {
            let news = self.take_news().await?;
            let fresh =
                [fresh, &prompt::steering(journal.state().delivered_feedback()), &news.remarks, nudge]
                    .concat();
            let resumed = message.map(|message| [&message, &news.feedback, &news.remarks, nudge].concat());
            let ending = self.turn_with_restarts(resumed.as_deref(), &fresh).await?;
            if ending != Ending::Completed {
                return Ok(ending);
            }
            (message, nudge) = (Some(String::new()), "");
            if journal.state().has_message_for_subagent() {
                continue;
            }
            match self.unfinished() {
                Some((_, Some(wanted))) if !has_nudged => {
                    journal.append(Entry::Nudged(wanted.into()));
                    (nudge, has_nudged) = (wanted, true);
                }
                unfinished => {
                    journal.append(Entry::Unfinished(unfinished.map(|(why, _)| why)));
                    return Ok(ending);
                }
            }
        }
    }

    /// Waits for the task's turn to act, widens the scope as feedback asks, and takes what the subagent has not been told yet.
    async fn take_news(&mut self) -> Result<News> {
        let Parts { journal, project, turns, supervisor, .. } = self.parts;
        project.begin_idle().await?;
        with_clock_stopped(&self.deadline, turns.begin()).await?;
        let siblings = prompt::siblings(&turns.new_siblings().await?);
        // More feedback can come while the scope is being widened.
        for at in 0.. {
            let feedback = journal.state().undelivered_feedback().get(at).cloned();
            let Some(feedback) = feedback.filter(|_| supervisor.stop.cause().is_none()) else { break };
            if !feedback.added_paths.is_empty() {
                self.widen(feedback).await?;
            }
        }
        let state = journal.state();
        let news = News {
            feedback: prompt::steering(state.undelivered_feedback()),
            remarks: siblings + &state.steering.concat(),
        };
        let has_message = state.has_message_for_subagent();
        drop(state);
        if has_message && supervisor.stop.cause().is_none() {
            journal.append(Entry::SteeringDelivered);
        }
        Ok(news)
    }

    /// Paths that cannot be saved or protected are left out, and the task goes on.
    async fn widen(&self, Feedback { request_id, added_paths, .. }: Feedback) -> Result<()> {
        let Parts { journal, project, turns, job, .. } = self.parts;
        let job = Arc::clone(job);
        turns.announce().await?;
        match project.with(move |timeline| timeline.widen(&added_paths, job.probe.locks, &job.caller)).await {
            Err(error) if matches!(error.code, ErrorCode::ScopeTooLarge | ErrorCode::SandboxUnavailable) => {
                journal.append(Entry::WideningRefused(request_id));
                journal.note(format!("The paths of add_paths were not added. {error}"));
                Ok(())
            }
            widened => widened,
        }
    }

    /// Why the turn that has just ended has not finished the work, and the nudge that might mend that.
    fn unfinished(&self) -> Option<(Unfinished, Option<&'static str>)> {
        let last_words = self.line.heard.latest().last_words.take()?;
        let (how, nudge) = match last_words::judge(&self.parts.secrets.redactor.mask(&last_words)) {
            LastWords::Finished => return None,
            LastWords::Needs(needs) => return Some((Unfinished::Needs(needs), None)),
            LastWords::Empty => ("with no message", prompt::NUDGE_AFTER_SILENCE),
            LastWords::CallAsText => ("by writing a tool call as text", prompt::NUDGE_AFTER_CALL_AS_TEXT),
            LastWords::Announcement => ("by announcing its next step", prompt::NUDGE_AFTER_ANNOUNCEMENT),
        };
        Some((
            Unfinished::Stopped(format!(
                "The subagent stopped {how}, even after a nudge. The work may be half done."
            )),
            Some(nudge),
        ))
    }

    /// One turn, carried on in a fresh conversation whenever it outgrows the model's window.
    async fn turn_with_restarts(&mut self, message: Option<&str>, fresh: &str) -> Result<Ending> {
        let Parts { job, journal, supervisor, .. } = self.parts;
        let next_request = || journal.state().spending.requests + 1;
        let mut opening_request = message.is_none().then(next_request);
        let mut ending = self.resume_or_open(message, fresh).await?;
        loop {
            let said = self.line.heard.latest().overflow.take();
            let Some(said) = said.filter(|_| supervisor.stop.cause().is_none()) else { return Ok(ending) };
            let is_opening = opening_request == Some(journal.state().spending.requests);
            let overflow = Overflow {
                model: &job.spec.model,
                context_window: job.context_window(),
                said: &said,
                is_opening,
            };
            match self.restarts.admit(&overflow) {
                Ok(note) => journal.note(note),
                Err(error) => return Ok(Ending::Failed(error)),
            }
            // Reading the same files again is no loop now.
            self.loops = Loops::default();
            opening_request = Some(next_request());
            ending = self.take_turn(&format!("{fresh}{RESTART_PROMPT}"), None).await?;
        }
    }

    async fn resume_or_open(&mut self, message: Option<&str>, fresh: &str) -> Result<Ending> {
        let journal = self.parts.journal;
        let Some(message) = message else { return self.take_turn(fresh, None).await };
        let thread = journal.state().thread.clone();
        if let Some(thread) = thread {
            let requests_before = journal.state().spending.requests;
            let ending = self.take_turn(message, Some(&thread)).await?;
            let codex_failed =
                matches!(&ending, Ending::Failed(error) if error.code == ErrorCode::AgentError);
            if !codex_failed || journal.state().spending.requests > requests_before {
                return Ok(ending);
            }
        }
        journal.note("The earlier conversation could not be resumed, so a fresh one was started.");
        self.take_turn(fresh, None).await
    }

    async fn take_turn(&mut self, prompt: &str, thread: Option<&str>) -> Result<Ending> {
        let Parts { job, supervisor, journal, project, sandbox, secrets, run, turns } = self.parts;
        with_clock_stopped(&self.deadline, turns.begin()).await?;
        if let Some(ending) = supervisor.stop.cause() {
            return Ok(ending);
        }
        project.begin_idle().await?;
        supervisor.kill_frozen().await;
        secrets.learn(project).await?;
        record_prompt(run, secrets.redactor.mask(prompt)).await?;
        journal.append(Entry::PromptWritten);
        let sandbox_is_up = start_sandbox(self.parts).await?;
        let command = sandbox.home.exec(job.probe.isolation, thread, self.line.token);
        let mut child = supervisor.spawn(command, "Codex").await?;
        journal.append(Entry::TurnBegan);
        let (Some(mut stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(ErrorCode::InternalError.with("Codex was started without its pipes."));
        };

        let mut said = FromCodex::default();
        let mut complaints = Vec::new();
        let talk = async {
            let send =
                async move { stdin.write_all(prompt.as_bytes()).await.or_log("send Codex its prompt") };
            tokio::join!(
                send,
                said.follow(stdout, journal),
                read_tail(stderr, &mut complaints, KEPT_STDERR_BYTES)
            );
        };
        let mut attendant =
            Attendant::new(self.parts, self.checker, &mut self.loops, self.line.heard.clone());
        let attend = async {
            // The sandbox comes up while Codex starts, and the first request waits for it.
            let attended = async {
                let (turn_sandbox, ()) = tokio::try_join!(sandbox_is_up, project.with(Timeline::get_ready))?;
                match turn_sandbox {
                    TurnSandbox::Shared(shared) => attendant.shared = Some(shared),
                    TurnSandbox::PerCommand(profile) => attendant.fixed_profile = Some(profile),
                }
                attendant.attend(&mut self.line.edges, &self.deadline).await
            };
            // Once Codex has exited, its sandbox is ended on purpose.
            if let Err(error) = attended.await
                && !(supervisor.is_ending_its_child() && error.code == ErrorCode::SandboxUnavailable)
            {
                supervisor.stop.request(Ending::Failed(error));
            }
            std::future::pending().await
        };
        let exit = tokio::select! {
            biased;
            exit = supervisor.wait(child, &self.deadline, talk) => exit,
            exit = attend => exit,
        };

        // A command that was left running may have written since the last look at it.
        attendant
            .windows
            .close_if_commands_ended()
            .await
            .or_log("look at the commands that were left running");
        if said.end == TurnEnd::Completed && !attendant.windows.has_seen_a_request() {
            listen::set_summary(journal, &secrets.redactor, &said.last_message);
            project.assume_command().await?;
        }
        if !said.failures.is_empty() {
            let (sandbox, failures) = (Arc::clone(sandbox), said.failures);
            let named = blocking(move || {
                Ok(out_of_reach::paths_in(&failures, &sandbox.home.project, &sandbox.reach))
            });
            self.out_of_reach.extend(named.await?);
        }
        Ok(match (exit, said.end) {
            (Exit::Stopped(ending), _) => ending,
            (Exit::TimedOut, _) => Ending::Failed(self.timeout()),
            (Exit::Exited(status), TurnEnd::Completed) if status.success() => Ending::Completed,
            (Exit::Exited(status), turn_end) => Ending::Failed(self.failure(status, turn_end, &complaints)),
        })
    }

    fn timeout(&self) -> Error {
        ErrorCode::Timeout.with(format!(
            "The subagent was stopped after timeout_seconds = {}. Its changes so far are kept: review them, then \
             continue or revert.",
            self.parts.job.spec.timeout_seconds
        ))
    }

    fn failure(&self, status: ExitStatus, turn_end: TurnEnd, complaints: &[u8]) -> Error {
        let redactor = &self.parts.secrets.redactor;
        let version = &self.parts.job.codex.version;
        match (turn_end, self.line.heard.latest().broken.as_ref()) {
            (TurnEnd::Failed(_), Some(cause)) => {
                ErrorCode::ProviderError.with(format!("{cause} Continue the task to try again."))
            }
            (TurnEnd::Failed(message), None) => ErrorCode::AgentError
                .with(format!("Codex {version} failed: {}", head(&redactor.mask(&message), 800))),
            _ => {
                let said = redactor.mask(&String::from_utf8_lossy(complaints));
                ErrorCode::AgentError.with(format!(
                    "Codex {version} ended without finishing its turn ({status}). Run `deepseek-subagent doctor`. It said: {}",
                    tail(said.trim(), 800)
                ))
            }
        }
    }
}

enum TurnSandbox<'a> {
    Shared(SharedSandbox<'a>),
    PerCommand(Profile),
}

/// Configures Codex for the turn. What it returns ends once the sandbox has been shown to work.
async fn start_sandbox(parts: Parts<'_>) -> Result<LocalBoxFuture<'_, Result<TurnSandbox<'_>>>> {
    match parts.job.probe.isolation {
        Isolation::PerCommand => {
            let sandbox = Arc::clone(parts.sandbox);
            let configure = parts.project.with(move |timeline| {
                let profile = sandbox.plan(timeline.guard(), Occupant::Subagent, true)?;
                sandbox.home.configure_for_commands(&profile).context("configure Codex").map(|()| profile)
            });
            let profile = configure.await?;
            Ok(Box::pin(async move {
                codex::preflight(&parts.sandbox.home, &profile)
                    .await
                    .map(|()| TurnSandbox::PerCommand(profile))
            }))
        }
        Isolation::PerTurn => {
            let (mut shared, profile) = SharedSandbox::prepare(parts).await?;
            Ok(Box::pin(async move { shared.launch(profile).await.map(|()| TurnSandbox::Shared(shared)) }))
        }
    }
}

async fn record_prompt(run: &RunDir, prompt: String) -> Result<()> {
    let path = run.prompt();
    let append = move || protocol::append_private(&path)?.write_all(prompt.as_bytes());
    blocking(move || append().context("record the prompt")).await
}
