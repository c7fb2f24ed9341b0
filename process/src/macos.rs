//! The process table, from libproc and sysctl.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::process::{Command, Stdio};
use std::ptr::null_mut;

use nix::libc;
use nix::unistd::{Pid, getsid};

use super::{Process, ProcessId};

/// Pids wrap below this.
const MAX_PIDS: usize = 100_000;

/// `kern.argmax`: the most that arguments and environment can take.
const MAX_ARGUMENT_BYTES: usize = 1 << 20;

pub fn all_pids() -> Vec<i32> {
    let mut pids = vec![0; MAX_PIDS];
    // SAFETY: the buffer holds as many bytes as the call is told.
    let count = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as c_int) };
    pids.truncate(usize::try_from(count).unwrap_or(0));
    pids
}

/// None for a process that is gone, a zombie or another user's.
pub fn inspect(pid: i32) -> Option<Process> {
    let mut info = MaybeUninit::<libc::proc_bsdinfo>::zeroed();
    let size = size_of::<libc::proc_bsdinfo>() as c_int;
    // SAFETY: the buffer holds `size` bytes, and all zeroes are a valid value of this plain C struct.
    let (written, info) = unsafe {
        (
            libc::proc_pidinfo(pid, libc::PROC_PIDTBSDINFO, 0, info.as_mut_ptr().cast(), size),
            info.assume_init(),
        )
    };
    if written != size || info.pbi_status == libc::SZOMB {
        return None;
    }
    Some(Process {
        id: ProcessId { pid, started: info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec },
        parent: info.pbi_ppid.try_into().ok()?,
        session: getsid(Some(Pid::from_raw(pid))).ok()?.as_raw(),
    })
}

/// The arguments, then NUL-separated `NAME=value` pairs. Code signing can withhold the pairs.
pub fn environment(pid: i32) -> Vec<u8> {
    let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid];
    let mut bytes = vec![0_u8; MAX_ARGUMENT_BYTES];
    let mut length = bytes.len();
    // SAFETY: `name` holds three integers and `bytes` holds `length` bytes.
    let status =
        unsafe { libc::sysctl(name.as_mut_ptr(), 3, bytes.as_mut_ptr().cast(), &mut length, null_mut(), 0) };
    bytes.truncate(if status == 0 { length } else { 0 });
    bytes
}

pub fn boot_id() -> String {
    let mut bytes = [0_u8; 64];
    let mut length = bytes.len();
    // SAFETY: the name is NUL-terminated and `bytes` holds `length` bytes.
    unsafe {
        libc::sysctlbyname(
            c"kern.bootsessionuuid".as_ptr(),
            bytes.as_mut_ptr().cast(),
            &mut length,
            null_mut(),
            0,
        )
    };
    String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned()
}

/// Keeps the Mac awake until this process exits. Closing the lid still puts it to sleep.
pub fn prevent_idle_sleep() {
    let mut caffeinate = Command::new("/usr/bin/caffeinate");
    caffeinate.args(["-i", "-w", &std::process::id().to_string()]).env_clear();
    caffeinate.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    protocol::OrLog::or_log(caffeinate.spawn(), "keep the Mac awake");
}

/// macOS counts only what reaches the disk, and late.
pub fn io_calls(_pid: i32) -> Option<u64> {
    None
}
