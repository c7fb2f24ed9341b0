//! The one sandbox in which all of a turn's commands and patches run, and its renewal when its mounts no longer fit the project.

use std::sync::Arc;

use codex::mounts::{self, MountWatch, Mounted};
use codex::{Isolation, Probe, Relay, ServerId, server};
use guard::{Occupant, Profile};
use process::ProcessId;
use protocol::{Context, Error, ErrorCode, Result, blocking};
use tokio::process::Child;

use crate::parts::Parts;

/// Past this many stale sandboxes with a command still running, the oldest one's commands are ended.
const MAX_RETIRED: usize = 4;

struct Server {
    id: ServerId,
    launcher: Child,
    /// Those that are no commands, oldest first. The last is the server itself.
    processes: Vec<ProcessId>,
    profile: Profile,
    mounts: Arc<MountWatch>,
}

pub struct SharedSandbox<'a> {
    parts: Parts<'a>,
    relay: Relay,
    /// The last is the current one. The others are stale, and stay only for the commands that are running in them.
    servers: Vec<Server>,
}

impl<'a> SharedSandbox<'a> {
    /// Configures Codex for the relay, and plans the first sandbox.
    pub async fn prepare(parts: Parts<'a>) -> Result<(Self, Profile)> {
        let sandbox = Arc::clone(parts.sandbox);
        let prepare = parts.project.with(move |timeline| {
            let guard = timeline.guard_mut();
            sandbox.home.configure_for_relay().context("configure Codex")?;
            let parking = sandbox.home.dir.join("placeholders");
            protocol::create_private_dir(&parking).context("configure Codex")?;
            guard.set_parking(parking);
            guard.hold_protected_names();
            let relay = Relay::open(&sandbox.home.dir).context("open the relay")?;
            Ok((relay, sandbox.plan(guard, Occupant::Subagent, true)?))
        });
        let (relay, profile) = prepare.await?;
        Ok((Self { parts, relay, servers: Vec::new() }, profile))
    }

    /// Starts a sandbox, waits until it is up, and makes it the current one.
    pub async fn launch(&mut self, profile: Profile) -> Result<()> {
        let Parts { job, sandbox, supervisor, .. } = self.parts;
        let (home, configured) = (sandbox.server_home.clone(), profile.clone());
        let configure = move || {
            Ok((
                home.configure_launcher(&configured, Isolation::PerTurn)?,
                Mounted::now(&home.project, &configured),
            ))
        };
        let (surplus, mounted) = blocking(configure).await?;
        let mut command =
            server::command(&sandbox.server_home, &profile, &job.probe.program, &sandbox.scratch.bin());
        // The supervisor chooses when it goes down.
        command.kill_on_drop(false);
        let mut launcher = supervisor.spawn(command, "the sandbox").await?;
        let (pid, mut processes) = (launcher.id(), Vec::new());
        let complete_mounts = async {
            processes = supervisor.family_of(pid).await;
            let tmp = sandbox.scratch.tmp().join(".root-tmp");
            mounts::complete(processes.last().copied(), &sandbox.home.project, Some(&tmp), &surplus).await
        };
        let pipes = server::connect(&sandbox.server_home, &mut launcher, complete_mounts).await?;
        let inside = processes.last().copied().ok_or_else(server_died)?;
        let mounts =
            blocking(move || MountWatch::open(inside, mounted).map(Arc::new).map_err(|_| server_died()))
                .await?;
        supervisor.expect_idle(&processes);
        let id = self.relay.switch_to(pipes).await.map_err(|_| server_died())?;
        self.servers.push(Server { id, launcher, processes, profile, mounts });
        Ok(())
    }

    /// Codex has no sandbox of its own, so no request may be answered unless it is on the relay.
    pub async fn make_sure_codex_is_on_the_relay(&self) -> Result<()> {
        if self.relay.is_used_by_codex() {
            return Ok(());
        }
        Probe::forget(&self.parts.job.codex).await;
        Err(ErrorCode::SandboxUnavailable.with(
            "Codex did not connect to its sandbox, so it was stopped before it could run anything. Try again: it will be probed anew.",
        ))
    }

    /// To be called before each step. An editor that saves a locked or hidden file by renaming takes its mount away.
    /// Returns the processes of the new sandbox, if there is one.
    pub async fn renew_if_stale(&mut self) -> Result<Vec<ProcessId>> {
        let Some(current) = self.servers.last() else { return Err(server_died()) };
        let (sandbox, mounts) = (Arc::clone(self.parts.sandbox), Arc::clone(&current.mounts));
        let look = self.parts.project.with(move |timeline| {
            let profile = sandbox.plan(timeline.guard(), Occupant::Subagent, false)?;
            Ok((profile, mounts.has_lost_one()))
        });
        let (profile, has_lost_a_mount) = look.await?;
        let mut started = Vec::new();
        if profile != current.profile || has_lost_a_mount {
            self.launch(profile).await?;
            started.extend(self.servers.last().into_iter().flat_map(|server| &server.processes));
        }
        self.dismiss_idle_servers().await;
        Ok(started)
    }

    async fn dismiss_idle_servers(&mut self) {
        for at in (0..self.servers.len().saturating_sub(1)).rev() {
            let server = &self.servers[at];
            let family = self.parts.supervisor.family_of(server.launcher.id()).await;
            let mut commands = family.clone();
            commands.retain(|process| !server.processes.contains(process));
            if commands.is_empty() {
                self.relay.dismiss(self.servers.remove(at).id);
                process::kill_all(&family);
            } else if at == 0 && self.servers.len() > MAX_RETIRED + 1 {
                // Its server stays until the next step, to tell Codex that they have ended.
                process::kill_all(&commands);
            }
        }
    }

    /// Returns once the current server has died. Codex would go on, and spend, with every call failing. Cancel safe.
    pub async fn death(&mut self) -> Error {
        self.relay.broken().await;
        server_died()
    }
}

fn server_died() -> Error {
    ErrorCode::SandboxUnavailable.with(
        "The server that runs the subagent's commands in the sandbox has died, perhaps killed by one of them. The changes so far \
         are kept. Continue the task to go on.",
    )
}
