//! Measures the product beside its peers, and prints Markdown. A wrong result fails its section.
//!
//! `cargo bench` runs every section, and `cargo bench -- startup wake` only those named.
//! `BENCH_LARGE_TREE` names an unpacked Linux source tree, which saves downloading one.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed measurement")]

mod child;
mod inputs;
mod machine;
mod peers;
mod product;
mod report;
mod resources;
mod timing;

/// Beside the peers.
mod versus {
    pub mod checkpoint;
    pub mod gateway;
    pub mod memory;
    pub mod redaction;
    pub mod save;
    pub mod startup;
    pub mod status;
    pub mod task;
    pub mod wake;
}

/// Large inputs beside small ones.
mod growth {
    pub mod commands;
    pub mod diffs;
    pub mod extremes;
    pub mod files;
    pub mod history;
    pub mod small_task;
    pub mod undo;
}

mod load {
    pub mod crowd;
    pub mod endurance;
    pub mod idle;
}

use std::process::ExitCode;
use std::time::Instant;

/// The name on the command line, the heading, and what prints the rows.
type Section = (&'static str, &'static str, fn());

const SECTIONS: &[Section] = &[
    ("startup", "Start-up", versus::startup::run),
    ("memory", "Idle memory", versus::memory::run),
    ("status", "Asking about a running task", versus::status::run),
    ("wake", "Subagent exit to the wait returning", versus::wake::run),
    ("task", "A whole task", versus::task::run),
    ("save", "Saving and scanning the large tree", versus::save::run),
    ("checkpoint", "Checkpoints", versus::checkpoint::run),
    ("gateway", "The gateway", versus::gateway::run),
    ("redaction", "Redaction", versus::redaction::run),
    ("files", "Growth: files in scope", growth::files::run),
    ("history", "Growth: history rows", growth::history::run),
    ("diffs", "Growth: diffs", growth::diffs::run),
    ("extremes", "Growth: extreme cases", growth::extremes::run),
    ("small-task", "Growth: a small task in the large tree", growth::small_task::run),
    ("undo", "Growth: reverts and chains", growth::undo::run),
    ("commands", "Growth: every tool and command", growth::commands::run),
    ("crowd", "Load: many tasks and shims at once", load::crowd::run),
    ("endurance", "Load: many tasks in a row", load::endurance::run),
    ("idle", "Load: an idle daemon", load::idle::run),
];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if child::run_if_asked(&arguments) {
        return ExitCode::SUCCESS;
    }
    // `cargo test --all-targets` runs this program too, unoptimised and without the flag.
    if !arguments.iter().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let chosen: Vec<&str> = arguments.iter().map(String::as_str).filter(|name| *name != "--bench").collect();
    let names: Vec<&str> = SECTIONS.iter().map(|(name, ..)| *name).collect();
    if let Some(unknown) = chosen.iter().find(|name| !names.contains(name)) {
        eprintln!("There is no section {unknown:?}. The sections are: {}.", names.join(", "));
        return ExitCode::from(2);
    }

    machine::describe();
    let mut failed = Vec::new();
    for (name, title, run) in SECTIONS.iter().filter(|(name, ..)| chosen.is_empty() || chosen.contains(name))
    {
        report::begin_table(title);
        let started = Instant::now();
        if std::panic::catch_unwind(run).is_err() {
            failed.push(*name);
            report::note("**This section failed, and its table is incomplete.**");
        }
        report::note(format!("`cargo bench -- {name}` took {:.0} s.", started.elapsed().as_secs_f64()));
    }
    report::summarize(&failed);
    if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The kind of runtime that the product's own processes use.
fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}
