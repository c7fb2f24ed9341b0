//! The subagent's own `CODEX_HOME`: its configuration and model catalog.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;

use guard::{Platform, Profile};
use protocol::calls::Effort;
use protocol::{Context, create_private_dir};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::Environment;
use crate::locate::Codex;
use crate::mounts::{self, Surplus};
use crate::relay;

pub const TOKEN_VAR: &str = "GATEWAY_TOKEN";
pub const TASK_PROFILE: &str = "task";

/// The task's profile without its network, which takes most of a sandbox's start-up time.
pub const PREFLIGHT_PROFILE: &str = "preflight";

/// Stands in the configuration of a home from which no model is called.
pub const NO_GATEWAY: &str = "http://127.0.0.1:9";

const FIXED_CONFIG: &str = include_str!("config.toml");
const BASE_PROMPT: &str = include_str!("base_prompt.txt");
const INVESTIGATOR_PROMPT: &str = include_str!("investigator_prompt.txt");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    /// A private loopback on Linux. macOS has no such thing, and gets only Unix sockets in `TMPDIR`.
    Private,
    /// The host's loopback. Codex on Linux can only grant it along with the rest of the network.
    Host,
}

/// How the subagent's commands get their sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    /// Codex builds one for each command and each patch.
    PerCommand,
    /// Codex has none, and passes them all through our relay to a server that runs in one.
    PerTurn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Engineer,
    /// It is offered no patch tool.
    Investigator,
}

/// Whom the subagent talks to.
#[derive(Clone, Debug)]
pub struct Model {
    pub name: String,
    pub effort: Effort,
    /// In tokens.
    pub context_window: u32,
    pub gateway_url: String,
    pub role: Role,
}

#[derive(Clone, Debug)]
pub struct Home {
    pub codex: Codex,
    pub dir: PathBuf,
    pub project: PathBuf,
    pub model: Model,
    pub network: Network,
    pub environment: Environment,
}

impl Home {
    /// Codex spends longer creating its databases than starting, so they are copied ready-made.
    pub fn create(&self) -> io::Result<()> {
        create_private_dir(&self.dir)?;
        let ready_made = fs::read_dir(self.codex.memo.join("databases")).into_iter().flatten().flatten();
        for file in ready_made {
            fs::copy(file.path(), self.dir.join(file.file_name()))?;
        }
        Ok(())
    }

    /// For a Codex that builds a sandbox for each command. Its rules last a whole turn, in which a socket of the host could come
    /// into sight, so on Linux it gets no Unix sockets.
    pub fn configure_for_commands(&self, profile: &Profile) -> io::Result<()> {
        self.configure_with(profile, false)
    }

    /// For one run of `codex sandbox`. Returns what is left to mount once it is up. `isolation` is what the probe found.
    pub fn configure_launcher(&self, profile: &Profile, isolation: Isolation) -> protocol::Result<Surplus> {
        let (profile, surplus) = mounts::split(profile, &self.project, isolation);
        self.configure(&profile).context("configure the sandbox")?;
        Ok(surplus)
    }

    /// For a `codex sandbox` that makes all of its mounts itself.
    pub(crate) fn configure(&self, profile: &Profile) -> io::Result<()> {
        self.configure_with(profile, profile.host_socket.is_none())
    }

    /// For [`Isolation::PerTurn`]. The profile keeps its name, which a resumed conversation remembers.
    pub fn configure_for_relay(&self) -> io::Result<()> {
        let unlimited = json!({ "filesystem": { ":root": "write" }, "network": { "enabled": true } });
        self.write_config(json!({ TASK_PROFILE: unlimited }), false)?;
        relay::prepare(&self.dir)
    }

    fn configure_with(&self, profile: &Profile, has_unix_sockets: bool) -> io::Result<()> {
        let mut filesystem = json!(profile.outside);
        filesystem[":workspace_roots"] = json!(profile.inside);
        let tmp = self.environment.get("TMPDIR").map_or("/nonexistent", String::as_str);
        let (is_proxied, network) = network_rules(Platform::NATIVE, self.network, tmp, has_unix_sockets);
        let permissions = json!({
            TASK_PROFILE: { "filesystem": filesystem, "network": network },
            PREFLIGHT_PROFILE: { "filesystem": filesystem },
        });
        self.write_config(permissions, is_proxied)
    }

    fn write_config(&self, permissions: Value, is_proxied: bool) -> io::Result<()> {
        create_private_dir(&self.dir)?;
        fs::write(self.dir.join("models.json"), catalog(&self.model).to_string())?;
        let mut config: Value = toml::from_str(FIXED_CONFIG).map_err(io::Error::other)?;
        config["model"] = json!(self.model.name);
        config["model_reasoning_effort"] = json!(self.model.effort);
        config["model_catalog_json"] = json!(self.dir.join("models.json").to_string_lossy());
        let provider = &mut config["model_providers"]["deepseek"];
        provider["base_url"] = json!(self.model.gateway_url);
        // The gateway reports a stall itself, and may hold a reply for as long as another task's check runs.
        provider["stream_idle_timeout_ms"] = json!(24 * 3600 * 1000);
        config["projects"] = json!({ self.project.to_string_lossy(): { "trust_level": "untrusted" } });
        config["features"]["network_proxy"] = json!(is_proxied);
        config["permissions"] = permissions;
        fs::write(self.dir.join("config.toml"), toml::to_string(&config).map_err(io::Error::other)?)
    }

    pub fn command(&self) -> Command {
        let mut command = self.codex.command(&self.environment);
        // Without a repository Codex has no remote URL or commit to tell the provider about.
        command.env("CODEX_HOME", &self.dir).env("GIT_DIR", "/dev/null").current_dir(&self.project);
        command
    }

    /// One turn of the subagent, which reads its prompt from stdin.
    pub fn exec(&self, isolation: Isolation, thread: Option<&str>, token: &str) -> Command {
        let mut command = self.command();
        command.args(["exec", "--json", "--skip-git-repo-check", "--ignore-rules"]);
        if let Some(thread) = thread {
            command.args(["resume", thread]);
        }
        if isolation == Isolation::PerTurn {
            // Should the relay's settings be lost, Codex then runs nothing, rather than everything without a sandbox.
            command.env("CODEX_EXEC_SERVER_URL", "none");
        }
        command.arg("-").env(TOKEN_VAR, token);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// `codex sandbox`, ready for the program and its arguments.
    pub fn sandbox(&self, profile: &str) -> Command {
        let mut command = self.command();
        command.args(["sandbox", "-P", profile, "-C"]).arg(&self.project).arg("--");
        command
    }
}

/// Whether Codex's proxy is on, and the profile's network table. The proxy allows no domain, so it leaves only loopback:
/// the sandbox's own on Linux, the host's on macOS. `allow_local_binding` lets programs use that.
fn network_rules(platform: Platform, network: Network, tmp: &str, has_unix_sockets: bool) -> (bool, Value) {
    match (platform, network) {
        (Platform::Linux, Network::Host) => (false, json!({ "enabled": true })),
        (Platform::Linux, Network::Private) => (
            true,
            json!({ "enabled": true, "allow_local_binding": true, "dangerously_allow_all_unix_sockets": has_unix_sockets }),
        ),
        (Platform::MacOs, _) => {
            let has_loopback = network == Network::Host;
            (
                true,
                json!({ "enabled": true, "allow_local_binding": has_loopback, "unix_sockets": { tmp: "allow" } }),
            )
        }
    }
}

/// Without a catalog entry Codex offers no patch tool and sends its own long prompt.
fn catalog(model: &Model) -> Value {
    let window = model.context_window;
    let output_limit = (window / 10).min(10_000);
    // The request for a summary must itself fit, with the last commands' output and the summary.
    let compact_at = window - (window / 10).max(output_limit * 5 / 2);
    let efforts = ["low", "high", "max"].map(|effort| json!({ "effort": effort, "description": effort }));
    let (instructions, patch_tool) = match model.role {
        Role::Engineer => (BASE_PROMPT, Some("freeform")),
        Role::Investigator => (INVESTIGATOR_PROMPT, None),
    };
    json!({ "models": [{
        "slug": model.name,
        "display_name": model.name,
        "base_instructions": instructions,
        "supported_reasoning_levels": efforts,
        "default_reasoning_level": "high",
        "default_reasoning_summary": "none",
        "shell_type": "unified_exec",
        "apply_patch_tool_type": patch_tool,
        "supports_parallel_tool_calls": true,
        "experimental_supported_tools": [],
        "truncation_policy": { "mode": "tokens", "limit": output_limit },
        "context_window": window,
        "auto_compact_token_limit": compact_at,
        "input_modalities": ["text"],
        "visibility": "list",
        "supported_in_api": true,
        "priority": 1,
        "support_verbosity": false,
    }] })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mac_gets_sockets_in_tmpdir_alone_and_loopback_only_on_request() {
        for (network, has_loopback) in [(Network::Private, false), (Network::Host, true)] {
            let rules = json!({ "enabled": true, "allow_local_binding": has_loopback, "unix_sockets": { "/t": "allow" } });
            assert_eq!(network_rules(Platform::MacOs, network, "/t", true), (true, rules));
        }
    }
}
