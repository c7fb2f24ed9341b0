//! What the service runs, whichever manager runs it.

use std::path::{Path, PathBuf};

use crate::Error;

pub(crate) const ARGUMENTS: [&str; 2] = ["daemon", "--service"];
/// The only variable that is set. Secrets, PATH and proxies come from the caller with each task.
pub(crate) const CONFIG_DIR_VARIABLE: &str = "DEEPSEEK_SUBAGENT_CONFIG_DIR";
/// The pause before a restart. launchd's own 10 s would keep a client waiting.
pub(crate) const RESTART_SECONDS: u64 = 1;
/// From SIGTERM to SIGKILL. The defaults are about 5 s under launchd and 90 s under systemd.
pub(crate) const STOP_SECONDS: u64 = 10;
/// The soft limit, which runners and builds inherit. macOS starts at 256 and may refuse over 10,240.
pub(crate) const OPEN_FILES: u64 = 8192;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    /// The CLI, at a path that stays the same across upgrades.
    pub program: PathBuf,
    pub config_dir: PathBuf,
}

/// A path as a service file holds it. Neither manager expands `~` or searches the user's PATH.
pub(crate) fn path_text(path: &Path) -> Result<&str, Error> {
    let reason = match path.to_str() {
        None => "it is not UTF-8",
        Some(_) if !path.is_absolute() => "it is not absolute",
        Some(text) if text.contains(char::is_control) => "it contains a control character",
        Some(text) => return Ok(text),
    };
    Err(Error::UnusablePath { path: path.to_owned(), reason })
}
