//! Tells the model which path of a patch was refused, and why. Codex says only "outside of the project".

use std::path::Path;

use changes::shown;
use gateway::{ToolCall, ToolResult};
use guard::Guard;

/// The results that need other words. This looks at the project.
pub fn corrections(calls: &[ToolCall], results: &[ToolResult], guard: &Guard) -> Vec<ToolResult> {
    let mut corrected = Vec::new();
    for (at, call) in calls.iter().enumerate() {
        let (text, workdir, result) = match call {
            ToolCall::Patch { id, text } => (text, "", results.iter().find(|result| result.call_id == *id)),
            // Codex also applies a patch that a command passes to `apply_patch`.
            ToolCall::Other { script, workdir, .. } => (
                script,
                &**workdir,
                results.get(at).filter(|result| results.len() == calls.len() && is_refusal(result)),
            ),
        };
        let Some(result) = result.filter(|result| !super::transcript::is_applied(result)) else { continue };
        let paths = timeline::in_patch(text).map(|path| Path::new(workdir).join(path));
        let reasons: Vec<String> = paths.filter_map(|path| why_refused(&path, guard)).collect();
        if !reasons.is_empty() {
            let codex_said = if result.output.contains("patch rejected") {
                "Nothing of the patch was applied."
            } else {
                &format!(
                    "{}\nThe files that come before it in the patch may have been changed.",
                    result.output.trim_end()
                )
            };
            let advice =
                "Send what is left without that path. If the task needs the path, end with a NEEDS: line.";
            corrected.push(ToolResult {
                call_id: result.call_id.clone(),
                output: format!("{}\n{codex_said}\n{advice}", reasons.join("\n")),
            });
        }
    }
    corrected
}

/// Whether a result may be that of a patch which the sandbox refused.
pub fn is_refusal(result: &ToolResult) -> bool {
    ["patch rejected", "Failed to ", "apply_patch verification failed"]
        .iter()
        .any(|sign| result.output.contains(sign))
}

fn why_refused(written: &Path, guard: &Guard) -> Option<String> {
    let plan = guard.classification();
    let Some(path) = timeline::resolve(guard.root(), written).pop() else {
        return Some(format!("Refused: {} is outside the project.", shown(written)));
    };
    let why =
        if guard.hidden_credentials().any(|hidden| path.starts_with(hidden)) || plan.is_credential(&path) {
            "is a credential, which you cannot change"
        } else if !plan.is_locked(&path) {
            return None;
        } else if plan.scope().contains(&path) {
            "is read-only: it is Git's own data or an installed dependency"
        } else {
            "is read-only: it is not among the allowed paths"
        };
    Some(format!("Refused: {} {why}.", shown(&path)))
}
