//! Turns what the gateway and Codex report into journal entries.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use codex::{Event, parse_event};
use gateway::{Observer, Report};
use protocol::text::{head, tail};
use protocol::{Activity, OrLog};
use redact::Redactor;
use task::Ending;
use task::journal::{Entry, Journal};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStdout;

use super::transcript;
use crate::supervise::Supervisor;

/// A longer line is read in pieces, which are no events.
const MAX_EVENT_BYTES: u64 = 8 << 20;
const MAX_SUMMARY_BYTES: usize = 8000;
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// Of the output of one failed command, and of all.
const KEPT_FAILURE_BYTES: usize = 4 << 10;
const KEPT_FAILURES_BYTES: usize = 16 << 10;

/// What the gateway has said of the latest request.
#[derive(Default)]
pub struct Latest {
    /// Why its stream broke, if it did.
    pub broken: Option<String>,
    /// The provider's words, if it did not fit the model's window.
    pub overflow: Option<String>,
    /// Its reply's message, if the reply called no tool.
    pub last_words: Option<String>,
}

#[derive(Clone, Default)]
pub struct FromGateway(Arc<Mutex<Latest>>);

impl FromGateway {
    pub fn latest(&self) -> MutexGuard<'_, Latest> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn observer(&self, supervisor: &Supervisor, redactor: Arc<Redactor>) -> Observer {
        let (heard, journal, stop) =
            (self.clone(), Arc::clone(&supervisor.journal), Arc::clone(&supervisor.stop));
        Arc::new(move |report| match report {
            Report::Requested { estimate_usd } => {
                *heard.latest() = Latest::default();
                journal.append(Entry::Requested { estimate_usd });
            }
            Report::Charged(charge) => journal.append(Entry::Charged(charge)),
            Report::Withheld { secrets } if secrets == journal.state().secrets_withheld => {}
            Report::Withheld { secrets } => journal.append(Entry::Withheld(secrets)),
            Report::Replied { reasoning, message, has_calls } => {
                journal.append(transcript::said(&redactor, &reasoning, &message, has_calls));
                let last_words = (!has_calls).then_some(message);
                set_summary(&journal, &redactor, last_words.as_deref().unwrap_or_default());
                heard.latest().last_words = last_words;
            }
            Report::Waiting(why) => journal.append(Entry::Activity(Activity::Phase(why))),
            Report::Broken(cause) => heard.latest().broken = Some(cause),
            Report::ConversationRejected => journal.append(Entry::ConversationRejected),
            Report::Overflowed(said) => {
                journal.append(Entry::ConversationRejected);
                heard.latest().overflow = Some(said);
            }
            Report::Fatal(error) => stop.request(Ending::Failed(error)),
        })
    }
}

/// An empty message leaves the task without a summary.
pub fn set_summary(journal: &Journal, redactor: &Redactor, message: &str) {
    if !message.trim().is_empty() {
        let max_bytes = if journal.state().is_investigation { MAX_ANSWER_BYTES } else { MAX_SUMMARY_BYTES };
        journal.append(Entry::Summary(head(&redactor.mask(message.trim()), max_bytes)));
    } else if journal.state().summary.is_some() {
        journal.append(Entry::SummaryWithdrawn);
    }
}

/// How Codex said that its turn ended. Its exit code proves nothing.
#[derive(Default, PartialEq)]
pub enum TurnEnd {
    #[default]
    Unreported,
    Completed,
    Failed(String),
}

/// What Codex has said of one turn.
#[derive(Default)]
pub struct FromCodex {
    pub end: TurnEnd,
    pub last_message: String,
    /// The ends of the output of the latest commands that failed.
    pub failures: String,
}

impl FromCodex {
    pub async fn follow(&mut self, stdout: ChildStdout, journal: &Journal) {
        let mut stdout = BufReader::new(stdout);
        loop {
            let mut line = Vec::new();
            (&mut stdout)
                .take(MAX_EVENT_BYTES)
                .read_until(b'\n', &mut line)
                .await
                .or_log("read Codex's events");
            if line.is_empty() {
                return;
            }
            match parse_event(&line) {
                Some(Event::ThreadStarted(thread)) => journal.append(Entry::Thread(thread)),
                Some(Event::Message(text)) if !text.trim().is_empty() => self.last_message = text,
                Some(Event::CommandFailed(output)) => {
                    self.failures = tail(
                        &format!("{}\n{}", self.failures, tail(&output, KEPT_FAILURE_BYTES)),
                        KEPT_FAILURES_BYTES,
                    );
                }
                Some(Event::TurnCompleted) => self.end = TurnEnd::Completed,
                Some(Event::TurnFailed(message)) => self.end = TurnEnd::Failed(message),
                Some(Event::Message(_)) | None => {}
            }
        }
    }
}
