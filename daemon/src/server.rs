//! HTTP on the Unix socket: who may connect, and which function answers each call.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use protocol::calls::{Audience, Call, Ping, Reply, Request};
use protocol::{Context, ErrorCode, Result};
use tokio::net::{UnixListener, UnixStream, unix::SocketAddr};
use tokio::time::Instant;

use crate::brevity::{MAX_JSON_BYTES, shorten};
use crate::context::{Daemon, RequestContext};
use crate::handover::Handover;
use crate::{admission, diff, follow_up, listing, overview, reply_sizes, results, retention, revert, story};

/// Above what the shim reads in one line, so that a long argument gets its own error.
const MAX_REQUEST_BYTES: usize = 40 << 20;
const MAX_WAIT: Duration = Duration::from_secs(86_400);

pub async fn serve(
    daemon: Arc<Daemon>,
    handover: Arc<Handover>,
    listener: UnixListener,
) -> std::io::Result<()> {
    let routes = Routes { router: Router::new(), handover }
        .change(admission::implement)
        .change(admission::investigate)
        .change(follow_up::continue_task)
        .change(admission::try_check)
        .change(revert::revert)
        .change(retention::collect)
        .query(results::cancel)
        .query(results::result)
        .query(results::results)
        .query(results::watch)
        .query(diff::diff)
        .query(story::prompt)
        .query(story::steps)
        .query(story::request)
        .query(reply_sizes::total)
        .query(overview::status)
        .query(listing::list)
        .query(listing::summary)
        .query(overview::spend)
        .query(overview::inspect)
        .query(async |daemon: Arc<Daemon>, _: Ping, _| Ok(daemon.info().into()));
    let router = routes.router.layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES)).with_state(daemon);
    axum::serve(SameUser(listener), router).await
}

struct Routes {
    router: Router<Arc<Daemon>>,
    handover: Arc<Handover>,
}

impl Routes {
    /// A call that is dropped when its client hangs up.
    fn query<C: Call, F>(
        mut self,
        method: impl Fn(Arc<Daemon>, C, RequestContext) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Reply<C::Reply>>> + Send + 'static,
    {
        let handover = Arc::clone(&self.handover);
        let handler = move |State(daemon): State<Arc<Daemon>>, headers: HeaderMap, body: Bytes| async move {
            // Calls that only read a task are the frequent ones, and any release can answer them.
            handover.hand_over_if_outdated(&headers, C::NEEDS_CALLER || C::NAME == Ping::NAME).await;
            let answer = async {
                let (call, request) = decode::<C>(body)?;
                let audience = request.audience;
                encode(method(Arc::clone(&daemon), call, request).await?, audience, &daemon)
            };
            match answer.await {
                Ok(body) => (StatusCode::OK, body),
                Err(error) => {
                    tracing::info!(call = C::NAME, code = protocol::wire_name(&error.code), "refused");
                    (StatusCode::BAD_REQUEST, serde_json::json!(error).to_string().into_bytes())
                }
            }
        };
        self.router = self.router.route(&format!("/v1/{}", C::NAME), post(handler));
        self
    }

    /// A call that runs to its end whatever becomes of its client.
    fn change<C: Call<Reply: 'static>, F>(self, method: fn(Arc<Daemon>, C, RequestContext) -> F) -> Self
    where
        F: Future<Output = Result<Reply<C::Reply>>> + Send + 'static,
    {
        let handover = Arc::clone(&self.handover);
        self.query(move |daemon, call: C, request| {
            let handover = Arc::clone(&handover);
            let change = tokio::spawn(async move {
                let _delay = handover.delay().await;
                method(daemon, call, request).await
            });
            async move { change.await.context(format!("answer {}", C::NAME))? }
        })
    }
}

fn decode<C: Call>(body: Bytes) -> Result<(C, RequestContext)> {
    // The parser's own message could quote the caller's environment.
    let Request { call, audience, wait_ms, caller } = serde_json::from_slice(&body).map_err(|error| {
        ErrorCode::InvalidArguments
            .with(format!("The daemon cannot read the request: {:?} error.", error.classify()))
    })?;
    let deadline = Instant::now() + Duration::from_millis(wait_ms).min(MAX_WAIT);
    Ok((call, RequestContext { audience, caller: caller.unwrap_or_default(), deadline }))
}

fn encode<T: serde::Serialize>(reply: Reply<T>, audience: Audience, daemon: &Arc<Daemon>) -> Result<Vec<u8>> {
    let encode = || {
        let mut value = serde_json::value::to_raw_value(&reply.value)?;
        if audience == Audience::Planner && value.get().len() > MAX_JSON_BYTES {
            let mut whole = serde_json::from_str(value.get())?;
            shorten(&mut whole);
            value = serde_json::value::to_raw_value(&whole)?;
        }
        if audience == Audience::Planner {
            reply_sizes::record(daemon, value.get().len() + reply.text.as_ref().map_or(0, String::len));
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
