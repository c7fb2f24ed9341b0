//! The subagent's own `CODEX_HOME`: its configuration and model catalog.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use protocol::calls::Effort;
use protocol::create_private_dir;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::environment::Environment;
use crate::locate::Codex;
use guard::Profile;

pub const TOKEN_VAR: &str = "GATEWAY_TOKEN";
pub const TASK_PROFILE: &str = "task";

/// The task's profile without its network, which takes most of a sandbox's start-up time.
pub const PREFLIGHT_PROFILE: &str = "preflight";

const FIXED_CONFIG: &str = include_str!("config.toml");
const BASE_PROMPT: &str = include_str!("base_prompt.txt");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    /// A private loopback on Linux, and nothing on macOS, which has no such thing.
    Private,
    /// The host's loopback. Codex on Linux can only grant it along with the rest of the network.
    Host,
}

/// Whom the subagent talks to.
#[derive(Clone, Debug)]
pub struct Model {
    pub name: String,
    pub effort: Effort,
    pub gateway_url: String,
    pub stall_seconds: u64,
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

    pub fn configure(&self, profile: &Profile) -> io::Result<()> {
        create_private_dir(&self.dir)?;
        fs::write(self.dir.join("models.json"), catalog(&self.model.name).to_string())?;
        let mut config: Value = toml::from_str(FIXED_CONFIG).map_err(io::Error::other)?;
        config["model"] = json!(self.model.name);
        config["model_reasoning_effort"] = json!(self.model.effort);
        config["model_catalog_json"] = json!(self.dir.join("models.json").to_string_lossy());
        let provider = &mut config["model_providers"]["deepseek"];
        provider["base_url"] = json!(self.model.gateway_url);
        // Longer than the gateway's own limit, so that a stall is reported as one.
        provider["stream_idle_timeout_ms"] = json!((self.model.stall_seconds + 60) * 1000);
        config["projects"] = json!({ self.project.to_string_lossy(): { "trust_level": "untrusted" } });

        let mut filesystem = json!(profile.outside);
        filesystem[":workspace_roots"] = json!(profile.inside);
        // With Codex's proxy on and no domain allowed, only loopback is left: the sandbox's own on
        // Linux, the host's on macOS. `allow_local_binding` lets HTTP clients reach it directly.
        let proxied = cfg!(target_os = "macos") == (self.network == Network::Host);
        let network =
            json!({ "enabled": proxied || self.network == Network::Host, "allow_local_binding": proxied });
        config["features"]["network_proxy"] = json!(proxied);
        config["permissions"] = json!({
            TASK_PROFILE: { "filesystem": filesystem, "network": network },
            PREFLIGHT_PROFILE: { "filesystem": filesystem },
        });
        fs::write(self.dir.join("config.toml"), toml::to_string(&config).map_err(io::Error::other)?)
    }

    pub fn command(&self) -> Command {
        let mut command = self.codex.command(&self.environment);
        // Without a repository Codex has no remote URL or commit to tell the provider about.
        command.env("CODEX_HOME", &self.dir).env("GIT_DIR", "/dev/null").current_dir(&self.project);
        command
    }

    /// `codex sandbox`, ready for the program and its arguments.
    pub fn sandbox(&self, profile: &str) -> Command {
        let mut command = self.command();
        command.args(["sandbox", "-P", profile, "-C"]).arg(&self.project).arg("--");
        command
    }
}

/// Copies the conversations of one task's home into another's.
pub fn inherit_conversations(from: &Path, to: &Path) -> io::Result<()> {
    copy_tree(&from.join("sessions"), &to.join("sessions"))
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    create_private_dir(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_tree(&entry.path(), &target)
        } else {
            fs::copy(entry.path(), target).map(drop)
        }
    })
}

/// Without a catalog entry Codex offers no patch tool and sends its own long prompt.
fn catalog(model: &str) -> Value {
    let efforts = ["low", "high", "max"].map(|effort| json!({ "effort": effort, "description": effort }));
    json!({ "models": [{
        "slug": model,
        "display_name": model,
        "base_instructions": BASE_PROMPT,
        "supported_reasoning_levels": efforts,
        "default_reasoning_level": "high",
        "default_reasoning_summary": "none",
        "shell_type": "unified_exec",
        "apply_patch_tool_type": "freeform",
        "supports_parallel_tool_calls": true,
        "experimental_supported_tools": [],
        "truncation_policy": { "mode": "tokens", "limit": 10_000 },
        "context_window": 1_048_576,
        "input_modalities": ["text"],
        "visibility": "list",
        "supported_in_api": true,
        "priority": 1,
        "support_verbosity": false,
    }] })
}
