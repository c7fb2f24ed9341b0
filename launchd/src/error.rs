//! What can go wrong with the service.

use std::io;
use std::path::{Path, PathBuf};

use crate::Manager;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{path:?} cannot go in a service definition: {reason}")]
    UnusablePath { path: PathBuf, reason: &'static str },
    #[error("cannot write the property list: {0}")]
    Plist(#[from] plist::Error),
    #[error("{} is damaged or was edited; install the service again to replace it", .0.display())]
    Unrecognized(PathBuf),
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("the service is not installed")]
    NotInstalled,
    #[error("the service was stopped")]
    Stopped,
    #[error("{}", unavailable(*.0))]
    Unavailable(Manager),
    #[error("`{command}` failed ({outcome}); {advice}")]
    Command { command: String, outcome: String, advice: &'static str },
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.to_owned(), cause }
    }
}

fn unavailable(manager: Manager) -> &'static str {
    match manager {
        Manager::Launchd => "launchd has no desktop session for this user; log in at the Mac itself first",
        Manager::Systemd => "systemd runs no manager for this user; `loginctl enable-linger` starts one",
    }
}
