//! One daemon per config directory, by a lock that dies with its holder.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use protocol::calls::{DaemonInfo, Ping};
use protocol::{ConfigDir, Connection, Context, ErrorCode, OrLog, Result};

use crate::context::Mode;

/// How long a holder may go without answering before it is taken to have lost its socket.
const SILENCE: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(10);

/// Takes the lock; None if a daemon that has as good a claim is serving. The service's daemon takes
/// over from any other.
pub async fn become_the_daemon(dir: &ConfigDir, mode: Mode) -> Result<Option<File>> {
    let mut lock = protocol::open_private(&dir.daemon_lock()).context("open the daemon's lock")?;
    let started = Instant::now();
    while !try_lock(&lock)? {
        match ping(dir).await {
            Some(holder) if mode == Mode::Standalone || holder.service => return Ok(None),
            None if started.elapsed() < SILENCE => {}
            _ => terminate_holder(dir),
        }
        if started.elapsed() > PATIENCE {
            return Err(stuck(dir));
        }
        tokio::time::sleep(POLL).await;
    }
    // A full disk must not keep the daemon from starting; the pid only serves to stop it.
    lock.set_len(0).and_then(|()| write!(lock, "{}", std::process::id())).or_log("record the daemon's pid");
    Ok(Some(lock))
}

/// None if no daemon answers promptly. It never starts one.
pub async fn ping(dir: &ConfigDir) -> Option<DaemonInfo> {
    let ping = async { Connection::open(dir).await.ok()?.call(&Ping {}).await.ok() };
    tokio::time::timeout(SILENCE, ping).await.ok().flatten()
}

/// Stops the daemon, if one is running, and returns whether one was. Its tasks go on.
pub async fn stop(dir: &ConfigDir) -> Result<bool> {
    let Ok(lock) = File::open(dir.daemon_lock()) else { return Ok(false) };
    if try_lock(&lock)? {
        return Ok(false);
    }
    let (started, holder) = (Instant::now(), holder(dir));
    terminate_holder(dir);
    // A waiting shim may start the next daemon before we see the lock free.
    while !try_lock(&lock)? && self::holder(dir) == holder {
        if started.elapsed() > PATIENCE {
            return Err(stuck(dir));
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(true)
}

fn try_lock(lock: &File) -> Result<bool> {
    match lock.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error).context("take the daemon's lock"),
    }
}

/// Only to be believed while the lock is held: the holder writes its pid as soon as it has it.
fn holder(dir: &ConfigDir) -> Option<i32> {
    std::fs::read_to_string(dir.daemon_lock()).ok()?.trim().parse().ok().filter(|pid| *pid > 1)
}

fn terminate_holder(dir: &ConfigDir) {
    if let Some(pid) = holder(dir) {
        kill(Pid::from_raw(pid), Signal::SIGTERM).or_log("stop the daemon");
    }
}

fn stuck(dir: &ConfigDir) -> protocol::Error {
    let pid = holder(dir).map_or("unknown".into(), |pid| pid.to_string());
    ErrorCode::DaemonUnavailable
        .with(format!("The daemon (pid {pid}) neither answers nor stops. Kill it; running tasks go on."))
}
