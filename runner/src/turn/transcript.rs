//! What the journal keeps of the model's words, its calls and their results. Each text is masked whole, and then cut.

use std::path::Path;

use gateway::{Tool, ToolCall, ToolResult};
use protocol::text::{head, tail};
use redact::Redactor;
use task::journal::{CallResult, Entry};
use task::transcript::{COMMAND, DIRECTORY, INPUT, PATCH, UNKNOWN_TOOL};

const MAX_COMMAND_BYTES: usize = 8 << 10;
const MAX_WORDS_BYTES: usize = 4 << 10;

/// Of each end of an output.
const KEPT_OUTPUT_BYTES: usize = 700;

/// Codex puts a few lines of its own before what a command has printed. Without them, nothing has run.
const END_OF_HEADER: &str = "\nOutput:";

pub fn said(redactor: &Redactor, reasoning: &str, message: &str, has_calls: bool) -> Entry {
    let kept = |text: &str| ends(&redactor.mask(text.trim()), MAX_WORDS_BYTES / 2);
    Entry::Said { reasoning: kept(reasoning), message: kept(message), has_calls }
}

/// What a call does, after where it does so if that is not `root`.
pub fn actions(redactor: &Redactor, call: &ToolCall, root: &Path) -> Vec<String> {
    let mut actions = Vec::new();
    if let ToolCall::Other { workdir, .. } = call {
        let dir = root.join(workdir);
        if dir != root {
            actions.push(format!("{DIRECTORY}{}", changes::shown(dir.strip_prefix(root).unwrap_or(&dir))));
        }
    }
    actions.push(match call {
        ToolCall::Patch { text, .. } => {
            let paths: Vec<String> =
                timeline::in_patch(text).map(|path| changes::shown(path.as_ref())).collect();
            format!("{PATCH}{}", if paths.is_empty() { "(no file)".into() } else { paths.join(", ") })
        }
        ToolCall::Other { tool: Tool::Command, script, .. } => format!("{COMMAND}{script}"),
        ToolCall::Other { tool: Tool::Input, script, .. } if script.is_empty() => "wait for a command".into(),
        ToolCall::Other { tool: Tool::Input, script, .. } => format!("{INPUT}{script}"),
        ToolCall::Other { tool: Tool::Unknown(name), .. } => format!("{UNKNOWN_TOOL}{name}"),
    });
    actions.iter().map(|action| head(&redactor.mask(action), MAX_COMMAND_BYTES)).collect()
}

/// `corrected` are shown to the model in place of some of `results`. A patch that was applied needs no result.
pub fn results(
    redactor: &Redactor,
    calls: &[ToolCall],
    results: &[ToolResult],
    corrected: &[ToolResult],
) -> Entry {
    let mut kept = Vec::new();
    for (at, result) in results.iter().enumerate() {
        let is_patch =
            calls.iter().any(|call| matches!(call, ToolCall::Patch { id, .. } if *id == result.call_id));
        let (exit_code, printed) = split_header(&result.output);
        if is_patch && is_applied(result) {
            continue;
        }
        let correction = corrected.iter().find(|other| other.call_id == result.call_id);
        kept.push(CallResult {
            call: (results.len() > 1).then_some(at + 1),
            exit_code,
            is_refused_patch: is_patch || correction.is_some(),
            is_refused_call: !result.output.contains(END_OF_HEADER),
            output: ends(&redactor.mask(correction.map_or(printed, |it| &it.output)), KEPT_OUTPUT_BYTES),
        });
    }
    Entry::Results(kept)
}

/// The error of a patch may quote any line of it.
pub fn is_applied(result: &ToolResult) -> bool {
    split_header(&result.output).1.starts_with("Success.")
}

/// The exit code, unless the command is still running, and what it printed.
fn split_header(result: &str) -> (Option<i32>, &str) {
    let Some((header, printed)) = result.split_once(END_OF_HEADER) else { return (None, result) };
    let code = |line: &str| {
        line.strip_prefix("Process exited with code ").or(line.strip_prefix("Exit code: "))?.parse().ok()
    };
    let printed = printed.strip_prefix('\n').unwrap_or(printed);
    match header.lines().find_map(code) {
        // Codex itself runs a command that is only `apply_patch`, and gives the result a second header.
        None if !header.contains("Process running") => split_header(printed),
        code => (code, printed),
    }
}

fn ends(text: &str, bytes_each: usize) -> String {
    if text.len() <= 2 * bytes_each {
        text.to_owned()
    } else {
        format!("{}\n{}", head(text, bytes_each), tail(text, bytes_each))
    }
}
