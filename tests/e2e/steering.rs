//! Feedback to a task that is running.

use harness::{Setup, World, eventually};
use scripted::{Gate, Step};
use serde_json::json;

use crate::{assert_has, assert_status, changed, id, on_every_setup, runs, world_on};

on_every_setup!(feedback_reaches_the_next_request_once_and_widens_the_scope);

fn feedback_reaches_the_next_request_once_and_widens_the_scope(setup: Setup) {
    let gate = Gate::new();
    let wider = "echo new >> lib/deep/b; rm lib/deep/gone; echo new > lib/deep/c; echo new >> big; echo new > lib/other";
    let world = world_on(setup, [vec![Step::shell("echo new > src/a").after(&gate)], runs(wider)].concat());
    for file in ["src/a", "lib/deep/b", "lib/deep/gone", "lib/other"] {
        world.write(file, "old\n");
    }
    world.write("big", "line\n".repeat(300_000));
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["src"], json!({})));
    assert!(world.model.wait_for_requests(1));
    world.sh("echo mine >> lib/deep/b");
    let mut feedback = world.feedback(&task, "ALSO-THE-LIBRARY");
    feedback["add_paths"] = json!(["lib/deep", "big"]);
    for _ in 0..2 {
        assert_eq!(id(&shim.call("continue_task", feedback.clone()).ok()), task);
    }
    gate.open();
    let result = shim.verdict(&task);
    assert_status(&result, "ready_for_review");
    assert_eq!(
        changed(&result),
        [
            "modified big",
            "modified lib/deep/b",
            "added lib/deep/c",
            "deleted lib/deep/gone",
            "modified src/a"
        ]
    );
    for request in &world.model.requests()[1..] {
        assert_eq!(request.text().matches("ALSO-THE-LIBRARY").count(), 1);
    }
    assert_eq!(shim.call("continue_task", feedback).ok()["replayed"], true);
    assert_eq!(shim.ask("revert_task", &task).ok()["complete"], true);
    assert_eq!(world.sh("cat src/a lib/deep/* lib/other; tail -1 big"), "old\nold\nmine\nold\nold\nline\n");

    world.model.set_script(runs("echo again > lib/deep/b"));
    let follow_up = shim.call("continue_task", world.feedback(&task, "Again.")).ok();
    assert_eq!(changed(&shim.verdict(id(&follow_up))), ["modified lib/deep/b"]);
}

#[test]
fn feedback_during_the_last_reply_or_the_check_gets_a_turn() {
    let gate = Gate::new();
    let world = World::new(
        [
            vec![Step::shell("echo 1 > a"), Step::say("Done.").after(&gate)],
            runs("echo 2 >> a"),
            runs("echo 3 >> a"),
        ]
        .concat(),
    );
    let check = "! grep -q 2 a || { touch checking; until [ -e ../signals/go ]; do sleep 0.02; done; }";
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["a"], json!({ "test_command": ["sh", "-c", check] })));
    assert!(world.model.wait_for_requests(2));
    shim.call("continue_task", world.feedback(&task, "Two.")).ok();
    gate.open();
    eventually("the check runs", || world.has("checking"));
    shim.call("continue_task", world.feedback(&task, "Three.")).ok();
    world.write("../signals/go", "");
    assert_status(&shim.verdict(&task), "ready_for_review");
    assert_eq!(world.read("a"), "1\n2\n3\n");
}

#[test]
fn feedback_that_a_cancel_overtakes_goes_to_the_follow_up_which_can_have_another_model() {
    let world = World::new(vec![Step::hang()]);
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["a"], json!({})));
    assert!(world.model.wait_for_requests(1));
    let mut stronger = world.feedback(&task, "Go on.");
    stronger["model"] = json!("deepseek-v4-pro");
    assert_has(&shim.call("continue_task", stronger.clone()).refused("task_running"), "no other model");
    shim.call("continue_task", world.feedback(&task, "UNSEEN-WISH")).ok();
    assert_has(&shim.ask("cancel_task", &task).ok()["notes"].to_string(), "A follow-up will get it");
    let check = json!({ "task_id": task, "check_only": true, "test_command": ["true"], "wait_seconds": 600 });
    stronger["task_id"] = shim.call("continue_task", check).ok()["task_id"].clone();

    world.model.set_script(runs("echo x > a"));
    stronger["wait_seconds"] = json!(600);
    assert_status(&shim.call("continue_task", stronger).ok(), "ready_for_review");
    let last = world.model.requests().pop().unwrap();
    assert_eq!(
        (last.text().matches("UNSEEN-WISH").count(), &last.json()["model"]),
        (1, &json!("deepseek-v4-pro"))
    );
}

#[test]
fn added_output_becomes_source_late_dependencies_stay_locked_and_too_much_is_left_out() {
    let gate = Gate::new();
    let edit = "echo new > dist/o.js; echo new > other/node_modules/k/i; echo new > huge/small; true";
    let world = World::new([vec![Step::shell("true").after(&gate)], runs(edit)].concat());
    world.sh("mkdir dist huge src; echo dist > .gitignore; echo old | tee dist/o.js huge/small; truncate -s 5G huge/file; git init -q");
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["src"], json!({})));
    assert!(world.model.wait_for_requests(1));
    world.write("other/node_modules/k/i", "old\n");
    for paths in [json!(["huge"]), json!(["dist", "other"])] {
        let mut feedback = world.feedback(&task, "More.");
        feedback["add_paths"] = paths;
        shim.call("continue_task", feedback).ok();
    }
    gate.open();
    let result = shim.verdict(&task);
    assert_eq!(changed(&result), ["modified dist/o.js"]);
    assert_has(&result["notes"].to_string(), "were not added");
    shim.ask("revert_task", &task).ok();
    assert_eq!(world.sh("cat dist/o.js other/node_modules/k/i huge/small"), "old\nold\nold\n");
}

#[test]
fn a_directory_that_feedback_opens_brings_its_ignore_rules() {
    let gate = Gate::new();
    let world = World::new(
        [vec![Step::shell("true").after(&gate)], runs("sh web/build.sh; echo new > web/a")].concat(),
    );
    world.write("web/.gitignore", "dist\n");
    world.write("web/package.json", "{}");
    world.write("web/build.sh", "mkdir web/dist; echo built > web/dist/app.js");
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["api"], json!({})));
    assert!(world.model.wait_for_requests(1));
    let mut feedback = world.feedback(&task, "Build the site too.");
    feedback["add_paths"] = json!(["web"]);
    shim.call("continue_task", feedback).ok();
    gate.open();
    assert_eq!(changed(&shim.verdict(&task)), ["added web/a"]);
    assert!(world.has("web/dist/app.js"));
}
