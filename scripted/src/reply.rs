//! Sending a step as an HTTP response.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde_json::json;

use crate::Gate;
use crate::events::{self, Frame, Frames};
use crate::step::{Kind, Step};

const KEEP_ALIVE_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) async fn send(step: Step, response_id: &str) -> Response {
    if let Some(gate) = &step.held_until {
        gate.opened().await;
    }
    let queue = step.queued_until.clone();
    let mut response = match step.kind {
        Kind::Items => event_stream(queue, events::stream(&step, response_id)),
        Kind::Raw(events) => {
            event_stream(queue, Box::new(events.into_iter().map(|event| Frame::new(&event))))
        }
        Kind::Error { status, message } => {
            if let Some(gate) = queue {
                gate.opened().await;
            }
            error(status, &message)
        }
    };
    for (name, value) in &step.headers {
        let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
            return error(500, &format!("the script has an invalid header: {name}"));
        };
        response.headers_mut().insert(name, value);
    }
    response
}

/// DeepSeek's envelope, whose `code` is the same whatever went wrong.
pub(crate) fn error(status: u16, message: &str) -> Response {
    let kind = match status {
        401 => "authentication_error",
        400 | 404 | 422 => "invalid_request_error",
        _ => "unknown_error",
    };
    let error = json!({ "message": message, "type": kind, "param": null, "code": "invalid_request_error" });
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (status, Json(json!({ "error": error }))).into_response()
}

fn event_stream(queue: Option<Gate>, frames: Frames) -> Response {
    let chunks = stream::iter(queue).flat_map(keep_alives).chain(paced(frames));
    let body = Body::from_stream(chunks.map(Ok::<_, Infallible>));
    ([(header::CONTENT_TYPE, "text/event-stream; charset=utf-8")], body).into_response()
}

fn keep_alives(gate: Gate) -> impl Stream<Item = Bytes> {
    stream::unfold((gate, Duration::ZERO), |(gate, pause)| async move {
        let _ = tokio::time::timeout(pause, gate.opened()).await;
        (!gate.is_open()).then(|| (Bytes::from_static(b": keep-alive\n\n"), (gate, KEEP_ALIVE_INTERVAL)))
    })
}

fn paced(frames: Frames) -> impl Stream<Item = Bytes> {
    stream::unfold((frames, Duration::ZERO), |(mut frames, pause)| async move {
        // hyper flushes only when the body is pending; without the yield it would join the frames.
        if pause.is_zero() {
            tokio::task::yield_now().await;
        } else {
            tokio::time::sleep(pause).await;
        }
        let frame = frames.next()?;
        Some((frame.bytes, (frames, frame.pause)))
    })
}
