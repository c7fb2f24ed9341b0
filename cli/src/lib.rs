//! The command line, and the way into the daemon.

mod app;
mod args;
mod bug_report;
mod commit;
mod credentials;
mod doctor;
mod history;
mod live;
mod page;
mod registration;
mod revert;
mod review;
mod self_check;
mod service;
mod setup;
mod subject;
mod tasks;
mod terminal;
mod typed;
mod verdict;
mod wake;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use protocol::calls::Audience;
use protocol::transcript::Detail;
use protocol::{Client, ConfigDir, Context, ErrorCode, Result};

use app::{App, Exit};
use args::{Cli, Command};
use terminal::{Format, complain, print};

pub fn main() -> ExitCode {
    let Cli { command, json } = Cli::parse();
    let format = if json { Format::Json } else { Format::Text };
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context("start")?;
        let dir = ConfigDir::locate()?;
        let app = App { client: Client::new(dir.clone(), Audience::Person), dir, format };
        let done = runtime.block_on(dispatch(&app, command));
        // A thread may be blocked on a project that does not answer.
        runtime.shutdown_background();
        done
    };
    match run() {
        Ok(Exit::Success) => ExitCode::SUCCESS,
        Ok(Exit::Failure) => ExitCode::FAILURE,
        Err(error) => {
            let error = typed::with_flags(error);
            format.error(&error);
            ExitCode::from(if error.code == ErrorCode::InvalidArguments { 2 } else { 1 })
        }
    }
}

async fn dispatch(app: &App, command: Command) -> Result<Exit> {
    match command {
        Command::Run(run) => tasks::run_task(app, run).await,
        Command::Ask(ask) => tasks::ask(app, ask).await,
        Command::Commit { which, message } => commit::commit(app, &which, message).await,
        Command::Continue(follow_up) => tasks::continue_task(app, follow_up).await,
        Command::Check { which, start } => tasks::check(app, &which, &start).await,
        Command::List { dir, limit } => history::list(app, dir, limit).await,
        Command::Show(which) => tasks::show(app, &which).await,
        Command::Watch(which) => live::watch(app, subject::reference(app, &which).await?, None).await,
        Command::Diff { which, path, chain } => review::diff(app, &which, path, chain).await,
        Command::Log { which, follow, full } => {
            review::log(app, &which, follow, if full { Detail::Full } else { Detail::Brief }).await
        }
        Command::Ui { port, no_open } => page::serve(app, port, !no_open).await,
        Command::Prompt(which) => review::prompt(app, &which).await,
        Command::Cancel(which) => tasks::cancel(app, &which).await,
        Command::Revert(revert) => revert::revert(app, revert).await,
        Command::Usage { days } => history::usage(app, days).await,
        Command::Gc => history::gc(app).await,
        Command::Setup => setup::setup(app).await,
        Command::Uninstall { purge } => setup::uninstall(app, purge).await,
        Command::Doctor { online, report: false } => doctor::doctor(app, online).await,
        Command::Doctor { online, report: true } => bug_report::print_report(app, online).await,
        Command::Credentials(action) => credentials::credentials(app, &action),
        Command::Service { action, launchd, systemd } => {
            let chosen = [(launchd, launchd::Manager::Launchd), (systemd, launchd::Manager::Systemd)];
            let manager = chosen.into_iter().find_map(|(given, manager)| given.then_some(manager));
            service::service(app, action, manager.unwrap_or_else(launchd::Manager::native)).await
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "deepseek-subagent", &mut script);
            print(&String::from_utf8_lossy(&script)).map(|()| Exit::Success)
        }
        Command::Daemon { service } => {
            daemon(app, if service { daemon::Mode::Service } else { daemon::Mode::Standalone }).await
        }
        Command::Wake => match wake::wake(&app.dir).await {
            Ok(()) => Ok(Exit::Success),
            Err(error) => print(&serde_json::json!(error).to_string()).map(|()| Exit::Failure),
        },
    }
}

async fn daemon(app: &App, mode: daemon::Mode) -> Result<Exit> {
    let exit = daemon::run(&app.dir, mode).await?;
    if exit == daemon::Exit::AnotherIsRunning {
        complain("A daemon is already running for this config directory.");
    }
    // A service that exits with anything but 0 is started again.
    Ok(Exit::success_if(exit == daemon::Exit::Stopped || mode == daemon::Mode::Service))
}
