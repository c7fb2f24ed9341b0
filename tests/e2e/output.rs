//! Output, ignored files and new files beside the scope: what is source, and what a revert brings back.

use harness::{World, files};
use scripted::Step;
use serde_json::json;

use crate::turns::Turn::Subagent;
use crate::turns::{play, replaces, shell};
use crate::{assert_has, assert_status, changed, id, runs};

fn project_ignoring(rules: &str, names: &[&str]) -> World {
    let world = World::new(runs("true"));
    world.write(".gitignore", rules);
    names.iter().for_each(|name| world.write(name, "old\n"));
    world.commit_all();
    world
}

#[test]
fn hand_made_files_in_deleted_output_are_listed_and_come_back() {
    let world = project_ignoring("build/\ndist/\n", &["src/a", "build/notes.md", "dist/deep/CNAME"]);
    world.sh("truncate -s 70M dist/bundle");
    let mut shim = world.shim();
    let turns = vec![shell("rm -r build dist; echo new > src/a")];
    let result = play(&world, &mut shim, world.task(&["src"], json!({})), turns);
    assert_eq!(result["byproducts"], json!(["build/notes.md", "dist/bundle", "dist/deep/CNAME"]));
    assert_has(result["notes"][0].as_str().unwrap(), "cannot be restored: dist/bundle.");
    let undone = shim.ask("revert_task", id(&result)).ok();
    assert_eq!(undone["restored"], json!(["build/notes.md", "dist/deep/CNAME", "src/a"]));
    assert_eq!(world.sh("cat build/notes.md dist/deep/CNAME"), "old\nold\n");
}

#[test]
fn a_source_directory_with_an_ignored_name_is_source() {
    for existing in [&["src/a"][..], &["src/a", "src/build/steps.py"]] {
        for by_patch in [true, false] {
            let world = project_ignoring("build\n", existing);
            let (before, mut shim) = (world.snapshot(), world.shim());
            let turn = match by_patch {
                true => Subagent(Step::add_file("src/build/steps.py", "new")),
                false => shell("mkdir -p src/build; echo new > src/build/steps.py"),
            };
            let result = play(&world, &mut shim, world.task(&["src"], json!({})), vec![turn]);
            assert_status(&result, "ready_for_review");
            assert_has(&world.cli_ok(&["diff"]), "+new\n");
            shim.ask("revert_task", id(&result)).ok();
            assert_eq!(files::differences(&before, &world.snapshot()), [""; 0]);
        }
    }
}

#[test]
fn an_edit_of_output_or_of_an_ignored_file_is_reported() {
    let world = project_ignoring("dist/\n.npmrc\n", &["src/a", "dist/a.js", "dist/b.js"]);
    let (before, mut shim) = (world.snapshot(), world.shim());
    let turns = vec![
        replaces("dist/a.js", "old", "new"),
        shell("echo new > src/a; echo new > dist/b.js; echo ignore-scripts=true > .npmrc"),
    ];
    let result = play(&world, &mut shim, world.task(&["src"], json!({})), turns);
    assert_eq!(
        (&result["reasons"], &result["out_of_scope"]),
        (&json!(["out_of_scope"]), &json!([".npmrc", "dist/a.js"]))
    );
    assert_eq!(result["byproducts"], json!(["dist/b.js"]));
    shim.ask("revert_task", id(&result)).ok();
    assert_eq!(files::differences(&before, &world.snapshot()), ["dist/b.js"]);
    shim.call("revert_task", json!({ "task_id": id(&result), "paths": ["dist/b.js"] })).ok();
    assert_eq!(world.read("dist/b.js"), "old\n");
}

#[test]
fn gits_own_rules_decide_what_is_ignored() {
    let world = project_ignoring("", &["src/a", "tool.sh"]);
    world.write("tool.sh", "echo x | tee src/a src/by-global.tmp src/BY-CASE.log src/by-repository");
    files::write(world.home.join(".config/git/ignore"), "*.tmp\r\n");
    world.write(".git/info/exclude", "by-repository\nby-case.*\n");
    world.sh("git config core.ignoreCase true; git update-index --index-version 4");
    let result = play(&world, &mut world.shim(), world.task(&["src"], json!({})), vec![shell("sh tool.sh")]);
    assert_eq!(changed(&result), ["modified src/a"]);
    assert_eq!(result["byproducts"], json!(["src/BY-CASE.log", "src/by-global.tmp", "src/by-repository"]));
}

#[test]
fn a_revert_empties_a_directory_that_started_empty() {
    let world = World::new(runs("true"));
    let mut shim = world.shim();
    let turns = vec![
        Subagent(Step::add_file("src/main.js", "x").and(Step::add_file("index.html", "x"))),
        shell("echo index.html > .gitignore; mkdir -p public/img; touch public/img/a"),
    ];
    let result = play(&world, &mut shim, world.task(&["src"], json!({})), turns);
    assert_eq!(result["out_of_scope"], json!([".gitignore", "index.html", "public/img/a"]));
    let undone = shim.ask("revert_task", id(&result)).ok();
    assert_eq!((&undone["removed"], &undone["complete"]), (&undone["restored"], &json!(true)));
    assert!(world.snapshot().is_empty());
}

#[test]
fn the_subagents_own_dotenv_file_is_ordinary_source() {
    let world = project_ignoring("", &["src/a"]);
    let mut shim = world.shim();
    let task = world.task(&["src"], json!({ "test_command": ["grep", "-q", "right", "src/test.env"] }));
    let turns = vec![
        Subagent(Step::add_file("src/test.env", "MODE=wrong")),
        Subagent(Step::say("Done.")),
        replaces("src/test.env", "MODE=wrong", "MODE=right"),
    ];
    let result = play(&world, &mut shim, task, turns);
    assert_status(&result, "ready_for_review");
    assert_has(&world.cli_ok(&["diff"]), "+MODE=right\n");

    world.model.set_script(runs("echo MORE=1 >> src/test.env"));
    let follow_up = shim.call("continue_task", world.feedback(id(&result), "More.")).ok();
    assert_eq!(changed(&shim.verdict(id(&follow_up))), ["modified src/test.env"]);
    shim.call("revert_task", json!({ "task_id": id(&follow_up), "chain": true })).ok();
    assert!(!world.has("src/test.env"));
}

#[test]
fn a_credential_that_moves_with_its_directory_is_neither_shown_nor_removed() {
    let world = project_ignoring("", &["src/old/a"]);
    world.write("src/old/.env", "TOKEN=made-up-secret-55e1\n");
    let mut shim = world.shim();
    let result = play(
        &world,
        &mut shim,
        world.task(&["src"], json!({})),
        vec![shell("mv src/old src/new; ls src/new/.env")],
    );
    shim.ask("revert_task", id(&result)).ok();
    assert_eq!(world.sh("cat src/old/a src/*/.env"), "old\nTOKEN=made-up-secret-55e1\n");
    assert_eq!(files::holding(&world.config, "made-up-secret"), Vec::<std::path::PathBuf>::new());
}

#[test]
fn a_long_list_collapses_to_its_directory() {
    let world = project_ignoring("", &["src/a"]);
    let mut shim = world.shim();
    let turns = vec![shell("echo new > src/a; mkdir src/gen; cd src/gen; seq 300 | xargs touch")];
    let result = play(&world, &mut shim, world.task(&["src"], json!({})), turns);
    let reply = shim.call("revert_task", json!({ "task_id": id(&result), "dry_run": true })).ok();
    assert_eq!((&reply["restored"], &reply["restored_total"]), (&json!(["src/a", "src/gen/"]), &json!(301)));
    let printed = world.cli_ok(&["revert"]);
    assert!(
        printed.contains("src/gen/") && printed.contains("300") && printed.lines().count() < 6,
        "{printed}"
    );
}
