//! What the subagent is told. What a project's tasks share comes first and the task last, since the
//! provider's cache makes a repeated opening fifty times cheaper.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use changes::shown;
use guard::{Guard, Reach, Territory, is_credential};
use protocol::text::read_text;
use task::{Feedback, Job, Kind, Parent, RunDir, Spec};

use crate::conversation;

const MAX_AGENTS_BYTES: u64 = 32 << 10;
const MAX_LISTED: usize = 20;

const REVERTED: &str =
    "Some or all of your earlier changes have since been reverted. Read the files again before you edit.";

pub const NUDGE_AFTER_SILENCE: &str =
    "Your last reply was empty. If the task is not done, go on with it now. If it is, give your summary.\n\n";
pub const NUDGE_AFTER_CALL_AS_TEXT: &str = "Your last reply had a tool call written as text, so nothing ran. Make the call through the tool itself, and go on.\n\n";
pub const NUDGE_AFTER_ANNOUNCEMENT: &str = "You said what you would do next, but called no tool. Do it now. If the task is done, give your summary.\n\n";
pub const LOOP_WARNING: &str = "You keep making the same calls and getting the same results, and no file changes. Try something \
    different, or end with your summary and a NEEDS: line. If you repeat them again, the task is stopped.\n\n";

pub const SANDBOX_RENEWED: &str = "Someone changed which files are protected, so your sandbox was renewed. If your last step failed \
    because of that, repeat it. Then go on.\n\n";

/// The first message of a task.
pub struct First {
    /// Opens a conversation.
    pub opening: String,
    /// Continues the parent's.
    pub follow_up: Option<String>,
}

/// This reads the project, and so blocks.
pub fn first(job: &Job, run: &RunDir, guard: &Guard, reach: &Reach) -> First {
    let spec = &job.spec;
    let root = &spec.workspace_root;
    let mut opening = String::new();
    let project = format!(
        "The root, where your commands start, is {}. The system is {}.",
        root.display(),
        std::env::consts::OS
    );
    section(&mut opening, "Project", Some(&project));
    for (name, text) in agents_files(spec, &job.allowances.hidden) {
        section(&mut opening, &format!("The project's instructions in {name}"), Some(&text));
    }
    let hidden = guard.unreadable_credentials(reach);
    let hidden = listed(hidden)
        .map(|list| format!("Your commands cannot read these, and may fail on them:\n\n{list}"));
    section(&mut opening, "Hidden files", hidden.as_deref());

    let terms = terms(spec, guard);
    opening.push_str(&terms);
    section(&mut opening, "Context", spec.context.as_deref());
    section(&mut opening, "Acceptance criteria", spec.acceptance_criteria.as_deref());
    section(&mut opening, if spec.kind == Kind::Investigate { "Question" } else { "Task" }, Some(&spec.task));
    let Some(parent) = &job.parent else { return First { opening, follow_up: None } };

    for feedback in &parent.feedback {
        section(&mut opening, "Earlier review feedback, which still applies", Some(feedback));
    }
    section(
        &mut opening,
        "An earlier attempt at this task",
        Some(parent.summary.as_deref().unwrap_or("It left no summary.")),
    );
    let review = review(spec, parent);
    let mut unseen = String::new();
    for feedback in
        parent.unseen_feedback.iter().filter(|text| !conversation::holds(run, text).unwrap_or(false))
    {
        section(&mut unseen, "Earlier feedback that you have not seen yet", Some(feedback));
    }
    First { opening: opening + &review, follow_up: Some(terms + &unseen + &review) }
}

pub fn steering(feedback: &[Feedback]) -> String {
    let mut prompt = String::new();
    for Feedback { message, added_paths, .. } in feedback {
        section(&mut prompt, "Feedback to act on now", Some(message));
        section(&mut prompt, "More allowed paths", Some(&bullets(added_paths.paths())));
    }
    prompt
}

/// Empty if there are none.
pub fn siblings(territories: &[Territory]) -> String {
    let paths: Vec<PathBuf> = territories.iter().flat_map(Territory::paths).map(Path::to_owned).collect();
    let text = listed(paths.iter()).map(|list| {
        format!(
            "Other subagents are changing these now. Leave them alone, and expect them to change:\n\n{list}"
        )
    });
    let mut prompt = String::new();
    section(&mut prompt, "Other tasks", text.as_deref());
    prompt
}

fn bullets<'a>(paths: impl Iterator<Item = &'a Path>) -> String {
    let bullet = |path: &Path| match path.as_os_str().is_empty() {
        true => {
            "- . (the whole project, but for Git's data, credentials and installed dependencies)\n".to_owned()
        }
        false => format!("- {}\n", path.display()),
    };
    paths.map(bullet).collect()
}

/// `earlier` is the output from before the work, if the check failed then too.
pub fn repair(exit_code: Option<i32>, output: &str, earlier: Option<&str>) -> String {
    let code = exit_code.map_or("none".to_owned(), |code| code.to_string());
    let mut prompt = format!(
        "# The check failed\n\nExit code: {code}. Fix the cause within the allowed paths, without weakening any test. \
         Then summarise the whole task again. Its output:\n\n{output}\n\n"
    );
    let earlier = earlier.map(|earlier| {
        format!("Leave alone each failure that you did not cause and were not asked to fix, and name it in your summary. The output then:\n\n{earlier}")
    });
    section(&mut prompt, "It already failed before this task", earlier.as_deref());
    prompt
}

fn terms(spec: &Spec, guard: &Guard) -> String {
    let mut prompt = String::new();
    let scope = spec.kind.scope();
    section(&mut prompt, "Allowed paths", Some(&bullets(scope.paths())));
    let is_nested =
        |file: &&PathBuf| file.parent().and_then(Path::parent).is_some_and(|above| scope.contains(above));
    let nested = listed(guard.leads().agents_files.iter().filter(is_nested));
    let nested = nested.map(|list| {
        format!("Before you change anything in the directory of one of these, read it:\n\n{list}")
    });
    section(&mut prompt, "More instructions", nested.as_deref());
    let check = spec.kind.test_command().map(|argv| {
        format!(
            "This argv is run in the root after you finish, and must exit 0: {}\n\nRun it yourself with the command `run-check`, as \
             often as you like. It takes no arguments, and can read the hidden files.",
            serde_json::json!(argv)
        )
    });
    section(&mut prompt, "Check", check.as_deref());
    prompt
}

fn review(spec: &Spec, parent: &Parent) -> String {
    let mut prompt = String::new();
    section(&mut prompt, "Note", parent.reverted.then_some(REVERTED));
    let title =
        if spec.kind == Kind::Investigate { "The next question" } else { "Review feedback to act on" };
    section(&mut prompt, title, spec.feedback.as_deref());
    prompt
}

/// `None` if there are no paths.
fn listed<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Option<String> {
    let mut lines: Vec<String> = paths.map(|path| format!("- {}", shown(path))).collect();
    if lines.len() > MAX_LISTED {
        let more = lines.split_off(MAX_LISTED).len();
        lines.push(format!("- and {more} more"));
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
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
    let dirs: BTreeSet<&Path> =
        spec.kind.scope().paths().flat_map(Path::ancestors).chain([Path::new("")]).collect();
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
