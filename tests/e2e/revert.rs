//! Undo in place.

use harness::{World, files};
use scripted::Step;
use serde_json::json;

use crate::{assert_has, assert_status, id, runs};

const LINES: &str = "one\ntwo\nthree\nfour\nfive\nsix\nseven\n";

#[test]
fn undo_restores_the_rest_keeps_later_edits_and_leaves_git_alone() {
    for with_git in [false, true] {
        let world = World::new(runs(
            "cd src; for f in plain merged clash; do sed s/one/ONE/ $f > t; mv t $f; done; rm untracked
            mkdir -p new/dir; echo a > new/dir/a; echo b > new/edited-since",
        ));
        ["plain", "merged", "clash"].iter().for_each(|name| world.write(&format!("src/{name}"), LINES));
        if with_git {
            world.commit_all();
        }
        world.write("src/untracked", "never committed\n");
        let (before, mut shim) = (world.snapshot(), world.shim());
        let task = id(&shim.delegate(world.task(&["src"], json!({})))).to_owned();
        world.sh("cd src; echo eight >> merged; sed s/ONE/uno/ clash > t; mv t clash; echo mine >> new/edited-since");
        let edited = world.snapshot();

        let planned = shim.call("revert_task", json!({ "task_id": task, "dry_run": true })).ok();
        assert_eq!(files::differences(&edited, &world.snapshot()), [""; 0]);
        let done = shim.ask("revert_task", &task).ok();
        assert_eq!(done["restored"], json!(["src/merged", "src/new/dir/a", "src/plain", "src/untracked"]));
        assert_eq!(done["conflicts"], json!(["src/clash", "src/new/edited-since"]));
        assert_eq!((&planned["restored"], &planned["conflicts"]), (&done["restored"], &done["conflicts"]));
        assert_eq!(
            files::differences(&before, &world.snapshot()),
            ["src/clash", "src/merged", "src/new", "src/new/edited-since"]
        );
        assert_eq!(world.read("src/merged"), format!("{LINES}eight\n"));
        assert_eq!(shim.verdict(&task).get("reverted"), None);

        shim.call("revert_task", json!({ "task_id": task, "reapply": true })).ok();
        assert_eq!(files::differences(&edited, &world.snapshot()), [""; 0]);
    }
}

#[test]
fn a_project_inside_a_larger_repository_leaves_its_siblings_alone() {
    let mut world = World::new(runs(
        "echo new > a.txt; echo new > ../sibling/work.txt; mkdir dist; echo x > dist/out.js",
    ));
    world.write(".gitignore", "dist/\n");
    world.write("app/a.txt", "old\n");
    world.commit_all();
    let repository = world.project.clone();
    world.project.push("app");
    let mut shim = world.shim();
    world.write("../sibling/work.txt", "first\n");
    let result = shim.delegate(world.task(&["a.txt"], json!({})));
    assert_eq!((&result["status"], &result["byproducts"]), (&json!("ready_for_review"), &json!(["dist"])));
    world.write("../sibling/work.txt", "second\n");

    let before = files::snapshot(&repository);
    shim.ask("revert_task", id(&result)).ok();
    assert_eq!(files::differences(&before, &files::snapshot(&repository)), ["app/a.txt"]);
    assert_eq!(shim.verdict(id(&result))["reverted"], true);
}

#[test]
fn a_failed_task_is_reverted_by_path_and_a_lockfile_goes_with_its_manifest() {
    let edits = "for f in app/Cargo.toml Cargo.lock app/src/lib.rs; do echo new >> $f; done";
    let world = World::new(vec![Step::shell(edits), Step::status(402, "Insufficient Balance")]);
    ["app/Cargo.toml", "Cargo.lock", "app/src/lib.rs"].iter().for_each(|file| world.write(file, "old\n"));
    let mut shim = world.shim();
    let result = shim.delegate(world.task(&["app/Cargo.toml", "app/src"], json!({})));
    assert_status(&result, "failed");
    assert_eq!(result.get("out_of_scope"), None);

    let mut revert = |paths| shim.call("revert_task", json!({ "task_id": id(&result), "paths": paths }));
    assert_has(&revert(json!(["app/typo"])).refused("invalid_arguments"), "app/typo");
    [json!([]), json!(["."]), json!(["../x"])]
        .into_iter()
        .for_each(|paths| drop(revert(paths).refused("invalid_arguments")));
    assert_eq!(
        revert(json!(["app/Cargo.toml"])).ok(),
        json!({ "restored": ["Cargo.lock", "app/Cargo.toml"], "complete": false })
    );
    assert_eq!(world.read("app/src/lib.rs"), "old\nnew\n");
}

#[test]
fn undo_never_writes_through_a_symlink_and_waits_for_a_running_task() {
    let world = World::new(runs("echo new > src/a.txt"));
    world.write("src/a.txt", "old\n");
    let mut shim = world.shim();
    let task = id(&shim.delegate(world.task(&["src"], json!({})))).to_owned();
    world.sh("mv src ../elsewhere; ln -s ../elsewhere src");
    assert_eq!(shim.ask("revert_task", &task).ok(), json!({ "conflicts": ["src/a.txt"], "complete": false }));
    assert_eq!(world.read("../elsewhere/a.txt"), "new\n");

    world.model.set_script(vec![Step::hang()]);
    shim.submit(world.task(&["."], json!({})));
    shim.ask("revert_task", &task).refused("project_busy");
}

#[test]
fn a_daemon_killed_halfway_through_an_undo_loses_nothing() {
    let world = World::new(runs("cd d; for f in *; do echo new >> $f; done"));
    (0..1500).for_each(|n| world.write(&format!("d/{n:04}"), format!("{n}\n")));
    let (before, mut shim) = (world.snapshot(), world.shim());
    let task = id(&shim.delegate(world.task(&["d"], json!({})))).to_owned();
    let (edited, daemon) = (world.snapshot(), world.daemon_pid());

    let call = shim.begin_call("revert_task", json!({ "task_id": task }));
    while world.read("d/0000") != "0\n" && world.read("d/1499") != "1499\n" {
        std::hint::spin_loop();
    }
    harness::processes::crash(daemon);
    assert_eq!(shim.finish_call(call).ok().get("conflicts"), None);
    assert_eq!(files::differences(&before, &world.snapshot()), [""; 0]);
    assert_eq!(shim.verdict(&task)["reverted"], true);
    shim.call("revert_task", json!({ "task_id": task, "reapply": true })).ok();
    assert_eq!(files::differences(&edited, &world.snapshot()), [""; 0]);
}
