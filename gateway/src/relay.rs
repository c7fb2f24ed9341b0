//! Carries one request to the provider and its stream back, reading the events as they pass.
//!
//! Each fault is retried in one layer only: here until an event has been forwarded, by Codex after.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::Stream;
use protocol::{Error, ErrorCode, Result};
use reqwest::StatusCode;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use crate::edge::{Decision, Edge, EdgeSender};
use crate::hold;
use crate::meter::Meter;
use crate::provider::{Fault, Provider};
use crate::reply::Events;
use crate::report::{Observer, Report};
use crate::rewrite::Rewriter;

const MAX_RETRIES: u32 = 6;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// Well within the time after which Codex gives up on a silent stream.
const SIGN_OF_LIFE: Duration = Duration::from_secs(20);

pub struct Relay {
    pub provider: Provider,
    pub meter: Arc<Meter>,
    pub observer: Observer,
    pub stall: Duration,
    pub edges: EdgeSender,
    pub rewriter: Rewriter,
}

impl Relay {
    /// The reply's stream, once its first event has come. `None` if the request does not fit the model's window,
    /// which the owner has been told. An error ends the task.
    pub async fn forward(
        self: &Arc<Self>,
        body: Bytes,
        is_compaction: bool,
    ) -> Result<Option<impl Stream<Item = Bytes> + use<>>> {
        let deadline = Instant::now() + self.stall;
        let reading = timeout_at(deadline, self.begin_with_retries(body, is_compaction))
            .await
            .map_err(|_| self.stalled())??;
        let Some(reading) = reading else { return Ok(None) };
        Ok(Some(futures_util::stream::unfold(reading, |mut reading| async move {
            reading.next_chunk().await.map(|chunk| (chunk, reading))
        })))
    }

    async fn begin_with_retries(
        self: &Arc<Self>,
        body: Bytes,
        is_compaction: bool,
    ) -> Result<Option<Reading>> {
        let mut retries = 0;
        loop {
            match self.begin(body.clone(), is_compaction).await {
                Ok(begun) => return Ok(Some(begun)),
                Err(Fault::Overflow(said)) => {
                    (self.observer)(Report::Overflowed(said));
                    return Ok(None);
                }
                Err(Fault::Passing { error, retry_after }) if retries < MAX_RETRIES => {
                    let backoff = (FIRST_BACKOFF * (1 << retries)).mul_f64(0.75 + fastrand::f64() / 2.0);
                    retries += 1;
                    (self.observer)(Report::Waiting(format!("retry {retries} of {MAX_RETRIES}: {error}")));
                    sleep_until(Instant::now() + retry_after.unwrap_or(backoff).min(MAX_BACKOFF)).await;
                }
                Err(Fault::Passing { error, .. } | Fault::Fatal(error)) => return Err(error),
            }
        }
    }

    async fn begin(self: &Arc<Self>, body: Bytes, is_compaction: bool) -> Result<Reading, Fault> {
        let mut charge = self.meter.admit(body.len()).await.map_err(Fault::Fatal)?;
        let mut response = match self.provider.post(body).await {
            Ok(response) if is_stream(&response) => response,
            // The provider has done the work, and will bill it.
            Ok(mut response)
                if response.status().is_success() && content_type(&response).contains("json") =>
            {
                while let Ok(Some(chunk)) = response.chunk().await {
                    charge.count_whole_output(chunk.len());
                }
                let message =
                    "The provider answered with JSON instead of a stream. Check base_url in config.toml.";
                return Err(Fault::Fatal(ErrorCode::ProviderError.with(message)));
            }
            Ok(response) => {
                charge.waive();
                if matches!(response.status(), StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY) {
                    (self.observer)(Report::ConversationRejected);
                }
                return Err(self.provider.refusal(response).await);
            }
            Err(error) => {
                if error.is_connect() {
                    charge.waive();
                }
                return Err(self.provider.unreachable(&error));
            }
        };
        let mut events = Events::new(Arc::clone(self), charge, is_compaction);
        let mut is_queued = false;
        while let Ok(Some(chunk)) = response.chunk().await {
            let is_keep_alive = chunk.starts_with(b":");
            if events.read(chunk) {
                if is_queued {
                    (self.observer)(Report::Waiting("the model is answering".into()));
                }
                return Ok(Reading {
                    response,
                    events,
                    deadline: Instant::now() + self.stall,
                    waiting: None,
                });
            }
            if is_keep_alive && !is_queued {
                is_queued = true;
                (self.observer)(Report::Waiting(
                    "queued at the provider: keep-alives, but no output yet".into(),
                ));
            }
        }
        Err(Fault::passing(
            "The provider closed the stream before any output. Continue the task later.".into(),
        ))
    }

    fn stalled(&self) -> Error {
        ErrorCode::Stalled.with(format!(
            "The model sent no output for {} s (stall_seconds). The provider may be overloaded: continue the task later.",
            self.stall.as_secs()
        ))
    }
}

/// A login page or another API answers 200 too.
fn is_stream(response: &reqwest::Response) -> bool {
    let kind = content_type(response);
    response.status().is_success() && !kind.contains("html") && !kind.contains("json")
}

fn content_type(response: &reqwest::Response) -> &str {
    response
        .headers()
        .get(reqwest::header::CONTENT_TYPE)
        .and_then(|kind| kind.to_str().ok())
        .unwrap_or_default()
}

/// A stream whose first event has come.
struct Reading {
    response: reqwest::Response,
    events: Events,
    /// Events move it; keep-alives do not.
    deadline: Instant,
    /// Tool calls that wait for the owner, who may be running a long check.
    waiting: Option<(oneshot::Receiver<Decision>, Bytes)>,
}

impl Reading {
    /// The next bytes for Codex; `None` ends its stream.
    async fn next_chunk(&mut self) -> Option<Bytes> {
        loop {
            let ready = self.events.hold.take_ready();
            if !ready.is_empty() {
                return Some(ready);
            }
            if let Some(held) = self.events.hold.take_held() {
                let relay = &self.events.relay;
                let released = relay.rewriter.restore(held).await;
                let (calls, events) =
                    released.map_err(|error| (relay.observer)(Report::Fatal(error))).ok()?;
                self.waiting = Some((relay.edges.ask(Edge::ToolCalls(calls)), events));
            }
            if let Some((decision, _)) = &mut self.waiting {
                let Ok(decision) = timeout(SIGN_OF_LIFE, decision).await else {
                    return Some(hold::sign_of_life());
                };
                return decision.ok().and(self.waiting.take()).map(|(_, events)| events);
            }
            let report = match timeout_at(self.deadline, self.response.chunk()).await {
                Ok(Ok(Some(chunk))) => {
                    if self.events.read(chunk) {
                        self.deadline = Instant::now() + self.events.relay.stall;
                    }
                    continue;
                }
                _ if self.events.ended => return None,
                Ok(_) => Report::Broken("The provider kept cutting its stream short.".into()),
                Err(_) => Report::Fatal(self.events.relay.stalled()),
            };
            self.events.charge.settle_by_estimate();
            (self.events.relay.observer)(report);
            return None;
        }
    }
}
