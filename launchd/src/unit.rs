//! The systemd user unit's text.

use crate::definition::{
    ARGUMENTS, CONFIG_DIR_VARIABLE, OPEN_FILES, RESTART_SECONDS, STOP_SECONDS, path_text,
};
use crate::{Definition, Error};

pub(crate) const NAME: &str = "deepseek-subagent-mcp.service";

/// systemd refuses or expands these in the name of an executable, though not in an escaped argument.
const UNFIT_FOR_EXECUTABLE: [char; 7] = ['"', '\'', '\\', '$', '*', '?', '['];
/// Replaces itself with its arguments, and so takes such a name as an argument.
const LAUNCHER: &str = r#"/bin/sh -c 'exec "$$@"' sh "#;

pub(crate) fn render(definition: &Definition) -> Result<String, Error> {
    let program = path_text(&definition.program)?;
    let launcher = if program.contains(UNFIT_FOR_EXECUTABLE) { LAUNCHER } else { "" };
    // `$` is special in a command line only.
    let program = quote(&program.replace('$', "$$"));
    let arguments = ARGUMENTS.join(" ");
    let variable = quote(&format!("{CONFIG_DIR_VARIABLE}={}", path_text(&definition.config_dir)?));
    Ok(format!(
        "\
[Unit]
Description=DeepSeek subagent daemon

[Service]
Type=exec
ExecStart={launcher}{program} {arguments}
Environment={variable}
Restart=on-failure
RestartSec={RESTART_SECONDS}
TimeoutStopSec={STOP_SECONDS}
# Running tasks outlive the daemon; the default mode would kill them with it.
KillMode=process
# A build that runs out of memory must not stop the daemon.
OOMPolicy=continue
LimitNOFILE={OPEN_FILES}:524288

[Install]
WantedBy=default.target
"
    ))
}

/// Reads back what [`render`] wrote; it is no parser for units in general.
pub(crate) fn parse(bytes: &[u8]) -> Option<Definition> {
    let text = std::str::from_utf8(bytes).ok()?;
    let values = |key| text.lines().filter_map(move |line| line.strip_prefix(key));
    let command = values("ExecStart=").next_back()?;
    let program = unquote(command.strip_prefix(LAUNCHER).unwrap_or(command))?.replace("$$", "$");
    let assignment = values("Environment=").filter_map(unquote).rfind(|assignment| {
        assignment.split_once('=').is_some_and(|(name, _)| name == CONFIG_DIR_VARIABLE)
    })?;
    Some(Definition { program: program.into(), config_dir: assignment.split_once('=')?.1.into() })
}

fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}

/// The quoted word that `text` starts with.
fn unquote(text: &str) -> Option<String> {
    let mut characters = text.strip_prefix('"')?.chars();
    let mut word = String::new();
    loop {
        match characters.next()? {
            '"' => return Some(word.replace("%%", "%")),
            '\\' => word.push(characters.next()?),
            character => word.push(character),
        }
    }
}
