//! What counts as the task's work, as a byproduct, and as build output, in ordinary projects.

use harness::Setup;
use serde_json::json;

use crate::{assert_status, changed, id, on_every_setup, runs, world_on};

on_every_setup!(
    tracked_files_and_repositories_in_ignored_directories_are_not_build_output,
    a_check_may_write_its_state_and_logs_and_that_is_not_the_tasks_work,
    making_a_file_look_like_a_credential_does_not_hide_its_change,
    an_npmrc_with_no_login_stays_readable,
);

fn tracked_files_and_repositories_in_ignored_directories_are_not_build_output(setup: Setup) {
    let world = world_on(
        setup,
        runs(
            "echo new > src/build/gen.py; rm tools/build/release.sh; rm -r dist; mkdir src/coverage; echo x > src/coverage/report.py",
        ),
    );
    world.write(".gitignore", "build/\ndist/\ncoverage\n");
    ["src/build/gen.py", "tools/build/release.sh", "dist/index.html"]
        .iter()
        .for_each(|file| world.write(file, "old\n"));
    world.sh("git init -q .; git add -f src tools; git init -q dist");
    let mut shim = world.shim();
    let result = shim.delegate(world.task(&["src"], json!({})));
    assert_eq!(changed(&result), ["modified src/build/gen.py", "added src/coverage/report.py"]);
    assert!(
        world.has("tools/build/release.sh") && world.has("dist/.git/HEAD") && !world.has("dist/index.html")
    );
    shim.ask("revert_task", id(&result)).ok();
    assert_eq!(world.read("src/build/gen.py"), "old\n");
}

fn a_check_may_write_its_state_and_logs_and_that_is_not_the_tasks_work(setup: Setup) {
    let world = world_on(setup, runs("true"));
    // A lockfile that the check makes before the work would not go with the task.
    world.configure("baseline_seconds = 0");
    world.write(".gitignore", "log/\n.next/\n");
    [
        "package.json",
        ".coverage",
        "log/test.log",
        ".next/standalone/.env",
        "src/a.js",
        "packages/b/node_modules/m.js",
    ]
    .iter()
    .for_each(|file| world.write(file, "old\n"));
    let check = "rm .coverage; rm -r .next; echo x >> log/test.log
        echo x | tee .coverage package-lock.json src/.DS_Store packages/b/node_modules/.vite-temp/config.js";
    let mut shim = world.shim();
    let result =
        shim.delegate(world.task(&["package.json", "src"], json!({ "test_command": ["sh", "-ec", check] })));
    assert_eq!(
        (&result["verification"]["status"], &result["reasons"]),
        (&json!("passed"), &json!(["no_changes"])),
        "{result:#}"
    );
    assert_eq!(changed(&result), ["added package-lock.json"]);
    assert_eq!(result["changed_by_check"], json!([".coverage", ".next/standalone/.env", "log/test.log"]));
    assert_eq!(result["byproducts"], json!(["src/.DS_Store"]));
    shim.call("revert_task", json!({ "task_id": id(&result), "paths": ["log/test.log"] })).ok();
    assert_eq!(world.read("log/test.log"), "old\n");

    world.model.set_script(runs("rm log/test.log"));
    assert_eq!(shim.delegate(world.task(&["src"], json!({})))["byproducts"], json!(["log/test.log"]));
}

fn making_a_file_look_like_a_credential_does_not_hide_its_change(setup: Setup) {
    let world =
        world_on(setup, runs("echo new > src/settings.py; ln -s settings.py src/.env; echo A=1 > .env"));
    world.write("src/settings.py", "old\n");
    let result = world.shim().delegate(world.task(&["src"], json!({ "test_command": ["true"] })));
    assert_status(&result, "needs_attention");
    assert_eq!(changed(&result), ["added .env", "added src/.env", "modified src/settings.py"]);
    assert_eq!(result["out_of_scope"], json!([".env"]));
}

fn an_npmrc_with_no_login_stays_readable(setup: Setup) {
    let world = world_on(setup, runs("cat ~/.npmrc > a.txt"));
    harness::files::write(world.home.join(".npmrc"), "registry=https://mirror.example.test/\n");
    world.shim().delegate(world.task(&["a.txt"], json!({})));
    assert_eq!(world.read("a.txt"), "registry=https://mirror.example.test/\n");
}
