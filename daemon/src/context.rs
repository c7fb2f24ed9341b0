//! What the answer to a request can draw on.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use protocol::ConfigDir;
use protocol::calls::{Audience, Caller, DaemonInfo};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::supervision::Supervisor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Started by launchd or systemd.
    Service,
    Standalone,
}

/// What all requests share.
pub struct Daemon {
    pub dir: ConfigDir,
    pub mode: Mode,
    pub tasks: Arc<Supervisor>,
    /// Orders the last look for a resent request, the claim and the insert.
    pub admission: Mutex<()>,
    /// One probe at a time, so that a burst of first tasks runs only one.
    pub probing: Mutex<()>,
    pub unrecorded_reply_bytes: AtomicU64,
}

impl Daemon {
    pub fn info(&self) -> DaemonInfo {
        DaemonInfo {
            pid: std::process::id(),
            version: protocol::VERSION.into(),
            service: self.mode == Mode::Service,
        }
    }
}

/// Who asks, and how long they will wait.
pub struct RequestContext {
    pub audience: Audience,
    pub caller: Caller,
    pub deadline: Instant,
}
