//! The socket client that the shim and the CLI share.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::HeaderValue;
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;

use crate::calls::{Audience, Call, Caller, PROGRAM_HEADER, Reply, Request, VERSION_HEADER};
use crate::{CONFIG_DIR_VAR, ConfigDir, Context, Error, ErrorCode, Result, VERSION, sibling_cli};

/// How many seconds a wait that had begun outlasts a stopped service, in case it is started again.
const MAX_REFUSALS: u32 = 60;

/// How often in quick succession one call may lose its connection before it gives up.
const MAX_LOST_CONNECTIONS: u32 = 8;

/// One connection to a running daemon. It never starts one.
pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    program: Option<HeaderValue>,
}

impl Connection {
    pub async fn open(dir: &ConfigDir) -> io::Result<Self> {
        let stream = UnixStream::connect(dir.daemon_socket()?).await?;
        if stream.peer_cred()?.uid() != nix::unistd::geteuid().as_raw() {
            return Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                "the daemon belongs to another user",
            ));
        }
        let (sender, driver) = handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        tokio::spawn(driver);
        let program = HeaderValue::from_bytes(sibling_cli()?.as_os_str().as_bytes()).ok();
        Ok(Self { sender, program })
    }

    /// Sends a call that needs neither a wait nor the caller.
    pub async fn call<C: Call>(&mut self, call: &C) -> Result<C::Reply> {
        let request = Request { call, audience: Audience::Person, wait_ms: 0, caller: None };
        let answer = self.exchange(C::NAME, encode(&request)?).await;
        decode::<C::Reply>(answer.map_err(unavailable)?).map(|reply| reply.value)
    }

    async fn exchange(&mut self, name: &str, body: Bytes) -> io::Result<hyper::Response<Bytes>> {
        let mut request = hyper::Request::post(format!("/v1/{name}")).header(VERSION_HEADER, VERSION);
        if let Some(program) = &self.program {
            request = request.header(PROGRAM_HEADER, program);
        }
        let request = request.body(Full::new(body)).map_err(io::Error::other)?;
        let exchange = async {
            self.sender.ready().await?;
            let (head, body) = self.sender.send_request(request).await?.into_parts();
            Ok::<_, hyper::Error>(hyper::Response::from_parts(head, body.collect().await?.to_bytes()))
        };
        exchange.await.map_err(io::Error::other)
    }
}

/// Reaches the daemon, has one started if need be, and rides through its restarts.
pub struct Client {
    dir: ConfigDir,
    audience: Audience,
    idle: Mutex<Option<Connection>>,
}

impl Client {
    pub fn new(dir: ConfigDir, audience: Audience) -> Self {
        Self { dir, audience, idle: Mutex::default() }
    }

    /// Sends a call as this process, and does not wait for a task.
    pub async fn call<C: Call>(&self, call: &C) -> Result<Reply<C::Reply>> {
        self.call_waiting(call, Duration::ZERO).await
    }

    pub async fn call_waiting<C: Call>(&self, call: &C, wait: Duration) -> Result<Reply<C::Reply>> {
        self.send(call, wait, C::NEEDS_CALLER.then(Caller::from_process)).await
    }

    /// The general form. `T` may be raw JSON, which passes on the fields of a later release.
    pub async fn send<C: Call, T: DeserializeOwned>(
        &self,
        call: &C,
        wait: Duration,
        caller: Option<Caller>,
    ) -> Result<Reply<T>> {
        let started = Instant::now();
        let mut request = Request { call, audience: self.audience, wait_ms: 0, caller };
        let mut lost_connections = 0;
        let mut refusals_left = 0;
        loop {
            let left = wait.saturating_sub(started.elapsed());
            let mut connection = match self.connect().await {
                Ok(connection) => connection,
                Err(_) if refusals_left > 0 && !left.is_zero() => {
                    refusals_left -= 1;
                    tokio::time::sleep(left.min(Duration::from_secs(1))).await;
                    continue;
                }
                Err(error) => return Err(error),
            };
            request.wait_ms = u64::try_from(left.as_millis()).unwrap_or(u64::MAX);
            let sent = Instant::now();
            let exchange = connection.exchange(C::NAME, encode(&request)?);
            match tokio::time::timeout(left.saturating_add(C::PATIENCE), exchange)
                .await
                .map_err(unavailable)?
            {
                Ok(answer) => {
                    *self.idle.lock().unwrap_or_else(PoisonError::into_inner) = Some(connection);
                    return decode(answer);
                }
                Err(error) if lost_connections >= MAX_LOST_CONNECTIONS => return Err(unavailable(error)),
                Err(_) => {
                    refusals_left = MAX_REFUSALS;
                    // Only a daemon that keeps dying at once uses up the attempts.
                    lost_connections = if sent.elapsed().as_secs() > 1 { 0 } else { lost_connections + 1 };
                    tokio::time::sleep(Duration::from_millis(5 << lost_connections)).await;
                }
            }
        }
    }

    async fn connect(&self) -> Result<Connection> {
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(connection) = idle.filter(|connection| !connection.sender.is_closed()) {
            return Ok(connection);
        }
        let mut wakes = 0;
        loop {
            match Connection::open(&self.dir).await {
                Ok(connection) => return Ok(connection),
                Err(error) if wakes == 3 || error.kind() == io::ErrorKind::PermissionDenied => {
                    return Err(unavailable(error));
                }
                Err(_) => self.wake().await?,
            }
            wakes += 1;
        }
    }

    /// Runs `deepseek-subagent wake`, which exits once a daemon answers or prints why none will.
    async fn wake(&self) -> Result<()> {
        let program = sibling_cli().map_err(unavailable)?;
        let mut command = tokio::process::Command::new(&program);
        command.arg("wake").env(CONFIG_DIR_VAR, self.dir.path()).stdin(Stdio::null());
        let output = command.output().await.map_err(|error| {
            let program = program.display();
            ErrorCode::DaemonUnavailable
                .with(format!("Cannot run {program}: {error}. Install both programs in one directory."))
        })?;
        if output.status.success() {
            return Ok(());
        }
        let stderr = String::from_utf8_lossy(&output.stderr);
        Err(serde_json::from_slice(&output.stdout).unwrap_or_else(|_| unavailable(stderr.trim())))
    }
}

fn encode(request: &impl serde::Serialize) -> Result<Bytes> {
    let body =
        serde_json::to_vec(request).map_err(|error| ErrorCode::InvalidArguments.with(error.to_string()));
    body.map(Bytes::from)
}

fn decode<T: DeserializeOwned>(answer: hyper::Response<Bytes>) -> Result<Reply<T>> {
    if answer.status().is_success() {
        return serde_json::from_slice(answer.body()).context("read the daemon's reply");
    }
    Err(serde_json::from_slice(answer.body()).unwrap_or_else(|_| unavailable(answer.status())))
}

fn unavailable(cause: impl std::fmt::Display) -> Error {
    ErrorCode::DaemonUnavailable.with(format!(
        "The daemon did not answer ({cause}). Running tasks go on. Try again, or run `deepseek-subagent doctor`."
    ))
}
