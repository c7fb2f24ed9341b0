//! What the subagent is told. What a project's tasks share comes first and the task last, since the
//! provider's cache makes a repeated opening fifty times cheaper.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use guard::is_credential;
use protocol::text::read_text;
use task::{Parent, Spec};

const MAX_AGENTS_BYTES: u64 = 32 << 10;

const REVERTED: &str =
    "Some or all of your earlier changes have since been reverted. Read the files again before you edit.";

/// Opens a conversation. This reads the project, and so blocks.
pub fn opening(spec: &Spec, parent: Option<&Parent>, hidden: &[PathBuf]) -> String {
    let mut prompt = String::new();
    let project = format!(
        "The root, where your commands start, is {}. The system is {}.",
        spec.workspace_root.display(),
        std::env::consts::OS
    );
    section(&mut prompt, "Project", Some(&project));
    for (name, text) in agents_files(spec, hidden) {
        section(&mut prompt, &format!("The project's instructions in {name}"), Some(&text));
    }
    terms(&mut prompt, spec);
    section(&mut prompt, "Context", spec.context.as_deref());
    section(&mut prompt, "Acceptance criteria", spec.acceptance_criteria.as_deref());
    section(&mut prompt, "Task", Some(&spec.task));
    if let Some(parent) = parent {
        let summary = parent.summary.as_deref().unwrap_or("It left no summary.");
        section(&mut prompt, "An earlier attempt at this task", Some(summary));
        review(&mut prompt, spec, parent);
    }
    prompt
}

/// Continues the parent's conversation.
pub fn follow_up(spec: &Spec, parent: &Parent) -> String {
    let mut prompt = String::new();
    terms(&mut prompt, spec);
    review(&mut prompt, spec, parent);
    prompt
}

pub fn repair(exit_code: Option<i32>, output: &str) -> String {
    let code = exit_code.map_or("none".to_owned(), |code| code.to_string());
    format!(
        "# The check failed\n\nExit code: {code}. Fix the cause within the allowed paths, without weakening any test. \
         Then summarise the whole task again. The end of its output:\n\n{output}\n"
    )
}

fn terms(prompt: &mut String, spec: &Spec) {
    let paths: Vec<String> = spec.kind.scope().paths().map(|path| format!("- {}", path.display())).collect();
    section(prompt, "Allowed paths", Some(&paths.join("\n")));
    let check = spec.kind.test_command().map(|argv| {
        format!("This argv is run in the root after you finish, and must exit 0: {}", serde_json::json!(argv))
    });
    section(prompt, "Check", check.as_deref());
}

fn review(prompt: &mut String, spec: &Spec, parent: &Parent) {
    section(prompt, "Note", parent.reverted.then_some(REVERTED));
    section(prompt, "Review feedback to act on", spec.feedback.as_deref());
}

fn section(prompt: &mut String, title: &str, text: Option<&str>) {
    if let Some(text) = text.map(str::trim_end).filter(|text| !text.is_empty()) {
        prompt.extend(["# ", title, "\n\n", text, "\n\n"]);
    }
}

/// The `AGENTS.md` files from the root down to the allowed paths. A symlink is followed only to an
/// ordinary file of the project, since we read with the user's rights and not the sandbox's.
fn agents_files(spec: &Spec, hidden: &[PathBuf]) -> Vec<(String, String)> {
    let root = &spec.workspace_root;
    let dirs: BTreeSet<&Path> = spec.kind.scope().paths().flat_map(Path::ancestors).collect();
    let mut budget = MAX_AGENTS_BYTES;
    let mut read = |name: PathBuf| {
        let real = root
            .join(&name)
            .canonicalize()
            .ok()
            .filter(|real| !hidden.iter().any(|path| real.starts_with(path)))?;
        let relative = real
            .strip_prefix(root)
            .ok()
            .filter(|path| !is_credential(root, path) && !path.starts_with(".git"))?;
        let text = read_text(&root.join(relative), budget).ok()?.replace("\r\n", "\n");
        budget = budget.saturating_sub(text.len() as u64);
        Some((name.display().to_string(), text))
    };
    dirs.into_iter()
        .filter_map(|dir| read(dir.join("AGENTS.override.md")).or_else(|| read(dir.join("AGENTS.md"))))
        .collect()
}
