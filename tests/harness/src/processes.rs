//! Looks at and signals the processes that a test has caused.

use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{eventually, succeed};

fn column(pid: i32, name: &str) -> String {
    let output =
        Command::new("ps").args(["-o", &format!("{name}="), "-p", &pid.to_string()]).output().unwrap();
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

/// A zombie is not alive.
pub fn is_alive(pid: i32) -> bool {
    !matches!(column(pid, "stat").chars().next(), None | Some('Z'))
}

pub fn resident_kib(pid: i32) -> u64 {
    column(pid, "rss").parse().unwrap()
}

/// The live processes whose command line holds `text`, which must be peculiar to one test.
pub fn mentioning(text: &str) -> Vec<i32> {
    let table = succeed(Command::new("ps").args(["-axww", "-o", "pid=,stat=,command="]));
    let live = table.lines().filter(|line| line.contains(text)).map(str::split_whitespace);
    live.filter_map(|mut words| {
        words.next()?.parse().ok().filter(|_| !words.next().unwrap_or("Z").starts_with('Z'))
    })
    .collect()
}

pub fn signal(pid: i32, signal: Signal) {
    assert!(pid.abs() > 1);
    let _ = kill(Pid::from_raw(pid), signal);
}

/// SIGKILL, then waits until it is dead.
pub fn crash(pid: i32) {
    signal(pid, Signal::SIGKILL);
    eventually("a killed process died", || !is_alive(pid));
}
