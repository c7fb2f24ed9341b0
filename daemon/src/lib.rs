//! Admits tasks, owns `state.db`, supervises runners, wakes waiters, reverts and expires. A running
//! task never needs it, and it touches no project until someone asks.

mod admission;
mod arguments;
mod brevity;
mod check_command;
mod context;
pub mod credentials;
mod db;
mod diff;
mod follow_up;
mod handover;
mod listing;
mod live;
mod lookup;
mod moved;
mod overview;
mod paging;
mod permission;
mod records;
mod reply_sizes;
mod results;
mod retention;
mod reversions;
mod revert;
mod scheduler;
mod server;
pub mod settings;
pub mod singleton;
mod spawn;
mod steering;
mod story;
mod supervision;
mod view;
mod workspace;

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use file_rotate::compression::Compression;
use file_rotate::suffix::AppendCount;
use file_rotate::{ContentLimit, FileRotate};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use protocol::{ConfigDir, Context, OrLog, Result, remove_all};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::context::Daemon;
pub use crate::context::Mode;
use crate::handover::Handover;
use crate::supervision::Supervisor;

/// One older file of this size is kept as well.
const LOG_BYTES: usize = 1 << 20;

/// macOS allows 256 by default, and each shim holds a connection.
const OPEN_FILES: u64 = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Stopped,
    AnotherIsRunning,
}

/// Serves until it is told to stop. It must run on a current-thread runtime.
pub async fn run(dir: &ConfigDir, mode: Mode) -> Result<Exit> {
    protocol::platform::seal_inherited_descriptors();
    let dir = dir.create()?;
    let handover = Arc::new(Handover::new(mode)?);
    let mut terminate = signal(SignalKind::terminate()).context("handle signals")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("handle signals")?;
    let Some(lock) = singleton::become_the_daemon(&dir, mode).await? else {
        return Ok(Exit::AnotherIsRunning);
    };
    start_log(&dir);
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        setrlimit(Resource::RLIMIT_NOFILE, soft.max(OPEN_FILES).min(hard), hard)
            .or_log("allow more open files");
    }
    let (socket, listener) = listen(&dir).context("listen on the daemon's socket")?;
    tracing::info!(version = protocol::VERSION, pid = std::process::id(), ?mode, "started");

    let tasks = Supervisor::new(dir.clone(), handover.program().to_owned());
    let daemon = Arc::new(Daemon {
        dir,
        mode,
        tasks,
        admission: Default::default(),
        probing: Default::default(),
        unrecorded_reply_bytes: Default::default(),
    });
    // If the database cannot be opened, that is logged, each request says why, and cancels still work.
    let opening = Arc::clone(&daemon.tasks);
    tokio::spawn(async move { opening.db().await.is_ok() });
    tokio::spawn(retention::keep_house(Arc::clone(&daemon)));
    tokio::select! {
        served = server::serve(Arc::clone(&daemon), Arc::clone(&handover), listener) => served.context("serve")?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    remove_all(&socket).or_log("remove the socket");
    // Nothing more may be admitted between here and the exit.
    std::mem::forget(handover.quiesce().await);
    tracing::info!(running_tasks = daemon.tasks.live.ids().len(), "stopped");
    // The lock must outlive every thread that may still be writing, so it goes with the process.
    std::mem::forget(lock);
    Ok(Exit::Stopped)
}

fn listen(dir: &ConfigDir) -> std::io::Result<(std::path::PathBuf, UnixListener)> {
    let socket = dir.daemon_socket()?;
    // We hold the lock, so a socket that is there is a dead daemon's.
    remove_all(&socket)?;
    let listener = UnixListener::bind(&socket)?;
    fs::set_permissions(&socket, Permissions::from_mode(0o600))?;
    Ok((socket, listener))
}

fn start_log(dir: &ConfigDir) {
    let file = FileRotate::new(
        dir.log(),
        AppendCount::new(1),
        ContentLimit::BytesSurpassed(LOG_BYTES),
        Compression::None,
        None,
    );
    tracing_subscriber::fmt()
        .with_target(false)
        // It would say so on stderr, and panic if that fails too, as on a full disk.
        .log_internal_errors(false)
        .with_max_level(tracing::Level::INFO)
        .with_writer(Mutex::new(file))
        .init();
    // The thread that panics may hold the lock of the log.
    let log = dir.log();
    std::panic::set_hook(Box::new(move |panic| {
        fs::File::options().append(true).open(&log).and_then(|mut log| writeln!(log, "{panic}")).ok();
    }));
}
