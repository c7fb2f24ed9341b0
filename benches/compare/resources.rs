//! What a process or a directory uses. Figures that only `/proc` gives are None elsewhere.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use harness::{processes, succeed};
use nix::sys::resource::{UsageWho, getrusage};

use crate::report::Amount;

/// The number after `name` in a file of `Name: 12 kB` lines.
pub fn proc_field(file: impl AsRef<Path>, name: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let rest = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    rest.split_whitespace().next()?.parse().ok()
}

pub fn resident(pid: i32) -> Amount {
    total_resident([pid])
}

pub fn total_resident(pids: impl IntoIterator<Item = i32>) -> Amount {
    Amount::Bytes(pids.into_iter().map(processes::resident_kib).sum::<u64>() << 10)
}

/// Like [`total_resident`], with each shared page divided among those who share it.
pub fn total_proportional(pids: impl IntoIterator<Item = i32>) -> Option<Amount> {
    let kib = pids.into_iter().map(|pid| proc_field(format!("/proc/{pid}/smaps_rollup"), "Pss"));
    kib.sum::<Option<u64>>().map(|kib| Amount::Bytes(kib << 10))
}

/// The highest RSS so far on Linux, and elsewhere the present one. None once the process has ended.
pub fn peak_bytes(pid: i32) -> Option<u64> {
    let kib = if cfg!(target_os = "linux") {
        proc_field(format!("/proc/{pid}/status"), "VmHWM")
    } else {
        let output = Command::new("ps").args(["-o", "rss=", "-p", &pid.to_string()]).output().unwrap();
        String::from_utf8_lossy(&output.stdout).trim().parse().ok()
    };
    kib.map(|kib| kib << 10)
}

/// On Linux `getrusage` would count the parent's memory too. On macOS it gives bytes.
pub fn own_peak_bytes() -> u64 {
    if cfg!(target_os = "linux") {
        peak_bytes(std::process::id().cast_signed()).unwrap()
    } else {
        getrusage(UsageWho::RUSAGE_SELF).unwrap().max_rss().cast_unsigned()
    }
}

pub fn descriptors(pid: i32) -> Amount {
    let count = fs::read_dir(format!("/proc/{pid}/fd")).map(Iterator::count).unwrap_or_else(|_| {
        let listing = succeed(Command::new("lsof").args(["-Ff", "-p", &pid.to_string()]));
        listing.lines().filter_map(|line| line.strip_prefix('f')?.parse::<u32>().ok()).count()
    });
    Amount::Count(count as u64)
}

/// How often each living thread has left the processor.
pub fn context_switches(pid: i32) -> Option<HashMap<String, u64>> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
    let counted = threads.filter_map(|thread| {
        let count = |name| proc_field(thread.path().join("status"), name);
        let switches = count("voluntary_ctxt_switches")? + count("nonvoluntary_ctxt_switches")?;
        Some((thread.file_name().into_string().ok()?, switches))
    });
    Some(counted.collect())
}

/// The blocks in use, with hard links counted once.
pub fn disk_bytes(dir: &Path) -> u64 {
    // `du` fails, and still gives the total, when a file vanishes under it.
    let output = Command::new("du").arg("-sk").arg(dir).output().unwrap();
    String::from_utf8_lossy(&output.stdout).split_whitespace().next().unwrap().parse::<u64>().unwrap() << 10
}

/// Writes out what earlier work left in the page cache, so that the next `fsync` does not pay for it.
pub fn flush_disk() {
    succeed(&mut Command::new("sync"));
}
