//! `doctor --report`: what a bug report needs. It holds only what is chosen here, and so nothing private.

use std::path::Path;

use codex::Codex;
use protocol::calls::{Caller, Finding, List};
use protocol::{Result, wire_name};
use serde_json::{Value, json};

use crate::app::{App, Exit};
use crate::doctor::{Checklist, examine};
use crate::terminal::Format;

const RECENT_TASKS: u32 = 10;

/// What the other checks say may quote the user's settings, so only their error codes are reported.
const CHECKS_IN_OUR_WORDS: [&str; 3] = ["daemon", "sandbox", "self-check"];

pub async fn print_report(app: &App, online: bool) -> Result<Exit> {
    // In this format a checklist prints nothing until it is finished.
    let (caller, mut checks) = (Caller::from_process(), Checklist::new(Format::Json));
    examine(app, online, &mut checks).await?;
    let system = nix::sys::utsname::uname().ok();
    let user = nix::unistd::User::from_uid(nix::unistd::geteuid()).ok().flatten();
    let recent = app.client.call(&List { workspace_root: None, limit: RECENT_TASKS }).await;
    let recent = recent.iter().flat_map(|reply| &reply.value).map(|task| wire_name(&task.status));
    let report = json!({
        "version": protocol::VERSION,
        "system": format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
        "kernel": system.map(|system| system.release().to_string_lossy().into_owned()),
        "as_root": nix::unistd::geteuid().is_root(),
        "login_shell": user.and_then(|user| Some(user.shell.file_name()?.to_string_lossy().into_owned())),
        "codex": Codex::locate(&caller, &app.dir).await.ok().map(|codex| codex.version.to_string()),
        "recent_tasks": recent.collect::<Vec<_>>(),
        "checks": checks.findings.iter().map(line_for).collect::<Vec<_>>(),
    });
    app.format.report(&report, |report| {
        report.as_object().into_iter().flatten().map(|(name, value)| as_text(name, value)).collect()
    })?;
    Ok(Exit::success_if(checks.findings.iter().all(|finding| finding.ok)))
}

fn as_text(name: &str, value: &Value) -> String {
    let plain = |value: &Value| crate::terminal::safe(value.as_str().unwrap_or(&value.to_string()));
    match value {
        Value::Array(items) => format!(
            "{name}:\n{}",
            items.iter().map(|item| format!("  {}\n", plain(item))).collect::<String>()
        ),
        other => format!("{name}: {}\n", plain(other)),
    }
}

fn line_for(finding: &Finding) -> String {
    let result = finding.code.map_or("ok".to_owned(), |code| wire_name(&code));
    if CHECKS_IN_OUR_WORDS.contains(&finding.check.as_str()) {
        format!("{}: {result}: {}", finding.check, without_paths(&finding.detail))
    } else {
        format!("{}: {result}", finding.check)
    }
}

/// Keeps the system's own paths. Any other may hold spaces, so it takes the rest of its phrase with it.
fn without_paths(text: &str) -> String {
    let is_public =
        |path: &str| ["/usr", "/bin", "/dev", "/proc"].iter().any(|dir| Path::new(path).starts_with(dir));
    let mut kept = String::new();
    for phrase in text.split_inclusive([':', ';', '"', '\n']) {
        match phrase.find(['/', '~']).map(|start| phrase.split_at(start)) {
            Some((before, path)) if path.contains(' ') || !is_public(path) => kept.extend([before, "PATH "]),
            _ => kept.push_str(phrase),
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use protocol::ErrorCode;

    use super::*;

    #[test]
    fn neither_settings_nor_the_users_paths_are_reported() {
        let failed =
            |check, message| line_for(&Finding::new(check, Err(ErrorCode::InvalidConfig.with(message))));
        assert_eq!(failed("config", "https://me:secret@host is no URL"), "config: invalid_config");
        assert_eq!(
            failed("sandbox", "/usr/bin/bwrap: cannot mount /Users/A Name/my app: Permission denied"),
            "sandbox: invalid_config: /usr/bin/bwrap: cannot mount PATH  Permission denied"
        );
    }
}
