//! Tells the model which path of a patch was refused, and why. Codex says only "outside of the project".

use std::path::Path;

use changes::shown;
use gateway::{ToolCall, ToolResult};
use guard::Guard;

/// The results that need other words. This looks at the project.
pub fn corrections(calls: &[ToolCall], results: &[ToolResult], guard: &Guard) -> Vec<ToolResult> {
    let mut corrected = Vec::new();
    for call in calls {
        let ToolCall::Patch { id, text } = call else { continue };
        let Some(result) =
            results.iter().find(|result| result.call_id == *id && !result.output.contains("Success."))
        else {
            continue;
        };
        let reasons: Vec<String> =
            timeline::in_patch(text).filter_map(|path| why_refused(path, guard)).collect();
        if !reasons.is_empty() {
            let codex_said = if result.output.starts_with("patch rejected") {
                "Nothing of the patch was applied."
            } else {
                &result.output
            };
            let advice =
                "Send it again without that path. If the task needs the path, end with a NEEDS: line.";
            corrected.push(ToolResult {
                call_id: id.clone(),
                output: format!("{}\n{codex_said}\n{advice}", reasons.join("\n")),
            });
        }
    }
    corrected
}

fn why_refused(written: &str, guard: &Guard) -> Option<String> {
    let plan = guard.classification();
    let Some(path) = timeline::resolve(guard.root(), Path::new(written)).pop() else {
        return Some(format!("Refused: {written} is outside the project."));
    };
    let why =
        if guard.hidden_credentials().any(|hidden| path.starts_with(hidden)) || plan.is_credential(&path) {
            "is a credential, which you cannot change"
        } else if !plan.is_locked(&path) {
            return None;
        } else if plan.is_in_scope(&path) {
            "is read-only: it is Git's own data or an installed dependency"
        } else {
            "is read-only: it is not among the allowed paths"
        };
    Some(format!("Refused: {} {why}.", shown(&path)))
}
