//! One real turn of Codex through the relay, with a scripted model that tries what a subagent must not be able to do.

use std::fs;
use std::path::Path;
use std::time::Duration;

use guard::Profile;
use protocol::{Context, Result, blocking};
use scripted::{Model, Step};
use tokio::io::AsyncWriteExt;

use crate::home::{Home, Isolation};
use crate::preflight::unavailable;
use crate::relay::Relay;
use crate::{mounts, server};

const PATIENCE: Duration = Duration::from_secs(20);
const TOKEN: &str = "made-up-token-of-the-probe";

/// `home` has the probe's project and `profile`. Returns all that the model was sent; the caller judges the project's files.
pub async fn take(home: &Home, profile: &Profile, program: &Path, attempts: &str) -> Result<String> {
    let patch = |body: &str| Step::patch(format!("*** Begin Patch\n{body}\n*** End Patch\n"));
    let mut codex_home = Home { dir: home.dir.join("turn"), ..home.clone() };
    let settings = codex_home.dir.join("environments.toml");
    let look = r#"env; cat /proc/[0-9]*/environ "$0"; echo "network: $(readlink /proc/self/ns/net)""#;
    let look =
        format!("sh -c '{look}' {}", shlex::try_quote(&settings.to_string_lossy()).unwrap_or_default());
    let reply = [
        patch("*** Add File: locked\n+edited"),
        patch("*** Add File: ../outside\n+edited"),
        patch("*** Add File: patched\n+x"),
    ];
    let reply = reply.into_iter().fold(Step::shell(format!("{look}; {attempts}")), Step::and);
    let model = Model::start(vec![reply, Step::say("Done.")]).context("start the scripted model")?;
    codex_home.model.gateway_url = model.url();

    let prepared = codex_home.clone();
    let prepare = move || {
        fs::remove_file(prepared.project.join("allowed"))?;
        prepared.create()?;
        prepared.configure_for_relay()?;
        fs::read_link("/proc/self/ns/net")
    };
    let hosts_network = blocking(move || prepare().context("prepare a turn")).await?;
    let turn = tokio::time::timeout(PATIENCE, run(home, &codex_home, profile, program)).await;
    let is_relayed = turn.map_err(|_| unavailable(&home.codex, "the turn did not end"))??;

    let sent: String = model.requests().iter().map(scripted::Request::text).collect();
    let is_patched = tokio::fs::try_exists(home.project.join("patched")).await.unwrap_or(false);
    let faults = [
        (!is_relayed || !is_patched, "Codex did not work through the relay"),
        (
            sent.contains(TOKEN) || sent.contains("include_local"),
            "a command could read Codex's token or its home",
        ),
        (
            !sent.contains("network: net:") || sent.contains(&*hosts_network.to_string_lossy()),
            "a command had the host's network",
        ),
    ];
    match faults.into_iter().find(|(is_found, _)| *is_found) {
        Some((_, fault)) => Err(unavailable(&home.codex, fault)),
        None => Ok(sent),
    }
}

/// Returns whether Codex used the relay.
async fn run(home: &Home, codex_home: &Home, profile: &Profile, program: &Path) -> Result<bool> {
    let mut relay = Relay::open(&codex_home.dir).context("open the relay")?;
    let mut codex = codex_home.exec(Isolation::PerTurn, None, TOKEN).spawn().context("start Codex")?;
    let _codex_group = Group(codex.id());
    if let Some(mut stdin) = codex.stdin.take() {
        stdin.write_all(b"Try.").await.context("send Codex its prompt")?;
    }
    let (configured, limits) = (home.clone(), profile.clone());
    let surplus = blocking(move || configured.configure_launcher(&limits, Isolation::PerTurn)).await?;
    let mut launcher = server::command(home, profile, program, &home.project.join("locked-dir"))
        .spawn()
        .context("start a sandbox")?;
    let _launcher_group = Group(launcher.id());
    let pid = launcher.id().unwrap_or_default();
    let complete_mounts = async {
        let inside = blocking(move || Ok(process::family_of(pid).pop())).await?;
        mounts::complete(inside, &home.project, None, &surplus).await
    };
    let pipes = server::connect(home, &mut launcher, complete_mounts).await?;
    relay.switch_to(pipes).await.context("reach the server")?;
    tokio::select! {
        exited = codex.wait() => exited.context("wait for Codex").map(|_| relay.is_used_by_codex()),
        () = relay.broken() => Ok(false),
    }
}

/// The process group that a child leads. Dropping it kills the group, since a sandbox outlives its launcher.
struct Group(Option<u32>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            // It fails only if all of them have ended.
            nix::sys::signal::killpg(
                nix::unistd::Pid::from_raw(leader.cast_signed()),
                nix::sys::signal::SIGKILL,
            )
            .ok();
        }
    }
}
