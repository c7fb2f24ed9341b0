//! HTTP on the Unix socket: who may connect, and which method answers each call.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use protocol::calls::{Audience, Call, Caller, Ping, Reply, Request};
use protocol::{Context, ErrorCode, Result};
use tokio::net::{UnixListener, UnixStream, unix::SocketAddr};
use tokio::time::Instant;

use crate::brevity::{MAX_JSON_BYTES, shorten};
use crate::state::Daemon;

/// Above what the shim reads in one line, so that a long argument gets its own error.
const MAX_REQUEST_BYTES: usize = 40 << 20;
const MAX_WAIT: Duration = Duration::from_secs(86_400);

/// Who asks, and how long they will wait.
pub struct Asking {
    pub audience: Audience,
    pub caller: Caller,
    pub deadline: Instant,
}

pub async fn serve(daemon: Arc<Daemon>, listener: UnixListener) -> std::io::Result<()> {
    let routes = Routes(Router::new())
        .change(Daemon::implement)
        .change(Daemon::continue_task)
        .change(Daemon::revert)
        .change(Daemon::collect)
        .query(Daemon::cancel)
        .query(Daemon::result)
        .query(Daemon::watch)
        .query(Daemon::diff)
        .query(Daemon::prompt)
        .query(Daemon::status)
        .query(Daemon::list)
        .query(Daemon::spend)
        .query(Daemon::inspect)
        .query(async |daemon: Arc<Daemon>, _: Ping, _| Ok(daemon.info().into()));
    axum::serve(
        SameUser(listener),
        routes.0.layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES)).with_state(daemon),
    )
    .await
}

struct Routes(Router<Arc<Daemon>>);

impl Routes {
    /// A call that is dropped when its client hangs up.
    fn query<C: Call, F>(
        self,
        method: impl Fn(Arc<Daemon>, C, Asking) -> F + Copy + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Reply<C::Reply>>> + Send + 'static,
    {
        let handler = async move |State(daemon): State<Arc<Daemon>>, headers: HeaderMap, body: Bytes| {
            daemon.hand_over_if_outdated(&headers).await;
            let answer = async {
                let Request { call, audience, wait_ms, caller } = serde_json::from_slice::<Request<C>>(&body)
                    .map_err(|error| {
                        ErrorCode::InvalidArguments.with(format!(
                            "The daemon cannot read the request: {:?} error.",
                            error.classify()
                        ))
                    })?;
                drop(body);
                let deadline = Instant::now() + Duration::from_millis(wait_ms).min(MAX_WAIT);
                encode(
                    method(daemon, call, Asking { audience, caller: caller.unwrap_or_default(), deadline })
                        .await?,
                    audience,
                )
            };
            match answer.await {
                Ok(body) => (StatusCode::OK, body),
                Err(error) => {
                    tracing::info!(call = C::NAME, code = protocol::wire_name(&error.code), "refused");
                    (StatusCode::BAD_REQUEST, serde_json::to_vec(&error).unwrap_or_default())
                }
            }
        };
        Self(self.0.route(
            &format!("/v1/{}", C::NAME),
            post(move |daemon, headers, body| async move { handler(daemon, headers, body).await }),
        ))
    }

    /// A call that runs to its end whatever becomes of its client.
    fn change<C: Call<Reply: 'static>, F>(self, method: fn(Arc<Daemon>, C, Asking) -> F) -> Self
    where
        F: Future<Output = Result<Reply<C::Reply>>> + Send + 'static,
    {
        self.query(move |daemon: Arc<Daemon>, call: C, asking| async move {
            let change = async move {
                let _in_flight = daemon.in_flight.read().await;
                method(Arc::clone(&daemon), call, asking).await
            };
            tokio::spawn(change).await.context(format!("answer {}", C::NAME))?
        })
    }
}

fn encode<T: serde::Serialize>(reply: Reply<T>, audience: Audience) -> Result<Vec<u8>> {
    let encode = || {
        let mut value = serde_json::value::to_raw_value(&reply.value)?;
        if audience == Audience::Planner && value.get().len() > MAX_JSON_BYTES {
            let mut whole = serde_json::from_str(value.get())?;
            shorten(&mut whole);
            value = serde_json::value::to_raw_value(&whole)?;
        }
        serde_json::to_vec(&Reply { value, text: reply.text })
    };
    encode().context("write the reply")
}

/// The directory's mode keeps others out; this holds even if someone loosens it, and against root.
struct SameUser(UnixListener);

impl axum::serve::Listener for SameUser {
    type Io = UnixStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (UnixStream, SocketAddr) {
        loop {
            let (stream, address) = axum::serve::Listener::accept(&mut self.0).await;
            match stream.peer_cred().map(|peer| peer.uid()) {
                Ok(uid) if uid == nix::unistd::geteuid().as_raw() => return (stream, address),
                Ok(uid) => tracing::warn!(uid, "refused a connection from another user"),
                // On macOS the question fails once the peer has gone.
                Err(_) => {}
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
