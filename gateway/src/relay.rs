//! Carries one request to the provider and its stream back, reading the events as they pass.
//!
//! Each fault is retried in one layer only: here until an event has been forwarded, by Codex after.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::Stream;
use protocol::{Error, ErrorCode, Result, Usage};
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::edge::{Edge, EdgeSender};
use crate::hold::Hold;
use crate::meter::{Meter, PendingCharge};
use crate::provider::{Fault, Provider};
use crate::redaction::Redaction;
use crate::report::{Observer, Report};

const MAX_RETRIES: u32 = 6;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
const MAX_EVENT_BYTES: NonZeroUsize = NonZeroUsize::new(64 << 20).unwrap();

pub struct Relay {
    pub provider: Provider,
    pub meter: Arc<Meter>,
    pub observer: Observer,
    pub stall: Duration,
    pub edges: EdgeSender,
    pub redaction: Redaction,
}

impl Relay {
    /// The reply's stream, once its first event has come. An error ends the task.
    pub async fn forward(self: &Arc<Self>, body: Bytes) -> Result<impl Stream<Item = Bytes> + use<>> {
        let body = self.redaction.redact(body, &self.observer).await?;
        let deadline = Instant::now() + self.stall;
        let reading =
            timeout_at(deadline, self.begin_with_retries(body)).await.map_err(|_| self.stalled())??;
        Ok(futures_util::stream::unfold(reading, |mut reading| async move {
            reading.next_chunk().await.map(|chunk| (chunk, reading))
        }))
    }

    async fn begin_with_retries(self: &Arc<Self>, body: Bytes) -> Result<Reading> {
        let mut retries = 0;
        loop {
            match self.begin(body.clone()).await {
                Ok(begun) => return Ok(begun),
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

    async fn begin(self: &Arc<Self>, body: Bytes) -> Result<Reading, Fault> {
        let charge = self.meter.admit(body.len()).await.map_err(Fault::Fatal)?;
        let mut response = match self.provider.post(body).await {
            Ok(response) if is_stream(&response) => response,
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
        let mut events = Events {
            relay: Arc::clone(self),
            decoder: SseDecoder::with_limit(MAX_EVENT_BYTES),
            charge,
            hold: Hold::default(),
            ended: false,
        };
        let mut is_queued = false;
        while let Ok(Some(chunk)) = response.chunk().await {
            let is_keep_alive = chunk.starts_with(b":");
            if events.read(chunk) {
                if is_queued {
                    (self.observer)(Report::Waiting("the model is answering".into()));
                }
                return Ok(Reading { response, events, deadline: Instant::now() + self.stall });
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
    let kind = response
        .headers()
        .get(reqwest::header::CONTENT_TYPE)
        .and_then(|kind| kind.to_str().ok())
        .unwrap_or_default();
    response.status().is_success() && !kind.contains("html") && !kind.contains("json")
}

/// A stream whose first event has come.
struct Reading {
    response: reqwest::Response,
    events: Events,
    /// Events move it; keep-alives do not.
    deadline: Instant,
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
                let released = relay.redaction.restore(held).await;
                let (calls, events) =
                    released.map_err(|error| (relay.observer)(Report::Fatal(error))).ok()?;
                return relay.edges.may_pass(Edge::ToolCalls(calls)).await.then_some(events);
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

struct Events {
    relay: Arc<Relay>,
    decoder: SseDecoder,
    charge: PendingCharge,
    hold: Hold,
    ended: bool,
}

impl Events {
    /// Whether the chunk completed an event.
    fn read(&mut self, mut chunk: Bytes) -> bool {
        let mut any = false;
        while let Some(event) = self.decoder.next(&mut chunk) {
            let Ok(SseEvent::Message(message)) = event else { continue };
            any = true;
            if !self.ended {
                self.charge.count_event();
                self.take(&message.data);
            }
        }
        any
    }

    fn take(&mut self, data: &str) {
        // Nearly every event is a delta that names its type first, and needs no parsing.
        let kind = data.strip_prefix(r#"{"type":""#).and_then(|rest| rest.split('"').next());
        if kind.is_some_and(|kind| kind.ends_with(".delta")) {
            return self.hold.progress(data);
        }
        // What we cannot read is not passed on: Codex might take it for a tool call.
        let Ok(event) = serde_json::from_str::<Event>(data) else { return };
        match &*event.kind {
            "response.output_item.done" => self.hold.whole_item(data, &event.item),
            "response.completed" => {
                self.end(&event.response.unwrap_or_default());
                self.hold.completed(data);
            }
            "response.incomplete" | "response.failed" | "error" => {
                self.fail(event);
                self.hold.failed(data);
            }
            _ => self.hold.progress(data),
        }
    }

    /// Charges for the reply.
    fn end(&mut self, response: &Response) {
        self.ended = true;
        let count = |pointer| response.usage.pointer(pointer).and_then(Value::as_u64);
        match (count("/input_tokens"), count("/output_tokens")) {
            (Some(input_tokens), Some(output_tokens)) => {
                let cached_input_tokens = count("/input_tokens_details/cached_tokens").unwrap_or(0);
                self.charge.settle(Usage { input_tokens, cached_input_tokens, output_tokens });
            }
            _ => self.charge.settle_by_estimate(),
        }
    }

    fn fail(&mut self, Event { kind, response, message, error, .. }: Event) {
        let response = response.unwrap_or_default();
        self.end(&response);
        let causes =
            [&error["message"], &message, &response.error["message"], &response.incomplete_details["reason"]];
        let said = self
            .relay
            .provider
            .quote(causes.into_iter().find_map(Value::as_str).unwrap_or("no reason given"));
        (self.relay.observer)(Report::Broken(format!("The provider ended its reply with {kind}: {said}.")));
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    #[serde(rename = "type")]
    kind: String,
    item: Value,
    response: Option<Response>,
    message: Value,
    error: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    usage: Value,
    error: Value,
    incomplete_details: Value,
}
