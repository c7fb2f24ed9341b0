//! One turn of the subagent: `codex exec`, from prompt to exit.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};

use protocol::{Activity, Context, Error, ErrorCode, Result};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::ChildStdout;

use crate::codex::{Event, TOKEN_VAR, parse_event};
use crate::journal::{Ending, Entry};
use crate::session::Session;
use crate::supervise::{Exit, read_tail};
use guard::Occupant;
use protocol::text::{head, tail};

/// A longer line is read in pieces, which are no events.
const MAX_EVENT_BYTES: u64 = 8 << 20;
const MAX_ACTIVITY_BYTES: usize = 200;
const MAX_SUMMARY_BYTES: usize = 8000;

/// How Codex said that its turn ended. Its exit code proves nothing.
enum TurnEnd {
    Unreported,
    Completed,
    Failed(String),
}

impl Session<'_> {
    /// Sends `message` into the conversation or, if there is none to resume, `fresh` into a new one.
    pub async fn converse(&self, message: Option<&str>, fresh: impl FnOnce() -> String) -> Result<Ending> {
        let journal = &self.supervisor.journal;
        let (thread, requests) = {
            let state = journal.state();
            (state.thread.clone(), state.requests)
        };
        if let Some(message) = message {
            if let Some(thread) = thread {
                let ending = self.take_turn(message, Some(&thread)).await?;
                let never_began = matches!(&ending, Ending::Failed(error) if error.code == ErrorCode::AgentError)
                    && journal.state().requests == requests;
                if !never_began {
                    return Ok(ending);
                }
            }
            journal.note("The earlier conversation could not be resumed, so a fresh one was started.");
        }
        self.take_turn(&fresh(), None).await
    }

    async fn take_turn(&self, prompt: &str, thread: Option<&str>) -> Result<Ending> {
        let supervisor = self.supervisor;
        if let Some(ending) = supervisor.stop.cause() {
            return Ok(ending);
        }
        self.record_prompt(prompt).context("record the prompt")?;
        let profile = self.enter_sandbox_as(Occupant::Subagent)?;
        let mut command = self.home.command();
        command.args(["exec", "--json", "--skip-git-repo-check", "--ignore-rules"]);
        command.args(thread.into_iter().flat_map(|thread| ["resume", thread])).arg("-");
        command
            .env(TOKEN_VAR, self.gateway.token())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());

        self.gateway.hold();
        let mut child = supervisor.spawn(&mut command).context("start Codex")?;
        supervisor.journal.phase("the model is thinking");
        let (Some(mut stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(ErrorCode::InternalError.with("Codex was started without its pipes."));
        };
        let (mut turn_end, mut complaints) = (TurnEnd::Unreported, Vec::new());
        let talk = async {
            let send = async move { drop(stdin.write_all(prompt.as_bytes()).await) };
            tokio::join!(send, self.follow(stdout, &mut turn_end), read_tail(stderr, &mut complaints, 4096));
        };
        // The preflight runs while Codex starts, and the first request waits for it.
        let preflight = async {
            match self.home.preflight(&profile).await {
                Ok(()) => self.gateway.open(),
                Err(error) => supervisor.stop.request(Ending::Failed(error)),
            }
            std::future::pending().await
        };
        let exit = tokio::select! {
            exit = supervisor.wait(child, self.deadline, talk) => exit,
            never = preflight => never,
        };
        Ok(match (exit, turn_end) {
            (Exit::Stopped(ending), _) => ending,
            (Exit::TimedOut, _) => Ending::Failed(ErrorCode::Timeout.with(format!(
                "The subagent was stopped after timeout_seconds = {}. Its changes so far are kept: review them, then continue or revert.",
                self.job.spec.timeout_seconds
            ))),
            (Exit::Exited(status), TurnEnd::Completed) if status.success() => Ending::Completed,
            (Exit::Exited(status), turn_end) => Ending::Failed(self.failure(status, turn_end, &complaints)),
        })
    }

    async fn follow(&self, stdout: ChildStdout, turn_end: &mut TurnEnd) {
        let journal = &self.supervisor.journal;
        let brief = |text: &str| head(&self.mask.apply(text), MAX_ACTIVITY_BYTES);
        let (mut stdout, mut line) = (BufReader::new(stdout), Vec::new());
        while (&mut stdout)
            .take(MAX_EVENT_BYTES)
            .read_until(b'\n', &mut line)
            .await
            .is_ok_and(|bytes| bytes > 0)
        {
            match parse_event(&std::mem::take(&mut line)) {
                Some(Event::ThreadStarted(thread)) => journal.append(Entry::Thread(thread)),
                Some(Event::Command(command)) => {
                    journal.append(Entry::Activity(Activity::Command(brief(&command))))
                }
                Some(Event::Patched(paths)) => {
                    for path in paths.iter().map(Path::new) {
                        let relative = path.strip_prefix(self.guard.root()).unwrap_or(path);
                        journal.append(Entry::Activity(Activity::Edit(brief(&relative.to_string_lossy()))));
                    }
                }
                Some(Event::Message(text)) if !text.trim().is_empty() => {
                    journal.append(Entry::Activity(Activity::Message(brief(text.trim()))));
                    journal.append(Entry::Summary(head(&self.mask.apply(text.trim()), MAX_SUMMARY_BYTES)));
                }
                Some(Event::TurnCompleted) => *turn_end = TurnEnd::Completed,
                Some(Event::TurnFailed(message)) => *turn_end = TurnEnd::Failed(message),
                Some(Event::Message(_)) | None => {}
            }
        }
    }

    fn failure(&self, status: ExitStatus, turn_end: TurnEnd, complaints: &[u8]) -> Error {
        let version = &self.job.codex.version;
        match (turn_end, self.broken_stream.borrow().as_ref()) {
            (TurnEnd::Failed(_), Some(cause)) => {
                ErrorCode::ProviderError.with(format!("{cause} Continue the task to try again."))
            }
            (TurnEnd::Failed(message), None) => ErrorCode::AgentError
                .with(format!("Codex {version} failed: {}", head(&self.mask.apply(&message), 800))),
            _ => {
                let said = self.mask.apply(&String::from_utf8_lossy(complaints));
                ErrorCode::AgentError.with(format!(
                    "Codex {version} ended without finishing its turn ({status}). Run `deepseek-subagent doctor`. It said: {}",
                    tail(said.trim(), 800)
                ))
            }
        }
    }

    fn record_prompt(&self, prompt: &str) -> std::io::Result<()> {
        OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(self.run.prompt())?
            .write_all(prompt.as_bytes())?;
        self.supervisor.journal.append(Entry::PromptWritten);
        Ok(())
    }
}
