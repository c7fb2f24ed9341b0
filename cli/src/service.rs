//! `service ...`: the daemon under launchd or systemd.

use std::time::{Duration, Instant};

use launchd::{Definition, Installed, Manager, Service, State};
use protocol::calls::DaemonInfo;
use protocol::{ConfigDir, Context, Error, ErrorCode, Result, TaskId};
use serde_json::json;
use task::link::{Link, live_tasks};

use crate::app::{App, Exit, user_home};
use crate::args::ServiceAction;
use crate::terminal::{count, print, short_path};

const START_PATIENCE: Duration = Duration::from_secs(30);

pub fn failure(error: launchd::Error) -> Error {
    ErrorCode::DaemonUnavailable.with(error.to_string())
}

/// The installed service, if it is the one for this config directory.
pub fn service_for(dir: &ConfigDir, manager: Manager) -> Option<Service> {
    let service = Service::new(manager, &user_home().ok()?);
    dir.is_at(&service.installed().ok()??.config_dir).then_some(service)
}

pub async fn service(app: &App, action: ServiceAction, manager: Manager) -> Result<Exit> {
    let service = Service::new(manager, &user_home()?);
    if matches!(action, ServiceAction::Start | ServiceAction::Uninstall)
        && let Ok(Some(other)) = service.installed()
        && !app.dir.is_at(&other.config_dir)
    {
        let message =
            format!("The installed service is for another config directory, {}.", other.config_dir.display());
        return Err(ErrorCode::InvalidConfig.with(message));
    }
    let is_managed = || service_for(&app.dir, manager).is_some() && service.available();
    let said = match action {
        ServiceAction::Print => {
            return print(&launchd::render(manager, &definition(app)?).map_err(failure)?)
                .map(|()| Exit::Success);
        }
        ServiceAction::Install => install_service(app, &service).await?,
        ServiceAction::Uninstall => match service.uninstall().map_err(failure)? {
            true => "The service is removed. Clients now start the daemon themselves.".to_owned(),
            false => "No service was installed.".to_owned(),
        },
        ServiceAction::Start => {
            service.start().map_err(failure)?;
            await_service_daemon(app, manager).await?;
            "The service is running.".to_owned()
        }
        ServiceAction::Stop if !is_managed() => match daemon::singleton::stop(&app.dir).await? {
            true => {
                "The daemon is stopped. No service manages it, so the next call starts it again.".to_owned()
            }
            false => "No daemon is running.".to_owned(),
        },
        ServiceAction::Stop => {
            service.stop().map_err(failure)?;
            daemon::singleton::stop(&app.dir).await?;
            "The service is stopped until `deepseek-subagent service start` or your next login.".to_owned()
        }
        ServiceAction::Status => match daemon_info(app).await {
            Some(DaemonInfo { pid, version, .. }) => {
                format!("{}\nDaemon: pid {pid}, version {version}", state_line(&service)?)
            }
            None => format!("{}\nDaemon: not running", state_line(&service)?),
        },
    };
    let (state, daemon, running) =
        (service.state().map_err(failure)?, daemon_info(app).await, running_tasks(app).await);
    let report = json!({ "service": state_name(state), "file": service.file(), "daemon": daemon, "running_tasks": running });
    app.format.report(&report, |_| {
        let tasks = running.iter().map(|task| format!("  deepseek-subagent cancel {}\n", task.short()));
        let heading = (!running.is_empty())
            .then(|| format!("{} still running. To stop:\n", count(running.len(), "task")));
        [said + "\n"].into_iter().chain(heading).chain(tasks).collect()
    })?;
    Ok(Exit::success_if(action != ServiceAction::Status || daemon.is_some()))
}

pub async fn install_service(app: &App, service: &Service) -> Result<String> {
    app.dir.create()?;
    let installed = service.install(&definition(app)?).map_err(failure)?;
    await_service_daemon(app, service.manager()).await?;
    let verb = match installed {
        Installed::Created => "installed",
        Installed::Updated => "updated",
        Installed::Unchanged => "already installed",
    };
    Ok(format!("The service is {verb} and running ({}).", short_path(&service.file())))
}

/// The manager's exit code says only that it tried.
async fn await_service_daemon(app: &App, manager: Manager) -> Result<()> {
    let started = Instant::now();
    while service_for(&app.dir, manager).is_some()
        && !daemon_info(app).await.is_some_and(|daemon| daemon.service)
    {
        if started.elapsed() > START_PATIENCE {
            return Err(ErrorCode::DaemonUnavailable.with(format!(
                "The service is loaded, but its daemon does not answer. See the logs in {}; on macOS, check that it is \
                 allowed under System Settings > General > Login Items.",
                app.dir.path().display()
            )));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

fn definition(app: &App) -> Result<Definition> {
    Ok(Definition {
        program: protocol::sibling_cli().context("find this program")?,
        config_dir: app.dir.path().to_owned(),
    })
}

/// Never starts one.
pub async fn daemon_info(app: &App) -> Option<DaemonInfo> {
    daemon::singleton::ping(&app.dir).await
}

/// Asks the runners themselves, so it needs no daemon.
pub async fn running_tasks(app: &App) -> Vec<TaskId> {
    let mut running = Vec::new();
    for task in live_tasks(&app.dir) {
        running.extend(Link::connect(&app.dir, task).await.ok().map(|_| task));
    }
    running
}

fn state_name(state: State) -> &'static str {
    match state {
        State::NotInstalled => "not_installed",
        State::Stopped => "stopped",
        State::Loaded => "loaded",
        State::Unavailable => "no_manager",
    }
}

fn state_line(service: &Service) -> Result<String> {
    let state = service.state().map_err(failure)?;
    Ok(format!("Service: {} ({})", state_name(state).replace('_', " "), short_path(&service.file())))
}
