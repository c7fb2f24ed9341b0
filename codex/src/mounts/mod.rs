//! Completes the mounts of a Linux sandbox that has just started.
//!
//! Many tools ignore `TMPDIR`, and Codex can only grant the host's `/tmp` and `/dev/shm`. Nor can it take many hundred entries,
//! and each one takes it some 2 ms. So a helper process joins the sandbox's mount namespace, before anything of the task has run there, and makes these mounts.
//! None of them makes an existing file writable or readable.

#[cfg(target_os = "linux")]
mod helper;
mod watch;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{ExitCode, Stdio};

use guard::{Access, CODEX_PROTECTED, Entries, Profile};
use process::ProcessId;
use protocol::{ErrorCode, OrLog, Result};

pub use self::watch::{MountWatch, Mounted};
use crate::Isolation;

pub const MOUNT_COMMAND: &str = "complete-mounts";

/// Codex passes the profile as one argument of at most 128 KiB, and holds a descriptor for each file that it hides.
const MAX_FILE_ENTRIES: usize = 100;
const MAX_PINS: usize = 40;

/// The entries of a profile that the helper mounts in Codex's place.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Surplus(Entries);

/// Takes out of the profile of the project at `root` what Codex would be slow at, or could not take at all. This blocks.
pub(crate) fn split(profile: &Profile, root: &Path, isolation: Isolation) -> (Profile, Surplus) {
    let (mut kept, mut surplus) = (profile.clone(), Entries::new());
    // In this mode the probe has shown that the helper's locks hold.
    if isolation == Isolation::PerTurn {
        surplus.extend(plain_locks(profile, root).filter_map(|lock| kept.inside.remove_entry(lock)));
    }
    if cfg!(target_os = "linux") && kept.inside.len() > MAX_FILE_ENTRIES {
        surplus.append(&mut take_excess(&mut kept.inside, root));
    }
    (kept, Surplus(surplus))
}

fn is_protected_name(part: &str) -> bool {
    CODEX_PROTECTED.contains(&part)
}

/// The read-only entries with nothing writable below them. Codex deals with its protected names itself.
fn plain_locks<'a>(profile: &'a Profile, root: &Path) -> impl Iterator<Item = &'a String> {
    let writable =
        profile.inside.iter().chain(&profile.outside).filter(|(_, access)| **access == Access::Write);
    let writable = writable.map(|(path, _)| Path::new(path).strip_prefix(root).unwrap_or(path.as_ref()));
    let above_writable: BTreeSet<&Path> = writable.flat_map(Path::ancestors).collect();
    let locks = profile.inside.iter().filter(|(path, access)| **access == Access::Read && *path != ".");
    locks.map(|(path, _)| path).filter(move |path| {
        !above_writable.contains(Path::new(path)) && !path.split('/').any(is_protected_name)
    })
}

/// Takes out the files and the pins past the most that Codex can take.
fn take_excess(kept: &mut Entries, root: &Path) -> Entries {
    let entries = kept.clone();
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
    let files =
        entries.iter().filter(|(path, access)| **access != Access::Write && root.join(path).is_file());
    let files = files.map(|(path, _)| path).skip(MAX_FILE_ENTRIES);

    let excess = pins.iter().copied().chain(files).filter_map(|path| kept.remove_entry(path)).collect();
    for name in pins.iter().flat_map(|pin| CODEX_PROTECTED.map(|name| format!("{pin}/{name}"))) {
        if entries.get(&name) == Some(&Access::Write) {
            kept.remove(&name);
        }
    }
    excess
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
        .with("The project's paths could not all be locked in the sandbox, so nothing was run there. The task's runner.log has the cause. \
         If the project has hundreds of credentials, use a narrower workspace_root."))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_helper_gets_only_plain_locks_and_only_once_it_is_proven() {
        let inside = [
            (".", Access::Write),
            (".git", Access::Read),
            ("docs", Access::Read),
            ("docs/.env", Access::Deny),
            ("home", Access::Read),
            ("web", Access::Read),
            ("web/build", Access::Write),
            ("web/build/x", Access::Read),
            ("website", Access::Read),
        ];
        let profile = Profile {
            inside: inside.map(|(path, access)| (path.into(), access)).into(),
            outside: [("/p/home/cache".into(), Access::Write)].into(),
            ..Profile::default()
        };
        let (kept, Surplus(surplus)) = split(&profile, "/p".as_ref(), Isolation::PerTurn);
        assert_eq!(Vec::from_iter(surplus.keys()), ["docs", "web/build/x", "website"]);
        assert_eq!(
            Vec::from_iter(kept.inside.keys()),
            [".", ".git", "docs/.env", "home", "web", "web/build"]
        );
        assert_eq!(split(&profile, "/p".as_ref(), Isolation::PerCommand), (profile, Surplus::default()));
    }
}
