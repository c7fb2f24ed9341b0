//! Shows, before any spend, that a task's sandbox starts.

use std::io;
use std::process::Output;

use guard::{Platform, Profile};
use protocol::text::tail;
use protocol::{Error, ErrorCode, Result};

use crate::home::{Home, PREFLIGHT_PROFILE};
use crate::locate::{Codex, output_within};

pub(crate) const PATIENCE: std::time::Duration = std::time::Duration::from_secs(120);

/// Names the first argument that is a file with readable content, and fails.
pub(crate) const FIND_READABLE: &str =
    r#"for f; do if [ -s "$f" ] && true 2>/dev/null <"$f"; then echo "$f is readable" >&2; exit 9; fi; done"#;

/// Shows that the sandbox starts with this very profile and hides the project's credentials.
/// `codex exec` would go on, and spend, with every command failing.
pub async fn preflight(home: &Home, profile: &Profile) -> Result<()> {
    let mut command = home.sandbox(PREFLIGHT_PROFILE);
    command.args(["/bin/sh", "-c", FIND_READABLE, "sh"]).args(&profile.hidden);
    started(&home.codex, output_within(&mut command, PATIENCE).await).map(drop)
}

pub(crate) fn started(codex: &Codex, output: io::Result<Output>) -> Result<Output> {
    let output = output.map_err(|error| unavailable(codex, &error.to_string()))?;
    if output.status.success() {
        return Ok(output);
    }
    let said = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
    Err(unavailable(codex, &format!("{} ({})", tail(said.trim(), 600), output.status)))
}

pub(crate) fn unavailable(codex: &Codex, cause: &str) -> Error {
    let advice = match Platform::NATIVE {
        Platform::Linux
            if ["namespace", "uid map", "not permitted", "No permissions"]
                .iter()
                .any(|sign| cause.contains(sign)) =>
        {
            " Linux must allow unprivileged user namespaces."
        }
        _ if cause.contains("Too many open files") => {
            " Each hidden file takes a descriptor: raise the hard limit, `ulimit -Hn`."
        }
        _ if cause.contains("Argument list too long") => {
            " The project has too many paths to protect: use a narrower workspace_root."
        }
        Platform::MacOs if cause.contains("sandbox_apply") => {
            " The daemon must not be started from inside another sandbox."
        }
        _ => " Run `deepseek-subagent doctor`.",
    };
    ErrorCode::SandboxUnavailable.with(format!(
        "The sandbox of Codex {} does not work here: {cause}. No task runs without it.{advice}",
        codex.version
    ))
}
