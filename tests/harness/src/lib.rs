//! Drives the real programs as a user would, for the end-to-end tests and the benchmark.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

pub mod browser;
pub mod files;
mod mcp;
pub mod processes;
pub mod tls;
pub mod tools;
mod world;

use std::process::{Command, Output};
use std::time::{Duration, Instant};

pub use mcp::{Mcp, ToolReply};
pub use world::{KEY, Setup, User, World};

/// Generous, so that a busy machine fails nothing. No test passes by waiting it out.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Waits for a condition that no event announces.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Stdout, then stderr.
pub fn said(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

/// The stdout of a command that must succeed.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output =
        command.output().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
    assert!(
        output.status.success(),
        "{:?} {:?} failed: {}",
        command.get_program(),
        command.get_args(),
        said(&output)
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}
