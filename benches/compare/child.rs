//! Runs parts of the benchmark in processes of their own, by starting this program again.

use std::path::Path;
use std::process::Command;

use crate::versus::{gateway, save, wake};

const FLAG: &str = "--child";

pub fn command(role: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([FLAG, role]);
    command
}

/// The same as [`command`], for a shell script.
pub fn shell_words(role: &str) -> String {
    format!("'{}' {FLAG} {role}", std::env::current_exe().unwrap().display())
}

pub fn run_if_asked(arguments: &[String]) -> bool {
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [FLAG, "gateway", upstream, config] => gateway::serve(upstream, Path::new(config)),
        [FLAG, "save", root, store] => save::save_and_report(Path::new(root), Path::new(store)),
        [FLAG, "subagent", dir] => wake::live_and_exit(Path::new(dir)),
        _ => return false,
    }
    true
}
