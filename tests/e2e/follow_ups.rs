//! Feedback and repair rounds go into the same conversation.

use harness::{Setup, World};
use scripted::{Gate, Model, Request, Step};
use serde_json::{Value, json};

use crate::survival::held_task;
use crate::{assert_failed, assert_has, assert_status, changed, id, runs, world_on};

/// Whether the later request starts with all that the earlier one sent, which is what a cache hit needs.
fn extends(earlier: &Request, later: &Request) -> bool {
    let (earlier, later) = (earlier.json(), later.json());
    let same = ["tools", "instructions", "model"].iter().all(|part| earlier[part] == later[part]);
    same && later["input"].as_array().unwrap().starts_with(earlier["input"].as_array().unwrap())
}

fn follow_up(world: &World, arguments: Value, script: &str) -> Value {
    world.model.set_script(runs(script));
    let mut shim = world.shim();
    let started = shim.call("continue_task", arguments).ok();
    shim.verdict(id(&started))
}

#[test]
fn feedback_extends_the_conversation_and_is_a_task_of_its_own() {
    for codex in [harness::tools::PINNED_CODEX, harness::tools::OLDEST_CODEX] {
        let world = world_on(
            Setup { codex, ..Setup::default() },
            vec![Step::add_file("a.txt", "one").thinking("Hm."), Step::say("First.")],
        );
        let mut shim = world.shim();
        let first = shim.delegate(world.task(&["a.txt"], json!({ "test_command": ["cat", "a.txt"] })));
        harness::processes::crash(world.daemon_pid());

        let feedback = world.feedback(id(&first), "Add a second line.");
        let second = follow_up(&world, feedback.clone(), "echo two >> a.txt");
        let requests = world.model.requests();
        assert!(extends(&requests[1], &requests[2]) && requests[2].text().contains("Add a second line."));
        assert_status(&second, "ready_for_review");
        assert_eq!((&second["parent_task_id"], second.get("notes")), (&first["task_id"], None));
        assert_eq!(
            (changed(&second), &second["usage"]["input_tokens"]),
            (vec!["modified a.txt".to_owned()], &json!(200))
        );
        assert_eq!(second["verification"]["output_tail"], "one\ntwo");
        assert_eq!(id(&shim.call("continue_task", feedback).ok()), id(&second));

        let mut wider = world.feedback(id(&second), "Now b.");
        (wider["allowed_paths"], wider["test_command"]) = (json!(["b.txt"]), json!(["cat", "b.txt"]));
        let third = follow_up(&world, wider, "echo b > b.txt; echo refused >> a.txt");
        assert_eq!(
            (changed(&third), &third["verification"]["output_tail"]),
            (vec!["added b.txt".to_owned()], &json!("b"))
        );
        assert!(extends(&requests[3], &world.model.requests()[4]));

        let refusal = shim.ask("revert_task", id(&first)).refused("follow_ups_stand");
        assert!(refusal.contains(id(&second)) && !refusal.contains(id(&third)), "{refusal}");
        [&third, &second, &first].iter().for_each(|task| drop(shim.ask("revert_task", id(task)).ok()));
        assert!(world.snapshot().is_empty());
        assert!(!world.sent().contains("been reverted"));
        follow_up(&world, world.feedback(id(&first), "Again."), "echo again > a.txt");
        assert!(world.sent().contains("been reverted"));
    }
}

#[test]
fn a_cancelled_or_interrupted_task_can_be_redirected() {
    for ending in ["cancelled", "interrupted"] {
        let world = World::new(runs("true"));
        let (mut shim, task) = held_task(&world, &Gate::new());
        shim.call("continue_task", json!({ "task_id": task, "check_only": true })).refused("task_running");
        match ending {
            "cancelled" => drop(shim.ask("cancel_task", &task)),
            _ => harness::processes::crash(world.runner_pid(&task).unwrap()),
        }
        assert_status(&shim.verdict(&task), ending);
        let mut unasked = world.feedback(&task, "Do b.");
        unasked["user_requested"] = json!(false);
        shim.call("continue_task", unasked).refused("not_requested");

        let result = follow_up(&world, world.feedback(&task, "Do b."), "echo b > b.txt");
        assert_eq!((changed(&result), result.get("notes")), (vec!["added b.txt".to_owned()], None));
        assert!(extends(&world.model.requests()[0], &world.model.requests()[2]));
    }
}

#[test]
fn a_conversation_that_cannot_be_resumed_starts_afresh_and_says_so() {
    for trouble in ["rejected", "expired", "damaged"] {
        let last = if trouble == "rejected" {
            Step::status(400, "Content Exists Risk")
        } else {
            Step::say("SUMMARY")
        };
        let world = World::new(vec![Step::add_file("a.txt", "a").and(Step::say("SUMMARY")), last]);
        let first = world.shim().delegate(world.task(&["a.txt"], json!({ "task": "ORIGINAL-TASK" })));
        if trouble == "expired" {
            world.sql("update tasks set finished_at = '2020-01-01T00:00:00.000Z'");
            world.cli_ok(&["gc"]);
        } else if trouble == "damaged" {
            world.sh(&format!("rm -r '{}'/codex/sessions/*", world.run_dir(id(&first)).display()));
        }
        let result = follow_up(&world, world.feedback(id(&first), "FEEDBACK"), "echo b >> a.txt");
        assert_status(&result, "ready_for_review");
        assert_has(result["notes"][0].as_str().unwrap(), "a fresh one was started");
        let opening = &world.model.requests()[2];
        assert!(opening.tool_outputs().is_empty());
        ["ORIGINAL-TASK", "FEEDBACK"].iter().for_each(|part| assert_has(&opening.text(), part));
        // What it said beside a tool call is no summary.
        assert_eq!(opening.text().contains("SUMMARY"), trouble != "rejected");
    }
}

#[test]
fn a_failed_check_is_repaired_with_no_planner_turn() {
    let world = World::new(vec![
        Step::add_file("a.txt", "41"),
        Step::say("Done."),
        Step::shell("echo 42 > a.txt"),
        Step::say("Fixed."),
    ]);
    let check = json!(["sh", "-c", "grep 42 a.txt || { echo wanted $((6 * 7)); exit 3; }"]);
    let mut shim = world.shim();
    let result = shim.delegate(world.task(&["a.txt"], json!({ "test_command": check })));
    assert_status(&result, "ready_for_review");
    assert_eq!(
        (&result["repair_rounds_used"], &result["summary"], &result["usage"]["input_tokens"]),
        (&json!(1), &json!("Fixed."), &json!(400))
    );
    let requests = world.model.requests();
    assert!(extends(&requests[1], &requests[2]) && requests[2].text().contains("wanted 42"));

    world.model.set_script(vec![Step::shell("echo 40 > a.txt"), Step::say("No idea.")]);
    let result = shim.delegate(world.task(&["a.txt"], json!({ "test_command": check, "repair_rounds": 2 })));
    assert_eq!(
        (&result["repair_rounds_used"], &result["reasons"]),
        (&json!(2), &json!(["verification_failed"]))
    );

    // The rounds share the task's cap.
    world.model.set_script(vec![Step::say("Costly.").usage(0, 0, 100_000)]);
    let result =
        shim.delegate(world.task(&["a.txt"], json!({ "test_command": check, "max_cost_usd": 0.01 })));
    assert_failed(&result, "budget_exceeded");
}

#[test]
fn parallel_calls_a_compaction_and_a_follow_up_satisfy_a_strict_provider() {
    let script = |request: &Request, step| match step {
        0 => Step::shell("echo a > a.txt").and(Step::shell("echo b > b.txt")).thinking("Both at once."),
        1 => Step::shell("echo c >> a.txt").thinking("The window is full.").usage(1_040_000, 1_040_000, 10),
        _ if request.text().contains("FEEDBACK") && !request.text().contains("echo d") => {
            Step::shell("echo d >> a.txt").thinking("More.")
        }
        2 => Step::say("COMPACTED-SUMMARY"),
        _ => Step::say("Done.").thinking("Finished."),
    };
    let world = World::with(Setup::default(), Model::start_with(script).unwrap());
    let mut shim = world.shim();
    let first = shim.delegate(world.task(&["a.txt", "b.txt"], json!({})));
    assert_eq!((&first["status"], &first["summary"]), (&json!("ready_for_review"), &json!("Done.")));
    let compacted = &world.model.requests()[3];
    assert!(compacted.text().contains("COMPACTED-SUMMARY") && compacted.tool_outputs().is_empty());

    let second = shim.call("continue_task", world.feedback(id(&first), "FEEDBACK")).ok();
    assert_status(&shim.verdict(id(&second)), "ready_for_review");
    assert_eq!(world.read("a.txt"), "a\nc\nd\n");
    assert!(world.model.requests().iter().all(|request| request.refused.is_none()));
}
