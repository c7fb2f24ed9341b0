//! The check: refused at submit, run before the work, by the subagent and after it, and again for free.

use harness::{Setup, World};
use scripted::Step;
use serde_json::{Value, json};

use crate::turns::Turn::{Person, Subagent};
use crate::turns::{committed, delegate, follow_up, play, shell};
use crate::{assert_has, assert_kept_secret, assert_status, changed, id, on_every_setup, runs, world_on};

on_every_setup!(the_subagent_runs_a_check_that_needs_a_hidden_file);

/// A check that adds a line to `log/runs` each time.
fn counted(script: &str) -> Value {
    json!({ "test_command": ["sh", "-c", format!("mkdir -p log; echo >> log/runs; {script}")] })
}

fn times_run(world: &World) -> usize {
    world.read("log/runs").len()
}

#[test]
fn a_command_that_would_not_do_what_it_says_is_refused_for_free() {
    let (world, mut shim) = committed("true");
    for (command, advice) in [
        (json!(["echo", "lint", "&&", "false"]), r#"["sh","-c","echo lint && false"]"#),
        (json!(["cd", "src"]), r#"["sh","-c","cd src"]"#),
        (json!(["A=1", "true"]), r#"["sh","-c","A=1 true"]"#),
        (json!(["cat src/a"]), r#"["sh","-c","cat src/a"]"#),
        (json!(["no-such-program"]), "PATH"),
        (json!(["./missing.sh"]), "does not exist"),
    ] {
        let reply = shim.call("implement_task", world.task(&["src"], json!({ "test_command": command })));
        assert_has(&reply.refused("invalid_arguments"), advice);
    }
    assert!(world.model.requests().is_empty());

    // The task may be to write the script.
    let check = json!({ "test_command": ["./src/check.sh"] });
    let result = delegate(
        &world,
        &mut shim,
        check,
        vec![shell("printf '#!/bin/sh\n' > src/check.sh; chmod +x src/check.sh")],
    );
    assert_status(&result, "ready_for_review");
}

#[test]
fn words_in_the_output_never_block_and_colours_never_reach_the_model() {
    let (world, mut shim) = committed("true");
    let check = r"printf '\033[32mok\033[0m: network is unreachable, EPERM: Read-only file system\n'; grep -q fixed src/a || { printf '\033[1;31mFAIL\033[0m a\n'; exit 1; }";
    world.write("check.sh", check);
    let turns = vec![shell("echo x >> src/a"), Subagent(Step::say("Done.")), shell("echo fixed >> src/a")];
    let result = delegate(&world, &mut shim, json!({ "test_command": ["sh", "check.sh"] }), turns);
    assert_status(&result, "ready_for_review");
    assert_eq!(result["repair_rounds_used"], 1);
    assert_has(&world.sent(), "FAIL a");
    assert!(!world.sent().contains("\\u001b") && !result.to_string().contains("\\u001b"));
    assert!(result.to_string().len() < 2000);
}

#[test]
fn failures_from_before_the_task_are_told_apart_from_new_ones() {
    let (world, mut shim) = committed("true");
    let check = "grep -q broken src/a && echo FAILED new_one; for n in 1 2 3 4; do seq 300; echo FAILED old_$n in 0.$$s; done; false";
    world.write("check.sh", check);
    let result = delegate(
        &world,
        &mut shim,
        json!({ "test_command": ["sh", "check.sh"] }),
        vec![shell("echo broken >> src/a")],
    );
    assert_eq!(
        (&result["verification"]["before"], &result["reasons"]),
        (&json!("failed"), &json!(["verification_failed"]))
    );
    let shown = result["verification"]["output_tail"].as_str().unwrap();
    assert!(shown.starts_with("New since before the task:\nFAILED new_one\n\n"), "{shown}");
    assert_has(&world.sent(), "Leave alone each failure that you did not cause");
}

#[test]
fn the_check_before_the_work_is_limited_optional_and_reused_by_a_follow_up() {
    let (world, mut shim) = committed("echo log > .gitignore");
    let first = delegate(&world, &mut shim, counted("true"), vec![shell("echo x >> src/a")]);
    assert_eq!((&first["verification"]["before"], times_run(&world)), (&json!("passed"), 2));
    let second = follow_up(&world, &mut shim, &first, "echo y >> src/a", json!({}));
    assert_eq!((&second["verification"]["before"], times_run(&world)), (&json!("passed"), 3));
    world.sh("echo mine >> src/b");
    follow_up(&world, &mut shim, &second, "echo z >> src/a", json!({}));
    assert_eq!(times_run(&world), 5);

    for (seconds, runs) in [(0, 6), (1, 8)] {
        world.configure(&format!("baseline_seconds = {seconds}"));
        let check = counted(&format!("grep -q done{seconds} src/a || sleep 86601"));
        let result = delegate(&world, &mut shim, check, vec![shell(&format!("echo done{seconds} >> src/a"))]);
        assert_status(&result, "ready_for_review");
        assert_eq!((&result["verification"]["before"], times_run(&world)), (&json!("unknown"), runs));
    }
    assert_eq!(harness::processes::mentioning("sleep 86601"), [0; 0]);
}

fn the_subagent_runs_a_check_that_needs_a_hidden_file(setup: Setup) {
    let secret = "Zq81hT0pLm4Rv7Xc";
    let script = vec![
        Step::shell("cat .env.local; run-check; echo exit $?"),
        Step::shell("echo fixed > a; run-check | tail -1"),
        Step::say("Done."),
    ];
    let world = world_on(setup, script);
    world.write(".env.local", format!("API_TOKEN={secret}\n"));
    world.write("a", "");
    let result =
        world.shim().delegate(world.task(&["a"], counted("cat .env.local && grep fixed a || exit 7")));
    assert_status(&result, "ready_for_review");
    let outputs = world.model.requests().last().unwrap().tool_outputs();
    ["API_TOKEN=[hidden:", "exit 7"].iter().for_each(|part| assert_has(&outputs[0], part));
    assert_has(&outputs[1], "The check passed.");
    assert_kept_secret(&world, &result, &[secret]);
    assert_eq!(
        (changed(&result), &result["changed_by_check"]),
        (vec!["modified a".into()], &json!(["log/runs"]))
    );
    assert_eq!(times_run(&world), 3, "the last run stands for the final check");
}

#[test]
fn any_change_after_a_passed_run_brings_the_final_check_back() {
    for later in [shell("echo bad >> src/a"), Person("echo bad >> locked")] {
        let (world, mut shim) = committed("touch locked");
        let mut check = counted("! grep bad src/a locked");
        check["repair_rounds"] = 0.into();
        let result = delegate(&world, &mut shim, check, vec![shell("echo x >> src/a; run-check"), later]);
        assert_eq!(result["reasons"], json!(["verification_failed"]), "{result:#}");
    }
}

#[test]
fn after_installing_what_was_missing_the_check_runs_again_for_free() {
    let (world, mut shim) = committed("echo import somepackage > t.py");
    let check = json!({ "test_command": ["python3", "-B", "t.py"] });
    let first = delegate(&world, &mut shim, check, vec![shell("echo x >> src/a")]);
    assert_has(first["verification"]["fix"].as_str().unwrap(), "check_only");
    let paid = world.model.requests().len();
    assert_eq!(world.cli(&["check"]).status.code(), Some(1));

    world.write("somepackage.py", "");
    std::fs::remove_file(world.config.join(".env")).unwrap();
    let again = shim.call("continue_task", json!({ "task_id": id(&first), "check_only": true })).ok();
    let again = shim.verdict(id(&again));
    assert_status(&again, "ready_for_review");
    assert_eq!((&again["verification"]["status"], &again["cost_usd"]), (&json!("passed"), &json!(0.0)));
    assert_eq!(world.cli_json(&["check"])["status"], "ready_for_review");
    assert_eq!(world.model.requests().len(), paid);
}

#[test]
fn a_cancelled_rerun_of_the_check_does_not_spoil_the_next() {
    let (world, mut shim) = committed("true");
    let check = json!({ "test_command": ["sh", "-c", "while [ -e src/wait ]; do sleep 0.02; done"] });
    let first = delegate(&world, &mut shim, check, vec![shell("echo x >> src/a")]);
    world.write("src/wait", "");
    let rerun = json!({ "task_id": id(&first), "check_only": true, "wait_seconds": 0 });
    let cancelled = shim.call("continue_task", rerun).ok();
    shim.ask("cancel_task", id(&cancelled)).ok();
    assert_status(&shim.verdict(id(&cancelled)), "cancelled");
    world.sh("rm src/wait");
    assert_eq!(world.cli_json(&["check"])["status"], "ready_for_review");
}

#[test]
fn a_follow_up_that_only_finds_the_check_passing_is_ready() {
    let (world, mut shim) = committed("true");
    let check = json!({ "test_command": ["test", "-e", "installed"], "repair_rounds": 0 });
    let first = delegate(&world, &mut shim, check, vec![shell("echo x >> src/a")]);
    world.write("installed", "");
    assert_status(&follow_up(&world, &mut shim, &first, "true", json!({})), "ready_for_review");
}

#[test]
fn a_command_can_be_tried_in_the_sandbox_with_no_task() {
    let world = World::new(runs("true"));
    world.write("a", "kept\n");
    assert_eq!(world.cli_json(&["check", "--", "cat", "a"])["verification"]["output_tail"], "kept");
    let refused = world.cli(&["check", "--", "sh", "-c", "echo x > a"]);
    assert_eq!((refused.status.code(), world.read("a").as_str()), (Some(1), "kept\n"));
    assert!(world.model.requests().is_empty());
}

#[test]
fn a_cleaned_temporary_directory_is_made_again_and_deleted_state_is_reported() {
    let (world, mut shim) = committed("true");
    let turns = vec![
        shell("echo $TMPDIR > src/tmp"),
        Person("rm -r \"$(dirname \"$(cat src/tmp)\")\""),
        shell("mktemp && run-check && echo ok > src/a"),
    ];
    let result = delegate(&world, &mut shim, json!({ "test_command": ["mktemp"] }), turns);
    assert_status(&result, "ready_for_review");
    assert_eq!(world.read("src/a"), "ok\n");

    let delete = format!("rm -r '{}/runs'", world.config.display());
    let turns = vec![shell("echo more >> src/a"), Person(&delete), shell("echo late >> src/a")];
    let result = play(&world, &mut shim, world.task(&["src"], json!({})), turns);
    assert_has(crate::assert_failed(&result, "internal_error"), "deleted while it ran");
    assert!(result["cost_usd"].as_f64().unwrap() > 0.0 && world.read("src/a") == "ok\nmore\n");
}

#[test]
fn what_another_command_writes_during_run_check_is_its_work_and_is_checked() {
    let generate =
        Step::shell("until [ -e $TMPDIR/checking ]; do sleep 0.01; done; sh gen.sh; touch $TMPDIR/written");
    let world = World::new(vec![generate.and(Step::shell("run-check")), Step::say("Done.")]);
    world.configure("baseline_seconds = 0");
    world.write("src/b", "good\n");
    world.write("gen.sh", "echo bad >> src/b");
    let check =
        "grep bad src/b && exit 1; touch $TMPDIR/checking; until [ -e $TMPDIR/written ]; do sleep 0.01; done";
    let result = world
        .shim()
        .delegate(world.task(&["src"], json!({ "test_command": ["sh", "-c", check], "repair_rounds": 0 })));
    assert_eq!(
        (&result["reasons"], crate::changed(&result)),
        (&json!(["verification_failed"]), vec!["modified src/b".into()])
    );
}

#[test]
fn running_the_check_again_mends_no_other_fault_and_is_passed_over_by_diff_and_revert() {
    let world = World::new(runs("echo x > a; echo x > stray"));
    let mut shim = world.shim();
    let first = shim.delegate(
        world.task(&["a"], json!({ "test_command": ["test", "-e", "installed"], "repair_rounds": 0 })),
    );
    world.write("installed", "");
    assert_eq!(world.cli_json(&["check"])["reasons"], json!(["out_of_scope"]));
    assert_has(&world.cli_ok(&["diff"]), "+++ b/a");
    world.cli_ok(&["revert", "--path", "stray"]);
    assert!(!world.has("stray"));
    assert_status(&world.cli_json(&["check", id(&first)]), "ready_for_review");
}

#[test]
fn a_check_that_runs_out_of_time_is_interrupted_as_in_a_terminal() {
    let world = World::new(runs("echo x > a"));
    world.configure("baseline_seconds = 2");
    world.write("Makefile", "built:\n\techo half > built; [ -e a ] || sleep 600; echo whole > built\n");
    world.shim().delegate(world.task(&["a"], json!({ "test_command": ["make"] })));
    assert_eq!(world.read("built"), "whole\n");
}
