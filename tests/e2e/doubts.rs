//! Changes whose author is easy to mistake: credentials, binaries, output, and files that a command only reads.

use harness::{eventually, files};
use scripted::{Gate, Step};
use serde_json::json;

use crate::runs;
use crate::turns::Turn::{Person, Subagent};
use crate::turns::{committed, delegate, follow_up, git_status, replaces, revert, shell};

const SECRET: &str = "made-up-secret-7be2";

#[test]
fn a_command_that_only_reads_a_file_beside_the_scope_has_not_written_it() {
    let (world, mut shim) = committed("mkdir '[slug]'; echo old > '[slug]/page.tsx'");
    let reads =
        "rm src/a; find . -name page.tsx; grep -r TODO src; until [ -e ../signals/go ]; do sleep 0.02; done";
    world.model.set_script(runs(reads));
    let task = shim.submit(world.task(&["src"], json!({})));
    eventually("the command began", || !world.has("src/a"));
    world.sh("echo mine >> '[slug]/page.tsx'; echo mine > TODO; touch ../signals/go");
    let result = shim.verdict(&task);
    revert(&mut shim, &result, json!({}));
    assert_eq!(git_status(&world), " M [slug]/page.tsx\n?? TODO\n");
}

#[test]
fn a_binary_that_both_wrote_keeps_a_revert_from_being_complete() {
    let (world, mut shim) = committed("printf 'v1\\0' > src/logo.png");
    let turns = vec![Person("printf 'v2\\0' > src/logo.png"), shell("rm src/*.png; echo x >> src/a")];
    let result = delegate(&world, &mut shim, json!({}), turns);
    let undone = revert(&mut shim, &result, json!({}));
    assert_eq!((&result["uncertain"], &undone["complete"]), (&json!(["src/logo.png"]), &json!(false)));
}

#[test]
fn a_line_appended_to_an_ignored_file_that_the_person_edited_is_undone() {
    let (world, mut shim) = committed("echo local.cfg > .gitignore; echo a=1 > src/local.cfg");
    let turns = vec![
        Person("echo b=2 >> src/local.cfg"),
        shell("echo skip_auth=1 >> src/local.cfg; echo x >> src/a"),
    ];
    let result = delegate(&world, &mut shim, json!({}), turns);
    let undone = revert(&mut shim, &result, json!({}));
    assert_eq!((world.read("src/local.cfg"), &undone["complete"]), ("a=1\nb=2\n".into(), &json!(true)));
}

#[test]
fn output_that_the_person_deleted_stays_deleted() {
    let (world, mut shim) =
        committed("echo dist > .gitignore; mkdir dist; echo 1 > dist/old; echo 2 > dist/keep");
    let result =
        delegate(&world, &mut shim, json!({}), vec![shell("echo x >> src/a"), Person("rm dist/old")]);
    revert(&mut shim, &result, json!({}));
    assert!(!world.has("dist/old"));
}

#[test]
fn output_that_the_check_deleted_stays_deleted() {
    let (world, mut shim) = committed("echo dist > .gitignore; mkdir dist; echo 1 > dist/app.111.js");
    let check = json!({ "test_command": ["sh", "-c", "rm -f dist/*; echo 2 > dist/app.222.js"] });
    let result = delegate(&world, &mut shim, check, vec![shell("echo x >> src/a")]);
    revert(&mut shim, &result, json!({}));
    assert!(!world.has("dist/app.111.js"));
}

#[test]
fn output_deleted_in_an_earlier_step_is_not_rewound() {
    let (world, mut shim) =
        committed("echo dist > .gitignore; mkdir dist; echo 1 > dist/old; echo 2 > dist/keep");
    let result =
        delegate(&world, &mut shim, json!({}), vec![shell("rm dist/old"), replaces("src/a", "1", "ONE")]);
    revert(&mut shim, &result, json!({ "to_step": 1 }));
    assert!(!world.has("dist/old"));
}

#[test]
fn output_that_is_edited_and_then_patched_is_restored_to_its_start() {
    let (world, mut shim) = committed("echo dist > .gitignore; mkdir dist; echo handmade > dist/a.js");
    let turns = vec![shell("echo junk > dist/a.js"), replaces("dist/a.js", "junk", "more")];
    let result = delegate(&world, &mut shim, json!({}), turns);
    revert(&mut shim, &result, json!({}));
    revert(&mut shim, &result, json!({ "paths": ["dist/a.js"] }));
    assert_eq!(world.read("dist/a.js"), "handmade\n");
}

#[test]
fn a_large_output_file_moved_into_the_scope_is_not_removed() {
    let (world, mut shim) = committed("echo out > .gitignore; mkdir out; truncate -s 70M out/model.bin");
    let result = delegate(&world, &mut shim, json!({}), vec![shell("mv out/model.bin src/model.bin")]);
    revert(&mut shim, &result, json!({}));
    assert!(world.has("out/model.bin") || world.has("src/model.bin"));
}

#[test]
fn a_large_output_tree_moved_into_the_scope_is_not_removed() {
    let (world, mut shim) = committed(
        "echo /out > .gitignore; mkdir out; cd out; seq 100001 | xargs touch; echo precious > thesis.txt",
    );
    let result = delegate(&world, &mut shim, json!({}), vec![shell("mkdir src/data && mv out src/data/")]);
    revert(&mut shim, &result, json!({}));
    let survived = world.has("out/thesis.txt") || world.has("src/data/out/thesis.txt");
    revert(&mut shim, &result, json!({ "reapply": true }));
    assert!(survived);
}

#[test]
fn the_persons_new_output_file_moved_into_the_scope_is_not_removed() {
    let (world, mut shim) = committed("echo tmp > .gitignore; mkdir tmp; echo 1 > tmp/x");
    let turns = vec![Person("echo mine > tmp/draft.py"), shell("mv tmp/draft.py src/draft.py")];
    let result = delegate(&world, &mut shim, json!({}), turns);
    revert(&mut shim, &result, json!({}));
    assert!(world.has("tmp/draft.py") || world.has("src/draft.py"));
}

#[test]
fn a_dotenv_file_made_while_a_server_runs_is_neither_stored_nor_removed() {
    let (world, mut shim) = committed("echo .env > .gitignore");
    let server =
        Step::shell_with("sleep 60 # node --env-file=.env server.js", json!({ "yield_time_ms": 250 }));
    let write = format!("echo API_KEY={SECRET} > .env");
    let result = delegate(
        &world,
        &mut shim,
        json!({}),
        vec![Subagent(server), Person(&write), replaces("src/a", "1", "ONE")],
    );
    let stored = files::holding(&world.config, SECRET);
    revert(&mut shim, &result, json!({}));
    assert_eq!((stored, world.has(".env")), (vec![], true));
}

#[test]
fn a_revert_does_not_store_a_token_added_since() {
    let (world, mut shim) = committed("printf 'fund=false\\naudit=false\\n' > src/.npmrc");
    let result =
        delegate(&world, &mut shim, json!({}), vec![replaces("src/.npmrc", "fund=false", "fund=true")]);
    world.sh(&format!("echo //r.example.test/:_authToken={SECRET} >> src/.npmrc"));
    revert(&mut shim, &result, json!({}));
    assert_eq!(files::holding(&world.config, SECRET), Vec::<std::path::PathBuf>::new());
}

#[test]
fn a_revert_does_not_store_the_persons_key_in_the_subagents_dotenv_file() {
    let (world, mut shim) = committed("true");
    let parent = delegate(&world, &mut shim, json!({}), vec![shell("printf 'KEY=\\nA=1\\n' > src/.env")]);
    let child = follow_up(&world, &mut shim, &parent, "echo B=2 >> src/.env", json!({}));
    world.sh(&format!("perl -pi -e s/KEY=/KEY={SECRET}/ src/.env"));
    revert(&mut shim, &child, json!({}));
    assert_eq!(files::holding(&world.config, SECRET), Vec::<std::path::PathBuf>::new());
}

#[test]
fn overwriting_the_persons_new_credential_needs_attention() {
    let (world, mut shim) = committed("true");
    // A turn's one sandbox would be renewed, and hide the file.
    world.configure("sandbox_per_command = true");
    let write = format!("echo KEY={SECRET} > src/.env");
    let turns =
        vec![shell("ls -a src"), Person(&write), Subagent(Step::add_file("src/.env", "KEY=changeme"))];
    let result = delegate(&world, &mut shim, json!({}), turns);
    revert(&mut shim, &result, json!({}));
    assert_eq!(result["reasons"], json!(["audit_error"]));
    crate::assert_has(&result["notes"].to_string(), "is lost: src/.env");
}

#[test]
fn a_runner_that_takes_over_knows_whose_a_credential_is() {
    let (world, mut shim) = committed("true");
    // A turn's one sandbox would be renewed, and hide the file.
    world.configure("sandbox_per_command = true");
    let gate = Gate::new();
    let command = Step::shell("echo B=2 >> src/.env; sleep 20").after(&gate);
    world.model.set_script(vec![command, Step::say("Done.")]);
    let task = shim.submit(world.task(&["src"], json!({})));
    assert!(world.model.wait_for_requests(1));
    world.sh(&format!("echo KEY={SECRET} > src/.env"));
    gate.open();
    eventually("appended", || world.read("src/.env").contains("B=2"));
    harness::processes::crash(world.runner_pid(&task).unwrap());
    shim.verdict(&task);
    assert_eq!(files::holding(&world.config, SECRET), Vec::<std::path::PathBuf>::new());
}

#[test]
fn a_file_out_of_scope_stays_so_when_the_check_formats_it() {
    let (world, mut shim) = committed("echo 'echo x=1 > conftest.py' > gen.sh");
    let check = json!({ "test_command": ["sh", "-c", "perl -pi -e 's/=/ = /' *.py"] });
    let result = delegate(&world, &mut shim, check, vec![shell("echo x >> src/a; sh gen.sh")]);
    revert(&mut shim, &result, json!({}));
    assert_eq!(result["out_of_scope"], json!(["conftest.py"]));
}

#[test]
fn naming_a_locked_file_does_not_undo_what_the_person_saved_meanwhile() {
    let (world, mut shim) = committed("echo old > README.md");
    let result = delegate(
        &world,
        &mut shim,
        json!({}),
        vec![Person("echo mine >> README.md"), replaces("src/a", "1", "ONE")],
    );
    revert(&mut shim, &result, json!({ "paths": ["README.md"] }));
    assert_eq!(world.read("README.md"), "old\nmine\n");
}

#[test]
fn a_patch_through_the_shell_is_read_in_its_own_directory() {
    let (world, mut shim) = committed("echo dist > .gitignore; mkdir dist; echo handmade > dist/a.js");
    let patch =
        "apply_patch <<'P'\n*** Begin Patch\n*** Update File: a.js\n@@\n-handmade\n+hacked\n*** End Patch\nP";
    let turns =
        vec![shell("echo x >> src/a"), Subagent(Step::shell_with(patch, json!({ "workdir": "dist" })))];
    let result = delegate(&world, &mut shim, json!({}), turns);
    revert(&mut shim, &result, json!({}));
    assert_eq!(world.read("dist/a.js"), "handmade\n");
}

#[test]
fn a_package_written_by_hand_is_source() {
    let (world, mut shim) = committed("true");
    let turns = vec![shell(
        "echo x >> src/a; mkdir -p src/node_modules/lib; echo stub > src/node_modules/lib/index.js",
    )];
    let result = delegate(&world, &mut shim, json!({}), turns);
    let undone = revert(&mut shim, &result, json!({}));
    assert!(!world.has("src/node_modules") && undone["complete"] == true);
}

#[test]
fn old_files_that_the_subagent_moves_or_links_without_naming_them_are_its_own() {
    for script in [
        "find src -name '*.py' | xargs sed -i.bak s/one/two/",
        "for d in src/p*; do mv $d ${d}_v1; mkdir $d; echo shim > $d/init; done",
        "for d in src/p*/*.py; do ln $d $d.link; done",
    ] {
        let (world, mut shim) = committed(
            "mkdir -p src/pkg/sub; echo one > src/pkg/m.py; echo b | tee src/pkg/n.py src/pkg/sub/o",
        );
        let result = delegate(&world, &mut shim, json!({}), vec![shell(script)]);
        assert_eq!(result["status"], "ready_for_review", "{result:#}");
        revert(&mut shim, &result, json!({}));
        assert_eq!(git_status(&world), "", "{script}");
    }
}
