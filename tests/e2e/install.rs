//! `setup`, `doctor`, the service and `uninstall`, against fake service managers that really start the daemon.

use std::fs;

use harness::processes::{crash, is_alive};
use harness::{World, eventually, files, said};
use scripted::Gate;
use serde_json::json;

use crate::cli::Terminal;
use crate::survival::held_task;
use crate::{assert_has, assert_status, runs};

/// Wraps each fake manager, and then makes the daemon match what the fake believes.
fn with_service_managers(world: &World) {
    let (home, bin, config) = (&world.home, &world.bin, &world.config);
    for manager in ["launchctl", "systemctl"] {
        let fake = fs::read(format!("{}/launchd/tests/fakes/{manager}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        files::write_program(home.join(manager), fake);
        let wrapper = format!(
            r#"#!/bin/sh
            cd {home:?}; ./{manager} "$@"; status=$?
            alive() {{ ps -o stat= -p "$(cat pid)" | grep -qv Z; }} 2>/dev/null
            if [ ! -e running ]; then
                alive && kill "$(cat pid)"
            elif ! alive; then
                env -i HOME="$HOME" PATH=/usr/bin:/bin DEEPSEEK_SUBAGENT_CONFIG_DIR={config:?} \
                    perl -e 'use POSIX; setsid; exec @ARGV' {bin:?}/deepseek-subagent daemon --service >/dev/null 2>&1 &
                echo $! > pid
            fi
            exit $status"#
        );
        files::write_program(bin.join(manager), wrapper);
    }
}

#[test]
fn the_service_takes_over_stays_stopped_and_never_loses_the_task() {
    for manager in ["--launchd", "--systemd"] {
        let (world, gate) = (World::new(runs("true")), Gate::new());
        with_service_managers(&world);
        let (mut shim, task) = held_task(&world, &gate);
        let (wait, started_by_shim) =
            (shim.begin_call("get_task_result", json!({ "task_id": task })), world.daemon_pid());
        let is_service = || world.shim().call("status", json!({})).ok()["daemon"]["service"] == true;

        world.cli_ok(&["service", "install", manager]);
        assert!(is_service() && !is_alive(started_by_shim));
        crash(world.daemon_pid());
        assert!(is_service(), "a loaded service is restarted through its manager");

        assert_has(&world.cli_ok(&["service", "stop", manager]), &format!("cancel {}", &task[..8]));
        assert_has(&world.shim().call("status", json!({})).refused("daemon_unavailable"), "service start");
        assert_eq!(world.cli_json(&["service", "status", manager])["service"], "stopped");
        world.cli_ok(&["service", "start", manager]);
        gate.open();
        assert_status(&shim.finish_call(wait).ok(), "ready_for_review");

        world.sh("rm a.txt");
        let (_, task) = held_task(&world, &Gate::new());
        world.cli_ok(&["service", "stop", manager]);
        assert_status(&world.cli_json(&["cancel"]), "cancelled");
        world.cli_ok(&["service", "uninstall", manager]);
        assert_status(&shim.verdict(&task), "cancelled");
        assert!(!is_service());
    }
}

#[test]
fn another_config_directory_starts_its_own_daemon() {
    let mut world = World::new(runs("true"));
    with_service_managers(&world);
    world.cli_ok(&["service", "install"]);
    world.cli_ok(&["service", "stop"]);
    world.move_config(world.root.join("other"));
    assert_eq!(world.shim().call("status", json!({})).ok()["daemon"].get("service"), None);
}

#[test]
fn setup_is_repeatable_and_uninstall_reverses_it() {
    let world = World::new(runs("true"));
    with_service_managers(&world);
    fs::remove_file(world.config.join(".env")).unwrap();
    // Housekeeping would write to the log at a moment of its own choosing.
    world.configure("retention_days = 0");
    let (codex_config, mine) = (world.home.join(".codex/config.toml"), "# mine\nmodel = \"x\" # keep\n");
    files::write(&codex_config, mine);
    files::write(world.config.join("tasks/another-tool.json"), "{}");

    let first = world.cli_ok(&["setup"]);
    ["credentials set", "1 thing left to do", "revert restores", "installed and running"]
        .iter()
        .for_each(|part| assert_has(&first, part));
    let terminal = Terminal::run(&world, "deepseek-subagent setup");
    terminal.type_key();
    assert_has(&terminal.showing("exit=0"), "Ready.");

    let (before, daemon) = (files::snapshot(&world.home), world.daemon_pid());
    assert_eq!(world.cli_json(&["setup"])["ok"], true);
    assert_eq!(
        (files::differences(&before, &files::snapshot(&world.home)), world.daemon_pid()),
        (vec!["calls".to_owned()], daemon)
    );
    assert!(fs::read_to_string(&codex_config).unwrap().starts_with(mine));
    let seen_by_codex: serde_json::Value =
        serde_json::from_str(&world.sh("codex mcp get deepseek_subagent --json")).unwrap();
    assert_eq!(
        (
            &seen_by_codex["tool_timeout_sec"],
            &seen_by_codex["transport"]["env"]["DEEPSEEK_SUBAGENT_MAX_WAIT"]
        ),
        (&json!(3700.0), &json!("3600"))
    );
    assert!(seen_by_codex["transport"]["env_vars"].as_array().unwrap().contains(&json!("HTTPS_PROXY")));

    assert!(world.model.requests().is_empty(), "the self-check has a model of its own");
    assert_has(&world.cli_ok(&["doctor", "--online"]), "the key is valid; balance");

    let (shim, task) = held_task(&world, &Gate::new());
    drop(shim);
    assert_has(&world.cli_ok(&["uninstall"]), "1 running task cancelled");
    eventually("the runner and the daemon exited", || world.runner_pid(&task).is_none() && !is_alive(daemon));
    assert_eq!(fs::read_to_string(&codex_config).unwrap(), mine);
    assert_eq!(world.cli_json(&["service", "status"])["service"], "not_installed");
    assert_status(&world.cli_json(&["show", &task]), "cancelled");

    world.cli_ok(&["uninstall", "--purge"]);
    assert_eq!(world.sh(&format!("ls -A '{}'", world.config.display())), "tasks\n");
}

#[test]
fn setup_offers_to_install_a_missing_codex() {
    let mut world = World::new(runs("true"));
    let (codex, real) = (world.bin.join("codex-from-npm"), fs::read_link(world.bin.join("codex")).unwrap());
    world.set_var("DEEPSEEK_SUBAGENT_CODEX_PATH", codex.to_str().unwrap());
    files::write_program(
        world.bin.join("npm"),
        format!("#!/bin/sh\n[ \"$*\" = 'install -g @openai/codex@latest' ] && ln -s {real:?} {codex:?}"),
    );
    assert_eq!(world.cli(&["setup"]).status.code(), Some(1));

    let terminal = Terminal::run(&world, "deepseek-subagent setup");
    terminal.showing("[y/N]");
    terminal.press(&["y", "Enter"]);
    assert_has(&terminal.showing("exit=0"), "Ready.");
}

#[test]
fn doctor_names_each_fix() {
    let world = World::new(runs("true"));
    world.configure("stall_seconds = 0");
    world.sh("echo sk-wrong | deepseek-subagent credentials set");
    let output = world.cli(&["doctor"]);
    assert_eq!(output.status.code(), Some(1));
    ["line 2 (`stall_seconds`)", "deepseek-subagent setup", "its locks hold", "2 things left"]
        .iter()
        .for_each(|part| assert_has(&said(&output), part));

    world.configure("");
    assert_has(&said(&world.cli(&["doctor", "--online"])), "answered 401");

    // A Codex that runs the subagent's commands outside the sandbox fails the self-check.
    world.configure("sandbox_per_command = true");
    world.fake_codex_exec(&format!(
        "shift; exec {:?} exec -s danger-full-access \"$@\"",
        harness::tools::codex(harness::tools::PINNED_CODEX)
    ));
    let findings = said(&world.cli(&["doctor"]));
    ["Not so here: a write outside", "Not so here: a made-up credential"]
        .iter()
        .for_each(|part| assert_has(&findings, part));
}
