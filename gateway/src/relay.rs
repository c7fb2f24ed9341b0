//! Carries one request to the provider and its stream back, reading the events as they pass.
//!
//! Each fault is retried in one layer only: here until an event has been forwarded, by Codex after.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::Stream;
use protocol::{Error, ErrorCode, Result, Usage};
use reqwest::StatusCode;
use serde::Deserialize;
use sse_core::{SseDecoder, SseEvent};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::edge::EdgeSender;
use crate::meter::{Meter, PendingCharge};
use crate::provider::{Fault, Provider};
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
}

impl Relay {
    /// The reply's stream, once its first event has come. An error ends the task.
    pub async fn forward(self: &Arc<Self>, body: Bytes) -> Result<impl Stream<Item = Bytes> + use<>> {
        let deadline = Instant::now() + self.stall;
        let (first, reading) =
            timeout_at(deadline, self.begin_with_retries(body)).await.map_err(|_| self.stalled())??;
        let rest = futures_util::stream::unfold(reading, |mut reading| async move {
            reading.next_chunk().await.map(|chunk| (chunk, reading))
        });
        Ok(futures_util::StreamExt::chain(futures_util::stream::iter([first]), rest))
    }

    async fn begin_with_retries(self: &Arc<Self>, body: Bytes) -> Result<(Bytes, Reading)> {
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

    async fn begin(self: &Arc<Self>, body: Bytes) -> Result<(Bytes, Reading), Fault> {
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
            ended: false,
        };
        let mut held = BytesMut::new();
        while let Ok(Some(chunk)) = response.chunk().await
            && held.len() < MAX_EVENT_BYTES.get()
        {
            let was_silent = held.is_empty();
            held.extend_from_slice(&chunk);
            if events.read(chunk) {
                if held.starts_with(b":") {
                    (self.observer)(Report::Waiting("the model is answering".into()));
                }
                return Ok((
                    held.freeze(),
                    Reading { response, events, deadline: Instant::now() + self.stall },
                ));
            } else if was_silent && held.starts_with(b":") {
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

/// A stream whose first event has been forwarded.
struct Reading {
    response: reqwest::Response,
    events: Events,
    /// Events move it; keep-alives do not.
    deadline: Instant,
}

impl Reading {
    async fn next_chunk(&mut self) -> Option<Bytes> {
        let report = match timeout_at(self.deadline, self.response.chunk()).await {
            Ok(Ok(Some(chunk))) => {
                if self.events.read(chunk.clone()) {
                    self.deadline = Instant::now() + self.events.relay.stall;
                }
                return Some(chunk);
            }
            _ if self.events.ended => return None,
            Ok(_) => Report::Broken("The provider kept cutting its stream short.".into()),
            Err(_) => Report::Fatal(self.events.relay.stalled()),
        };
        self.events.charge.settle_by_estimate();
        (self.events.relay.observer)(report);
        None
    }
}

struct Events {
    relay: Arc<Relay>,
    decoder: SseDecoder,
    charge: PendingCharge,
    ended: bool,
}

impl Events {
    /// Whether the chunk completed an event.
    fn read(&mut self, mut chunk: Bytes) -> bool {
        let mut any = false;
        while let Some(event) = self.decoder.next(&mut chunk) {
            let Ok(SseEvent::Message(message)) = event else { continue };
            any = true;
            self.charge.count_event();
            // Nearly every event is a delta that names its type first, and needs no parsing.
            let kind = message.data.strip_prefix(r#"{"type":""#).and_then(|rest| rest.split('"').next());
            if !kind.is_some_and(|kind| kind.ends_with(".delta"))
                && let Ok(event) = serde_json::from_str(&message.data)
            {
                self.inspect(event);
            }
        }
        any
    }

    fn inspect(&mut self, Event { kind, mut response, message, error }: Event) {
        match &*kind {
            "error" => {
                response.error =
                    if error.is_object() { error } else { serde_json::json!({ "message": message }) }
            }
            "response.completed" | "response.incomplete" | "response.failed" => {}
            _ => return,
        }
        self.ended = true;
        let count = |pointer| response.usage.pointer(pointer).and_then(serde_json::Value::as_u64);
        match (count("/input_tokens"), count("/output_tokens")) {
            (Some(input_tokens), Some(output_tokens)) => {
                let cached_input_tokens = count("/input_tokens_details/cached_tokens").unwrap_or(0);
                self.charge.settle(Usage { input_tokens, cached_input_tokens, output_tokens });
            }
            _ => self.charge.settle_by_estimate(),
        }
        if kind != "response.completed" {
            let said = response.error["message"].as_str().or(response.incomplete_details["reason"].as_str());
            let said = self.relay.provider.quote(said.unwrap_or("no reason given"));
            (self.relay.observer)(Report::Broken(format!(
                "The provider ended its reply with {kind}: {said}."
            )));
        }
    }
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    response: Ending,
    #[serde(default)]
    message: serde_json::Value,
    #[serde(default)]
    error: serde_json::Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ending {
    usage: serde_json::Value,
    error: serde_json::Value,
    incomplete_details: serde_json::Value,
}
