//! The HTTP server that Codex talks to.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use protocol::{Context, OrLog, Result, blocking};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};

use crate::edge::{self, Decision, Edge, Edges};
use crate::ledger::Ledger;
use crate::meter::{Budget, Meter};
use crate::provider::Provider;
use crate::relay::Relay;
use crate::report::{Observer, Report};
use crate::request;
use crate::rewrite::Rewriter;

const MAX_REQUEST_BYTES: usize = 256 << 20;

const EMPTY_REPLY: &str = "data: {\"type\":\"response.completed\",\"response\":{\"id\":\"ended\"}}\n\n";

pub struct Gateway {
    url: String,
    token: String,
    /// Dropping it stops the server.
    running: oneshot::Sender<Infallible>,
    server: JoinHandle<()>,
}

impl Gateway {
    /// Starts listening. Nothing is forwarded until the owner allows it, edge by edge.
    pub async fn start(
        provider: Provider,
        budget: Budget,
        ledger: Ledger,
        stall: Duration,
        rewriter: Rewriter,
        observer: Observer,
    ) -> Result<(Self, Edges)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("listen on loopback")?;
        let url = format!("http://{}", listener.local_addr().context("listen on loopback")?);
        let token = uuid::Uuid::new_v4().simple().to_string();
        let (edge_sender, edges) = edge::channel();
        let meter = Meter::new(budget, ledger, Arc::clone(&observer));
        let relay = Arc::new(Relay { provider, meter, observer, stall, edges: edge_sender, rewriter });
        let authorization = blake3::hash(format!("Bearer {token}").as_bytes());
        let (running, stopped) = oneshot::channel();
        let server = tokio::spawn(serve(listener, relay, authorization, stopped));
        Ok((Self { url, token, running, server }, edges))
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// What Codex presents in place of the key. It is worthless once the task has ended.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// Drops the requests in flight, and returns once each has been charged.
    pub async fn close(self) {
        drop(self.running);
        self.server.await.or_log("close the gateway");
    }
}

async fn serve(
    listener: TcpListener,
    relay: Arc<Relay>,
    authorization: blake3::Hash,
    mut stopped: oneshot::Receiver<Infallible>,
) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            _ = &mut stopped => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => {
                let Some((stream, _)) = accepted.or_log("accept a connection from Codex") else { continue };
                stream.set_nodelay(true).or_log("turn off the delay of small writes");
                let relay = Arc::clone(&relay);
                let service = hyper::service::service_fn(move |request| answer(Arc::clone(&relay), authorization, request));
                connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        }
    }
    connections.shutdown().await;
    relay.meter.await_ledger().await.or_log("record the last charges");
}

type Answer = Response<UnsyncBoxBody<Bytes, Infallible>>;

async fn answer(
    relay: Arc<Relay>,
    authorization: blake3::Hash,
    request: Request<Incoming>,
) -> Result<Answer, Infallible> {
    // Comparing digests takes the same time wherever the token differs.
    let presented = request.headers().get(AUTHORIZATION).map_or(&[][..], HeaderValue::as_bytes);
    if blake3::hash(presented) != authorization {
        return Ok(refusal(StatusCode::UNAUTHORIZED, "This gateway serves one task."));
    }
    if request.method() != Method::POST || request.uri().path() != "/responses" {
        return Ok(refusal(StatusCode::NOT_FOUND, "Only POST /responses is served."));
    }
    let metadata = request.headers().get("x-codex-turn-metadata").map_or(&[][..], HeaderValue::as_bytes);
    let is_compaction = serde_json::from_slice::<serde_json::Value>(metadata)
        .is_ok_and(|metadata| metadata["request_kind"] == "compaction");
    let Ok(body) = Limited::new(request.into_body(), MAX_REQUEST_BYTES).collect().await else {
        return Ok(refusal(StatusCode::BAD_REQUEST, "The request is cut short or too large."));
    };
    Ok(pass_on(&relay, body.to_bytes(), is_compaction).await.unwrap_or_else(|error| {
        let answer = refusal(StatusCode::BAD_REQUEST, &error.message);
        (relay.observer)(Report::Fatal(error));
        answer
    }))
}

async fn pass_on(relay: &Arc<Relay>, body: Bytes, is_compaction: bool) -> Result<Answer> {
    let read = body.clone();
    let results = blocking(move || request::latest_results(&read).context("read a request")).await?;
    let Ok(Decision { corrected, ends_turn }) =
        relay.edges.ask(Edge::Request { results, is_compaction }).await
    else {
        // Codex never retries a 400.
        return Ok(refusal(StatusCode::BAD_REQUEST, "The task is ending."));
    };
    let body = relay.rewriter.prepare(body, corrected, &relay.observer).await?;
    let events = if ends_turn {
        Full::from(EMPTY_REPLY).boxed_unsync()
    } else {
        let Some(chunks) = relay.forward(body, is_compaction).await? else {
            return Ok(refusal(StatusCode::BAD_REQUEST, "The context window is full."));
        };
        BodyExt::boxed_unsync(StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk)))))
    };
    let mut answer = Response::new(events);
    answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    Ok(answer)
}

fn refusal(status: StatusCode, message: &str) -> Answer {
    let body = serde_json::json!({ "error": { "message": message } }).to_string();
    let mut answer = Response::new(Full::from(body).boxed_unsync());
    *answer.status_mut() = status;
    answer
}
