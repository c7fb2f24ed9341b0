//! Undo when files, disks and the database are awkward.

use std::io::Write;
use std::process::Stdio;

use harness::{Setup, User, World, eventually, files, said};
use scripted::Step;
use serde_json::json;

use crate::{assert_has, assert_status, changed, id, runs, world_on};

#[test]
fn an_edit_in_a_directory_that_was_then_shut_is_restored() {
    let setup = Setup { user: User::Ordinary, ..Setup::default() };
    let world = world_on(setup, runs("echo new > src/lib/f; chmod 644 src/*"));
    world.write("src/lib/f", "old\n");
    let (before, mut shim) = (world.snapshot(), world.shim());
    let result = shim.delegate(world.task(&["src"], json!({})));
    assert_eq!(changed(&result), ["modified src/lib/f"]);
    assert_eq!(shim.ask("revert_task", id(&result)).ok()["complete"], true);
    assert_eq!(files::differences(&before, &world.snapshot()), [""; 0]);
}

#[test]
fn junk_too_large_to_save_is_removed_with_the_rest() {
    let junk =
        "echo new > src/a; truncate -s 2T src/huge; mkdir src/many; cd src/many; seq 100001 | xargs touch";
    let world = World::new(runs(junk));
    world.write("src/a", "old\n");
    let (before, mut shim) = (world.snapshot(), world.shim());
    let result = shim.delegate(world.task(&["src"], json!({})));
    assert_has(&result["notes"].to_string(), "src/huge, src/many");
    let undone = shim.ask("revert_task", id(&result)).ok();
    assert_eq!((&undone["removed"], &undone["complete"]), (&json!(["src/huge", "src/many"]), &json!(true)));
    assert_eq!(files::differences(&before, &world.snapshot()), [""; 0]);
}

#[test]
fn an_extended_attribute_survives_a_revert() {
    let world =
        World::new(runs("echo new > src/edited; echo new > src/t; mv src/t src/replaced; rm src/deleted"));
    let paths = ["src/edited", "src/replaced", "src/deleted"];
    for path in paths {
        world.write(path, "old\n");
        xattr::set(world.project.join(path), "user.colour", b"green").unwrap();
    }
    world.shim().delegate(world.task(&["src"], json!({})));
    world.cli_ok(&["revert"]);
    for path in paths {
        assert_eq!(xattr::get(world.project.join(path), "user.colour").unwrap().unwrap(), b"green", "{path}");
    }
}

#[test]
fn a_locked_database_does_not_falsify_a_revert_or_hold_up_a_cancel() {
    let world = World::new(runs("echo new > src/a"));
    world.write("src/a", "old\n");
    let mut shim = world.shim();
    let ended = id(&shim.delegate(world.task(&["src"], json!({})))).to_owned();
    world.model.set_script(vec![Step::hang()]);
    world.write("../other/a", "");
    let running = shim.submit(world.task(&["a"], json!({ "workspace_root": world.root.join("other") })));

    let mut holder =
        world.command("sqlite3").arg(world.config.join("state.db")).stdin(Stdio::piped()).spawn().unwrap();
    writeln!(holder.stdin.as_mut().unwrap(), ".timeout 20000\nbegin immediate;\n.shell touch ../locked")
        .unwrap();
    eventually("the database was locked", || world.has("../locked"));
    assert_eq!(shim.ask("revert_task", &ended).ok(), json!({ "restored": ["src/a"], "complete": true }));
    assert_eq!(shim.verdict(&ended)["reverted"], true);
    let cancels: Vec<u64> =
        (0..8).map(|_| shim.begin_call("cancel_task", json!({ "task_id": running }))).collect();
    cancels.into_iter().for_each(|call| drop(shim.finish_call(call).ok()));
    assert_status(&shim.verdict(&running), "cancelled");

    drop(holder.stdin.take());
    holder.wait().unwrap();
    eventually("the revert was recorded", || {
        world.sql("select count(*) from tasks where reverted = 'wholly'") == "1"
    });
}

#[test]
fn a_finished_record_counts_when_the_journal_has_lost_its_last_line() {
    let gate = scripted::Gate::new();
    let world = World::new(runs("true"));
    let (mut shim, task) = crate::survival::held_task(&world, &gate);
    harness::processes::crash(world.daemon_pid());
    gate.open();
    eventually("the runner exited", || world.runner_pid(&task).is_none());
    world.sh(&format!("cd {:?}; sed '$d' journal.jsonl > cut; mv cut journal.jsonl", world.run_dir(&task)));
    assert_eq!(changed(&shim.verdict(&task)), ["added a.txt", "added b.txt"]);
}

#[test]
fn asking_about_a_project_that_moved_starts_one_runner_at_most() {
    let mut world = World::new(runs("true"));
    let (mut shim, task) = crate::survival::held_task(&world, &scripted::Gate::new());
    [world.daemon_pid(), world.runner_pid(&task).unwrap()].into_iter().for_each(harness::processes::crash);
    world.sh("mv ../project ../renamed");
    world.project = world.root.join("renamed");
    for _ in 0..10 {
        shim.call("status", json!({})).ok();
        shim.peek(&task);
    }
    let journal = std::fs::read_to_string(world.run_dir(&task).join("journal.jsonl")).unwrap();
    assert!(journal.matches("\"recovering\"").count() <= 1, "{journal}");
    world.cli_ok(&["revert", &task, "-C", "."]);
    assert!(!world.has("a.txt"));
}

#[test]
fn a_renamed_project_is_reverted_in_its_new_place() {
    let mut world = World::new(runs("echo new > src/a"));
    world.write("src/a", "old\n");
    let task = id(&world.shim().delegate(world.task(&["src"], json!({})))).to_owned();
    world.sh("mv ../project ../renamed");
    world.project = world.root.join("renamed");
    assert_has(&said(&world.cli(&["revert", &task])), "-C NEW_PLACE");
    world.cli_ok(&["revert", &task, "-C", "../renamed"]);
    assert_eq!(world.read("src/a"), "old\n");
}

#[cfg(target_os = "linux")]
#[test]
fn a_name_that_is_not_utf_8_can_be_named_as_it_is_shown() {
    let world =
        World::new(runs("echo new > src/a; touch \"$(printf 'caf\\351')\" \"$(printf 'na\\357ve')\""));
    world.write("src/a", "old\n");
    let (before, mut shim) = (world.snapshot(), world.shim());
    let result = shim.delegate(world.task(&["src"], json!({})));
    shim.call("revert_task", json!({ "task_id": id(&result), "paths": [result["out_of_scope"][0], "src"] }))
        .ok();
    world.sh("deepseek-subagent revert --path \"$(printf 'na\\357ve')\"");
    assert_eq!(files::differences(&before, &world.snapshot()), [""; 0]);
}
