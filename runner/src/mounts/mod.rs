//! Completes the mounts of a Linux sandbox that has just started.
//!
//! Many tools ignore `TMPDIR`, and Codex can only grant the host's `/tmp` and `/dev/shm`. Nor can it take many hundred entries.
//! So a helper process joins the sandbox's mount namespace, before anything of the task has run there, and makes these mounts.
//! None of them makes an existing file writable or readable.

#[cfg(target_os = "linux")]
mod helper;
mod watch;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{ExitCode, Stdio};

use guard::{Access, CODEX_PROTECTED, Entries, Profile};
use protocol::{ErrorCode, OrLog, Result};
use task::process::ProcessId;

pub use self::watch::{MountWatch, Mounted};

pub const MOUNT_COMMAND: &str = "complete-mounts";

/// Codex passes the profile as one argument of at most 128 KiB, and holds a descriptor for each file that it hides.
const MAX_FILE_ENTRIES: usize = 100;
const MAX_PINS: usize = 40;

/// The entries of a profile that the helper mounts in Codex's place.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Surplus(Entries);

/// Takes out of a profile what would be too much for Codex. `is_file` tells that of a path in the project.
pub fn split(profile: &Profile, is_file: impl Fn(&Path) -> bool) -> (Profile, Surplus) {
    let mut kept = profile.clone();
    if !cfg!(target_os = "linux") || profile.inside.len() <= MAX_FILE_ENTRIES {
        return (kept, Surplus::default());
    }
    let entries = &profile.inside;
    let is_protected_name = |path: &str| CODEX_PROTECTED.iter().any(|name| Path::new(path).ends_with(name));
    let above = |path: &str| {
        Path::new(path).ancestors().skip(1).find_map(|dir| entries.get(dir.to_str()?)).or(entries.get("."))
    };
    // A pin is writable where all is writable anyway, and only keeps a directory from being renamed.
    let is_pin = |path: &&String| {
        *path != "."
            && entries[*path] == Access::Write
            && above(path) == Some(&Access::Write)
            && !path.split('/').any(is_protected_name)
    };
    let pins: BTreeSet<&String> = entries.keys().filter(is_pin).skip(MAX_PINS).collect();
    let files = entries.iter().filter(|(path, access)| **access != Access::Write && is_file(Path::new(path)));
    let files = files.map(|(path, _)| path).skip(MAX_FILE_ENTRIES);

    let surplus =
        pins.iter().copied().chain(files).filter_map(|path| kept.inside.remove_entry(path)).collect();
    for name in pins.iter().flat_map(|pin| CODEX_PROTECTED.map(|name| format!("{pin}/{name}"))) {
        if entries.get(&name) == Some(&Access::Write) {
            kept.inside.remove(&name);
        }
    }
    (kept, Surplus(surplus))
}

/// `inside` is a process that waits in the sandbox. Without a surplus a failure is no error: `/tmp` then stays read-only.
/// `tmp` is a writable directory that becomes `/tmp`, so that it outlasts the sandbox. Without one, `/tmp` is in memory.
pub async fn complete(
    inside: Option<ProcessId>,
    root: &Path,
    tmp: Option<&Path>,
    Surplus(surplus): &Surplus,
) -> Result<()> {
    let mut status = None;
    if let Some(inside) = inside.filter(|_| cfg!(target_os = "linux")) {
        // Only a process with a single thread can join a namespace.
        let mut helper = tokio::process::Command::new("/proc/self/exe");
        helper.arg(MOUNT_COMMAND).arg(inside.pid.to_string()).arg(tmp.unwrap_or(Path::new("")));
        for (path, access) in surplus {
            helper.arg(protocol::wire_name(access)).arg(root.join(path));
        }
        helper.env_clear().stdin(Stdio::null()).stdout(Stdio::null());
        status = helper.kill_on_drop(true).status().await.or_log("complete the sandbox's mounts");
    }
    if surplus.is_empty() || status.is_some_and(|status| status.success()) {
        return Ok(());
    }
    Err(ErrorCode::SandboxUnavailable
        .with("The project has more paths to protect than the sandbox can take on this machine. Use a narrower workspace_root."))
}

/// The helper. What it prints goes to the task's log.
pub fn mount_main() -> ExitCode {
    #[cfg(target_os = "linux")]
    if let Err(error) = helper::mount_in_sandbox(&std::env::args_os().skip(2).collect::<Vec<_>>()) {
        eprintln!("cannot complete the sandbox's mounts: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
