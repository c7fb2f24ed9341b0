//! Reads the events of one reply as they pass: what it costs, what it says, and how it ends.

use std::num::NonZeroUsize;
use std::sync::Arc;

use bytes::Bytes;
use protocol::Usage;
use serde::Deserialize;
use serde_json::{Value, json};
use sse_core::{SseDecoder, SseEvent};

use crate::hold::Hold;
use crate::meter::PendingCharge;
use crate::overflow;
use crate::relay::Relay;
use crate::report::Report;
use crate::request::text_of;

const MAX_EVENT_BYTES: NonZeroUsize = NonZeroUsize::new(64 << 20).unwrap();

pub struct Events {
    pub relay: Arc<Relay>,
    decoder: SseDecoder,
    pub charge: PendingCharge,
    pub hold: Hold,
    pub ended: bool,
    is_compaction: bool,
    last_message: String,
    reasoning: String,
}

impl Events {
    pub fn new(relay: Arc<Relay>, charge: PendingCharge, is_compaction: bool) -> Self {
        let (decoder, hold) = (SseDecoder::with_limit(MAX_EVENT_BYTES), Hold::default());
        Self {
            relay,
            decoder,
            charge,
            hold,
            ended: false,
            is_compaction,
            last_message: String::new(),
            reasoning: String::new(),
        }
    }

    /// Whether the chunk completed an event.
    pub fn read(&mut self, mut chunk: Bytes) -> bool {
        let mut any = false;
        while let Some(event) = self.decoder.next(&mut chunk) {
            let Ok(SseEvent::Message(message)) = event else { continue };
            any = true;
            if !self.ended {
                self.take(&message.data);
            }
        }
        any
    }

    fn take(&mut self, data: &str) {
        // Nearly every event is a delta that names its type first, and needs no parsing.
        let kind = data.strip_prefix(r#"{"type":""#).and_then(|rest| rest.split('"').next());
        if kind.is_some_and(|kind| kind.ends_with(".delta")) {
            self.charge.count_delta(data.len());
            return self.hold.progress(data);
        }
        // What we cannot read is not passed on: Codex might take it for a tool call.
        let Ok(event) = serde_json::from_str::<Event>(data) else { return };
        match &*event.kind {
            "response.output_item.done" => {
                self.charge.count_whole_output(data.len());
                let message = (event.item["type"] == "message").then(|| text_of(&event.item["content"]));
                if let Some(message) = message.filter(|message| !message.trim().is_empty()) {
                    self.last_message = message;
                }
                if event.item["type"] == "reasoning" {
                    self.reasoning.extend([text_of(&event.item["content"]), text_of(&event.item["summary"])]);
                }
                self.hold.whole_item(data, &event.item);
            }
            "response.completed" => self.complete(&event.response.unwrap_or_default()),
            kind if kind.ends_with(".delta") => {
                self.charge.count_delta(data.len());
                self.hold.progress(data);
            }
            "response.incomplete" | "response.failed" | "error" => self.fail(event, data),
            // llama.cpp gives its errors no type.
            "" if event.error.is_object() => self.fail(Event { kind: "error".into(), ..event }, data),
            _ => self.hold.progress(data),
        }
    }

    /// Codex decides from the usage when to compact, so it gets the estimate where the provider gave none.
    fn complete(&mut self, response: &Response) {
        let Usage { input_tokens, cached_input_tokens, output_tokens } = self.end(response);
        if !self.is_compaction {
            let [reasoning, message] = [&mut self.reasoning, &mut self.last_message].map(std::mem::take);
            (self.relay.observer)(Report::Replied { reasoning, message, has_calls: self.hold.has_calls() });
        }
        let usage = json!({
            "input_tokens": input_tokens,
            "input_tokens_details": { "cached_tokens": cached_input_tokens },
            "output_tokens": output_tokens,
            "total_tokens": input_tokens.saturating_add(output_tokens),
        });
        let id = response.id.as_str().unwrap_or("reply");
        self.hold.completed(
            &json!({ "type": "response.completed", "response": { "id": id, "usage": usage } }).to_string(),
        );
    }

    /// Charges for the reply, and returns its usage or the estimate of it.
    fn end(&mut self, response: &Response) -> Usage {
        self.ended = true;
        let count = |pointer| response.usage.pointer(pointer).and_then(Value::as_u64);
        match (count("/input_tokens"), count("/output_tokens")) {
            // No request is empty, and a reply with items has tokens.
            (Some(input_tokens @ 1..), Some(output_tokens))
                if output_tokens > 0 || !self.charge.has_output() =>
            {
                let cached_input_tokens = count("/input_tokens_details/cached_tokens").unwrap_or(0);
                let usage = Usage { input_tokens, cached_input_tokens, output_tokens };
                self.charge.settle(usage);
                usage
            }
            (input_tokens, output_tokens) => {
                self.charge.raise_estimate(input_tokens.unwrap_or(0), output_tokens.unwrap_or(0));
                self.charge.settle_by_estimate();
                self.charge.estimate()
            }
        }
    }

    fn fail(&mut self, Event { kind, response, message, code, error, .. }: Event, data: &str) {
        let response = response.unwrap_or_default();
        self.end(&response);
        let causes =
            [&error["message"], &message, &response.error["message"], &response.incomplete_details["reason"]];
        let said = self
            .relay
            .provider
            .quote(causes.into_iter().find_map(Value::as_str).unwrap_or("no reason given"));
        if overflow::is_described_by(&format!("{said} {code} {error} {}", response.error)) {
            (self.relay.observer)(Report::Overflowed(said));
            return self.hold.failed(overflow::FAILED_EVENT);
        }
        (self.relay.observer)(Report::Broken(format!("The provider ended its reply with {kind}: {said}.")));
        self.hold.failed(data);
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
    code: Value,
    error: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    id: Value,
    usage: Value,
    error: Value,
    incomplete_details: Value,
}
