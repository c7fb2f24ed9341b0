//! The real programs and the real Codex, end to end. Only the model is scripted.
#![allow(clippy::unwrap_used)]

mod attribution;
mod authors;
mod capture;
mod chains;
mod check;
mod cli;
mod commit;
mod crashes;
mod doubts;
mod endpoints;
mod finishing;
mod first_day;
mod follow_ups;
mod garbling;
mod growth;
mod guard;
mod harm;
mod install;
mod leaks;
mod llama_cpp;
mod main_job;
mod models_seat;
mod money;
#[cfg(target_os = "linux")]
mod moved_credentials;
#[cfg(target_os = "linux")]
mod moved_locks;
mod output;
mod plugin;
mod protocol;
mod provider;
mod questions;
mod queue;
mod reading;
mod redaction;
mod refusals;
mod retention;
mod revert;
mod review_page;
mod secrets;
#[cfg(target_os = "linux")]
mod shared_sandbox;
mod steering;
mod stored_data;
mod survival;
mod toolchains;
mod transcript;
mod turns;
mod undo_limits;
mod undo_orders;
mod whole_project;

use scripted::Step;
use serde_json::Value;

/// Runs a test on the pinned and the oldest Codex, each with one sandbox a turn and one a command. Each Codex and each mode
/// meets both the current user and an ordinary one.
macro_rules! on_every_setup {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use harness::Setup;
            use harness::tools::OLDEST_CODEX;

            #[test]
            fn pinned_codex() {
                super::$test(Setup::default());
            }

            #[test]
            fn pinned_codex_as_on_a_mac() {
                super::$test(Setup { sandbox_per_command: true, shell: Some("zsh"), ..Setup::ORDINARY });
            }

            #[test]
            fn oldest_codex_per_command() {
                super::$test(Setup { codex: OLDEST_CODEX, sandbox_per_command: true, ..Setup::default() });
            }

            #[test]
            fn oldest_codex_as_an_ordinary_user() {
                super::$test(Setup { codex: OLDEST_CODEX, ..Setup::ORDINARY });
            }
        }
    )*};
}
pub(crate) use on_every_setup;

fn world_on(setup: harness::Setup, script: Vec<Step>) -> harness::World {
    harness::World::with(setup, scripted::Model::start(script).unwrap())
}

/// The subagent runs one script, then says that it is done.
fn runs(script: &str) -> Vec<Step> {
    vec![Step::shell(script), Step::say("Done.")]
}

fn id(task: &Value) -> &str {
    task["task_id"].as_str().unwrap()
}

/// `changed_files`, as "added PATH" and so on.
fn changed(task: &Value) -> Vec<String> {
    let files = task["changed_files"].as_array().into_iter().flatten();
    files
        .map(|file| format!("{} {}", file["change"].as_str().unwrap(), file["path"].as_str().unwrap()))
        .collect()
}

#[track_caller]
fn assert_status(task: &Value, status: &str) {
    assert_eq!(task["status"], status, "{task:#}");
}

/// Returns the message.
#[track_caller]
fn assert_failed<'a>(task: &'a Value, code: &str) -> &'a str {
    assert!(task["status"] == "failed" && task["error"]["code"] == code, "expected {code}: {task:#}");
    task["error"]["message"].as_str().unwrap()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// None of the texts is in a request, in the result, or in what we store besides Codex's own conversation.
#[track_caller]
fn assert_kept_secret(world: &harness::World, result: &Value, secrets: &[&str]) {
    // The runner deletes Codex's databases, which copy the conversation, just after it has given the result.
    for run in std::fs::read_dir(world.config.join("runs")).unwrap() {
        let task = run.unwrap().file_name().into_string().unwrap();
        harness::eventually("the runner has tidied up", || world.runner_pid(&task).is_none());
    }
    for secret in secrets {
        assert!(!world.sent().contains(secret), "{secret} was sent:\n{}", world.last_output());
        assert!(!result.to_string().contains(secret), "{secret} is in {result:#}");
        let mut stored = harness::files::holding(&world.config, secret);
        // Saved contents hold what the files held.
        stored.retain(|file| {
            let name = file.file_name().unwrap().to_str().unwrap();
            !name.starts_with("rollout-")
                && !name.ends_with("pack")
                && !["record", "diff.patch"].contains(&name)
        });
        assert!(stored.is_empty(), "{secret} is in {stored:?}");
    }
}
