//! The helper process's side: joins a sandbox's mount namespace and mounts there.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use nix::sys::statvfs::{FsFlags, statvfs};

const NONE: Option<&str> = None;

/// Where the new `/tmp` is put together.
const STAGING: &str = "/dev/shm";

/// The arguments are a pid in the sandbox, the directory that is to be `/tmp` or "", then pairs of an access and a path.
pub fn mount_in_sandbox(arguments: &[OsString]) -> io::Result<()> {
    let [pid, tmp, entries @ ..] = arguments else { return Err(io::ErrorKind::InvalidInput.into()) };
    join_sandbox(&Path::new("/proc").join(pid))?;
    // These come first. Every later mount carries them along, wherever a command may have pointed `tmp`.
    for [access, path] in entries.as_chunks().0 {
        let path = Path::new(path);
        match access.to_str() {
            Some("write") => bind(path, path)?,
            Some("read") => bind_read_only(path, path)?,
            // Nobody can open a device on a mount that forbids devices.
            _ => bind_read_only(Path::new("/dev/null"), path)?,
        }
    }
    // Where the user's settings open the host's own, that stays.
    let is_bare =
        |dir: &str, above: &str| Ok::<_, io::Error>(fs::metadata(dir)?.dev() == fs::metadata(above)?.dev());
    if is_bare("/tmp", "/")? {
        if tmp.is_empty() {
            mount_empty(STAGING)?;
        } else {
            fs::create_dir_all(tmp)?;
            bind(Path::new(tmp), Path::new(STAGING))?;
        }
        move_staging_over("/tmp")?;
    }
    if is_bare("/dev/shm", "/dev")? {
        mount_empty("/dev/shm")?;
    }
    Ok(())
}

fn join_sandbox(process: &Path) -> io::Result<()> {
    let namespace = File::open(process.join("ns/mnt"))?;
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
    Ok(())
}

/// The task's `TMPDIR`, and perhaps its project, lie in `dir`. They keep their mounts, read-only ones included.
fn move_staging_over(dir: &str) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let kept = Path::new(STAGING).join(entry.file_name());
        if entry.path().is_dir() {
            fs::create_dir_all(&kept)?;
        } else if !kept.exists() {
            File::create_new(&kept)?;
        }
        bind(&entry.path(), &kept)?;
    }
    Ok(mount(Some(STAGING), dir, NONE, MsFlags::MS_MOVE, NONE)?)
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

fn bind(source: &Path, target: &Path) -> io::Result<()> {
    Ok(mount(Some(source), target, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?)
}

fn bind_read_only(file: &Path, target: &Path) -> io::Result<()> {
    bind(file, target)?;
    let mut flags =
        MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY | MsFlags::MS_NODEV | MsFlags::MS_NOSUID;
    flags.set(MsFlags::MS_NOEXEC, statvfs(target)?.flags().contains(FsFlags::ST_NOEXEC));
    Ok(mount(NONE, target, NONE, flags, NONE)?)
}
