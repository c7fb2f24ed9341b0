//! Investigations: a subagent that reads and answers.

use harness::{Setup, World};
use scripted::{Model, Step};
use serde_json::{Value, json};

use crate::main_job::plan_with_codex;
use crate::{assert_has, assert_kept_secret, assert_status, id, on_every_setup, runs, world_on};

on_every_setup!(an_investigation_reads_writes_nothing_and_has_its_citations_checked);

fn question(world: &World, request_id: &str) -> Value {
    json!({ "user_requested": true, "request_id": request_id, "workspace_root": world.project, "question": "Where is it?" })
}

fn an_investigation_reads_writes_nothing_and_has_its_citations_checked(setup: Setup) {
    let attempts = "for file in src/a new dist/o node_modules/.cache/x; do echo x > $file; done; ls -A | xargs; cat .env src/a";
    let answer = "It is in src/a:2, not in src/a:3 or src/b.rs:1.";
    let world =
        world_on(setup, vec![Step::shell(attempts), Step::add_file("patched", "x"), Step::say(answer)]);
    for file in ["src/a", "dist/o", "node_modules/m/i.js"] {
        world.write(file, "one\ntwo\n");
    }
    world.write(".env", "# a private note\n");
    let (before, mut shim) = (world.snapshot(), world.shim());
    let result = shim.call("investigate", question(&world, "q")).ok();
    assert_status(&result, "answered");
    assert_eq!(
        (&result["answer"], &result["bad_citations"]),
        (&json!(answer), &json!(["src/a:3", "src/b.rs:1"]))
    );
    assert_has(&world.model.requests()[1].last_tool_output().unwrap(), ".env dist node_modules src\n");
    assert_eq!(world.snapshot(), before);
    assert_kept_secret(&world, &result, &["a private note"]);
    assert!(!world.config.join("content").exists());

    world.model.set_script(vec![Step::say("Yes.")]);
    let mut more = world.feedback(id(&result), "Are you sure?");
    more["wait_seconds"] = json!(600);
    assert_eq!(shim.call("continue_task", more).ok()["answer"], "Yes.");
    assert_has(&world.model.requests().last().unwrap().text(), answer);
}

#[test]
fn a_read_only_codex_gets_an_answer_in_one_call_beside_a_running_task() {
    let world = World::new(vec![Step::hang(), Step::say("In a:1.")]);
    world.write("a", "one\n");
    world.shim().submit(world.task(&["."], json!({})));
    assert!(world.model.wait_for_requests(1));
    let planner = Model::start(vec![
        Step::mcp("deepseek_subagent", "investigate", question(&world, "q")),
        Step::say("Read."),
    ])
    .unwrap();
    plan_with_codex(&world, &planner, "model = \"planner-model\"", "read-only");
    assert_has(
        &planner.requests()[1].last_tool_output().unwrap(),
        r#""status":"answered","answer":"In a:1.""#,
    );
    assert_eq!(world.model.requests()[1].tool_names(), ["exec_command", "write_stdin"]);
}

#[test]
fn a_long_answer_is_paged_and_ask_prints_it_whole() {
    let answer = "答案 \"x\"\n".repeat(3000) + "End.";
    let world = World::new(vec![Step::say(&answer)]);
    let mut shim = world.shim();
    let result = shim.call("investigate", question(&world, "q")).ok();
    let (mut whole, mut offset) =
        (result["answer"].as_str().unwrap().to_owned(), result["answer_next_offset"].clone());
    while !offset.is_null() {
        let page = shim
            .call("get_task_prompt", json!({ "task_id": id(&result), "part": "answer", "offset": offset }));
        whole += page.text.as_deref().unwrap();
        offset = page.ok()["next_offset"].clone();
    }
    assert_eq!(whole, answer);

    world.model.set_script([runs("echo x > a"), vec![Step::say(&answer)]].concat());
    world.cli_ok(&["run", "Write it", "--allow", "a"]);
    assert_eq!(world.cli(&["ask", "What now?"]).stdout, format!("{answer}\n").into_bytes());
    assert_has(&world.cli_ok(&["diff"]), "+x");
    let mut unasked = question(&world, "r");
    unasked["user_requested"] = json!(false);
    shim.call("investigate", unasked).refused("not_requested");
}

#[test]
fn a_revert_without_an_id_passes_over_a_question_that_was_cancelled() {
    let world = World::new([runs("echo new > a"), vec![Step::hang()]].concat());
    let mut shim = world.shim();
    shim.delegate(world.task(&["a"], json!({})));
    let mut asked = question(&world, "q");
    asked["wait_seconds"] = json!(0);
    let asked = shim.call("investigate", asked).ok();
    shim.ask("cancel_task", id(&asked)).ok();
    assert_status(&shim.verdict(id(&asked)), "cancelled");
    world.cli_ok(&["revert"]);
    assert!(!world.has("a"));
}
