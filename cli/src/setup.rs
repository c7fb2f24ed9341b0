//! `setup`, and its reverse. Each step is safe to repeat.

use std::io::IsTerminal;
use std::process::Command;

use codex::Codex;
use launchd::{Manager, Service};
use protocol::calls::{Caller, Finding, KeySource};
use protocol::{Context, ErrorCode, Result};
use task::link::{cancel_directly, live_tasks};

use crate::app::{App, Exit, user_home};
use crate::doctor::Checklist;
use crate::registration::CodexConfig;
use crate::service::{failure, service_for};
use crate::terminal::{complain, count, short_path};
use crate::{credentials, self_check};

/// All that we keep in the config directory. Another tool may share it.
const OUR_FILES: &[&str] = &[
    ".env",
    "config.toml",
    "state.db",
    "state.db-wal",
    "state.db-shm",
    "daemon.log",
    "daemon.log.1",
    "service.log",
    "service.log.1",
    "daemon.sock",
    "daemon.lock",
    "start.lock",
    "runs",
    "live",
    "content",
    "ledger",
    "probes",
    "turns",
    "replies",
    "placeholder.seed",
];

pub async fn setup(app: &App) -> Result<Exit> {
    let (caller, mut steps) = (Caller::from_process(), Checklist::new(app.format));
    app.dir.create()?;
    let key = set_up_key(app, &caller);
    // Without a terminal a missing key is something left to do, not a failed installation.
    let key_is_left = key.is_err() && !app.dir.key_file().exists() && !std::io::stdin().is_terminal();
    steps.add(Finding::new("key", key))?;
    let codex = set_up_codex(app, &caller).await;
    steps.add(Finding::new("codex", codex.clone()))?;

    let service = Service::new(Manager::native(), &user_home()?);
    let installed = match service.available() {
        true => crate::service::install_service(app, &service).await,
        false => Ok("No service manager answers here, so clients start the daemon themselves.".into()),
    };
    steps.add(Finding::new("service", installed))?;
    steps.add(Finding::new("registration", register(app, &caller)))?;
    if codex.is_ok() {
        steps.extend(self_check::run(&caller, &app.dir).await)?;
    }
    let ready = "Ready. Start a new Codex session, and ask it to \"use DeepSeek to implement\" something.";
    let failures = steps.finish(ready)?;
    Ok(Exit::success_if(failures == usize::from(key_is_left)))
}

fn set_up_key(app: &App, caller: &Caller) -> Result<String> {
    let stored = || format!("stored in {}", short_path(&app.dir.key_file()));
    match daemon::credentials::find(caller, &app.dir) {
        Ok((_, KeySource::File)) => Ok(stored()),
        Ok((_, KeySource::Environment)) => {
            Ok("taken from DEEPSEEK_API_KEY, which Codex must be started with too".into())
        }
        Err(missing) if std::io::stdin().is_terminal() && !app.dir.key_file().exists() => {
            complain("Paste a key from https://platform.deepseek.com, or press Enter to do it later.");
            daemon::credentials::store(&credentials::read_key()?.ok_or(missing)?, &app.dir).map(|()| stored())
        }
        Err(error) => Err(error),
    }
}

async fn set_up_codex(app: &App, caller: &Caller) -> Result<String> {
    let mut found = Codex::locate(caller, &app.dir).await;
    if let Err(error) = &found
        && std::io::stdin().is_terminal()
        && let Ok(npm) = which::which("npm")
        && confirm(&format!("{error}\nRun that npm command now? [y/N]"))?
    {
        let status = Command::new(npm)
            .args(["install", "-g", "@openai/codex@latest"])
            .env_remove(codex::environment::KEY_VAR)
            .stdout(std::io::stderr())
            .status()
            .context("run npm")?;
        if !status.success() {
            return Err(ErrorCode::CodexNotFound
                .with(format!("npm failed ({status}). Install Codex, then run setup again.")));
        }
        found = Codex::locate(caller, &app.dir).await;
    }
    found.map(|codex| format!("{} at {}", codex.version, short_path(&codex.path)))
}

fn register(app: &App, caller: &Caller) -> Result<String> {
    let shim = protocol::sibling_cli().context("find this program")?.with_file_name("deepseek-subagent-mcp");
    let mut config = CodexConfig::open(caller)?;
    config.register(&shim, &app.dir, caller)?;
    config.check(&app.dir)?;
    Ok(format!("{} {}", if config.save()? { "written to" } else { "already in" }, short_path(config.path())))
}

pub async fn uninstall(app: &App, purge: bool) -> Result<Exit> {
    let mut steps = Checklist::new(app.format);
    let unregister = || {
        let mut config = CodexConfig::open(&Caller::from_process())?;
        config.unregister(&app.dir);
        Ok(format!(
            "{} {}",
            if config.save()? { "removed from" } else { "none for this config directory in" },
            short_path(config.path())
        ))
    };
    steps.add(Finding::new("registration", unregister()))?;

    let running = crate::service::running_tasks(app).await.len();
    for task in live_tasks(&app.dir) {
        // It fails only for a task that has just ended by itself.
        let _ = cancel_directly(&app.dir, &task.to_string()).await;
    }
    steps.add(Finding::new(
        "tasks",
        Ok(format!("{} cancelled; their edits stay", count(running, "running task"))),
    ))?;

    let removed = service_for(&app.dir, Manager::native())
        .map(|service| service.uninstall().map_err(failure))
        .transpose();
    let stopped = daemon::singleton::stop(&app.dir).await.and(removed);
    let is_quiet = stopped.is_ok();
    steps.add(Finding::new(
        "service",
        stopped.map(|removed| if removed.is_some() { "removed" } else { "none was installed" }.into()),
    ))?;

    let kept = || Ok(format!("kept in {}; --purge deletes it", short_path(app.dir.path())));
    steps.add(Finding::new("data", if purge && is_quiet { delete_data(app) } else { kept() }))?;
    let programs = protocol::sibling_cli().context("find this program")?.with_file_name("");
    let last = format!(
        "To remove the programs too, delete deepseek-subagent and deepseek-subagent-mcp from {}.",
        short_path(&programs)
    );
    Ok(Exit::success_if(steps.finish(&last)? == 0))
}

fn delete_data(app: &App) -> Result<String> {
    let files = OUR_FILES.iter().map(|name| app.dir.path().join(name));
    // Tool caches are shared by every config directory, and rebuilt when missing.
    for path in files.chain([task::tool_caches(&user_home()?)]) {
        protocol::remove_all(&path).context(format_args!("delete {}", path.display()))?;
    }
    let _ = std::fs::remove_dir(app.dir.path());
    Ok("deleted".into())
}

fn confirm(question: &str) -> Result<bool> {
    complain(question);
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer).context("read the answer")?;
    Ok(answer.trim().starts_with(['y', 'Y']))
}
