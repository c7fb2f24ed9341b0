//! The person, Git, a server and the check write to the project too. None of that is the subagent's.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use harness::{Setup, World, eventually, files};
use scripted::{Gate, Step};
use serde_json::json;

use crate::turns::Turn::{Person, Subagent};
use crate::turns::{GIT, play, replaces, shell};
use crate::{assert_has, assert_status, changed, id, on_every_setup, runs, world_on};

on_every_setup!(
    what_the_person_saves_while_the_model_thinks_is_theirs,
    a_command_left_running_keeps_its_window_open_until_it_ends,
);

const LINES: &str = "one\ntwo\nthree\n";

fn committed_project() -> World {
    let world = World::new(runs("true"));
    world.write("src/a", LINES);
    world.write("src/b", LINES);
    world.commit_all();
    world
}

fn what_the_person_saves_while_the_model_thinks_is_theirs(setup: Setup) {
    let world = world_on(setup, runs("true"));
    ["src/a", "src/b"].iter().for_each(|file| world.write(file, LINES));
    let mut shim = world.shim();
    let turns = vec![
        Person("echo before >> src/a; echo mine >> src/b"),
        replaces("src/a", "one", "ONE"),
        Person("echo between >> src/a; echo notes > src/notes.md"),
        shell("sed -e s/three/THREE/ src/a > src/t; mv src/t src/a; cat src/b src/notes.md"),
        Person("echo after >> src/a; rm src/b"),
    ];
    let result = play(&world, &mut shim, world.task(&["src"], json!({})), turns);
    assert_status(&result, "ready_for_review");
    assert_eq!(
        result["changed_files"],
        json!([{ "path": "src/a", "change": "modified", "added": 2, "removed": 2 }])
    );
    assert_eq!(result["changed_by_others"], json!(["src/a", "src/b", "src/notes.md"]));
    assert_has(&world.cli_ok(&["diff"]), "-one\n+ONE\n two\n-three\n+THREE\n before\n");

    assert_eq!(shim.ask("revert_task", id(&result)).ok(), json!({ "restored": ["src/a"], "complete": true }));
    assert_eq!(world.sh("ls src; cat src/*"), format!("a\nnotes.md\n{LINES}before\nbetween\nafter\nnotes\n"));
}

fn a_command_left_running_keeps_its_window_open_until_it_ends(setup: Setup) {
    let gate = Gate::new();
    let slow = "until [ -e ../signals/go ]; do sleep 0.02; done; sh generate.sh";
    let script =
        vec![Step::shell_with(slow, json!({ "yield_time_ms": 250 })), Step::say("Done.").after(&gate)];
    let world = world_on(setup, script);
    world.write("generate.sh", "echo late > src/generated");
    world.write("src/a", LINES);
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["src"], json!({})));
    assert!(world.model.wait_for_requests(2));
    world.write("../signals/go", "");
    eventually("the command's window closed", || {
        shim.ask("get_task_diff", &task).text.is_some_and(|diff| diff.contains("+late"))
    });
    world.write("src/mine", "mine\n");
    gate.open();
    let result = shim.verdict(&task);
    assert_eq!(changed(&result), ["added src/generated"]);
    assert_eq!(result["changed_by_others"], json!(["src/mine"]));
}

#[test]
fn a_pull_or_a_checkout_is_not_the_subagents_work() {
    let world = committed_project();
    world.sh(&format!(
        "git checkout -qb other; echo theirs >> src/a; git rm -q src/b; echo c > src/c; git add src
        {GIT} commit -qm theirs; git checkout -q -; git branch start"
    ));
    let mut shim = world.shim();
    for moves_head in ["git pull -q --ff-only . other", "git checkout -q start"] {
        let turns = vec![shell("ls src"), Person(moves_head), shell("cat src/a")];
        let result = play(&world, &mut shim, world.task(&["src"], json!({})), turns);
        assert_eq!((&result["reasons"], changed(&result)), (&json!(["no_changes"]), vec![]));
        assert_eq!(shim.ask("revert_task", id(&result)).ok().get("restored"), None);
        assert_eq!(world.sh("git status --porcelain"), "");
    }
}

#[test]
fn what_changes_as_head_moves_during_a_command_is_uncertain_and_stays() {
    let world = World::new(runs(
        "touch src/began; until [ -e ../signals/pulled ]; do sleep 0.02; done; rm src/began",
    ));
    world.write("src/a", LINES);
    world.commit_all();
    world.sh(&format!(
        "git checkout -qb other; echo theirs >> src/a; {GIT} commit -qam theirs; git checkout -q -"
    ));
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["src"], json!({})));
    eventually("the command began", || world.has("src/began"));
    world.sh("git pull -q --ff-only . other; touch ../signals/pulled");
    let result = shim.verdict(&task);
    assert_eq!((&result["status"], &result["uncertain"]), (&json!("needs_attention"), &json!(["src/a"])));
    assert_eq!(shim.ask("revert_task", &task).ok(), json!({ "skipped": ["src/a"], "complete": false }));
}

#[test]
fn a_stashed_edit_is_overwritten_and_can_be_undone_once_it_is_back() {
    let world = committed_project();
    world.sh("echo uncommitted >> src/a; echo uncommitted >> src/b");
    let mut shim = world.shim();
    let stash = format!("{GIT} stash -q");
    let turns = vec![replaces("src/a", "one", "ONE"), Person(&stash)];
    let result = play(&world, &mut shim, world.task(&["src"], json!({})), turns);
    assert_eq!((&result["reasons"], &result["overwritten"]), (&json!(["overwritten"]), &json!(["src/a"])));
    let diff = world.cli_ok(&["diff"]);
    assert!(diff.contains("-one\n+ONE\n") && !diff.contains("-uncommitted"), "{diff}");

    assert_eq!(
        shim.ask("revert_task", id(&result)).ok(),
        json!({ "not_found": ["src/a"], "complete": false })
    );
    assert_eq!(shim.verdict(id(&result)).get("reverted"), None);
    world.sh("git stash pop -q; echo later >> src/a");
    assert_eq!(shim.ask("revert_task", id(&result)).ok()["complete"], true);
    assert_eq!(world.read("src/a"), format!("{LINES}uncommitted\nlater\n"));
}

#[test]
fn a_second_revert_leaves_the_same_edit_by_a_later_task() {
    let world = committed_project();
    let mut shim = world.shim();
    let mut edit =
        || play(&world, &mut shim, world.task(&["src"], json!({})), vec![replaces("src/a", "one", "ONE")]);
    let first = edit();
    world.cli_ok(&["revert"]);
    edit();
    assert_eq!(shim.ask("revert_task", id(&first)).ok(), json!({ "complete": true }));
    assert_eq!(world.read("src/a"), "ONE\ntwo\nthree\n");
}

#[test]
fn a_servers_database_is_left_alone() {
    for ignored in ["*.db*\n", ""] {
        let world = committed_project();
        world.write(".gitignore", ignored);
        let mut server = world.command("sqlite3");
        let mut server =
            server.arg("src/dev.db").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut input, mut output) =
            (server.stdin.take().unwrap(), BufReader::new(server.stdout.take().unwrap()));
        let mut ask = |sql: &str| {
            writeln!(input, "{sql}").unwrap();
            let mut line = String::new();
            output.read_line(&mut line).unwrap();
            line
        };
        const INSERT: &str = "insert into t values (randomblob(9000)); select count(*) from t;";
        ask("pragma journal_mode = wal; pragma synchronous = off; create table t (x);");

        let gate = Gate::new();
        let waits = "echo new >> src/a; until [ -e ../signals/written ]; do sleep 0.02; done";
        world.model.set_script(vec![Step::shell(waits), Step::say("Done.").after(&gate)]);
        let mut shim = world.shim();
        let task = shim.submit(world.task(&["src"], json!({})));
        eventually("the command began", || world.read("src/a") != LINES);
        ask(INSERT);
        world.write("../signals/written", "");
        assert!(world.model.wait_for_requests(2));
        ask(INSERT);
        gate.open();
        assert_status(&shim.verdict(&task), "ready_for_review");
        ask(INSERT);

        let undone = shim.ask("revert_task", &task).ok();
        assert_eq!((&undone["restored"], &undone["complete"]), (&json!(["src/a"]), &json!(true)));
        let named = shim.call("revert_task", json!({ "task_id": task, "paths": ["src/dev.db-wal"] })).ok();
        assert_eq!(named.get("restored"), None);
        assert_eq!(ask(INSERT), "4\n");
        drop(input);
        server.wait().unwrap();
        assert_eq!(
            world.sh("sqlite3 src/dev.db 'pragma integrity_check; select count(*) from t'"),
            "ok\n4\n"
        );
    }
}

#[test]
fn what_the_check_alone_writes_is_neither_work_nor_out_of_scope() {
    let world = committed_project();
    world.configure("baseline_seconds = 0");
    let check =
        "echo formatted >> src/a; mkdir -p src/snapshots; date | tee -a src/snapshots/a.snap junit.xml";
    let task = || world.task(&["src"], json!({ "test_command": ["sh", "-ec", check] }));
    let mut shim = world.shim();
    let idle = play(&world, &mut shim, task(), vec![]);
    assert_eq!((&idle["reasons"], changed(&idle)), (&json!(["no_changes"]), vec![]));
    assert_eq!(idle["changed_by_check"], json!(["junit.xml", "src/a", "src/snapshots/a.snap"]));
    assert_eq!(shim.ask("revert_task", id(&idle)).ok().get("restored"), None);
    shim.call("revert_task", json!({ "task_id": id(&idle), "paths": idle["changed_by_check"] })).ok();
    assert_eq!(world.sh("git status --porcelain; ls src"), "a\nb\n");

    // What it does to the subagent's own file goes with that change.
    let good = play(&world, &mut shim, task(), vec![replaces("src/a", "one", "ONE")]);
    assert_status(&good, "ready_for_review");
    assert_eq!(good["changed_by_check"], json!(["junit.xml", "src/snapshots/a.snap"]));
    assert_has(&world.cli_ok(&["diff"]), "+formatted\n");
    shim.ask("revert_task", id(&good)).ok();
    assert_eq!(world.read("src/a"), LINES);
}

#[test]
fn a_reply_that_is_cut_short_runs_nothing() {
    let world = committed_project();
    let before = world.snapshot();
    let turns = vec![Subagent(Step::shell("echo half > src/a").cut())];
    play(&world, &mut world.shim(), world.task(&["src"], json!({})), turns);
    assert_eq!(files::differences(&before, &world.snapshot()), [""; 0]);
}

/// Codex takes an empty `.git` for its own placeholder, and removes it when its command ends.
#[cfg(target_os = "linux")]
#[test]
fn another_codex_in_a_project_without_git_cannot_unlock_its_name() {
    let wait_for = |name: &str| format!("until [ -e ../signals/{name} ]; do sleep 0.02; done");
    for planner_is_first in [true, false] {
        let attempt = format!(
            "touch src/began; {}; mkdir -p .git; echo x > .git/config; echo tried",
            wait_for("ended")
        );
        let world = World::new(runs(&attempt));
        world.write("src/a", LINES);
        let start_planner = || {
            let mut codex = world.command("codex");
            codex.args(["-c", "sandbox_mode=\"workspace-write\"", "sandbox", "--", "sh", "-c"]);
            let planner = codex.arg(format!("touch src/planner; {}", wait_for("stop"))).spawn().unwrap();
            eventually("the planner's command began", || world.has("src/planner"));
            planner
        };
        let early = planner_is_first.then(start_planner);
        let mut shim = world.shim();
        let task = shim.submit(world.task(&["src"], json!({})));
        eventually("the subagent's command began", || world.has("src/began"));
        let mut planner = early.unwrap_or_else(start_planner);
        world.write("../signals/stop", "");
        planner.wait().unwrap();
        world.write("../signals/ended", "");

        shim.verdict(&task);
        assert_has(&world.last_output(), "Read-only file system");
        assert_eq!(world.sh("find . -type f ! -path './src/*'"), "");
    }
}

#[test]
fn of_locked_files_only_those_that_changed_are_listed_though_the_start_took_only_their_names() {
    let world = World::new(runs("true"));
    world.sh("mkdir -p src lib/deep; cd lib/deep; for name in a b c d e f; do echo old > $name; done");
    let mut shim = world.shim();
    // The first task fills the cache, which the second must neither trust nor lose.
    shim.delegate(world.task(&["."], json!({})));
    world.sh("echo earlier > lib/deep/f");
    let mine = "cd lib/deep; cp -p b ../../../b; echo new > b; touch -r ../../../b b; rm c; echo new > g";
    let result = play(
        &world,
        &mut shim,
        world.task(&["src"], json!({})),
        vec![Person(mine), shell("echo new > src/a")],
    );
    assert_eq!(result["changed_by_others"], json!(["lib/deep/b", "lib/deep/c", "lib/deep/g"]));

    let result = play(&world, &mut shim, world.task(&["lib"], json!({})), vec![shell("rm lib/deep/*")]);
    assert_eq!(shim.ask("revert_task", id(&result)).ok()["complete"], true);
    assert_eq!(world.sh("cat lib/deep/*"), "old\nnew\nold\nold\nearlier\nnew\n");
}
