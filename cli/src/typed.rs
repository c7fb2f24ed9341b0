//! What the person has typed: a text that came after a list of paths, and the flags that an error should name.

use std::path::Path;

use protocol::{Error, ErrorCode, Result};

/// The daemon names an argument as the tools do.
const FLAGS: [(&str, &str); 13] = [
    ("allowed_paths", "--allow"),
    ("add_paths", "--add"),
    ("workspace_root", "-C"),
    ("test_command", "the command after --"),
    ("request_id", "--request-id"),
    ("acceptance_criteria", "--acceptance-criteria"),
    ("reasoning_effort", "--reasoning-effort"),
    ("timeout_seconds", "--timeout-seconds"),
    ("repair_rounds", "--repair-rounds"),
    ("max_cost_usd", "--max-cost-usd"),
    ("to_step", "--to-step"),
    ("task_id", "the id"),
    ("Pass queue", "Pass --queue"),
];

/// The text itself or, for `-`, all of stdin.
pub fn text_or_stdin(text: String) -> Result<String> {
    if text != "-" {
        return Ok(text);
    }
    let read = std::io::read_to_string(std::io::stdin());
    let text = read
        .map_err(|error| ErrorCode::InvalidArguments.with(format!("Cannot read stdin as text: {error}.")))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// Takes the last of a list of paths if it is plainly none. A single word could be a new directory, and a wrong guess costs money.
pub fn take_text(paths: &mut Vec<String>, project: &Path) -> Option<String> {
    let has_others = paths.len() > 1;
    paths.pop_if(|last| {
        let is_prose = last.contains(char::is_whitespace) || (!last.is_ascii() && !last.contains(['/', '.']));
        has_others && (last == "-" || (is_prose && !project.join(last).exists()))
    })
}

/// Names flags in place of arguments, outside quotation marks.
pub fn with_flags(mut error: Error) -> Error {
    if matches!(
        error.code,
        ErrorCode::InvalidArguments
            | ErrorCode::ProjectBusy
            | ErrorCode::RequestConflict
            | ErrorCode::TaskRunning
    ) {
        let mut parts: Vec<String> = error.message.split('"').map(str::to_owned).collect();
        for part in parts.iter_mut().step_by(2) {
            *part = FLAGS
                .iter()
                .fold(std::mem::take(part), |text, (argument, flag)| text.replace(argument, flag));
        }
        error.message = parts.join("\"");
        if let Some(rest) = error.message.strip_prefix("paths:") {
            error.message = format!("--path:{}", rest.replace("Leave paths out", "Leave it out"));
        }
    }
    error
}
