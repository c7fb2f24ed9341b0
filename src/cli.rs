//! `deepseek-subagent`: the CLI, the daemon and the runner.

fn main() -> std::process::ExitCode {
    cli::main()
}
