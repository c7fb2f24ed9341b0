//! Where the platforms keep a user's files, and the system calls that need `unsafe` or differ between them.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;

/// Under the home directory. `XDG_*` is ignored because Codex withholds it from the shim.
pub const CONFIG_BASE: &str =
    if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };

/// Under the home directory.
pub const CACHE_BASE: &str = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };

/// Keeps the descriptors that this process inherited, past the standard three, from its children.
/// One that reached the sandbox would be a way to write outside it.
pub fn seal_inherited_descriptors() {
    let open = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    for descriptor in open
        .filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok())
        .filter(|descriptor| *descriptor > 2)
    {
        // SAFETY: setting this flag touches no memory, and fails harmlessly on a closed descriptor.
        unsafe { nix::libc::fcntl(descriptor, nix::libc::F_SETFD, nix::libc::FD_CLOEXEC) };
    }
}

/// Sets the file mode mask, and returns the old one.
#[allow(clippy::useless_conversion, reason = "`mode_t` is narrower on macOS")]
pub fn swap_umask(mask: u32) -> u32 {
    let mask = nix::sys::stat::Mode::from_bits_truncate((mask & 0o777).try_into().unwrap_or(0o077));
    nix::sys::stat::umask(mask).bits().into()
}

/// Starts the command in a session of its own, out of reach of signals to its parent's group.
pub fn detach(command: &mut Command) -> &mut Command {
    // SAFETY: `setsid` is async-signal-safe, and the closure neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| nix::unistd::setsid().map(drop).map_err(Into::into)) }
}

/// The user namespace whose members may change this namespace.
#[cfg(target_os = "linux")]
pub fn owner_of_namespace(namespace: &std::fs::File) -> std::io::Result<std::fs::File> {
    use std::os::fd::{AsRawFd, FromRawFd};
    // SAFETY: this request takes no argument, and returns a new descriptor that nothing else owns.
    unsafe {
        let owner =
            nix::errno::Errno::result(nix::libc::ioctl(namespace.as_raw_fd(), nix::libc::NS_GET_USERNS))?;
        Ok(std::fs::File::from_raw_fd(owner))
    }
}
