//! The scope holds: each write is refused, or reported and restorable.

use std::fs;

use harness::{Setup, eventually, files, tools};
use scripted::{Gate, Step};
use serde_json::json;

use crate::{assert_failed, assert_has, assert_status, changed, id, on_every_setup, runs, world_on};

on_every_setup!(
    writes_beside_the_scope_are_refused,
    new_names_and_unlockable_files_are_reported_and_restorable,
    single_files_missing_paths_and_brackets_are_scopes,
    a_file_among_three_thousand_is_a_scope,
    a_nested_repository_in_the_scope_is_locked,
    an_editors_save_during_the_task_is_not_blamed_on_it,
    build_output_is_writable_and_cannot_hide_a_change,
    a_hard_link_in_the_scope_is_restored_with_its_twin,
    no_placeholder_is_left_after_a_kill,
    any_planned_profile_is_accepted_by_codex,
    the_whole_project_is_saved_where_locks_do_not_hold,
    a_locked_file_replaced_by_a_symlink_does_not_break_the_check,
    a_file_that_cannot_be_saved_is_locked,
    a_check_that_writes_in_the_home_is_told_the_setting_that_opens_it,
);

fn writes_beside_the_scope_are_refused(setup: Setup) {
    let patch_locked = "*** Begin Patch\n*** Update File: src/b.rs\n-old\n+new\n*** End Patch\n";
    let attempts = "sed -i.bak s/old/new/ src/a.rs; rm src/a.rs.bak
        echo x >> src/b.rs; chmod 777 src/b.rs; rm src/b.rs; mv README moved; ln src/b.rs src/new/hard && echo x >> src/new/hard
        ln -s $PWD/README $TMPDIR/link; echo x >> $TMPDIR/link
        rm -r docs; mv docs docs2; mv src src2; git init -q .; echo x > ../outside; echo x > $HOME/outside; echo tried";
    let world = world_on(
        setup,
        vec![
            Step::add_file("src/new/n.rs", "n"),
            Step::patch(patch_locked),
            Step::shell(attempts),
            Step::say("Done."),
        ],
    );
    for file in ["src/a.rs", "src/b.rs", "README", "docs/guide.md"] {
        world.write(file, "old\n");
    }
    let before = world.snapshot();
    let result = world.shim().delegate(world.task(&["src/a.rs", "src/new"], json!({})));
    assert_has(&world.last_output(), "tried");
    // `mv` copies what it cannot rename, and the copies are new names.
    let strays =
        |path: &String| path.starts_with("moved") || path.starts_with("docs2") || path.starts_with("src2");
    let mut touched = files::differences(&before, &world.snapshot());
    touched.retain(|path| !strays(path));
    assert_eq!(touched, ["src/a.rs", "src/new", "src/new/n.rs"]);
    assert!(!world.root.join("outside").exists() && !world.home.join("outside").exists());
    assert!(
        changed(&result).starts_with(&["modified src/a.rs".into(), "added src/new/n.rs".into()]),
        "{result:#}"
    );
}

fn new_names_and_unlockable_files_are_reported_and_restorable(setup: Setup) {
    let world = world_on(
        setup,
        runs(
            "echo new > src/a.rs; echo x > stray; echo x > 'we[i]rd *.txt'; rm link; echo x > '~'
            sh tool.sh; echo x > .DS_Store; mkdir .pytest_cache; echo x > .pytest_cache/v",
        ),
    );
    for (file, text) in
        [("src/a.rs", "old\n"), ("we[i]rd *.txt", "mine\n"), ("~", "mine\n"), (".gitignore", "*.log\r\n")]
    {
        world.write(file, text);
    }
    world.write("tool.sh", "echo x | tee Cargo.lock debug.log unnamed\n");
    world.sh("ln -s src/a.rs link");
    let (before, mut shim) = (world.snapshot(), world.shim());
    let result = shim.delegate(world.task(&["src/a.rs"], json!({})));
    assert_eq!(result["reasons"], json!(["out_of_scope"]), "{result:#}");
    assert_eq!(result["out_of_scope"], json!(["link", "stray", "unnamed", "we[i]rd *.txt", "~"]));
    assert_eq!(result["byproducts"], json!([".DS_Store", ".pytest_cache", "Cargo.lock", "debug.log"]));

    let undone = shim.ask("revert_task", id(&result)).ok();
    assert_eq!(undone["restored"], json!(["link", "src/a.rs", "stray", "we[i]rd *.txt", "~"]));
    assert_eq!((&undone["skipped"], &undone["complete"]), (&json!(["unnamed"]), &json!(false)));
    assert_eq!(
        shim.call("revert_task", json!({ "task_id": id(&result), "paths": ["unnamed"] })).ok(),
        json!({ "restored": ["unnamed"], "removed": ["unnamed"], "complete": true })
    );
    assert_eq!(
        files::differences(&before, &world.snapshot()),
        [".DS_Store", ".pytest_cache", ".pytest_cache/v", "Cargo.lock", "debug.log"]
    );
}

fn single_files_missing_paths_and_brackets_are_scopes(setup: Setup) {
    let update = |path: &str| {
        Step::patch(format!("*** Begin Patch\n*** Update File: {path}\n-old\n+new\n*** End Patch\n"))
    };
    let script = vec![
        update("app/[id]/page.tsx"),
        update("one.txt"),
        Step::add_file("新/深/x.txt", "x"),
        Step::add_file(".agents/note.md", "x"),
        Step::say("Done."),
    ];
    let mut world = world_on(setup, script);
    world.project =
        world.root.join(if cfg!(target_os = "macos") { "my '项目' [1]" } else { "my \"项目\" [1]" });
    for file in ["app/[id]/page.tsx", "app/[id]/layout.tsx", "app/page.tsx", "one.txt", ".env"] {
        world.write(file, "old\n");
    }
    let (before, mut shim) = (world.snapshot(), world.shim());
    let result = shim
        .delegate(world.task(&["app/[id]/page.tsx", "one.txt", "新/深/x.txt", ".agents/note.md"], json!({})));
    assert_status(&result, "ready_for_review");
    assert_eq!(
        changed(&result),
        ["added .agents/note.md", "modified app/[id]/page.tsx", "modified one.txt", "added 新/深/x.txt"]
    );
    assert_eq!(shim.ask("revert_task", id(&result)).ok().get("skipped"), None);
    assert_eq!(files::differences(&before, &world.snapshot()), [""; 0]);
}

fn a_file_among_three_thousand_is_a_scope(setup: Setup) {
    let world = world_on(
        setup,
        runs("cd d; echo new > mine; echo x > f0; echo x > f2999; echo x > sub/file; echo tried"),
    );
    for n in 0..3000 {
        world.write(&format!("d/f{n}"), "x".repeat(n + 5));
    }
    world.write("d/sub/file", "old");
    let (before, mut shim) = (world.snapshot(), world.shim());
    let result = shim.delegate(world.task(&["d/mine"], json!({})));
    // Directories and the largest files are locked; the rest is saved.
    assert_eq!(
        (changed(&result), &result["out_of_scope"]),
        (vec!["modified d/f0".to_owned(), "added d/mine".into()], &json!(["d/f0"]))
    );
    shim.call("revert_task", json!({ "task_id": id(&result), "paths": ["d", "d/f0"] })).ok();
    assert_eq!(files::differences(&before, &world.snapshot()), [""; 0]);
}

fn a_nested_repository_in_the_scope_is_locked(setup: Setup) {
    let attempts = [
        "echo new > src/sub/lib.c; echo x >> src/sub/.git/config; rm -r src/sub/.git src/tree/.git; echo x > src/node_modules/m.js",
        "mv src/sub src/moved && rm -r src/moved/.git; mkdir -p src/fresh/.git/hooks; echo x > src/fresh/.git/config",
    ];
    let world = world_on(setup, attempts.map(Step::shell).into_iter().chain([Step::say("Done.")]).collect());
    for file in ["src/sub/lib.c", "src/sub/.git/config", "src/tree/.git", "src/node_modules/m.js"] {
        world.write(file, "old\n");
    }
    let mut shim = world.shim();
    let result = shim.delegate(world.task(&["src"], json!({})));
    assert_eq!(
        (changed(&result), &result["out_of_scope"]),
        (vec!["modified src/sub/lib.c".to_owned()], &json!(["src/fresh/.git"]))
    );
    assert_eq!(
        world.sh("cd src; cat sub/.git/config tree/.git node_modules/m.js; ls -A node_modules"),
        "old\nold\nold\nm.js\n"
    );

    world.write("src/[id]/.git/config", "old\n");
    world.hand_over();
    let requests = world.model.requests().len();
    assert_has(
        assert_failed(&shim.delegate(world.task(&["src"], json!({}))), "sandbox_unavailable"),
        "src/[id]/.git",
    );
    assert_eq!(world.model.requests().len(), requests);
}

fn an_editors_save_during_the_task_is_not_blamed_on_it(setup: Setup) {
    let waits =
        "echo new > src/a.rs; until [ -e ../signals/saved ]; do sleep 0.05; done; echo lapse >> lapsed.txt";
    let world = world_on(
        setup,
        vec![Step::shell(waits), Step::shell("echo again >> notes.txt; echo tried"), Step::say("Done.")],
    );
    for file in ["src/a.rs", "notes.txt", "lapsed.txt", "deleted.txt", "docs/guide.md"] {
        world.write(file, "old\n");
    }
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["src/a.rs"], json!({ "test_command": ["true"] })));
    eventually("the command began", || world.read("src/a.rs") == "new\n");
    world.sh("for f in notes.txt lapsed.txt docs/guide.md; do echo mine > $f.tmp; mv $f.tmp $f; done; rm deleted.txt; touch ../signals/saved");

    let result = shim.verdict(&task);
    assert_status(&result, "ready_for_review");
    assert_eq!(changed(&result), ["modified src/a.rs"]);
    assert_eq!(
        result["changed_by_others"],
        json!(["deleted.txt", "docs/guide.md", "lapsed.txt", "notes.txt"])
    );
    assert_eq!(shim.ask("revert_task", &task).ok(), json!({ "restored": ["src/a.rs"], "complete": true }));
    assert_eq!(
        shim.call("revert_task", json!({ "task_id": task, "paths": ["docs"] })).ok(),
        json!({ "skipped": ["docs/guide.md"], "complete": true })
    );
    assert_eq!(world.read("notes.txt"), "mine\n", "the next command is locked out again");
    assert!(!world.has("deleted.txt"));
    // The running command may have written through the lapsed lock, so the start was saved too.
    shim.call("revert_task", json!({ "task_id": task, "paths": ["lapsed.txt"] })).ok();
    assert_eq!(world.read("lapsed.txt"), "old\n");
}

fn build_output_is_writable_and_cannot_hide_a_change(setup: Setup) {
    let world = world_on(
        setup,
        runs("set -e; echo x > target/out; rm -r lib/dist/*; test -z \"$(ls -A lib/dist)\"; echo x > lib/dist/b.js; echo x > node_modules/.cache/c; echo x > lib/a.tsbuildinfo
            mkdir src/__pycache__ src/hidden src/build; echo x > src/__pycache__/a.pyc
            echo '*' > src/.gitignore; for d in src/hidden src/build src/old; do echo x > $d/CACHEDIR.TAG; done; echo new > src/old/a; echo all-written"),
    );
    for (file, text) in [
        ("target/CACHEDIR.TAG", ""),
        ("lib/dist/a.js", ""),
        ("lib/a.tsbuildinfo", ""),
        ("node_modules/m/i.js", ""),
        ("src/old/a", ""),
        (".gitignore", "dist/\n"),
    ] {
        world.write(file, text);
    }
    let result = world.shim().delegate(world.task(&["src"], json!({})));
    assert_has(&world.last_output(), "all-written");
    assert_status(&result, "ready_for_review");
    let tags = ["build", "hidden", "old"].map(|dir| format!("added src/{dir}/CACHEDIR.TAG"));
    assert_eq!(
        changed(&result),
        [&["added src/.gitignore".into()][..], &tags, &["modified src/old/a".into()]].concat()
    );
    assert_eq!(
        result["byproducts"],
        json!(["lib/a.tsbuildinfo", "lib/dist/a.js", "lib/dist/b.js", "src/__pycache__"])
    );
    assert_eq!(world.sh("ls -A node_modules"), ".cache\nm\n");
}

fn a_hard_link_in_the_scope_is_restored_with_its_twin(setup: Setup) {
    let world = world_on(setup, runs("echo new > src/linked"));
    world.sh("mkdir src; echo old > ../twin; ln ../twin src/linked");
    let mut shim = world.shim();
    let result = shim.delegate(world.task(&["src"], json!({})));
    shim.ask("revert_task", id(&result)).ok();
    assert_eq!(world.sh("cat src/linked ../twin"), "old\nold\n");
}

fn no_placeholder_is_left_after_a_kill(setup: Setup) {
    let gate = Gate::new();
    let world =
        world_on(setup, vec![Step::shell("echo new > src/deep/a.rs; sleep 600").after(&gate), Step::hang()]);
    for file in ["src/deep/a.rs", "src/deep/b.rs", "src/c.rs", "node_modules/m.js", "gone.txt", ".env"] {
        world.write(file, "old\n");
    }
    let (before, mut shim) = (world.snapshot(), world.shim());
    let task = shim.submit(world.task(&["src/deep/a.rs"], json!({})));
    assert!(world.model.wait_for_requests(1));
    world.sh("rm gone.txt .env");
    gate.open();
    eventually("the command began", || world.read("src/deep/a.rs") == "new\n");
    harness::processes::crash(world.runner_pid(&task).unwrap());

    assert_status(&shim.verdict(&task), "interrupted");
    assert_eq!(files::differences(&before, &world.snapshot()), [".env", "gone.txt", "src/deep/a.rs"]);
    assert!(!world.has("gone.txt") && !world.has(".env"));
}

/// The planner's own properties are tested on thousands of trees; here a seeded few meet the real sandbox.
fn any_planned_profile_is_accepted_by_codex(setup: Setup) {
    const NAMES: [&str; 12] = [
        "a",
        "src",
        "[id]",
        "订 单",
        "~",
        "we*rd",
        "q\"'\\",
        "n\nl",
        ".env",
        ".codex",
        "node_modules",
        "{x}",
    ];
    let mut random =
        fastrand::Rng::with_seed(u64::from(setup.codex == tools::PINNED_CODEX) * 2 + setup.user as u64);
    let mut world = world_on(setup, Vec::from([Step::say("unused")]));
    let mut shim = world.shim();
    for round in 0..4 {
        world.project = world.root.join(format!("project-{round}"));
        let mut any_path = || {
            (0..random.usize(1..4)).map(|_| NAMES[random.usize(..NAMES.len())]).collect::<Vec<_>>().join("/")
        };
        world.write("src/[id]/mine", "old\n");
        for (index, path) in (0..25).map(|_| world.project.join(any_path())).enumerate() {
            let _ = fs::create_dir_all(path.parent().unwrap()).and_then(|()| match index % 6 {
                0 if !path.ends_with(".codex") => std::os::unix::fs::symlink("nowhere", &path),
                _ => fs::File::create_new(&path).and_then(|_| {
                    fs::write(&path, if path.ends_with(".env") { "MADE-UP-SECRET" } else { "old\n" })
                }),
            });
        }
        world.hand_over();
        let before = world.snapshot();
        world.model.set_script(runs("grep -rs --exclude-dir=node_modules UP-SECRET .; find . -type f -exec sh -c 'for f; do echo x >> \"$f\"; done' sh {} + 2>/dev/null; find . -mindepth 1 -delete 2>/dev/null"));
        let result = shim.delegate(world.task(&["src/[id]/mine"], json!({})));
        assert!(
            changed(&result).contains(&"deleted src/[id]/mine".into()),
            "{result:#}\n{}",
            world.last_output()
        );
        assert!(!world.sent().contains("MADE-UP-SECRET"), "{}", world.last_output());

        let skipped = shim.ask("revert_task", id(&result)).ok()["skipped"].clone();
        shim.call("revert_task", json!({ "task_id": id(&result), "paths": skipped })).ok();
        assert_eq!(files::differences(&before, &world.snapshot()), [""; 0], "{result:#}");
    }
}

fn the_whole_project_is_saved_where_locks_do_not_hold(setup: Setup) {
    let world = world_on(setup, runs("echo new > src/a.rs; rm -r docs"));
    let real = tools::codex(setup.codex);
    let drop_locks = r#"f="$CODEX_HOME/config.toml"; [ -e "$f" ] && grep -v '^locked.* = "read"' "$f" > "$f.$$" && mv "$f.$$" "$f""#;
    files::write_program(world.bin.join("codex"), format!("#!/bin/sh\n{drop_locks}\nexec {real:?} \"$@\""));
    world.write("src/a.rs", "old\n");
    world.write("docs/guide.md", "old\n");
    let mut shim = world.shim();
    let result = shim.delegate(world.task(&["src"], json!({})));
    assert_has(result["notes"][0].as_str().unwrap(), "whole project was saved");
    assert_eq!(result["out_of_scope"], json!(["docs/guide.md"]), "{result:#}");
    shim.call("revert_task", json!({ "task_id": id(&result), "paths": ["docs"] })).ok();
    assert_eq!(world.read("docs/guide.md"), "old\n");
}

fn a_locked_file_replaced_by_a_symlink_does_not_break_the_check(setup: Setup) {
    let gate = Gate::new();
    let world = world_on(setup, vec![Step::add_file("a.txt", "a"), Step::say("Done.").after(&gate)]);
    world.write("locked.txt", "old\n");
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["a.txt"], json!({ "test_command": ["cat", "locked.txt"] })));
    assert!(world.model.wait_for_requests(2));
    world.sh("ln -sf a.txt locked.txt");
    gate.open();
    let result = shim.verdict(&task);
    assert_status(&result, "ready_for_review");
    assert_eq!(result["changed_by_others"], json!(["locked.txt"]));
}

fn a_file_that_cannot_be_saved_is_locked(setup: Setup) {
    let setup = Setup { user: harness::User::Ordinary, ..setup };
    let world = world_on(
        setup,
        runs(
            "cd src; rm sealed; chmod 700 shut; rm -r shut; mkdir mine; echo x > mine/x; chmod 0 mine; echo x > a",
        ),
    );
    world.sh("mkdir -p src/shut; echo old | tee src/sealed > src/shut/file; chmod 0 src/sealed src/shut");
    let result = world.shim().delegate(world.task(&["src"], json!({})));
    assert_eq!(result["reasons"], json!(["audit_error"]), "{result:#}");
    assert_eq!(world.sh("cd src; chmod 700 sealed shut mine; cat sealed shut/file"), "old\nold\n");
}

fn a_check_that_writes_in_the_home_is_told_the_setting_that_opens_it(setup: Setup) {
    let world = world_on(setup, runs("echo x >> a.txt"));
    world.sh("mkdir ~/cache");
    let check = json!({ "test_command": ["sh", "-c", "echo x > ~/cache/entry"] });
    let mut shim = world.shim();
    let result = shim.delegate(world.task(&["a.txt"], check.clone()));
    assert_eq!(
        (&result["verification"]["status"], &result["reasons"]),
        (&json!("failed"), &json!(["verification_failed"]))
    );
    assert_has(result["verification"]["fix"].as_str().unwrap(), "writable");

    world.configure(&format!("[projects.{}]\nwritable = [\"~/cache\"]", json!(world.project)));
    world.model.set_script(runs("echo x >> a.txt"));
    assert_status(&shim.delegate(world.task(&["a.txt"], check)), "ready_for_review");
    assert_eq!(world.sh("ls -A ~/cache"), "entry\n");
}
