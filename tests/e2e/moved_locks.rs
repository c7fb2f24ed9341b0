//! The person removes, renames or swaps locked paths while a task runs.

use harness::{World, eventually};
use scripted::Step;
use serde_json::json;

use crate::shared_sandbox::with_a_pause;
use crate::{assert_kept_secret, id, runs};

fn world_with_docs() -> World {
    let world = World::new(runs("true"));
    for file in ["src/a", "README", "docs/a", "docs/b", "docs/v1/a", "docs/v1/b", "docs/v2/a", "docs/v2/b"] {
        world.write(file, format!("{file}\n"));
    }
    world
}

#[test]
fn what_the_subagent_writes_where_a_locked_path_was_is_its_own() {
    let world = world_with_docs();
    world.write(".env", "KEY=Tulip77xQ9z\n");
    let steps = vec![Step::shell("echo x > README; echo A=1 > .env"), Step::add_file("docs/new", "x")];
    let result = with_a_pause(&world, "true", "rm -r docs README .env", steps);
    assert_eq!(result["out_of_scope"], json!([".env", "README", "docs/new"]), "{result:#}");
    world.shim().ask("revert_task", id(&result)).ok();
    assert_eq!(world.sh("ls -A"), "src\n");
}

#[test]
fn a_path_that_the_person_brings_back_is_protected_again() {
    let world = world_with_docs();
    world.write(".env", "KEY=1\n");
    let gates = [scripted::Gate::new(), scripted::Gate::new()];
    world.model.set_script(vec![
        Step::shell("true").after(&gates[0]),
        Step::shell("echo x > docs/a; echo x > README; cat .env").after(&gates[1]),
        Step::say("Done."),
    ]);
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["src"], json!({})));
    let person = ["mv docs README .env ..", "mv ../docs ../README .; echo '# a private note' > .env"];
    for (at, (gate, script)) in gates.iter().zip(person).enumerate() {
        assert!(world.model.wait_for_requests(at + 1));
        world.sh(script);
        gate.open();
    }
    let result = shim.verdict(&task);
    assert_eq!(world.sh("cat docs/a README"), "docs/a\nREADME\n");
    assert_kept_secret(&world, &result, &["a private note"]);
}

#[test]
fn a_renamed_directory_is_saved_but_for_its_credentials() {
    let world = world_with_docs();
    world.write("docs/.env", "# a private note\n");
    let steps = vec![Step::shell("cat manual/.env; echo x | tee manual/a manual/b manual/v1/a")];
    let result = with_a_pause(&world, "true", "mv docs manual", steps);
    world.shim().ask("revert_task", id(&result)).ok();
    assert_eq!(world.sh("cat manual/a manual/b manual/v1/a"), "docs/a\ndocs/b\ndocs/v1/a\n");
    assert_kept_secret(&world, &result, &["a private note"]);
}

#[test]
fn every_file_of_a_swapped_directory_is_reported() {
    let world = world_with_docs();
    let result =
        with_a_pause(&world, "true", "cd docs; mv v1 t; mv v2 v1; mv t v2", vec![Step::shell("true")]);
    assert_eq!(result["changed_by_others"], json!(["docs/v1/a", "docs/v1/b", "docs/v2/a", "docs/v2/b"]));
}

/// The person's `before` runs while the model thinks, and `during` while a command that names `docs` runs.
fn around_a_command(world: &World, before: &str, during: &str, next: &str) -> serde_json::Value {
    let gate = scripted::Gate::new();
    let wait = "touch src/waiting; until test -e src/go; do sleep 0.02; done; rm src/waiting; test -d docs";
    world.model.set_script(vec![Step::shell(wait).after(&gate), Step::shell(next), Step::say("Done.")]);
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["src"], json!({})));
    assert!(world.model.wait_for_requests(1));
    world.sh(before);
    gate.open();
    eventually("the command runs", || world.has("src/waiting"));
    world.sh(&format!("{during}; touch src/go"));
    shim.verdict(&task)
}

#[test]
fn what_the_person_brings_back_during_a_command_is_locked_again_and_outlasts_a_revert() {
    let world = world_with_docs();
    let result = around_a_command(&world, "cp -r docs ..; rm -r docs", "cp -r ../docs .", "echo x > docs/a");
    world.shim().ask("revert_task", id(&result)).ok();
    assert_eq!(world.sh("cat docs/a docs/v2/b"), "docs/a\ndocs/v2/b\n");
}

#[test]
fn a_directory_moved_into_the_scope_during_a_command_stays_the_persons_and_keeps_what_was_protected() {
    let world = world_with_docs();
    world.write(".env", "# a private note\n");
    world.write("docs/.env", "# a private note\n");
    world.write("docs/node_modules/m.js", "module\n");
    world.sh("git init -q docs/v1");
    let harm = "cd src; cat old.txt docs/.env; rm old.txt docs/.env docs/node_modules/m.js docs/v1/.git/HEAD";
    let result = around_a_command(&world, "true", "mv docs src; mv .env src/old.txt", harm);
    assert_kept_secret(&world, &result, &["a private note"]);
    world.shim().ask("revert_task", id(&result)).ok();
    for file in ["old.txt", "docs/.env", "docs/a", "docs/v2/b", "docs/node_modules/m.js", "docs/v1/.git/HEAD"]
    {
        assert!(world.has(&format!("src/{file}")), "{file}: {result:#}");
    }
}

#[test]
fn with_a_sandbox_for_each_command_a_new_turn_follows_a_removed_lock() {
    let world = world_with_docs();
    world.configure("sandbox_per_command = true");
    world.write("docs/.env", "A=1\n");
    let steps = vec![Step::shell("true"), Step::shell("test -e docs || echo new > src/a")];
    with_a_pause(&world, "true", "mv docs manual", steps);
    assert_eq!(world.read("src/a"), "new\n");
}

#[test]
fn with_a_sandbox_for_each_command_a_new_turn_follows_whatever_else_was_mounted() {
    for removed in ["docs/.env", "node_modules", "src/vendor"] {
        let world = world_with_docs();
        world.configure("sandbox_per_command = true");
        world.write("docs/.env", "A=1\n");
        world.write("node_modules/m.js", "module\n");
        world.sh("git init -q src/vendor");
        let steps = vec![Step::shell("true"), Step::shell(format!("test -e {removed} || echo new > src/a"))];
        with_a_pause(&world, "true", &format!("rm -rf {removed}"), steps);
        assert_eq!(world.read("src/a"), "new\n", "{removed}");
    }
}

#[test]
fn what_the_person_moves_into_the_scope_during_a_command_outlasts_a_revert() {
    let world = world_with_docs();
    world.sh("echo download > ../download; mkdir notes; echo old > notes/old; sleep 0.05");
    let moves = "mv docs/a src/draft; mv docs/v1 src; echo more >> README; mv README ../download src
        echo new > notes/new; mv notes src";
    let result = around_a_command(&world, "true", moves, "true");
    assert_eq!(
        result["uncertain"],
        json!(["src/download", "src/draft", "src/v1/a", "src/v1/b"]),
        "{result:#}"
    );
    world.shim().ask("revert_task", id(&result)).ok();
    for file in ["draft", "v1/a", "v1/b", "README", "download", "notes/old", "notes/new"] {
        assert!(world.has(&format!("src/{file}")), "{file}: {result:#}");
    }
}

#[test]
fn dependencies_and_git_data_that_were_just_changed_stay_locked_under_a_new_name() {
    let world = world_with_docs();
    world.write("node_modules/m.js", "module\n");
    world.sh("git init -q");
    let person = "touch node_modules/new .git/new; mv node_modules old; mv .git git.bak";
    with_a_pause(&world, "true", person, vec![Step::shell("rm old/m.js git.bak/HEAD")]);
    assert!(world.has("old/m.js") && world.has("git.bak/HEAD"));
}
