//! Notices when a sandbox's mount is no longer at its path. All of it blocks.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use guard::{Access, CODEX_PROTECTED, Profile};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use process::ProcessId;

/// The paths that a profile mounts on, each with the device and inode that it has.
pub struct Mounted(Vec<(PathBuf, Option<(u64, u64)>)>);

impl Mounted {
    pub fn now(root: &Path, profile: &Profile) -> Self {
        let inside =
            profile.inside.keys().map(String::as_str).chain(CODEX_PROTECTED).map(|path| root.join(path));
        let hidden_outside = profile
            .outside
            .iter()
            .filter(|(_, access)| **access == Access::Deny)
            .map(|(path, _)| path.into());
        Self(
            inside
                .chain(hidden_outside)
                .chain(profile.hidden.clone())
                .map(|path| (path.clone(), identity(&path)))
                .collect(),
        )
    }
}

pub struct MountWatch {
    mounted: Mounted,
    /// The kernel flags it when a mount goes.
    list: File,
}

impl MountWatch {
    /// `mounted` is from before the sandbox was started.
    pub fn open(inside: ProcessId, mounted: Mounted) -> io::Result<Self> {
        Ok(Self { mounted, list: File::open(format!("/proc/{}/mountinfo", inside.pid))? })
    }

    /// A mount goes when its file is removed or replaced, and moves when its file is renamed.
    pub fn has_lost_one(&self) -> bool {
        poll(&mut [PollFd::new(self.list.as_fd(), PollFlags::POLLPRI)], PollTimeout::ZERO) != Ok(0)
            || self.mounted.0.iter().any(|(path, was)| identity(path) != *was)
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.symlink_metadata().ok().map(|found| (found.dev(), found.ino()))
}
