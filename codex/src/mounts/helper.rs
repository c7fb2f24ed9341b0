//! The helper process's side: joins a sandbox's mount namespace and mounts there.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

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
    let process = Path::new("/proc").join(pid);
    let writable_mounts = writable_mounts(&fs::read(process.join("mountinfo"))?);
    join_sandbox(&process)?;
    // These come first. Every later mount carries them along, wherever a command may have pointed `tmp`.
    for [access, path] in entries.as_chunks().0 {
        let path = Path::new(path);
        match access.to_str() {
            Some("write") => bind(path, path)?,
            Some("read") => lock(path, &writable_mounts)?,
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

/// Makes a path read-only, with any other volumes that are mounted below it.
fn lock(path: &Path, writable_mounts: &[PathBuf]) -> io::Result<()> {
    // A mount would follow the link. Its target has an entry of its own if it needs one.
    if path.is_symlink() {
        return Ok(());
    }
    match bind_read_only(path, path) {
        // Someone has just removed it.
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        bound => bound?,
    }
    writable_mounts.iter().filter(|mount| mount.starts_with(path)).try_for_each(|mount| make_read_only(mount))
}

/// In `mountinfo` the fifth column is the path, and the sixth its options.
fn writable_mounts(mountinfo: &[u8]) -> Vec<PathBuf> {
    let mut mounts = Vec::new();
    for line in mountinfo.split(|byte| *byte == b'\n') {
        let mut columns = line.split(|byte| *byte == b' ').skip(4);
        if let (Some(path), Some([b'r', b'w', ..])) = (columns.next(), columns.next()) {
            mounts.push(unescape(path));
        }
    }
    mounts
}

/// A space, a tab, a line feed and a backslash are each a backslash and three octal digits.
fn unescape(column: &[u8]) -> PathBuf {
    let mut parts = column.split(|byte| *byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(<[u8]>::split_first_chunk::<3>) {
        path.extend(str::from_utf8(digits).ok().and_then(|digits| u8::from_str_radix(digits, 8).ok()));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

fn bind_read_only(source: &Path, target: &Path) -> io::Result<()> {
    bind(source, target)?;
    make_read_only(target)
}

fn make_read_only(target: &Path) -> io::Result<()> {
    let mut flags =
        MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY | MsFlags::MS_NODEV | MsFlags::MS_NOSUID;
    flags.set(MsFlags::MS_NOEXEC, statvfs(target)?.flags().contains(FsFlags::ST_NOEXEC));
    Ok(mount(NONE, target, NONE, flags, NONE)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writable_mounts_are_read_with_their_escapes() {
        let mountinfo = b"1 0 8:1 / /p/my\\040disk\\134x rw,nosuid - ext4 /dev/a rw\n2 0 8:1 / /p/locked ro,nosuid - ext4 /dev/a rw\n";
        assert_eq!(writable_mounts(mountinfo), [Path::new("/p/my disk\\x")]);
    }
}
