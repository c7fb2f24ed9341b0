//! No crash, stop or upgrade loses a task, and none leaves a process behind.

use std::fs;
use std::process::{Command, Stdio};

use harness::processes::{crash, is_alive, mentioning, signal};
use harness::{Mcp, World, eventually, files};
use nix::sys::signal::Signal;
use scripted::{Gate, Step};
use serde_json::json;

use crate::{assert_failed, assert_has, assert_status, changed, runs};

/// A task that has written `a.txt` and waits at the gate, in the middle of its second request.
pub fn held_task(world: &World, gate: &Gate) -> (Mcp, String) {
    let requests = world.model.requests().len();
    world.model.set_script(vec![
        Step::add_file("a.txt", "a"),
        Step::add_file("b.txt", "b").after(gate),
        Step::say("Done."),
    ]);
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["a.txt", "b.txt"], json!({})));
    assert!(world.model.wait_for_requests(requests + 2));
    (shim, task)
}

fn assert_project_is_free(world: &World, shim: &mut Mcp) {
    world.model.set_script(runs("echo x > next.txt"));
    assert_status(&shim.delegate(world.task(&["next.txt"], json!({}))), "ready_for_review");
}

/// The first process that the runner recorded: Codex itself.
fn codex_pid(world: &World, task: &str) -> i32 {
    let journal = fs::read_to_string(world.run_dir(task).join("journal.jsonl")).unwrap();
    journal.split_once(r#"{"processes":[{"pid":"#).unwrap().1.split(',').next().unwrap().parse().unwrap()
}

#[test]
fn a_wait_rides_through_a_killed_or_stopped_daemon() {
    for stop in [Signal::SIGKILL, Signal::SIGTERM] {
        let (world, gate) = (World::new(runs("true")), Gate::new());
        let (mut shim, task) = held_task(&world, &gate);
        let (wait, first) =
            (shim.begin_call("get_task_result", json!({ "task_id": task })), world.daemon_pid());
        shim.peek(&task);
        signal(first, stop);
        eventually("the waiting shim started the next daemon", || world.daemon_pid() != first);
        shim.call("implement_task", world.task(&["c"], json!({}))).refused("project_busy");
        gate.open();
        let result = shim.finish_call(wait).ok();
        assert_status(&result, "ready_for_review");
        assert_eq!((changed(&result).len(), &result["usage"]["input_tokens"]), (2, &json!(300)));
    }
}

#[test]
fn a_task_that_ended_with_no_daemon_is_adopted_whole() {
    let (world, gate) = (World::new(runs("true")), Gate::new());
    let (mut shim, task) = held_task(&world, &gate);
    crash(world.daemon_pid());
    gate.open();
    eventually("the runner exited", || world.runner_pid(&task).is_none());
    assert_eq!(world.sql("select status from task_history"), "running");
    assert_status(&shim.verdict(&task), "ready_for_review");
    assert_eq!(world.sql("select status, files_changed from task_history"), "ready_for_review|2");
}

#[test]
fn a_killed_codex_or_runner_ends_the_task_with_its_partial_diff() {
    let world = World::new(runs("true"));
    let (mut shim, task) = held_task(&world, &Gate::new());
    crash(codex_pid(&world, &task));
    let result = shim.verdict(&task);
    assert_has(assert_failed(&result, "agent_error"), "SIGKILL");
    assert_eq!(changed(&result), ["added a.txt"]);

    for stop in [Signal::SIGKILL, Signal::SIGTERM] {
        fs::remove_file(world.project.join("a.txt")).unwrap();
        let (_, task) = held_task(&world, &Gate::new());
        signal(world.runner_pid(&task).unwrap(), stop);
        let result = shim.verdict(&task);
        assert_status(&result, "interrupted");
        assert_eq!((changed(&result), result.get("uncertain")), (vec!["added a.txt".to_owned()], None));
        assert_eq!(
            (&result["usage"]["input_tokens"], &result["usage_incomplete"]),
            (&json!(100), &json!(true))
        );
        assert!(!is_alive(codex_pid(&world, &task)));
    }
    assert_project_is_free(&world, &mut shim);
}

#[test]
fn a_killed_runner_does_not_claim_what_the_person_wrote_beside_a_running_command() {
    let world =
        World::new(vec![Step::shell_with("sleep 600", json!({ "yield_time_ms": 250 })), Step::hang()]);
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["mine"], json!({})));
    assert!(world.model.wait_for_requests(2));
    world.write("mine", "my work\n");
    signal(world.runner_pid(&task).unwrap(), Signal::SIGKILL);
    assert_eq!(shim.verdict(&task)["uncertain"], json!(["mine"]));
    shim.ask("revert_task", &task).ok();
    assert!(world.has("mine"));
}

#[test]
fn after_a_reboot_later_edits_are_uncertain_and_reused_pids_are_spared() {
    let world = World::new(runs("true"));
    let (mut shim, task) = held_task(&world, &Gate::new());
    let (codex, runner) = (codex_pid(&world, &task), world.runner_pid(&task).unwrap());
    [world.daemon_pid(), runner, codex].into_iter().for_each(crash);
    let mut stranger = Command::new("sleep").arg("600").spawn().unwrap();
    let journal = world.run_dir(&task).join("journal.jsonl");
    let reused = [("pid", codex), ("runner", runner)].iter().fold(
        fs::read_to_string(&journal).unwrap(),
        |text, (name, pid)| {
            text.replace(&format!("\"{name}\":{pid},"), &format!("\"{name}\":{},", stranger.id()))
        },
    );
    fs::write(journal, reused.replace(r#""boot_id":""#, r#""boot_id":"earlier-"#) + r#"{"at":"2027-"#)
        .unwrap();
    world.write("b.txt", "the user's own\n");

    // Starting the daemon settles the status, and leaves the project alone.
    let before = world.snapshot();
    assert_eq!(shim.call("status", json!({})).ok()["recent_tasks"][0]["status"], "interrupted");
    assert_eq!(world.sql("select files_changed is null from task_history"), "1");
    assert!(files::differences(&before, &world.snapshot()).is_empty());

    let result = shim.verdict(&task);
    assert_status(&result, "interrupted");
    assert_eq!(
        (changed(&result).len(), &result["uncertain"], result.get("notes")),
        (2, &json!(["b.txt"]), None)
    );
    assert_eq!(
        shim.ask("revert_task", &task).ok(),
        json!({ "restored": ["a.txt"], "removed": ["a.txt"], "skipped": ["b.txt"], "complete": false })
    );
    assert!(stranger.try_wait().unwrap().is_none());
    stranger.kill().unwrap();
    stranger.wait().unwrap();
    assert_project_is_free(&world, &mut shim);
}

#[test]
fn a_late_death_is_captured_before_the_next_task_in_its_project() {
    let world = World::new(runs("true"));
    let (mut shim, task) = held_task(&world, &Gate::new());
    [world.daemon_pid(), world.runner_pid(&task).unwrap()].into_iter().for_each(crash);
    assert_project_is_free(&world, &mut shim);
    assert_eq!(changed(&shim.verdict(&task)), ["added a.txt"]);
    assert!(!is_alive(codex_pid(&world, &task)));
}

/// With no PID namespace, as on macOS: one helper ignores signals, one is orphaned in a session of
/// its own, and one has shed its environment too but was seen while it still had a parent.
#[test]
fn helpers_that_leak_past_codex_are_ended() {
    const LEAKS: &str = r#"loop='while :; do echo x >> "$0"; sleep 0.02; done'
        detach='use POSIX; setsid; exec @ARGV'
        sh -c "trap '' TERM INT HUP; $loop" "$PWD/out/stubborn" &
        (perl -e "$detach" sh -c "$loop" "$PWD/out/orphan" &)
        env -i PATH=/usr/bin:/bin perl -e "$detach" sh -c "$loop" "$PWD/out/bare" &
        until [ -e ../finish ]; do sleep 0.02; done
        echo '{"type":"turn.completed"}'"#;
    for ending in ["cancelled", "interrupted", "ready_for_review"] {
        let world = World::new(runs("true"));
        world.fake_codex_exec(LEAKS);
        world.write("out/.keep", "");
        let mut shim = world.shim();
        let task = shim.submit(world.task(&["out"], json!({})));
        eventually("the helpers wrote", || {
            ["stubborn", "orphan", "bare"].iter().all(|name| world.has(&format!("out/{name}")))
        });
        let beats = || {
            fs::read_to_string(world.run_dir(&task).join("journal.jsonl"))
                .unwrap()
                .matches("heartbeat")
                .count()
        };
        let seen = beats();
        eventually("the runner looked again", || beats() > seen);
        match ending {
            "cancelled" => drop(shim.ask("cancel_task", &task)),
            "interrupted" => crash(world.runner_pid(&task).unwrap()),
            _ => world.write("../finish", ""),
        }
        assert_status(&shim.verdict(&task), ending);
        assert_eq!(mentioning(&format!("{}/out/", world.project.display())), [0; 0]);
        assert_eq!(shim.verdict(&task).get("workspace_changed_since_capture"), None);
    }
}

/// Copies of both programs that call themselves release 9.9.9.
fn install_later_release(dir: &std::path::Path) {
    let script = r#"mkdir -p "$2" && perl -0777 -pe 's/\Q$ENV{FROM}\E/9.9.9/g' "$1" > "$2/new" && chmod 755 "$2/new" && mv -f "$2/new" "$2/${1##*/}""#;
    for program in ["deepseek-subagent", "deepseek-subagent-mcp"] {
        let mut patch = Command::new("sh");
        harness::succeed(
            patch
                .args(["-c", script, "sh"])
                .arg(harness::tools::built(program))
                .arg(dir)
                .env("FROM", env!("CARGO_PKG_VERSION")),
        );
        if cfg!(target_os = "macos") {
            harness::succeed(
                Command::new("codesign").args(["--force", "--sign", "-"]).arg(dir.join(program)),
            );
        }
    }
}

#[test]
fn a_later_release_takes_over_in_the_middle_of_a_task() {
    for directory in ["bin", "elsewhere"] {
        let (world, gate) = (World::new(runs("true")), Gate::new());
        let (mut old_shim, task) = held_task(&world, &gate);
        let (wait, pid) =
            (old_shim.begin_call("get_task_result", json!({ "task_id": task })), world.daemon_pid());
        install_later_release(&world.root.join(directory));
        let mut new_shim =
            Mcp::spawn(&mut world.command(world.root.join(directory).join("deepseek-subagent-mcp")));
        new_shim.initialize("test");
        for shim in [&mut new_shim, &mut old_shim] {
            assert_eq!(
                shim.call("status", json!({})).ok()["daemon"],
                json!({ "pid": pid, "version": "9.9.9" })
            );
        }
        gate.open();
        assert_status(&old_shim.finish_call(wait).ok(), "ready_for_review");
        assert_project_is_free(&world, &mut old_shim);
    }
}

#[test]
fn a_newer_or_damaged_database_is_left_alone_and_never_stops_a_cancel() {
    type Damage = fn(&World);
    let newer: Damage = |world| {
        drop(world.sql("insert into _sqlx_migrations (version, description, success, checksum, execution_time) values (99, '', 1, '', 0)"))
    };
    let garbage: Damage =
        |world| fs::write(world.config.join("state.db"), "not a database ".repeat(500)).unwrap();
    let truncated: Damage = |world| fs::write(world.config.join("state.db"), "").unwrap();
    for (damage, cause) in
        [(newer, "format 99, from a release newer"), (garbage, "not a database"), (truncated, "empty")]
    {
        let world = World::new(runs("true"));
        let (mut shim, task) = held_task(&world, &Gate::new());
        crash(world.daemon_pid());
        world.sql("pragma wal_checkpoint(truncate)");
        damage(&world);
        world.sh(&format!("cp '{}/state.db' ../damaged", world.config.display()));

        assert_has(
            &shim.call("implement_task", world.task(&["c"], json!({}))).refused("database_unavailable"),
            cause,
        );
        let result = shim.ask("cancel_task", &task).ok();
        assert_eq!((&result["status"], changed(&result).len()), (&json!("cancelled"), 1));
        world.sh(&format!("cmp '{}/state.db' ../damaged", world.config.display()));
    }
}

#[test]
fn a_locked_database_delays_only_the_commit() {
    use std::io::{BufRead, BufReader, Write};
    let world = World::new(runs("true"));
    let (mut shim, task) = held_task(&world, &Gate::new());
    let mut sqlite = world
        .command("sqlite3")
        .arg(world.config.join("state.db"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    sqlite.stdin.as_mut().unwrap().write_all(b"begin exclusive; select 1;\n").unwrap();
    BufReader::new(sqlite.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();

    assert_status(&shim.ask("cancel_task", &task).ok(), "cancelled");
    assert_has(
        &shim.call("implement_task", world.task(&["c"], json!({}))).refused("database_unavailable"),
        "locked",
    );
    sqlite.wait().unwrap();
    eventually("the result was committed", || world.sql("select status from task_history") == "cancelled");
    assert_project_is_free(&world, &mut shim);
}

#[test]
fn a_daemon_that_lost_its_socket_is_replaced() {
    let world = World::new(runs("true"));
    let first = world.shim().call("status", json!({})).ok()["daemon"]["pid"].clone();
    fs::remove_file(world.config.join("daemon.sock")).unwrap();
    assert_ne!(world.shim().call("status", json!({})).ok()["daemon"]["pid"], first);
}

#[test]
fn each_caller_brings_its_own_path() {
    let mut world = World::new(runs("true"));
    let path = world.env["PATH"].clone();
    for name in ["first", "second"] {
        files::write_program(world.root.join(name).join("my-tool"), format!("#!/bin/sh\necho {name}"));
        world.set_var("PATH", &format!("{}:{path}", world.root.join(name).display()));
        world.model.set_script(runs("my-tool > a.txt"));
        let result = world.shim().delegate(world.task(&["a.txt"], json!({ "test_command": ["my-tool"] })));
        assert_eq!(
            (world.read("a.txt"), &result["verification"]["output_tail"]),
            (format!("{name}\n"), &json!(name))
        );
    }
    let daemon = harness::succeed(Command::new("ps").args(["eww", "-p", &world.daemon_pid().to_string()]));
    assert!(!daemon.contains("first") && !daemon.contains("MAX_WAIT"), "{daemon}");
}

#[test]
fn a_codex_swapped_under_the_daemon_is_named_when_it_fails() {
    let world = World::new(runs("true"));
    world.fake_codex_exec(r#"echo x > a.txt; printf '%s\n' '{"type":"new.kind","item":7}' 'noise' '{"type":"item.completed","item":{"type":"novel"}}' '{"type":"turn.completed"}'"#);
    let mut shim = world.shim();
    assert_status(&shim.delegate(world.task(&["a.txt"], json!({}))), "ready_for_review");

    let real = harness::tools::codex(harness::tools::PINNED_CODEX);
    let rejecting = format!(
        "#!/bin/sh\ncase $1 in\n--version) echo codex-cli 0.300.0;;\nexec) echo \"error: unexpected argument '$4' found\" >&2; exit 2;;\n*) exec {real:?} \"$@\";;\nesac"
    );
    files::write_program(world.bin.join("codex"), rejecting);
    let result = shim.delegate(world.task(&["a.txt"], json!({})));
    ["0.300.0", "--ignore-rules"]
        .iter()
        .for_each(|part| assert_has(assert_failed(&result, "agent_error"), part));
}

#[test]
fn a_task_outlives_a_database_that_is_moved_aside() {
    let world = World::new(runs("true"));
    let (mut shim, task) = held_task(&world, &Gate::new());
    crash(world.daemon_pid());
    world.sh(&format!("mv '{}'/state.db* ..", world.config.display()));
    shim.call("implement_task", world.task(&["c"], json!({}))).refused("project_busy");
    assert_status(&world.cli_json(&["cancel", &task[..8]]), "cancelled");
    assert_project_is_free(&world, &mut shim);
}

#[test]
fn cancelling_a_frozen_runner_kills_it() {
    let world = World::new(runs("true"));
    let (mut shim, task) = held_task(&world, &Gate::new());
    signal(world.runner_pid(&task).unwrap(), Signal::SIGSTOP);
    shim.ask("cancel_task", &task).ok();
    let result = shim.verdict(&task);
    assert_eq!((&result["status"], changed(&result).len()), (&json!("interrupted"), 1));
}

#[test]
fn the_daemon_keeps_neither_its_starters_descriptors_nor_its_umask() {
    let world = World::new(runs("echo x > a.txt"));
    world.sh("umask 077; deepseek-subagent list 7>> ../outside");
    world.sh("umask 002; deepseek-subagent run work --allow a.txt -- sh -c '(echo x >&7); true'");
    assert_eq!(world.read("../outside"), "");
    assert!(world.sh("ls -l a.txt").starts_with("-rw-rw-r--"));
}
