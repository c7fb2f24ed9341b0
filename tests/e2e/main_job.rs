//! Codex delegates, a second Codex edits, and the first reads the verdict and the diff.

use std::fs;

use harness::{World, files, succeed};
use scripted::{Gate, Model, Step};
use serde_json::{Value, json};

use crate::{assert_has, assert_status, changed, id, runs};

const HELLO: &str = "console.log('hello world');";

fn hello_world() -> World {
    World::new(vec![Step::add_file("hello.js", HELLO), Step::say("Created hello.js.")])
}

fn hello_task(world: &World) -> Value {
    world.task(
        &["hello.js"],
        json!({ "task": "Write hello world. MARKER-5e1", "test_command": ["node", "hello.js"] }),
    )
}

/// Registers the shim as a user would, and lets a real Codex follow the planner's script.
pub fn plan_with_codex(world: &World, planner: &Model, model_line: &str, sandbox: &str) {
    planner.lenient();
    let config = world.home.join(".codex/config.toml");
    let provider = format!(
        "[model_providers.planner]\nname = \"planner\"\nbase_url = \"{}\"\nwire_api = \"responses\"\n",
        planner.url()
    );
    let quiet = "check_for_update_on_startup = false\nanalytics.enabled = false\nfeatures.plugins = false\nfeatures.apps = false\n";
    files::write(&config, format!("{model_line}\nmodel_provider = \"planner\"\n{quiet}{provider}"));
    succeed(
        world
            .command("codex")
            .args(["mcp", "add", "deepseek_subagent", "--"])
            .arg(world.bin.join("deepseek-subagent-mcp")),
    );
    let table = "[mcp_servers.deepseek_subagent]\n";
    let approved = format!("{table}default_tools_approval_mode = \"approve\"\nrequired = true\n");
    fs::write(&config, fs::read_to_string(&config).unwrap().replace(table, &approved)).unwrap();

    let before = fs::read(&config).unwrap();
    succeed(world.command("codex").args([
        "exec",
        "--skip-git-repo-check",
        "-s",
        sandbox,
        "Use DeepSeek for this.",
    ]));
    assert_eq!(fs::read(&config).unwrap(), before);
}

fn assert_hello_was_reviewed(world: &World, planner: &Model) {
    assert_eq!(world.sh("node hello.js"), "hello world\n");
    assert_eq!(world.sh("ls -A"), "hello.js\n");
    let review = planner.requests().last().unwrap().last_tool_output().unwrap();
    for part in ["ready_for_review", "passed", &format!("+{HELLO}")] {
        assert_has(&review, part);
    }
}

#[test]
fn codex_delegates_hello_world_in_direct_mode() {
    let world = hello_world();
    let task = hello_task(&world);
    let planner = Model::start_with(move |request, step| match step {
        0 => Step::mcp("deepseek_subagent", "implement_task", task.clone()),
        1 => {
            let reply = request.last_tool_output().unwrap();
            let task_id = reply.split_once(r#""task_id":""#).map_or(&*reply, |(_, rest)| &rest[..36]);
            Step::mcp("deepseek_subagent", "get_task_result", json!({ "task_id": task_id }))
        }
        _ => Step::say("Reviewed."),
    })
    .unwrap();
    plan_with_codex(&world, &planner, "model = \"planner-model\"", "workspace-write");
    assert_hello_was_reviewed(&world, &planner);

    // The subagent's task reaches our provider alone, in plain text, with our model and tools.
    let first = &world.model.requests()[0];
    assert_has(&first.text(), "MARKER-5e1");
    assert_eq!(first.json()["model"], "deepseek-flash");
    assert_eq!(first.tool_names(), ["exec_command", "write_stdin", "apply_patch"]);
    assert!(planner.requests().iter().all(|request| request.json()["model"] == "planner-model"));
}

#[test]
fn codex_delegates_hello_world_in_code_mode() {
    let world = hello_world();
    let script = format!(
        "// @exec: {{\"yield_time_ms\":3600000}}
        const started = await tools.mcp__deepseek_subagent__implement_task({});
        const {{ task_id }} = JSON.parse(started.content[0].text);
        const result = await tools.mcp__deepseek_subagent__get_task_result({{ task_id }});
        for (const item of result.content) text(item.text);",
        hello_task(&world)
    );
    let planner = Model::start(vec![Step::code(script), Step::say("Reviewed.")]).unwrap();
    plan_with_codex(&world, &planner, "", "workspace-write");
    assert_hello_was_reviewed(&world, &planner);
    assert_has(&planner.requests()[0].text(), "Use only when the user explicitly asks");
}

#[test]
fn a_read_only_codex_may_not_delegate() {
    let world = hello_world();
    let call = Step::mcp("deepseek_subagent", "implement_task", hello_task(&world));
    let planner = Model::start(vec![call, Step::say("Refused.")]).unwrap();
    plan_with_codex(&world, &planner, "model = \"planner-model\"", "read-only");
    assert_has(&planner.requests()[1].last_tool_output().unwrap(), "caller_not_permitted");
    assert!(world.model.requests().is_empty() && !world.has("hello.js"));
}

#[test]
fn a_git_project_with_uncommitted_edits_is_changed_and_checked() {
    let world = World::new(runs("echo 'exports.b = 2;' >> lib/sum.js; git status --short"));
    world.write("lib/sum.js", "exports.a = 0;\n");
    world.write("AGENTS.md", "Use tabs. AGENTS-MARKER");
    world.commit_all();
    world.write("lib/sum.js", "exports.a = 1;\n");
    world.write("notes.txt", "untracked");
    let git = files::snapshot(&world.project.join(".git"));
    let check = |sum: u8| {
        json!([
            "node",
            "-e",
            format!("const m = require('./lib/sum'); require('assert').equal(m.a + m.b, {sum})")
        ])
    };
    let mut shim = world.shim();

    let task =
        shim.submit(world.task(&["./lib/"], json!({ "test_command": check(3), "reasoning_effort": "max" })));
    let reply = shim.ask("get_task_result", &task);
    assert_status(&reply.json, "ready_for_review");
    assert_eq!(reply.json["verification"]["status"], "passed");
    assert_eq!(
        reply.json["changed_files"],
        json!([{ "path": "lib/sum.js", "change": "modified", "added": 1, "removed": 0 }])
    );
    assert_eq!(
        reply.json["usage"],
        json!({ "input_tokens": 200, "cached_input_tokens": 80, "output_tokens": 20 })
    );
    assert_eq!(reply.json["summary"], "Done.");
    assert_has(&reply.text.unwrap(), " exports.a = 1;\n+exports.b = 2;\n");
    assert_has(&world.last_output(), " M lib/sum.js");
    assert_eq!(world.model.requests()[0].json()["reasoning"]["effort"], "max");
    assert_has(&shim.ask("get_task_prompt", &task).text.unwrap(), "AGENTS-MARKER");

    world.model.set_script(runs("echo 'exports.c = 3;' >> lib/sum.js"));
    let failing =
        shim.delegate(world.task(&["lib"], json!({ "test_command": check(9), "repair_rounds": 0 })));
    assert_status(&failing, "needs_attention");
    assert_eq!(failing["reasons"], json!(["verification_failed"]));
    assert_eq!(
        (&failing["verification"]["status"], &failing["verification"]["exit_code"]),
        (&json!("failed"), &json!(1))
    );
    assert_has(failing["verification"]["output_tail"].as_str().unwrap(), "3 == 9");

    assert_eq!(files::differences(&git, &files::snapshot(&world.project.join(".git"))), [""; 0]);
    assert_eq!(shim.verdict(&task)["workspace_changed_since_capture"], json!(["lib/sum.js"]));
    assert_eq!(shim.verdict(&task[..8])["task_id"], task);
    assert_eq!(shim.verdict(&task[28..])["task_id"], task);
}

#[test]
fn a_task_outlives_every_shim() {
    let gate = Gate::new();
    let world = World::new(vec![Step::add_file("a.txt", "a"), Step::say("Wrote a.").after(&gate)]);
    let (mut submitter, mut bystander) = (world.shim(), world.shim());
    let task = submitter.submit(world.task(&["a.txt"], json!({ "task": "写 'a'; --" })));
    assert!(world.model.wait_for_requests(2));
    assert_eq!(bystander.call("status", json!({})).ok()["active_tasks"][0]["task_id"], task);
    assert!(bystander.close().success());
    submitter.begin_call("get_task_result", json!({ "task_id": task }));
    drop(submitter);
    gate.open();

    let result = world.shim().verdict(&task);
    assert_status(&result, "ready_for_review");
    assert_eq!(changed(&result), ["added a.txt"]);
    let row = world.sql("select * from task_history");
    assert!(
        row.starts_with(&format!("{task}|ready_for_review|{}|写 'a'; --|20", world.project.display())),
        "{row}"
    );
    assert_has(&row, "Z|1|200|80|20|");
}

#[test]
fn a_resent_request_is_the_same_task_and_a_project_takes_one_at_a_time() {
    let gate = Gate::new();
    let world = World::new(vec![Step::add_file("a.txt", "a").after(&gate), Step::say("Done.")]);
    fs::create_dir(world.project.join("sub")).unwrap();
    std::os::unix::fs::symlink(&world.project, world.root.join("alias")).unwrap();
    let (mut shim, arguments) = (world.shim(), world.task(&["a.txt"], json!({ "request_id": "same" })));
    let calls: Vec<u64> = (0..8).map(|_| shim.begin_call("implement_task", arguments.clone())).collect();
    let replies: Vec<Value> = calls.into_iter().map(|call| shim.finish_call(call).ok()).collect();
    let task = id(&replies[0]);
    assert!(replies.iter().all(|reply| id(reply) == task));
    assert_eq!(replies.iter().filter(|reply| reply["replayed"] == true).count(), 7);

    shim.call("implement_task", world.task(&["b.txt"], json!({ "request_id": "same" })))
        .refused("request_conflict");
    for root in [world.project.join("sub"), world.root.join("alias"), world.project.join("sub/..")] {
        let reply = shim.call("implement_task", world.task(&["b.txt"], json!({ "workspace_root": root })));
        assert_eq!(reply.json["error"]["task_id"], task);
        reply.refused("project_busy");
    }
    assert_eq!(shim.ask("get_task_diff", task).ok()["total_bytes"], 0);
    shim.ask("revert_task", task).refused("task_running");
    gate.open();
    assert_status(&shim.verdict(task), "ready_for_review");

    let replayed = shim.call("implement_task", arguments).ok();
    assert_eq!(
        (id(&replayed), &replayed["replayed"], &replayed["status"]),
        (task, &json!(true), &json!("ready_for_review"))
    );
    assert_eq!(world.model.requests().len(), 2);
}

#[test]
fn other_projects_run_in_parallel() {
    let gate = Gate::new();
    let world = World::new(vec![Step::say("Nothing.").after(&gate)]);
    let mut shim = world.shim();
    let tasks = ["one", "two"].map(|name| {
        fs::create_dir(world.project.join(name)).unwrap();
        shim.submit(
            world.task(&["a"], json!({ "workspace_root": world.project.join(name), "request_id": "same" })),
        )
    });
    assert!(world.model.wait_for_requests(2));
    shim.call("implement_task", world.task(&["a"], json!({}))).refused("project_busy");
    let status = shim.call("status", json!({ "workspace_root": world.project.join("two") })).ok();
    assert_eq!(status["active_tasks"].as_array().unwrap().iter().map(id).collect::<Vec<_>>(), [&tasks[1]]);
    gate.open();
    // A claim of success with nothing changed is not fit for review.
    for task in tasks {
        assert_eq!(shim.verdict(&task)["reasons"], json!(["no_changes"]));
    }
}

#[test]
fn cancelling_keeps_what_was_written_and_ends_every_process() {
    let script = "echo kept > a.txt; (trap '' TERM INT; exec sleep 86401) & sleep 86402";
    let world = World::new(vec![Step::shell(script), Step::hang()]);
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["a.txt"], json!({})));
    harness::eventually("both helpers started", || {
        world.has("a.txt")
            && ["sleep 86401", "sleep 86402"]
                .iter()
                .all(|helper| harness::processes::mentioning(helper).len() > 1)
    });

    let result = shim.ask("cancel_task", &task).ok();
    assert_status(&result, "cancelled");
    assert_eq!(changed(&result), ["added a.txt"]);
    assert_eq!(result["usage"]["input_tokens"], 100);
    assert_eq!(harness::processes::mentioning("sleep 8640"), [0; 0]);
    assert_eq!(world.sh("ls -A; cat a.txt"), "a.txt\nkept\n");
    assert_status(&shim.ask("cancel_task", &task).ok(), "cancelled");
}

#[test]
fn the_timeout_ends_a_task_and_keeps_its_diff() {
    let world = World::new(vec![Step::add_file("a.txt", "a"), Step::hang()]);
    let result = world.shim().delegate(world.task(&["a.txt"], json!({ "timeout_seconds": 60 })));
    crate::assert_failed(&result, "timeout");
    assert_eq!(changed(&result), ["added a.txt"]);
}

#[test]
fn a_check_that_hangs_is_no_success() {
    let world = World::new(runs("echo a >> a.txt"));
    world.configure("verify_timeout_seconds = 1");
    let mut shim = world.shim();
    let hung = shim.delegate(world.task(&["a.txt"], json!({ "test_command": ["sleep", "86501"] })));
    assert_eq!(
        (&hung["verification"]["status"], &hung["reasons"]),
        (&json!("timed_out"), &json!(["verification_failed"]))
    );
    assert_eq!(harness::processes::mentioning("sleep 86501"), [0; 0]);
    assert_eq!(world.model.requests().len(), 2, "it starts no repair round");
}
