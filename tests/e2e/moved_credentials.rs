//! The person renames, removes or brings back hidden files while a task runs, or between the tasks of a chain.

use harness::{World, eventually};
use scripted::{Gate, Step};
use serde_json::json;

use crate::shared_sandbox::with_a_pause;
use crate::{assert_has, id, runs};

/// No redactor would take it for a secret.
const NOTE: &str = "a private note";

fn world_with(hidden_file: &str) -> World {
    let world = World::new(runs("true"));
    world.configure(&format!(
        "[projects.{}]\nhidden = [\"docs/people\", \"customers\"]",
        json!(world.project)
    ));
    world.write("src/a", "a\n");
    world.write("docs/guide/a", "a\n");
    world.write(hidden_file, format!("# {NOTE}\n"));
    world
}

fn assert_unread_and_unsaved(world: &World) {
    assert_has(&world.last_output(), "Permission denied");
    assert!(!world.sent().contains(NOTE), "{}", world.last_output());
    assert_eq!(harness::files::holding(&world.config, NOTE), [""; 0].map(std::path::PathBuf::from));
}

#[test]
fn a_hidden_file_stays_hidden_however_it_is_renamed() {
    for (file, person, new_name) in [
        (".env", "echo B=1 >> .env; mv .env conf", "conf"),
        (".env", "mv .env docs/guide/conf", "docs/guide/conf"),
        ("docs/guide/.env", "mv docs/guide/.env src/conf", "src/conf"),
        ("docs/guide/.env", "mv docs/guide/.env docs/conf", "docs/conf"),
        ("docs/people", "echo more >> docs/people; mv docs manual", "manual/people"),
        ("docs/people", "sed -i.bak s/x/y/ docs/people", "docs/people.bak"),
        ("customers/a", "touch customers/b; mv customers clients", "clients/a"),
    ] {
        let world = world_with(file);
        let result = with_a_pause(&world, "true", person, vec![Step::shell(format!("cat {new_name}"))]);
        assert_eq!(result["reasons"], json!(["no_changes"]), "{person}: {result:#}");
        assert_unread_and_unsaved(&world);
    }
}

#[test]
fn a_renamed_credential_stays_hidden_from_follow_ups() {
    let world = world_with(".env");
    let mut result = with_a_pause(&world, "true", "mv .env conf", vec![Step::shell("true")]);
    for (person, name) in [("sed -i s/x/y/ conf", "conf"), ("mv conf docs/guide/b", "docs/guide/b")] {
        world.sh(person);
        world.model.set_script(runs(&format!("cat {name}")));
        let mut shim = world.shim();
        let next = shim.call("continue_task", world.feedback(result["task_id"].as_str().unwrap(), "Go on."));
        result = shim.verdict(next.ok()["task_id"].as_str().unwrap());
        assert_unread_and_unsaved(&world);
    }
}

#[test]
fn a_hidden_directory_that_appears_is_hidden_and_the_task_goes_on() {
    let world = world_with(".env");
    let person = format!("mkdir -p customers/old; echo {NOTE} | tee customers/a customers/old/.env");
    let steps = vec![Step::shell("cat customers/a customers/old/.env; echo b > src/a")];
    let result = with_a_pause(&world, "true", &person, steps);
    assert_eq!(result["status"], "ready_for_review", "{result:#}");
    assert_unread_and_unsaved(&world);
}

#[test]
fn an_old_file_that_gets_a_removed_credentials_inode_is_not_hidden() {
    let world = world_with(".env");
    world.sh("echo source > ../lib.py; touch -t 202001010000 ../lib.py");
    with_a_pause(&world, "true", "rm .env; cp -p ../lib.py src", vec![Step::shell("cat src/lib.py")]);
    assert_has(&world.last_output(), "source");
}

#[test]
fn a_file_that_the_subagent_writes_where_a_credential_was_is_its_own() {
    let world = world_with("src/.env");
    let steps = vec![Step::shell("echo A=1 > src/.env"), Step::shell("echo B=2 >> src/.env")];
    let result = with_a_pause(&world, "true", "mv src/.env ../saved", steps);
    assert_eq!(world.read("src/.env"), "A=1\nB=2\n");
    world.shim().ask("revert_task", id(&result)).ok();
    assert!(!world.has("src/.env"));
}

#[test]
fn the_persons_credential_is_not_taken_for_the_subagents_when_it_comes_back_or_is_filled_in() {
    let wait = "touch src/waiting; until test -e src/go; do sleep 0.02; done";
    let (copy, fill_in) = ("cp src/a src/.env", format!("echo '# {NOTE}' > src/.env"));
    for (first, second, person, name) in [
        ("true", format!("{wait}; test -f src/.env || {copy}"), "mv ../aside src/.env", "src/.env"),
        ("true", format!("{wait}; echo B=1 >> src/.env"), "mv ../aside src/.env", "src/.env"),
        (copy, wait.into(), "mv ../aside src/.env", "src/.env"),
        (copy, wait.into(), &fill_in, "src/.env"),
        ("true", wait.into(), "mv ../aside src/conf", "src/conf"),
    ] {
        let (world, gate) = (world_with("src/.env"), Gate::new());
        world.model.set_script(vec![
            Step::shell(first).after(&gate),
            Step::shell(&second),
            Step::say("Done."),
        ]);
        let mut shim = world.shim();
        let task = shim.submit(world.task(&["src"], json!({})));
        assert!(world.model.wait_for_requests(1));
        world.sh("mv src/.env ../aside");
        gate.open();
        eventually("the command runs", || world.has("src/waiting"));
        world.sh(&format!("{person}; touch src/go"));
        let result = shim.verdict(&task);
        shim.ask("revert_task", id(&result)).ok();
        assert_has(&world.read(name), NOTE);
        assert!(harness::files::holding(&world.config, NOTE).is_empty(), "{second}, {person}");
    }
}
