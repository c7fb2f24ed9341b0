//! The command line, and the way into the daemon and the runner.

mod args;
mod credentials;
mod doctor;
mod history;
mod live;
mod registration;
mod review;
mod self_check;
mod service;
mod setup;
mod tasks;
mod terminal;
mod verdict;
mod wake;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use protocol::calls::Audience;
use protocol::{Client, ConfigDir, Context, ErrorCode, Result};

use args::{Cli, Command};
use terminal::{Format, complain, print};

/// How a command that could do its work came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Done {
    Well,
    /// The task or the check did not succeed.
    Badly,
}

impl Done {
    fn well_if(success: bool) -> Self {
        if success { Self::Well } else { Self::Badly }
    }
}

struct App {
    dir: ConfigDir,
    client: Client,
    format: Format,
}

pub fn main() -> ExitCode {
    // The runner lives as long as its task, so it does not page in the argument parser.
    if std::env::args_os().nth(1).is_some_and(|command| command == "runner") {
        return runner::main();
    }
    let Cli { command, json } = Cli::parse();
    let format = if json { Format::Json } else { Format::Text };
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context("start")?;
        let dir = ConfigDir::locate()?;
        let done = runtime
            .block_on(App { client: Client::new(dir.clone(), Audience::Person), dir, format }.run(command));
        // A thread may be blocked on a project that does not answer.
        runtime.shutdown_background();
        done
    };
    match run() {
        Ok(Done::Well) => ExitCode::SUCCESS,
        Ok(Done::Badly) => ExitCode::FAILURE,
        Err(error) => {
            format.error(&error);
            ExitCode::from(if error.code == ErrorCode::InvalidArguments { 2 } else { 1 })
        }
    }
}

impl App {
    async fn run(&self, command: Command) -> Result<Done> {
        match command {
            Command::Run(run) => self.run_task(run).await,
            Command::Continue(follow_up) => self.continue_task(follow_up).await,
            Command::List { dir, limit } => self.list(dir, limit).await,
            Command::Show(which) => self.show(&which).await,
            Command::Watch(which) => self.watch(self.task_id(&which).await?).await,
            Command::Diff { which, path } => self.diff(&which, path).await,
            Command::Prompt(which) => self.prompt(&which).await,
            Command::Cancel(which) => self.cancel(&which).await,
            Command::Revert(revert) => self.revert(revert).await,
            Command::Usage { days } => self.usage(days).await,
            Command::Gc => self.gc().await,
            Command::Setup => self.setup().await,
            Command::Uninstall { purge } => self.uninstall(purge).await,
            Command::Doctor { online } => self.doctor(online).await,
            Command::Credentials(action) => self.credentials(&action),
            Command::Service { action, launchd, systemd } => {
                let chosen = [(launchd, launchd::Manager::Launchd), (systemd, launchd::Manager::Systemd)];
                let manager = chosen.into_iter().find_map(|(given, manager)| given.then_some(manager));
                self.service(action, manager.unwrap_or_else(launchd::Manager::native)).await
            }
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "deepseek-subagent", &mut script);
                print(&String::from_utf8_lossy(&script)).map(|()| Done::Well)
            }
            Command::Daemon { service } => {
                self.daemon(if service { daemon::Mode::Service } else { daemon::Mode::Standalone }).await
            }
            Command::Wake => match wake::wake(&self.dir).await {
                Ok(()) => Ok(Done::Well),
                Err(error) => print(&serde_json::json!(error).to_string()).map(|()| Done::Badly),
            },
        }
    }

    async fn daemon(&self, mode: daemon::Mode) -> Result<Done> {
        let exit = daemon::run(&self.dir, mode).await?;
        if exit == daemon::Exit::AnotherIsRunning {
            complain("A daemon is already running for this config directory.");
        }
        // A service that exits with anything but 0 is started again.
        Ok(Done::well_if(exit == daemon::Exit::Stopped || mode == daemon::Mode::Service))
    }
}

fn user_home() -> Result<std::path::PathBuf> {
    std::env::home_dir().ok_or_else(|| ErrorCode::InvalidConfig.with("There is no home directory. Set HOME."))
}
