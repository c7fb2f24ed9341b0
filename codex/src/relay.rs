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
}

impl Routes {
    fn destination(&mut self, line: &[u8]) -> Option<mpsc::Sender<Vec<u8>>> {
        let Message { method, params } = serde_json::from_slice(line).unwrap_or_default();
        if method.starts_with("initialize") {
            self.greeting.push(line.to_vec());
        }
        let process = params.and_then(|params| params.process);
        let owner = process.map(|process| *self.processes.entry(process).or_insert(self.current));
        owner.and_then(|owner| self.servers.get(&owner)).or(self.servers.get(&self.current)).cloned()
    }
}

pub struct Relay {
    routes: Arc<Mutex<Routes>>,
    /// Until there is a server to pass it to.
    from_codex: Option<pipe::Receiver>,
    to_codex: Arc<tokio::sync::Mutex<pipe::Sender>>,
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
            while let Some(line) = next_line(&mut stdout).await
                && to_codex.lock().await.write_all(&line).await.is_ok()
            {}
            Some(id)
        });
        if let Some(from_codex) = self.from_codex.take() {
            self.carriers.spawn(distribute(from_codex, Arc::clone(&self.routes)));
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

/// It ends only at a message that is too long, and then counts the current server as broken.
async fn distribute(from_codex: pipe::Receiver, routes: Arc<Mutex<Routes>>) -> Option<ServerId> {
    let routes = || routes.lock().unwrap_or_else(PoisonError::into_inner);
    let mut from_codex = BufReader::new(from_codex);
    while let Some(line) = next_line(&mut from_codex).await {
        let server = routes().destination(&line);
        if let Some(server) = server {
            // That a server has gone is noticed at its output.
            server.send(line).await.ok();
        }
    }
    Some(routes().current)
}

/// `None` at the end, on an error, and for a line that is too long.
async fn next_line(source: &mut (impl AsyncBufRead + Unpin)) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    source.take(MAX_MESSAGE_BYTES).read_until(b'\n', &mut line).await.ok()?;
    line.ends_with(b"\n").then_some(line)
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
        assert!(routes.destination(about("a").as_bytes()).unwrap().same_channel(&old));
        routes.current = ServerId(1);
        for (line, server) in
            [(about("a"), &old), (about("b"), &new), (r#"{"method":"fs/readFile"}"#.into(), &new)]
        {
            assert!(routes.destination(line.as_bytes()).unwrap().same_channel(server), "{line}");
        }
        routes.servers.remove(&ServerId(0));
        assert!(routes.destination(about("a").as_bytes()).unwrap().same_channel(&new));
    }
}
