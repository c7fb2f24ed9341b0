//! `deepseek-subagent`: the command line, the daemon and the runner.

fn main() -> std::process::ExitCode {
    // The runner lives as long as its task, so it does not page in the argument parser.
    match std::env::args_os().nth(1) {
        Some(command) if command == "runner" => runner::main(),
        Some(command) if command == codex::mounts::MOUNT_COMMAND => codex::mounts::mount_main(),
        _ => cli::main(),
    }
}
