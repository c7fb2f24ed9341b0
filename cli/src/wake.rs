//! Gets a daemon running for a client that found none.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use launchd::{Manager, State};
use protocol::{CONFIG_DIR_VAR, ConfigDir, Connection, Context, ErrorCode, Result};

use crate::service::{failure, service_for};

const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(2);

pub async fn wake(dir: &ConfigDir) -> Result<()> {
    protocol::platform::seal_inherited_descriptors();
    // Clients that start together queue here, and all but the first find the daemon running.
    let lock = protocol::open_private(&dir.create()?.start_lock()).context("open the start lock")?;
    lock.lock().context("take the start lock")?;
    if Connection::open(dir).await.is_ok() {
        return Ok(());
    }
    let managers = [Manager::native(), Manager::Launchd, Manager::Systemd];
    if let Some(service) = managers.into_iter().find_map(|manager| service_for(dir, manager)) {
        match service.state().map_err(failure)? {
            State::Stopped => {
                return Err(ErrorCode::DaemonUnavailable
                    .with("The service has been stopped. Start it with `deepseek-subagent service start`; running tasks go on."));
            }
            State::Loaded => {
                service.nudge().map_err(failure)?;
                return answering(dir, || None).await;
            }
            State::NotInstalled | State::Unavailable => {}
        }
    }
    start_detached(dir).await
}

/// The daemon keeps nothing of this environment: each task brings its caller's own.
async fn start_detached(dir: &ConfigDir) -> Result<()> {
    let mut command = Command::new(protocol::sibling_cli().context("find the daemon's program")?);
    command.arg("daemon").current_dir("/").env_clear().env(CONFIG_DIR_VAR, dir.path());
    command
        .envs(std::env::home_dir().map(|home| ("HOME", home)))
        .env("PATH", "/usr/bin:/bin:/usr/sbin:/sbin");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut daemon = protocol::platform::detach(&mut command).spawn().context("start the daemon")?;
    let last_words = || {
        daemon.try_wait().ok()??;
        let mut said = String::new();
        daemon.stderr.take()?.read_to_string(&mut said).ok()?;
        Some(said)
    };
    answering(dir, last_words).await
}

/// Waits for the socket, or for `exited` to report what a daemon that gave up has said.
async fn answering(dir: &ConfigDir, mut exited: impl FnMut() -> Option<String>) -> Result<()> {
    let started = Instant::now();
    loop {
        let said =
            exited().or_else(|| (started.elapsed() > PATIENCE).then(|| "it does not answer".to_owned()));
        if Connection::open(dir).await.is_ok() {
            return Ok(());
        } else if let Some(said) = said {
            let log = dir.log();
            return Err(ErrorCode::DaemonUnavailable.with(format!(
                "The daemon did not start: {}. See {} and `deepseek-subagent service status`.",
                said.trim().trim_end_matches('.'),
                log.display()
            )));
        }
        tokio::time::sleep(POLL.max(started.elapsed() / 10)).await;
    }
}
