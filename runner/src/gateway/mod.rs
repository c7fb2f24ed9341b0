//! The loopback server that stands between Codex and the provider. It alone holds the real key.

mod ledger;
mod meter;
mod price;
mod provider;
mod relay;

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
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use protocol::{Context, Error, Result};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

pub use ledger::Ledger;
use meter::Meter;
pub use meter::{Budget, Charge};
pub use price::{PRICES_DATED, Price, Rates};
pub use provider::{ApiKey, Provider};
use relay::Relay;

const MAX_REQUEST_BYTES: usize = 256 << 20;

/// What the gateway tells its owner.
#[derive(Debug)]
pub enum Report {
    /// A request is on its way; the estimate is what it costs if no charge follows.
    Requested {
        estimate_usd: f64,
    },
    Charged(Charge),
    /// Queued or retrying, in words.
    Waiting(String),
    /// A stream broke after its first event. Codex retries it, and this is the cause if it gives up.
    Broken(String),
    /// The provider found the request itself bad, so the conversation cannot be resumed.
    ConversationRejected,
    /// The task must end. No further request is forwarded.
    Fatal(Error),
}

pub type Observer = Arc<dyn Fn(Report) + Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Gate {
    /// Requests wait, as the sandbox has not been shown to work.
    Held,
    Open,
    /// Requests are refused.
    Barred,
    Closed,
}

pub struct Gateway {
    url: String,
    token: String,
    gate: watch::Sender<Gate>,
    server: JoinHandle<()>,
}

impl Gateway {
    /// Starts listening. Requests are held until [`Self::open`].
    pub async fn start(
        provider: Provider,
        budget: Budget,
        ledger: Ledger,
        stall: Duration,
        observer: Observer,
    ) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("listen on loopback")?;
        let url = format!("http://{}", listener.local_addr().context("listen on loopback")?);
        let token = uuid::Uuid::new_v4().simple().to_string();
        let gate = watch::Sender::new(Gate::Held);
        let observer: Observer = Arc::new({
            let gate = gate.clone();
            move |report| {
                if matches!(report, Report::Fatal(_)) {
                    advance(&gate, &[Gate::Held, Gate::Open], Gate::Barred);
                }
                observer(report);
            }
        });
        let relay = Arc::new(Relay {
            provider,
            meter: Meter::new(budget, ledger, observer.clone()),
            observer,
            stall,
        });
        let door = Door { relay, authorization: format!("Bearer {token}"), gate: gate.subscribe() };
        Ok(Self { url, token, gate, server: tokio::spawn(Arc::new(door).serve(listener)) })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// What Codex presents in place of the key. It is worthless once the task has ended.
    pub fn token(&self) -> &str {
        &self.token
    }

    pub fn open(&self) {
        advance(&self.gate, &[Gate::Held], Gate::Open);
    }

    pub fn hold(&self) {
        advance(&self.gate, &[Gate::Open], Gate::Held);
    }

    /// Drops the requests in flight, and returns once each has been charged.
    pub async fn close(self) {
        self.gate.send_replace(Gate::Closed);
        let _ = self.server.await;
    }
}

fn advance(gate: &watch::Sender<Gate>, from: &[Gate], to: Gate) {
    gate.send_modify(|now| *now = if from.contains(now) { to } else { *now });
}

type Answer = Response<UnsyncBoxBody<Bytes, Infallible>>;

struct Door {
    relay: Arc<Relay>,
    authorization: String,
    gate: watch::Receiver<Gate>,
}

impl Door {
    async fn serve(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        let mut gate = self.gate.clone();
        loop {
            tokio::select! {
                _ = gate.wait_for(|gate| *gate == Gate::Closed) => break,
                Some(_) = connections.join_next() => {}
                accepted = listener.accept() => {
                    let Ok((stream, _)) = accepted else { continue };
                    let _ = stream.set_nodelay(true);
                    let door = Arc::clone(&self);
                    let service = hyper::service::service_fn(move |request| Arc::clone(&door).answer(request));
                    connections.spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
                }
            }
        }
        connections.shutdown().await;
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Answer, Infallible> {
        // Comparing digests takes the same time wherever the token differs.
        let presented = request.headers().get(AUTHORIZATION).map_or(&[][..], HeaderValue::as_bytes);
        if blake3::hash(presented) != blake3::hash(self.authorization.as_bytes()) {
            return Ok(refusal(StatusCode::UNAUTHORIZED, "This gateway serves one task."));
        }
        if request.method() != Method::POST || request.uri().path() != "/responses" {
            return Ok(refusal(StatusCode::NOT_FOUND, "Only POST /responses is served."));
        }
        let Ok(body) = Limited::new(request.into_body(), MAX_REQUEST_BYTES).collect().await else {
            return Ok(refusal(StatusCode::BAD_REQUEST, "The request is cut short or too large."));
        };
        // Codex never retries a 400.
        if !self.gate.clone().wait_for(|gate| *gate != Gate::Held).await.is_ok_and(|gate| *gate == Gate::Open)
        {
            return Ok(refusal(StatusCode::BAD_REQUEST, "The task is ending."));
        }
        Ok(match self.relay.forward(body.to_bytes()).await {
            Ok(chunks) => {
                let mut answer = Response::new(BodyExt::boxed_unsync(StreamBody::new(
                    chunks.map(|chunk| Ok(Frame::data(chunk))),
                )));
                answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
                answer
            }
            Err(error) => {
                let answer = refusal(StatusCode::BAD_REQUEST, &error.message);
                (self.relay.observer)(Report::Fatal(error));
                answer
            }
        })
    }
}

fn refusal(status: StatusCode, message: &str) -> Answer {
    let body = serde_json::json!({ "error": { "message": message } }).to_string();
    let mut answer = Response::new(Full::from(body).boxed_unsync());
    *answer.status_mut() = status;
    answer
}
