//! Carries the messages between Codex and the sandboxed `exec-server` that runs its commands, one JSON object a line.
//! The server can be replaced without Codex noticing. A command stays with the server that started it.

use std::collections::HashMap;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::sys::stat::Mode;
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::server::Pipes;

/// Named pipes in Codex's home, which no sandbox can reach.
const FROM_CODEX: &str = "from-codex";
const TO_CODEX: &str = "to-codex";

/// What Codex starts, taking it for the server.
const CONNECT: &str = r#"exec 3<&0; cat <&3 >"$0" & exec cat "$1""#;

/// A patch reads its whole file in one message.
const MAX_MESSAGE_BYTES: u64 = 128 << 20;

const TOO_LONG: &str = "the file is too large for a patch. Edit it with a command";

/// A shell in a stale sandbox would run new commands under locks that have lapsed.
const STALE: &str =
    "the sandbox has been renewed since this command began, so it takes no more input. Start it again";

/// Ctrl-C, as Codex encodes input.
const INTERRUPT: &str = "Aw==";

/// Tells the Codex of this home to run everything through a relay, and makes the pipes for one turn.
pub(crate) fn prepare(home: &Path) -> io::Result<()> {
    let pipes = [FROM_CODEX, TO_CODEX].map(|name| home.join(name));
    for pipe in &pipes {
        protocol::remove_all(pipe)?;
        nix::unistd::mkfifo(pipe, Mode::S_IRUSR | Mode::S_IWUSR)?;
    }
    let [from_codex, to_codex] = pipes.map(|pipe| pipe.to_string_lossy().into_owned());
    let relay = json!({
        "id": "sandbox",
        "program": "/usr/bin/env",
        "args": ["PATH=/usr/bin:/bin:/run/current-system/sw/bin", "/bin/sh", "-c", CONNECT, from_codex, to_codex],
        "initialize_timeout_sec": crate::preflight::PATIENCE.as_secs(),
    });
    let environments = json!({ "default": "sandbox", "include_local": false, "environments": [relay] });
    fs::write(home.join("environments.toml"), toml::to_string(&environments).map_err(io::Error::other)?)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ServerId(u32);

#[derive(Default)]
struct Routes {
    /// Codex's `initialize` and `initialized`, which each later server must be sent too.
    greeting: Vec<Vec<u8>>,
    current: ServerId,
    servers: HashMap<ServerId, mpsc::Sender<Vec<u8>>>,
    processes: HashMap<String, ServerId>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    method: String,
    params: Option<Parameters>,
}

#[derive(Deserialize)]
struct Parameters {
    #[serde(rename = "processId")]
    process: Option<String>,
    chunk: Option<String>,
}

enum Line {
    Whole(Vec<u8>),
    /// Only its start is kept.
    TooLong(Vec<u8>),
}

type ToCodex = Arc<tokio::sync::Mutex<pipe::Sender>>;

impl Routes {
    /// The error is the reason to refuse a message.
    fn destination(&mut self, line: &[u8]) -> Result<Option<mpsc::Sender<Vec<u8>>>, &'static str> {
        let Message { method, params } = serde_json::from_slice(line).unwrap_or_default();
        if method.starts_with("initialize") {
            self.greeting.push(line.to_vec());
        }
        let (process, input) = params.map(|params| (params.process, params.chunk)).unwrap_or_default();
        let owner =
            process.map_or(self.current, |process| *self.processes.entry(process).or_insert(self.current));
        if owner != self.current && input.is_some_and(|input| !input.is_empty() && input != INTERRUPT) {
            return Err(STALE);
        }
        Ok(self.servers.get(&owner).or(self.servers.get(&self.current)).cloned())
    }
}

pub struct Relay {
    routes: Arc<Mutex<Routes>>,
    /// Until there is a server to pass it to.
    from_codex: Option<pipe::Receiver>,
    to_codex: ToCodex,
    /// Each gives the server whose end it has seen. Dropping the relay ends them.
    carriers: JoinSet<Option<ServerId>>,
}

impl Relay {
    /// `home` must have been configured for a relay. Neither pipe ever ends, as we hold both ends of each.
    pub fn open(home: &Path) -> io::Result<Self> {
        let open = |name| {
            OpenOptions::new()
                .read(true)
                .write(true)
                .custom_flags(nix::libc::O_NONBLOCK)
                .open(home.join(name))
        };
        Ok(Self {
            routes: Arc::default(),
            from_codex: Some(pipe::Receiver::from_file(open(FROM_CODEX)?)?),
            to_codex: Arc::new(pipe::Sender::from_file(open(TO_CODEX)?)?.into()),
            carriers: JoinSet::new(),
        })
    }

    pub fn is_used_by_codex(&self) -> bool {
        !self.routes().greeting.is_empty()
    }

    /// From now on, new commands and all file operations go to this server.
    pub async fn switch_to(&mut self, Pipes { mut stdin, mut stdout }: Pipes) -> io::Result<ServerId> {
        let greeting = self.routes().greeting.clone();
        if let [initialize, rest @ ..] = &greeting[..] {
            stdin.write_all(initialize).await?;
            next_line(&mut stdout).await.ok_or(io::ErrorKind::UnexpectedEof)?;
            stdin.write_all(&rest.concat()).await?;
        }
        let (sender, mut receiver) = mpsc::channel::<Vec<u8>>(1);
        let mut routes = self.routes();
        let id = ServerId(routes.current.0 + 1);
        routes.current = id;
        routes.servers.insert(id, sender);
        drop(routes);

        self.carriers.spawn(async move {
            while let Some(line) = receiver.recv().await
                && stdin.write_all(&line).await.is_ok()
            {}
            None
        });
        let to_codex = Arc::clone(&self.to_codex);
        self.carriers.spawn(async move {
            while let Some(line) = next_line(&mut stdout).await {
                let line = match line {
                    Line::Whole(line) => line,
                    Line::TooLong(start) => refusal(&start, TOO_LONG),
                };
                if to_codex.lock().await.write_all(&line).await.is_err() {
                    break;
                }
            }
            Some(id)
        });
        if let Some(from_codex) = self.from_codex.take() {
            self.carriers.spawn(distribute(from_codex, Arc::clone(&self.to_codex), Arc::clone(&self.routes)));
        }
        Ok(id)
    }

    /// Closes a server's input, at which it exits.
    pub fn dismiss(&mut self, server: ServerId) {
        self.routes().servers.remove(&server);
    }

    /// Returns once the current server has stopped answering. Cancel safe.
    pub async fn broken(&mut self) {
        while let Some(ended) = self.carriers.join_next().await {
            let Ok(Some(server)) = ended else { continue };
            self.dismiss(server);
            if server == self.routes().current {
                return;
            }
        }
    }

    fn routes(&self) -> MutexGuard<'_, Routes> {
        self.routes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// It ends only if a pipe fails, and then counts the current server as broken.
async fn distribute(
    from_codex: pipe::Receiver,
    to_codex: ToCodex,
    routes: Arc<Mutex<Routes>>,
) -> Option<ServerId> {
    let routes = || routes.lock().unwrap_or_else(PoisonError::into_inner);
    let mut from_codex = BufReader::new(from_codex);
    while let Some(line) = next_line(&mut from_codex).await {
        let (destination, line) = match line {
            Line::Whole(line) => (routes().destination(&line), line),
            Line::TooLong(start) => (Err(TOO_LONG), start),
        };
        match destination {
            // That a server has gone is noticed at its output.
            Ok(Some(server)) => drop(server.send(line).await),
            Ok(None) => {}
            Err(why) => {
                if to_codex.lock().await.write_all(&refusal(&line, why)).await.is_err() {
                    break;
                }
            }
        }
    }
    Some(routes().current)
}

/// An error in answer to a message, or in its place. A message's id comes first.
fn refusal(message: &[u8], why: &str) -> Vec<u8> {
    let start = String::from_utf8_lossy(&message[..message.len().min(64)]);
    let id = start.split_once("\"id\":").and_then(|(_, rest)| rest.split(',').next()?.parse::<i64>().ok());
    format!("{}\n", json!({ "id": id, "error": { "code": -32603, "message": why } })).into_bytes()
}

/// `None` at the end, and on an error.
async fn next_line(source: &mut (impl AsyncBufRead + Unpin)) -> Option<Line> {
    let mut line = Vec::new();
    source.take(MAX_MESSAGE_BYTES).read_until(b'\n', &mut line).await.ok()?;
    if line.ends_with(b"\n") {
        return Some(Line::Whole(line));
    }
    let start = line.get(..64)?.to_vec();
    while !line.ends_with(b"\n") {
        line.clear();
        source.take(1 << 20).read_until(b'\n', &mut line).await.ok().filter(|bytes| *bytes > 0)?;
    }
    Some(Line::TooLong(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_stays_with_its_server_for_as_long_as_that_lives() {
        let [(old, _old_end), (new, _new_end)] = [(); 2].map(|()| mpsc::channel(1));
        let mut routes = Routes {
            servers: [(ServerId(0), old.clone()), (ServerId(1), new.clone())].into(),
            ..Routes::default()
        };
        let about = |process: &str| {
            json!({ "method": "process/write", "params": { "processId": process } }).to_string()
        };
        assert!(routes.destination(about("a").as_bytes()).unwrap().unwrap().same_channel(&old));
        routes.current = ServerId(1);
        for (line, server) in
            [(about("a"), &old), (about("b"), &new), (r#"{"method":"fs/readFile"}"#.into(), &new)]
        {
            assert!(routes.destination(line.as_bytes()).unwrap().unwrap().same_channel(server), "{line}");
        }
        routes.servers.remove(&ServerId(0));
        assert!(routes.destination(about("a").as_bytes()).unwrap().unwrap().same_channel(&new));
    }
}
