//! Gives a Linux sandbox that has just started a `/tmp` and a `/dev/shm` of its own, which go when it ends.
//!
//! Many tools ignore `TMPDIR`, and Codex can only grant the host's directories. So a helper process joins the sandbox's
//! mount namespace, before anything of the task has run there, and mounts empty ones. No existing file becomes writable.

use std::process::{ExitCode, Stdio};

use protocol::OrLog;
use task::process::ProcessId;

pub const MOUNT_COMMAND: &str = "mount-private-tmp";

/// `inside` is a process that waits in the sandbox. If this fails, the two stay read-only.
pub async fn mount(inside: Option<ProcessId>) {
    let Some(inside) = inside.filter(|_| cfg!(target_os = "linux")) else { return };
    // Only a process with a single thread can join a namespace.
    let mut helper = tokio::process::Command::new("/proc/self/exe");
    helper
        .arg(MOUNT_COMMAND)
        .arg(inside.pid.to_string())
        .env_clear()
        .stdin(Stdio::null())
        .stdout(Stdio::null());
    helper.kill_on_drop(true).status().await.or_log("give the sandbox a /tmp");
}

/// The helper. What it prints goes to the task's log.
pub fn mount_main() -> ExitCode {
    #[cfg(target_os = "linux")]
    if let Err(error) = linux::mount_in_sandbox_of(&std::env::args().nth(2).unwrap_or_default()) {
        eprintln!("cannot give the sandbox a /tmp: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::{self, File};
    use std::io;
    use std::os::unix::fs::MetadataExt;
    use std::path::Path;

    use nix::mount::{MsFlags, mount};
    use nix::sched::{CloneFlags, setns};
    use nix::sys::statfs::{TMPFS_MAGIC, statfs};

    const NONE: Option<&str> = None;

    pub fn mount_in_sandbox_of(pid: &str) -> io::Result<()> {
        let namespace = File::open(format!("/proc/{pid}/ns/mnt"))?;
        if namespace.metadata()?.ino() == fs::metadata("/proc/self/ns/mnt")?.ino() {
            return Err(io::Error::other("that process is in no sandbox"));
        }
        let owner = protocol::platform::owner_of_namespace(&namespace)?;
        if owner.metadata()?.ino() != fs::metadata("/proc/self/ns/user")?.ino() {
            setns(&owner, CloneFlags::CLONE_NEWUSER)?;
        }
        setns(&namespace, CloneFlags::CLONE_NEWNS)?;
        if statfs("/")?.filesystem_type() != TMPFS_MAGIC {
            return Err(io::Error::other("the sandbox has no root of its own"));
        }

        // Where the user's settings open the host's own, that stays.
        let is_bare = |dir: &str, above: &str| {
            Ok::<_, io::Error>(fs::metadata(dir)?.dev() == fs::metadata(above)?.dev())
        };
        if is_bare("/tmp", "/")? {
            replace_keeping_entries("/tmp", "/dev/shm")?;
        }
        if is_bare("/dev/shm", "/dev")? {
            mount_empty("/dev/shm")?;
        }
        Ok(())
    }

    /// The task's `TMPDIR`, and perhaps its project, lie in `dir`. They keep their mounts, read-only ones included.
    fn replace_keeping_entries(dir: &str, staging: &str) -> io::Result<()> {
        mount_empty(staging)?;
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let kept = Path::new(staging).join(entry.file_name());
            if entry.path().is_dir() {
                fs::create_dir(&kept)?
            } else {
                fs::write(&kept, "")?
            }
            mount(Some(&entry.path()), &kept, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?;
        }
        Ok(mount(Some(staging), dir, NONE, MsFlags::MS_MOVE, NONE)?)
    }

    fn mount_empty(dir: &str) -> io::Result<()> {
        Ok(mount(
            Some("tmpfs"),
            dir,
            Some("tmpfs"),
            MsFlags::MS_NOSUID | MsFlags::MS_NODEV,
            Some("mode=1777,size=25%"),
        )?)
    }
}
