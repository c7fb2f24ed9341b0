//! The last run of a task's check, which a follow-up reuses if the project has not changed since.

use std::fs;

use protocol::{Context, Result};
use serde::{Deserialize, Serialize};
use task::RunDir;
use task::journal::read_state;

use super::Report;

#[derive(Serialize, Deserialize)]
struct Stored {
    /// A hash of the command.
    command: String,
    report: Report,
}

fn hash_of(argv: &[String]) -> String {
    blake3::hash(argv.join("\0").as_bytes()).to_hex().to_string()
}

/// `report` must be masked. This blocks.
pub fn store(run: &RunDir, argv: &[String], report: Report) -> Result<()> {
    let json = serde_json::json!(Stored { command: hash_of(argv), report });
    protocol::text::write_private(&run.last_check(), json.to_string().as_bytes())
        .context("store the check's result")
}

/// This blocks.
pub fn reuse(run: &RunDir, argv: &[String], project: u64) -> Option<Report> {
    let stored: Stored = serde_json::from_slice(&fs::read(run.last_check()).ok()?).ok()?;
    (stored.command == hash_of(argv) && read_state(run).checked_project == Some(project))
        .then_some(stored.report)
}
