//! Where the platforms keep a user's files, and how a process leaves its parent behind.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;

/// Under the home directory. `XDG_*` is ignored because Codex withholds it from the shim.
pub const CONFIG_BASE: &str =
    if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };

/// Under the home directory.
pub const CACHE_BASE: &str = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };

/// Starts the command in a session of its own, out of reach of signals to its parent's group.
pub fn detach(command: &mut Command) -> &mut Command {
    // SAFETY: `setsid` is async-signal-safe, and the closure neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| nix::unistd::setsid().map(drop).map_err(Into::into)) }
}
