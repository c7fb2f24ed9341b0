//! A step's items as the event stream that DeepSeek would send.

use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};

use crate::step::{Item, Step, Usage};

/// One write to the connection, and the pause before the next.
pub(crate) struct Frame {
    pub bytes: Bytes,
    pub pause: Duration,
}

impl Frame {
    pub fn new(event: &Value) -> Self {
        let name = event["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
        Self { bytes: format!("{name}data: {event}\n\n").into(), pause: Duration::ZERO }
    }
}

pub(crate) type Frames = Box<dyn Iterator<Item = Frame> + Send>;

/// The id of the call at `position` among the items of a response.
pub(crate) fn call_id(response_id: &str, position: usize) -> String {
    format!("call_{response_id}_{position}")
}

/// Frames are made as they are sent, so a long stream starts at once.
pub(crate) fn stream(step: &Step, response_id: &str) -> Frames {
    let id = format!("resp_{response_id}");
    let opening = ["response.created", "response.in_progress"].map(|name| {
        json!({ "type": name, "response": { "id": id, "object": "response", "status": "in_progress" } })
    });
    let mut runs = Vec::from(opening.map(Run::once));
    let mut output = Vec::new();
    for (position, item) in step.items.iter().enumerate() {
        let finished = finished_item(item, response_id, position);
        runs.extend(item_events(item, &finished, position));
        output.push(finished);
    }
    if !step.cut {
        let mut response = json!({ "id": id, "object": "response", "status": "completed", "output": output });
        if let Some(usage) = step.usage {
            response["usage"] = usage_json(usage);
        }
        runs.push(Run::once(json!({ "type": "response.completed", "response": response })));
    }

    let mut sequence = 0_u64..;
    let mut runs = runs.into_iter().filter(|run| run.count > 0).peekable();
    Box::new(std::iter::from_fn(move || {
        let run = runs.peek_mut()?;
        run.event["sequence_number"] = sequence.next().into();
        run.count -= 1;
        let frame = Frame { pause: run.pause, ..Frame::new(&run.event) };
        runs.next_if(|run| run.count == 0);
        Some(frame)
    }))
}

/// An event that is sent `count` times.
struct Run {
    event: Value,
    count: usize,
    pause: Duration,
}

impl Run {
    fn once(event: Value) -> Self {
        Self { event, count: 1, pause: Duration::ZERO }
    }
}

fn finished_item(item: &Item, response_id: &str, position: usize) -> Value {
    let id = |prefix: &str| format!("{prefix}_{response_id}_{position}");
    match item {
        Item::Reasoning(text) => json!({
            "type": "reasoning", "id": id("rs"), "summary": [],
            "content": [{ "type": "reasoning_text", "text": text }],
        }),
        Item::Message { delta, count, .. } => json!({
            "type": "message", "id": id("msg"), "role": "assistant",
            "content": [{ "type": "output_text", "text": delta.repeat(*count) }],
        }),
        Item::Function { namespace, name, arguments } => {
            let mut call = json!({
                "type": "function_call", "id": id("fc"), "call_id": call_id(response_id, position),
                "name": name, "arguments": arguments,
            });
            if let Some(namespace) = namespace {
                call["namespace"] = namespace.as_str().into();
            }
            call
        }
        Item::Custom { name, input } => json!({
            "type": "custom_tool_call", "id": id("ctc"), "call_id": call_id(response_id, position),
            "name": name, "input": input,
        }),
    }
}

/// The item is announced empty, filled by deltas, and then sent whole.
fn item_events(item: &Item, finished: &Value, position: usize) -> [Run; 3] {
    let delta = |name: &str, text: &str| {
        Run::once(json!({
            "type": format!("response.{name}.delta"), "item_id": finished["id"],
            "output_index": position, "content_index": 0, "delta": text,
        }))
    };
    let (field, empty, deltas) = match item {
        Item::Reasoning(text) => ("content", json!([]), delta("reasoning_text", text)),
        Item::Message { delta: text, count, pause } => {
            ("content", json!([]), Run { count: *count, pause: *pause, ..delta("output_text", text) })
        }
        Item::Function { arguments, .. } => {
            ("arguments", json!(""), delta("function_call_arguments", arguments))
        }
        Item::Custom { input, .. } => ("input", json!(""), delta("custom_tool_call_input", input)),
    };
    let mut announced = finished.clone();
    announced[field] = empty;
    [
        Run::once(
            json!({ "type": "response.output_item.added", "output_index": position, "item": announced }),
        ),
        deltas,
        Run::once(json!({ "type": "response.output_item.done", "output_index": position, "item": finished })),
    ]
}

fn usage_json(usage: Usage) -> Value {
    json!({
        "input_tokens": usage.input,
        "input_tokens_details": { "cached_tokens": usage.cached },
        "output_tokens": usage.output,
        "output_tokens_details": { "reasoning_tokens": 0 },
        "total_tokens": usage.input.saturating_add(usage.output),
    })
}
