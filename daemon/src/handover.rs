//! Upgrades. The daemon replaces itself with the newer program, keeping its pid and so its place
//! under launchd or systemd. Its clients send their requests again; its runners never notice.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::http::HeaderMap;
use protocol::calls::{PROGRAM_HEADER, VERSION_HEADER};
use protocol::{Context, OrLog, Result, VERSION, blocking};
use semver::Version;
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::context::Mode;

/// The inode, size and modification time of a program's file.
type Stamp = (u64, u64, i64, i64);

fn stamp(path: &Path) -> Option<Stamp> {
    path.metadata().ok().map(|file| (file.ino(), file.len(), file.mtime(), file.mtime_nsec()))
}

pub struct Handover {
    mode: Mode,
    /// The file that this process was started from.
    program: PathBuf,
    stamp: Option<Stamp>,
    /// Shared by requests that change something; taken whole before the daemon stops or hands over.
    in_flight: RwLock<()>,
}

impl Handover {
    pub fn new(mode: Mode) -> Result<Self> {
        let program = std::env::current_exe().context("find the running program")?;
        Ok(Self { mode, stamp: stamp(&program), program, in_flight: RwLock::default() })
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Returns unless the client is of a later release or, with `looks_at_file`, our own file has been
    /// replaced or removed.
    pub async fn hand_over_if_outdated(&self, headers: &HeaderMap, looks_at_file: bool) {
        let client_version = headers.get(VERSION_HEADER).filter(|version| *version != VERSION);
        let client_is_newer = client_version
            .and_then(|version| version.to_str().ok()?.parse().ok())
            .is_some_and(|version| is_later(&version));
        let clients_program =
            headers.get(PROGRAM_HEADER).map(|path| Path::new(OsStr::from_bytes(path.as_bytes())));
        let successor = if client_is_newer {
            clients_program
        } else if looks_at_file {
            self.replacement(clients_program).await
        } else {
            None
        };
        let Some(successor) = successor.filter(|path| path.is_absolute()) else { return };
        // A half-written file, or an old program beside a new shim, must not take our place.
        if !version_of(successor).await.is_some_and(|version| !client_is_newer || is_later(&version)) {
            return;
        }
        let _quiet = self.quiesce().await;
        tracing::info!(?successor, "handing over");
        let mut command = std::process::Command::new(successor);
        let error = command.arg("daemon").args((self.mode == Mode::Service).then_some("--service")).exec();
        tracing::error!(?successor, "cannot hand over: {error}");
    }

    /// The program to become, if our own file is no longer the one that we started from.
    async fn replacement<'a>(&'a self, clients_program: Option<&'a Path>) -> Option<&'a Path> {
        let program = self.program.clone();
        match blocking(move || Ok(stamp(&program))).await.or_log("look at the daemon's program")? {
            None => clients_program,
            now if now != self.stamp => Some(&self.program),
            Some(_) => None,
        }
    }

    /// Held by a request that changes something, for as long as it runs.
    pub async fn delay(&self) -> RwLockReadGuard<'_, ()> {
        self.in_flight.read().await
    }

    /// Lets admissions and reverts finish. Both survive being cut short, so the wait is bounded.
    pub async fn quiesce(&self) -> Option<RwLockWriteGuard<'_, ()>> {
        tokio::time::timeout(Duration::from_secs(10), self.in_flight.write())
            .await
            .or_log("wait for requests to finish")
    }
}

fn is_later(version: &Version) -> bool {
    Version::parse(VERSION).is_ok_and(|ours| *version > ours)
}

async fn version_of(program: &Path) -> Option<Version> {
    let output = tokio::process::Command::new(program).arg("--version").kill_on_drop(true).output();
    let output = tokio::time::timeout(Duration::from_secs(10), output).await.ok()?.ok()?;
    str::from_utf8(&output.stdout).ok()?.strip_prefix("deepseek-subagent ")?.trim().parse().ok()
}
