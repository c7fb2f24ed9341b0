//! What an earlier release stored opens, diffs and reverts. The fixtures are never regenerated.

use std::io::Read;
use std::net::Shutdown;
use std::os::unix::net::UnixListener;

use harness::World;
use protocol::ConfigDir;
use serde_json::json;

use crate::{assert_has, assert_status, changed, id, runs};

/// Copies the fixture in, and points it at its projects' new place.
fn restore(version: &str) -> World {
    let mut world = World::new(runs("echo again >> src/a.txt"));
    world.configure("retention_days = 0");
    let (fixture, root) =
        (format!("{}/tests/data/{version}", env!("CARGO_MANIFEST_DIR")), world.root.display());
    world.sh(&format!(
        "cp -RP {fixture:?}/projects/. ..; chmod -R u=rwX,go=rX ../ended ../crashed; cp -R {fixture:?}/config/. {config:?}; cd {config:?}
        perl -pi -e 's|/tmp/fixture|{root}|g' runs/*/guard.json runs/*/journal.jsonl",
        config = world.config
    ));
    world.sql(&format!(
        "update tasks set workspace_root = replace(workspace_root, '/tmp/fixture', '{root}');
        update task_details set spec = replace(spec, '/tmp/fixture', '{root}')"
    ));
    world.project = world.root.join("ended");
    world
}

#[test]
fn version_1_opens_diffs_and_reverts() {
    let world = restore("v1");
    let ids = world.sql("select task_id from task_history");
    let [first, reverted, crashed] = ids.lines().collect::<Vec<_>>()[..] else { panic!("{ids}") };
    let mut shim = world.shim();

    let reply = shim.ask("get_task_result", first);
    assert_status(&reply.json, "ready_for_review");
    assert_eq!(
        changed(&reply.json),
        ["modified src/a.txt", "deleted src/gone.bin", "added src/link", "added src/新.txt"]
    );
    assert_eq!(
        (&reply.json["usage"]["input_tokens"], reply.json.get("workspace_changed_since_capture")),
        (&json!(200), None)
    );
    assert_has(&reply.text.unwrap(), " one\n+two\n");
    let resent = world.task(&["src"], json!({ "request_id": "first", "task": "Edit the files." }));
    assert_eq!(id(&shim.call("implement_task", resent).ok()), first);

    assert_eq!(shim.verdict(reverted)["reverted"], true);
    shim.call("revert_task", json!({ "task_id": reverted, "reapply": true })).ok();
    assert_eq!(world.read("src/a.txt"), "one\ntwo\nthree\n");
    [reverted, first].iter().for_each(|task| drop(shim.ask("revert_task", task).ok()));
    assert_eq!(world.sh("ls src; cat src/a.txt src/gone.bin"), "a.txt\ngone.bin\none\n\0\u{1}");

    // Its runner died unseen, so this release captures from the stored starting point.
    let result = shim.verdict(crashed);
    assert_eq!(
        (&result["status"], changed(&result)),
        (&json!("interrupted"), vec!["modified src/a.txt".to_owned()])
    );
    shim.call("revert_task", json!({ "task_id": crashed, "paths": ["src/a.txt"] })).ok();
    assert_eq!(world.read("../crashed/src/a.txt"), "one\n");

    let follow_up = shim.call("continue_task", world.feedback(first, "Once more.")).ok();
    assert_status(&shim.verdict(id(&follow_up)), "ready_for_review");
}

/// The test stands in for the old runner, which takes any byte on its socket for a cancel.
#[test]
fn a_task_that_runs_under_version_1_finishes_across_the_upgrade() {
    let world = restore("v1");
    let ids = world.sql("select task_id from task_history");
    let [ended, _, running] = ids.lines().collect::<Vec<_>>()[..] else { panic!("{ids}") };
    let config = ConfigDir::new(world.config.clone()).unwrap().create().unwrap();
    std::fs::create_dir_all(config.live()).unwrap();
    let socket = UnixListener::bind(config.runner_socket(running.parse().unwrap()).unwrap()).unwrap();

    let mut shim = world.shim();
    assert_status(&shim.peek(running), "running");
    shim.ask("get_task_diff", running).refused("task_running");
    let (mut link, _) = socket.accept().unwrap();
    let (from, to) = (world.run_dir(ended), world.run_dir(running));
    world.sh(&format!(
        "cd {from:?}; cp record diff.patch {to:?}; tail -1 journal.jsonl >> {to:?}/journal.jsonl"
    ));
    drop(socket);
    link.shutdown(Shutdown::Write).unwrap();
    assert_eq!(link.read_to_end(&mut Vec::new()).unwrap(), 0);

    let result = shim.verdict(running);
    assert_eq!((&result["status"], changed(&result).len()), (&json!("ready_for_review"), 4));
}

#[test]
fn version_2_opens_diffs_continues_and_reverts() {
    let world = restore("v2");
    let ids = world.sql("select task_id from task_history order by created_at");
    let [first, reverted, crashed] = ids.lines().collect::<Vec<_>>()[..] else { panic!("{ids}") };
    let mut shim = world.shim();

    let result = shim.verdict(first);
    assert_eq!(
        changed(&result),
        ["modified src/a.txt", "deleted src/gone.bin", "added src/link", "renamed src/新.txt"]
    );
    assert_eq!(
        (&result["changed_by_others"], &result["changed_by_check"]),
        (&json!(["src/a.txt"]), &json!(["src/check.log"]))
    );
    assert_has(&world.cli_ok(&["log", first]), "mv old.txt");
    assert_eq!(shim.verdict(reverted)["reverted"], true);
    world.cli_ok(&["revert", reverted, "--reapply"]);
    assert_has(&world.cli_ok(&["diff", reverted, "--chain"]), "-one\n+three\n");
    world.cli_ok(&["revert", reverted]);
    world.cli_ok(&["revert", first, "--to-step", "1"]);
    assert_eq!(
        world.sh("ls src; cat src/a.txt"),
        "a.txt\ncheck.log\ngone.bin\nold.txt\ntwo\n-\nmine\nlater\n"
    );
    assert_eq!(shim.ask("revert_task", first).ok()["complete"], true);

    // Its runner died unseen, so this release captures from the stored checkpoints.
    assert_eq!(changed(&shim.verdict(crashed)), ["modified src/a.txt"]);
    shim.ask("revert_task", crashed).ok();
    assert_eq!(world.read("../crashed/src/a.txt"), "one\n");

    let follow_up = shim.call("continue_task", world.feedback(first, "Once more.")).ok();
    assert_status(&shim.verdict(id(&follow_up)), "ready_for_review");
}
