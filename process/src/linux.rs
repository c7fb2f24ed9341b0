//! The process table, from `/proc`.

use std::fs;
use std::io::Read;

use super::{Process, ProcessId};

pub fn all_pids() -> Vec<i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// None for a process that is gone or a zombie.
pub fn inspect(pid: i32) -> Option<Process> {
    let mut stat = [0; 1024];
    let length = fs::File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut stat).ok()?;
    // The program's name comes first, in parentheses, and may hold anything.
    let after_name = &stat[memchr::memrchr(b')', &stat[..length])? + 1..length];
    let fields: Vec<&str> = str::from_utf8(after_name).ok()?.split_ascii_whitespace().take(20).collect();
    let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
    // A process whose first thread has exited shows as a zombie while its other threads run.
    if matches!(*fields.first()?, "Z" | "X") && number(17)? <= 1 {
        return None;
    }
    Some(Process {
        id: ProcessId { pid, started: number(19)? },
        parent: number(1)?.try_into().ok()?,
        session: number(3)?.try_into().ok()?,
    })
}

/// NUL-separated `NAME=value` pairs; empty where they cannot be read.
pub fn environment(pid: i32) -> Vec<u8> {
    fs::read(format!("/proc/{pid}/environ")).unwrap_or_default()
}

pub fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

/// Linux desktops do not sleep on a timer as a Mac does by default.
pub fn prevent_idle_sleep() {}

/// How many reads and writes it has made, with those of the children that it has waited for.
pub fn io_calls(pid: i32) -> Option<u64> {
    let counters = fs::read_to_string(format!("/proc/{pid}/io")).ok()?;
    let calls = counters.lines().filter(|line| line.starts_with("sysc"));
    calls.map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum()
}
