//! The subagent's turns: `codex exec`, from prompt to exit.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use codex::{Event, Home, TOKEN_VAR, parse_event};
use gateway::Edges;
use guard::{Occupant, Profile};
use protocol::text::{head, tail};
use protocol::{Activity, Context, Error, ErrorCode, OrLog, Result, blocking};
use redact::Redactor;
use task::journal::{Entry, Journal};
use task::{Ending, Job, RunDir};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::ChildStdout;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::out_of_reach;
use crate::project::Project;
use crate::sandbox::Sandbox;
use crate::secrets::Secrets;
use crate::stop::Stop;
use crate::supervise::{Exit, Supervisor, read_tail};
use crate::windows::Windows;

/// A longer line is read in pieces, which are no events.
const MAX_EVENT_BYTES: u64 = 8 << 20;
const MAX_ACTIVITY_BYTES: usize = 200;
const MAX_SUMMARY_BYTES: usize = 8000;
const KEPT_STDERR_BYTES: usize = 4096;
const KEPT_FAILURE_BYTES: usize = 16 << 10;

/// How Codex said that its turn ended. Its exit code proves nothing.
enum TurnEnd {
    Unreported,
    Completed,
    Failed(String),
}

pub struct Subagent<'a> {
    pub job: &'a Arc<Job>,
    pub run: &'a RunDir,
    pub supervisor: &'a Supervisor,
    pub project: &'a Project,
    pub sandbox: &'a Arc<Sandbox>,
    pub secrets: &'a Secrets,
    /// What its failed commands named and could not read.
    pub out_of_reach: BTreeSet<PathBuf>,
    /// What Codex presents to the gateway.
    pub token: &'a str,
    pub edges: Edges,
    /// Why the last request's stream broke, if it did.
    pub broken_stream: watch::Receiver<Option<String>>,
    /// For all of the subagent's turns together. Time spent in checks moves it back.
    pub deadline: Instant,
}

impl Subagent<'_> {
    /// Sends `message` into the conversation or, if there is none to resume, `fresh` into a new one.
    /// Messages that come over the link meanwhile each get a further turn.
    pub async fn converse(&mut self, message: Option<&str>, fresh: &str) -> Result<Ending> {
        let journal = &self.supervisor.journal;
        let mut ending = self.resume_or_open(message, fresh).await?;
        while ending == Ending::Completed {
            let steering = journal.state().steering.join("\n\n");
            if steering.is_empty() {
                break;
            }
            journal.append(Entry::SteeringDelivered);
            ending = self.resume_or_open(Some(&steering), &format!("{fresh}{steering}")).await?;
        }
        Ok(ending)
    }

    async fn resume_or_open(&mut self, message: Option<&str>, fresh: &str) -> Result<Ending> {
        let journal = &self.supervisor.journal;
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
        let Self { supervisor, sandbox, secrets, .. } = *self;
        if let Some(ending) = supervisor.stop.cause() {
            return Ok(ending);
        }
        self.project.begin_idle().await?;
        secrets.learn(self.project).await?;
        record_prompt(self.run, secrets.redactor.mask(prompt)).await?;
        supervisor.journal.append(Entry::PromptWritten);
        let profile = sandbox.enter(self.project, Occupant::Subagent).await?;

        let mut command = sandbox.home.command();
        command.args(["exec", "--json", "--skip-git-repo-check", "--ignore-rules"]);
        if let Some(thread) = thread {
            command.args(["resume", thread]);
        }
        command.arg("-").env(TOKEN_VAR, self.token);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = supervisor.spawn(command, "Codex").await?;
        supervisor.journal.append(Entry::TurnBegan);
        let (Some(mut stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(ErrorCode::InternalError.with("Codex was started without its pipes."));
        };

        let mut turn_end = TurnEnd::Unreported;
        let mut complaints = Vec::new();
        let mut failures = String::new();
        let talk = async {
            let send =
                async move { stdin.write_all(prompt.as_bytes()).await.or_log("send Codex its prompt") };
            let follow = follow(stdout, &supervisor.journal, &secrets.redactor, &mut turn_end, &mut failures);
            tokio::join!(send, follow, read_tail(stderr, &mut complaints, KEPT_STDERR_BYTES));
        };
        let mut windows = Windows::new(self.project, supervisor, secrets);
        let exit = tokio::select! {
            exit = supervisor.wait(child, self.deadline, talk) => exit,
            never = attend_gateway(&mut windows, &mut self.edges, &sandbox.home, &profile, &supervisor.stop) => match never {},
        };
        if !failures.is_empty() {
            let sandbox = Arc::clone(sandbox);
            let named = blocking(move || {
                Ok(out_of_reach::paths_in(&failures, &sandbox.home.project, &sandbox.reach))
            });
            self.out_of_reach.extend(named.await?);
        }
        if matches!(turn_end, TurnEnd::Completed) && !windows.has_seen_a_request() {
            self.project
                .with(|timeline| {
                    timeline.assume_command();
                    Ok(())
                })
                .await?;
        }
        Ok(match (exit, turn_end) {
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
            self.job.spec.timeout_seconds
        ))
    }

    fn failure(&self, status: ExitStatus, turn_end: TurnEnd, complaints: &[u8]) -> Error {
        let redactor = &self.secrets.redactor;
        let version = &self.job.codex.version;
        match (turn_end, self.broken_stream.borrow().as_ref()) {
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

/// Lets the gateway go on, once the preflight has passed. A failure stops the task.
async fn attend_gateway(
    windows: &mut Windows<'_>,
    edges: &mut Edges,
    home: &Home,
    profile: &Profile,
    stop: &Stop,
) -> Infallible {
    let attend = async {
        // The preflight runs while Codex starts, and the first request waits for it.
        codex::preflight(home, profile).await?;
        windows.attend(edges).await
    };
    if let Err(error) = attend.await {
        stop.request(Ending::Failed(error));
    }
    std::future::pending().await
}

/// Turns Codex's events into journal entries, and keeps the ends of the latest failed commands' output.
async fn follow(
    stdout: ChildStdout,
    journal: &Journal,
    redactor: &Redactor,
    turn_end: &mut TurnEnd,
    failures: &mut String,
) {
    let brief = |text: &str| head(&redactor.mask(text), MAX_ACTIVITY_BYTES);
    let mut stdout = BufReader::new(stdout);
    loop {
        let mut line = Vec::new();
        (&mut stdout).take(MAX_EVENT_BYTES).read_until(b'\n', &mut line).await.or_log("read Codex's events");
        if line.is_empty() {
            return;
        }
        match parse_event(&line) {
            Some(Event::ThreadStarted(thread)) => journal.append(Entry::Thread(thread)),
            Some(Event::Command(command)) => {
                journal.append(Entry::Activity(Activity::Command(brief(&command))))
            }
            Some(Event::Message(text)) if !text.trim().is_empty() => {
                journal.append(Entry::Activity(Activity::Message(brief(text.trim()))));
                journal.append(Entry::Summary(head(&redactor.mask(text.trim()), MAX_SUMMARY_BYTES)));
            }
            Some(Event::CommandFailed(output)) => {
                *failures =
                    tail(&format!("{failures}\n{}", tail(&output, KEPT_STDERR_BYTES)), KEPT_FAILURE_BYTES);
            }
            Some(Event::TurnCompleted) => *turn_end = TurnEnd::Completed,
            Some(Event::TurnFailed(message)) => *turn_end = TurnEnd::Failed(message),
            Some(Event::Message(_)) | None => {}
        }
    }
}

async fn record_prompt(run: &RunDir, prompt: String) -> Result<()> {
    let path = run.prompt();
    let append = move || {
        OpenOptions::new().append(true).create(true).mode(0o600).open(path)?.write_all(prompt.as_bytes())
    };
    blocking(move || append().context("record the prompt")).await
}
