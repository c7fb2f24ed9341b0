//! What the model is told and offered.

use harness::Setup;
use scripted::Step;
use serde_json::json;

use crate::{assert_has, on_every_setup, world_on};

on_every_setup!(the_model_is_told_what_it_needs_and_offered_nothing_in_vain);

fn the_model_is_told_what_it_needs_and_offered_nothing_in_vain(setup: Setup) {
    let patch = "*** Begin Patch\n*** Add File: src/new\n+a\n*** Update File: CHANGES.md\n@@\n-a\n+b\n*** End Patch\n";
    let script =
        vec![Step::patch(patch), Step::shell("npm run -s x; npm config get fund"), Step::say("Done.")];
    let world = world_on(setup, script);
    for (path, text) in [
        ("src/pkg/AGENTS.md", "Use tabs.\n"),
        ("CHANGES.md", "a\n"),
        (".env.local", "A=1\n"),
        ("package.json", r#"{"scripts":{"x":"echo ran"}}"#),
    ] {
        world.write(path, text);
    }
    let more = json!({ "test_command": ["npm", "run", "x"], "model": "deepseek-v4-pro" });
    let result = world.shim().delegate(world.task(&["src"], more));

    let last = world.model.requests().pop().unwrap();
    let body = last.json();
    let instructions = body["instructions"].as_str().unwrap();
    ["NEEDS:", "write_stdin", "run-check"].iter().for_each(|part| assert_has(instructions, part));
    ["- src/pkg/AGENTS.md", "- .env.local", r#"[\"npm\",\"run\",\"x\"]"#]
        .iter()
        .for_each(|part| assert_has(&last.text(), part));
    assert!(!last.text().to_lowercase().contains("escalat"), "{}", last.text());

    let outputs = last.tool_outputs();
    assert_has(&outputs[0], "CHANGES.md is read-only: it is not among the allowed paths");
    assert_has(&outputs[1], "ran\ntrue");
    assert!(!format!("{}{}", outputs[1], result["verification"]).contains("warn"), "{}{result}", outputs[1]);
}

#[test]
fn a_patch_through_the_shell_is_told_its_refused_path_too() {
    let world = harness::World::new(crate::runs(
        "apply_patch <<'P'\n*** Begin Patch\n*** Update File: CHANGES.md\n-a\n+b\n*** End Patch\nP",
    ));
    world.write("CHANGES.md", "a\n");
    world.shim().delegate(world.task(&["src"], json!({})));
    assert_has(&world.last_output(), "Refused: CHANGES.md is read-only");
}
