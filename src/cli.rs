//! `deepseek-subagent`: the command line, the daemon and the runner.

fn main() -> std::process::ExitCode {
    // The runner lives as long as its task, so it does not page in the argument parser.
    let is_runner = std::env::args_os().nth(1).is_some_and(|command| command == "runner");
    if is_runner { runner::main() } else { cli::main() }
}
