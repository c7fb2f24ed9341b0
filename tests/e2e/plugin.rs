//! The plugin, as the real Codex installs and starts it.

use harness::{Mcp, World, files, succeed};
use scripted::{Model, Step};
use serde_json::{Value, json};

use crate::{assert_has, runs};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// Has the real Codex, with the plugin installed, make one call. Returns what its model was sent afterwards.
fn call_through_plugin(world: &World, call: Step) -> scripted::Request {
    // A server that is not `required` may miss the first request.
    let planner = Model::start_with(move |request, _| {
        if request.last_tool_output().is_some_and(|output| !output.contains("still-starting")) {
            Step::say("Done.")
        } else if request.text().contains("mcp__deepseek_subagent") {
            call.clone()
        } else {
            Step::shell("echo still-starting")
        }
    })
    .unwrap();
    planner.lenient();
    let settings = format!(
        "model = \"planner-model\"\nmodel_provider = \"planner\"\ncheck_for_update_on_startup = false\nanalytics.enabled = false
features.apps = false\nchatgpt_base_url = \"{url}\"\n[model_providers.planner]\nname = \"planner\"\nbase_url = \"{url}\"\n",
        url = planner.url()
    );
    files::write(world.home.join(".codex/config.toml"), settings);
    let codex = |arguments: &[&str]| {
        // Codex would refresh its own list of plugins from the internet.
        succeed(world.command("codex").args(arguments).env("HTTPS_PROXY", planner.url()))
    };
    codex(&["plugin", "marketplace", "add", REPOSITORY]);
    codex(&["plugin", "add", "deepseek-subagent@deepseek-subagent"]);
    codex(&[
        "exec",
        "--skip-git-repo-check",
        "-s",
        "workspace-write",
        "$deepseek-subagent:delegate-to-deepseek Do it.",
    ]);
    planner.requests().into_iter().rfind(|request| request.path.ends_with("/responses")).unwrap()
}

#[test]
fn a_tool_answers_through_the_plugin_and_setup_adds_no_second_server() {
    let world = World::new(runs("true"));
    let sent = call_through_plugin(&world, Step::mcp("deepseek_subagent", "status", json!({})));
    assert_has(&sent.last_tool_output().unwrap(), r#""ready":true"#);
    assert_has(&sent.text(), "Scope and brief");
    assert_has(&world.cli_ok(&["doctor"]), "through our plugin");

    world.cli_ok(&["setup"]);
    let servers: Vec<Value> = serde_json::from_str(&world.sh("codex mcp list --json")).unwrap();
    assert_eq!(servers.len(), 1, "{servers:?}");
}

#[test]
fn the_plugin_leaves_the_approval_prompt_on() {
    let world = World::new(runs("echo x > a"));
    let sent = call_through_plugin(
        &world,
        Step::mcp("deepseek_subagent", "implement_task", world.task(&["a"], json!({}))),
    );
    // `codex exec` has nobody to ask.
    assert_has(&sent.last_tool_output().unwrap(), "approval");
    assert!(world.model.requests().is_empty());
}

#[test]
fn without_the_programs_the_plugin_says_what_to_run() {
    let mut world = World::new(runs("true"));
    world.set_var("PATH", "/usr/bin:/bin");
    let mut server =
        Mcp::spawn(&mut world.command(format!("{REPOSITORY}/plugins/deepseek-subagent/scripts/launch")));
    assert_has(server.initialize("test")["instructions"].as_str().unwrap(), "./install.sh");
    let call = server.send("tools/call", json!({ "name": "status", "arguments": { "id": 77 } }));
    assert_has(&server.receive(call)["result"].to_string(), "./install.sh");
}
