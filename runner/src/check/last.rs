//! The last run of a task's check, which a follow-up reuses if the project has not changed since.

use std::fs;

use protocol::{Context, Result};
use serde::{Deserialize, Serialize};
use task::RunDir;

use super::Report;

#[derive(Serialize, Deserialize)]
struct Stored {
    /// Of the command and the project.
    fingerprint: (String, u64),
    report: Report,
}

fn fingerprint(argv: &[String], project: u64) -> (String, u64) {
    (blake3::hash(argv.join("\0").as_bytes()).to_hex().to_string(), project)
}

/// `report` must be masked. This blocks.
pub fn store(run: &RunDir, argv: &[String], project: u64, report: Report) -> Result<()> {
    let json = serde_json::json!(Stored { fingerprint: fingerprint(argv, project), report });
    protocol::text::write_private(&run.last_check(), json.to_string().as_bytes())
        .context("store the check's result")
}

/// This blocks.
pub fn reuse(run: &RunDir, argv: &[String], project: u64) -> Option<Report> {
    let stored: Stored = serde_json::from_slice(&fs::read(run.last_check()).ok()?).ok()?;
    (stored.fingerprint == fingerprint(argv, project)).then_some(stored.report)
}
