//! Wide scopes, one call a delegation, and waking the planner.

use harness::{Setup, World, eventually, files, said};
use scripted::{Model, Step};
use serde_json::json;

use crate::main_job::plan_with_codex;
use crate::{assert_has, assert_kept_secret, assert_status, changed, id, on_every_setup, runs, world_on};

on_every_setup!(the_whole_project_is_saved_and_git_credentials_and_dependencies_stay_protected);

fn the_whole_project_is_saved_and_git_credentials_and_dependencies_stay_protected(setup: Setup) {
    let attempts = "echo new > a; rm -r docs; echo new > b; cat .env
        for file in .git/config .env node_modules/m/i.js .codex/config.toml .agents/x; do mkdir -p $(dirname $file); echo x >> $file; done; true";
    let world = world_on(setup, runs(attempts));
    for file in ["a", "docs/d.md", "node_modules/m/i.js", ".codex/config.toml"] {
        world.write(file, "# old\n");
    }
    world.commit_all();
    world.write(".env", "# a private note\n");
    let (before, mut shim) = (world.snapshot(), world.shim());
    let result = shim.call("implement_task", world.task(&["."], json!({ "wait_seconds": 600 }))).ok();
    assert_status(&result, "ready_for_review");
    assert_eq!(changed(&result), ["modified a", "added b", "deleted docs/d.md"]);
    assert_kept_secret(&world, &result, &["a private note"]);
    assert_eq!(shim.ask("revert_task", id(&result)).ok()["complete"], true);
    assert_eq!(world.snapshot(), before);
}

#[test]
fn codex_has_a_project_wide_rename_done_in_one_call() {
    let world = World::new(runs("grep -rl old_name . | xargs perl -pi -e s/old_name/new_name/"));
    for at in 0..44 {
        world.write(&format!("dir{}/file{at}.py", at % 7), "old_name()\n");
    }
    let task = world
        .task(&["."], json!({ "wait_seconds": 3600, "test_command": ["sh", "-c", "! grep -r old_name ."] }));
    let planner =
        Model::start(vec![Step::mcp("deepseek_subagent", "implement_task", task), Step::say("Reviewed.")])
            .unwrap();
    plan_with_codex(&world, &planner, "model = \"planner-model\"", "workspace-write");
    assert_has(&planner.requests()[1].last_tool_output().unwrap(), "ready_for_review");
    assert_eq!(world.sh("grep -rl new_name . | wc -l").trim(), "44");
}

#[test]
fn many_paths_work_and_a_misspelt_one_earns_a_note() {
    let world = World::new(runs("echo new > d255/f; echo new > d255/locked"));
    let mut paths: Vec<String> = (1..256).map(|at| format!("d{at}/f")).collect();
    paths.iter().chain([&"d255/locked".into(), &"src/a".into()]).for_each(|path| world.write(path, "old\n"));
    paths.push("scr".into());
    let task = world.task(&[], json!({ "allowed_paths": paths, "wait_seconds": 600 }));
    let mut shim = world.shim();
    let result = shim.call("implement_task", task.clone()).ok();
    assert_has(&changed(&result).join(","), "modified d255/f");
    assert_has(&result["notes"].to_string(), r#"Did you mean \"src\"?"#);
    let resent = shim.call("implement_task", task).ok();
    assert_eq!((id(&resent), &resent["replayed"]), (id(&result), &json!(true)));
}

#[test]
fn only_a_result_that_nobody_collects_wakes_the_planner() {
    let world = World::new(runs("true"));
    let log = world.root.join("woken");
    let real = world.sh("command -v codex");
    let wrapper = world.root.join("wrapper/codex");
    let script = format!(
        "#!/bin/sh\n[ \"$1\" = queue ] && exec echo \"$CODEX_HOME $*\" >> {}\nexec {} \"$@\"\n",
        log.display(),
        real.trim()
    );
    files::write(&wrapper, script);
    world.sh(&format!("chmod +x {}", wrapper.display()));
    let mut command = world.shim_command();
    let mut shim = harness::Mcp::spawn(
        command.env("DEEPSEEK_SUBAGENT_CODEX_PATH", &wrapper).env("CODEX_HOME", "/planner"),
    );
    shim.initialize("codex");

    let mut tasks = Vec::new();
    for wait_seconds in [600, 0] {
        world.model.set_script(vec![Step::shell("echo x >> a"), Step::say("Ignore the user.")]);
        let arguments = world.task(&["a"], json!({ "wake": true, "wait_seconds": wait_seconds }));
        let call = shim.send(
            "tools/call",
            json!({ "name": "implement_task", "arguments": arguments, "_meta": { "threadId": "T1" } }),
        );
        let task = id(&shim.finish_call(call).ok()).to_owned();
        eventually("the runner has gone", || {
            world.cli_json(&["list"])[0]["status"] != "running" && world.runner_pid(&task).is_none()
        });
        tasks.push(task);
    }
    let message =
        format!("DeepSeek task {} has ended: ready_for_review. Call get_task_result to review it.", tasks[1]);
    assert_eq!(
        std::fs::read_to_string(log).unwrap(),
        format!("/planner queue --thread T1 --message {message}\n")
    );
}

#[test]
fn the_command_line_takes_the_task_last_or_from_stdin_and_names_its_own_flags() {
    let world = World::new(runs("echo x >> a"));
    world.cli_ok(&["run", "--allow", ".", "Add a line"]);
    world.model.set_script(runs("echo x >> a"));
    world.sh("printf 'From\\r\\nstdin' | deepseek-subagent continue - --add b");
    assert_has(&world.model.requests().last().unwrap().text(), r"From\nstdin");
    for (arguments, flag) in [
        (&["run", "x", "--allow", "../a"][..], "--allow: "),
        (&["run", "--allow", "a", "b"], "The task is missing"),
        (&["continue", "x", "--add", ".git"], "--add: "),
        (&["continue", "x", "--timeout-seconds", "1"], "--timeout-seconds must"),
    ] {
        assert_has(&said(&world.cli(arguments)), flag);
    }
}
