//! The person removes, renames or swaps locked paths while a task runs.

use harness::World;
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

#[cfg(target_os = "linux")]
#[test]
fn what_the_subagent_writes_where_a_locked_path_was_is_its_own() {
    let world = world_with_docs();
    world.write(".env", "KEY=Tulip77xQ9z\n");
    let steps = vec![Step::shell("echo x > README; echo A=1 > .env"), Step::add_file("docs/new", "x")];
    let result = with_a_pause(&world, "true", "rm -r docs README .env", steps);
    assert_eq!(result["out_of_scope"], json!([".env", "README", "docs/new"]), "{result:#}");
    assert_eq!(world.shim().ask("revert_task", id(&result)).ok()["skipped"], json!([".env"]));
    assert_eq!(world.sh("ls"), "src\n");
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
