//! `doctor`: each check, and the fix for each that fails.

use console::style;
use daemon::settings::Settings;
use launchd::{Manager, State};
use protocol::calls::{Caller, Finding, Inspect, Ping};
use protocol::{ErrorCode, Result};

use crate::app::{App, Exit};
use crate::registration::CodexConfig;
use crate::self_check;
use crate::service::{failure, service_for};
use crate::terminal::{Format, count, print, safe, short_path};

/// Findings, printed as they come or as one JSON object at the end.
pub struct Checklist {
    format: Format,
    pub findings: Vec<Finding>,
}

impl Checklist {
    pub fn new(format: Format) -> Self {
        Self { format, findings: Vec::new() }
    }

    pub fn add(&mut self, finding: Finding) -> Result<()> {
        if self.format == Format::Text {
            let mark = if finding.ok { style("ok  ").green() } else { style("FIX ").red().bold() };
            print(&format!("{mark} {:<13} {}\n", finding.check, safe(&finding.detail)))?;
        }
        self.findings.push(finding);
        Ok(())
    }

    pub fn extend(&mut self, findings: Vec<Finding>) -> Result<()> {
        findings.into_iter().try_for_each(|finding| self.add(finding))
    }

    /// Returns the number of failures.
    pub fn finish(self, if_all_is_well: &str) -> Result<usize> {
        let failures = self.findings.iter().filter(|finding| !finding.ok).count();
        self.format.report(&serde_json::json!({ "ok": failures == 0, "checks": self.findings }), |_| {
            match failures {
                0 => format!("\n{if_all_is_well}\n"),
                _ => format!("\n{} left to do, marked FIX above.\n", count(failures, "thing")),
            }
        })?;
        Ok(failures)
    }
}

pub async fn doctor(app: &App, online: bool) -> Result<Exit> {
    let mut checks = Checklist::new(app.format);
    examine(app, online, &mut checks).await?;
    Ok(Exit::success_if(checks.finish("All is well.")? == 0))
}

pub async fn examine(app: &App, online: bool, checks: &mut Checklist) -> Result<()> {
    let caller = Caller::from_process();
    checks.add(Finding::new("service", service_state(app)))?;
    let daemon = app
        .client
        .call(&Ping {})
        .await
        .map(|reply| format!("pid {}, version {}", reply.value.pid, reply.value.version));
    checks.add(Finding::new("daemon", daemon.clone()))?;
    if daemon.is_ok() {
        checks.extend(app.client.call(&Inspect { dir: std::env::current_dir().ok() }).await?.value)?;
    }
    checks.add(Finding::new(
        "registration",
        CodexConfig::open(&caller).and_then(|config| config.check(&app.dir)),
    ))?;
    if online {
        checks.add(Finding::new("account", account(app, &caller).await))?;
    }
    checks.extend(self_check::run(&caller, &app.dir).await)
}

fn service_state(app: &App) -> Result<String> {
    const BY_CLIENTS: &str = "clients start the daemon themselves";
    let Some(service) = service_for(&app.dir, Manager::native()) else {
        return Ok(format!("none is installed for this config directory; {BY_CLIENTS}"));
    };
    let program =
        service.installed().map_err(failure)?.map(|definition| definition.program).unwrap_or_default();
    match service.state().map_err(failure)? {
        _ if !program.exists() => Err(ErrorCode::DaemonUnavailable.with(format!(
            "It runs {}, which is gone. Run `deepseek-subagent service install`.",
            program.display()
        ))),
        State::Loaded => Ok(format!("loaded from {}", short_path(&service.file()))),
        State::Stopped => {
            Err(ErrorCode::DaemonUnavailable.with("It is stopped. Run `deepseek-subagent service start`."))
        }
        State::Unavailable | State::NotInstalled => {
            Ok(format!("its manager does not answer here; {BY_CLIENTS}"))
        }
    }
}

async fn account(app: &App, caller: &Caller) -> Result<String> {
    let (key, _) = daemon::credentials::find(caller, &app.dir)?;
    let settings = Settings::load(&app.dir)?;
    let patch_tool = settings.model_settings(&settings.model).patch_tool;
    gateway::check_online(&settings.base_url()?, key, &settings.model, patch_tool).await
}
