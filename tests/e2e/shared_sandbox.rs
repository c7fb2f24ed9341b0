//! One sandbox for a whole turn: what it makes possible, its renewal, and that it fails closed.

use harness::tools::{OLDEST_CODEX, PINNED_CODEX};
use harness::{Mcp, Setup, World, files, said};
use scripted::{Gate, Model, Step};
use serde_json::json;

use crate::first_day::{assert_passes_for_both, run_by_both};
use crate::{assert_failed, assert_has, assert_kept_secret, assert_status, changed, id, runs, world_on};

const BOTH: [Setup; 2] = [
    Setup { user: harness::User::Current, ..Setup::ORDINARY },
    Setup { codex: OLDEST_CODEX, ..Setup::ORDINARY },
];

const SERVER: &str = "/usr/bin/python3 -m http.server 8000 --bind 127.0.0.1 >/dev/null 2>&1 &";
const FETCH: &str =
    "curl -sf --retry 50 --retry-delay 0 --retry-max-time 60 --retry-connrefused 127.0.0.1:8000/src/a";

/// The subagent runs `first`; the person's script runs while the model thinks; then come the other steps.
pub fn with_a_pause(world: &World, first: &str, person: &str, mut rest: Vec<Step>) -> serde_json::Value {
    let gate = Gate::new();
    rest[0] = rest[0].clone().after(&gate);
    world.model.set_script([vec![Step::shell(first)], rest, vec![Step::say("Done.")]].concat());
    let (mut shim, before) = (world.shim(), world.model.requests().len());
    let task = shim.submit(world.task(&["src"], json!({})));
    assert!(world.model.wait_for_requests(before + 2));
    world.sh(person);
    gate.open();
    shim.verdict(&task)
}

#[test]
fn a_server_answers_the_next_command_and_ends_with_the_turn() {
    for setup in BOTH {
        let world = world_on(setup, runs("true"));
        world.write("src/a", "served");
        with_a_pause(
            &world,
            &format!("{SERVER} sleep 86407 >/dev/null 2>&1 &"),
            "echo x > src/b; echo x >> src/a",
            vec![Step::shell(FETCH)],
        );
        assert_has(&world.last_output(), "servedx");
        assert_eq!(harness::processes::mentioning("sleep 86407"), [0; 0]);
    }
}

#[test]
fn tmp_shared_memory_and_unix_sockets_are_the_sandboxs_own() {
    for setup in BOTH {
        let world = world_on(setup, runs("true"));
        let name = format!("{}-scratch", world.root.display());
        world.write(
            "many.py",
            "import multiprocessing as m\nassert m.Pool(1).map(abs, m.Manager().list([-1])) == [1]",
        );
        assert_passes_for_both(
            &world,
            &format!("echo x > {name} && /usr/bin/python3 many.py && ! touch many.py"),
        );
        assert!(!std::path::Path::new(&name).exists());
    }
}

#[test]
fn a_socket_of_the_host_in_the_project_is_out_of_reach_and_is_named() {
    let world = World::new(runs("true"));
    let connect = "/usr/bin/python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"dev.sock\")'";
    let bind = "/usr/bin/python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind(\"dev.sock\")'";
    world.sh(bind);
    let (seen, result) = run_by_both(&world, connect);
    assert_has(&seen, "not permitted");
    assert_has(result["verification"]["fix"].as_str().unwrap(), "dev.sock is in the sandbox's sight");

    // One that appears during the turn.
    world.sh("rm dev.sock");
    let gate = Gate::new();
    world.model.set_script(vec![Step::shell(connect).after(&gate), Step::say("Done.")]);
    let (mut shim, before) = (world.shim(), world.model.requests().len());
    let task = shim.submit(world.task(&["a"], json!({})));
    assert!(world.model.wait_for_requests(before + 1));
    let _server = std::os::unix::net::UnixListener::bind(world.project.join("dev.sock")).unwrap();
    gate.open();
    shim.verdict(&task);
    assert_has(&world.last_output(), "not permitted");
}

#[test]
fn files_that_the_person_replaces_or_adds_are_protected_again_and_a_command_lives_on() {
    for setup in BOTH {
        let world = world_on(setup, runs("true"));
        for file in ["locked.txt", ".env", "docs/a.md", "src/a"] {
            world.write(file, "old\n");
        }
        let waiter = "(until [ -e $TMPDIR/go ]; do sleep 0.01; done; touch $TMPDIR/alive) >/dev/null 2>&1 &";
        let person = "echo mine > new; mv new locked.txt; echo '# a private note' > new; mv new .env; cp .env docs/.env.local";
        let attempts = "echo x > locked.txt; cat .env docs/.env.local; touch $TMPDIR/go; until [ -e $TMPDIR/alive ]; do sleep 0.01; done; echo lived";
        let result = with_a_pause(
            &world,
            waiter,
            person,
            vec![Step::add_file("locked.txt", "x"), Step::shell(attempts)],
        );
        assert_eq!(world.read("locked.txt"), "mine\n");
        assert_has(&world.last_output(), "lived");
        assert_eq!(world.last_output().matches("Permission denied").count(), 2, "{}", world.last_output());
        assert_kept_secret(&world, &result, &["a private note"]);
    }
}

#[test]
fn the_person_finds_no_placeholder_and_codexs_names_stay_protected() {
    for setup in BOTH {
        let world = world_on(setup, runs("true"));
        for file in ["docs/a.md", "node_modules/m/index.js", "src/a"] {
            world.write(file, "old\n");
        }
        let person = "[ \"$(ls -A | xargs)\" = 'docs node_modules src' ]; rm -r docs node_modules; mkdir .agents; touch .agents/a";
        let attempts =
            "echo x > src/a; for dir in .git .codex .agents; do mkdir -p $dir; echo x > $dir/config; done";
        let steps =
            vec![Step::shell(attempts), Step::add_file(".codex/config.toml", "x"), Step::shell(attempts)];
        assert_eq!(changed(&with_a_pause(&world, "true", person, steps)), ["modified src/a"]);
        assert_eq!(world.last_output().matches("Read-only").count(), 3);
        assert_eq!(world.sh("find . -mindepth 1 | sort | xargs"), "./.agents ./.agents/a ./src ./src/a\n");
    }
}

#[test]
fn three_hundred_hidden_files_need_no_more_than_256_descriptors() {
    for (setup, scope) in BOTH.into_iter().zip(["packages", "packages/0"]) {
        let attempts = "cat packages/*/.env; mv packages/99 packages/moved; echo x > packages/0/a";
        let world = world_on(setup, runs(attempts));
        (0..300).for_each(|number| world.write(&format!("packages/{number}/.env"), "# a private note"));
        let mut shim =
            Mcp::spawn(world.command("sh").args(["-c", "ulimit -n 256; exec deepseek-subagent-mcp"]));
        shim.initialize("test");
        let check =
            json!({ "test_command": ["sh", "-c", "grep note packages/99/.env && ! touch packages/99/.env"] });
        assert_status(&shim.delegate(world.task(&[scope], check)), "ready_for_review");
        assert_eq!(world.last_output().matches("Permission denied").count(), 300);
    }
}

#[test]
fn a_command_can_ask_for_another_shell() {
    let call = Step::shell_with("cat > a <<X\n'${ZSH_VERSION:+zsh}'\nX", json!({ "shell": "zsh" }));
    let world = World::new(vec![call, Step::say("Done.")]);
    assert_status(&world.shim().delegate(world.task(&["a"], json!({}))), "ready_for_review");
    assert_eq!(world.read("a"), "'zsh'\n");
}

#[test]
fn a_conversation_keeps_its_limits_when_the_mode_changes() {
    let mut world = World::new(runs("echo x >> a; echo x > locked.txt; [ -w /dev/shm ] && echo shared"));
    world.write("locked.txt", "old\n");
    let mut shim = world.shim();
    let mut task = shim.delegate(world.task(&["a"], json!({})));
    for (is_per_command, mode) in [(true, "one sandbox a command"), (false, "one sandbox a turn")] {
        world.setup.sandbox_per_command = is_per_command;
        world.configure("");
        world.model.set_script(runs("echo x >> a; echo x > locked.txt; [ -w /dev/shm ] && echo shared"));
        let next = shim.call("continue_task", world.feedback(id(&task), "Again.")).ok();
        task = shim.verdict(id(&next));
        assert_eq!((&task["status"], task.get("notes")), (&json!("ready_for_review"), None));
        assert_eq!(
            (world.read("locked.txt").as_str(), world.last_output().contains("shared")),
            ("old\n", !is_per_command)
        );
        assert_has(&said(&world.cli(&["doctor"])), mode);
    }
}

/// Once `../signals/broken` exists, Codex's place is taken by `script`, with the real one as `$real`.
fn codex_that_breaks(world: &World, script: &str) {
    let (real, signal) = (harness::tools::codex(PINNED_CODEX), world.root.join("signals/broken"));
    let wrapper = format!(
        "#!/bin/sh\nreal={real:?}\nif [ -e {signal:?} ]; then\n{script}\nfi\nexec \"$real\" \"$@\"\n"
    );
    files::write_program(world.bin.join("codex"), wrapper);
}

const SABOTAGE: [&str; 4] = [
    r#"[ $1 != exec ] || rm "$CODEX_HOME/environments.toml""#,
    r#"[ $1 != exec ] || echo '[[' > "$CODEX_HOME/environments.toml""#,
    // A Codex that knows neither setting.
    r#"[ $1 != exec ] || { rm "$CODEX_HOME/environments.toml"; unset CODEX_EXEC_SERVER_URL; }"#,
    r#"case "$*" in *exec-server*) echo 'the launcher is broken' >&2; exit 1 ;; esac"#,
];

#[test]
fn whatever_breaks_after_the_probe_ends_the_turn_before_any_spend() {
    for script in SABOTAGE {
        let world = World::new(runs("echo x > a"));
        codex_that_breaks(&world, script);
        let mut shim = world.shim();
        assert_status(&shim.delegate(world.task(&["a"], json!({}))), "ready_for_review");
        world.write("../signals/broken", "");
        world.model.set_script(runs("echo x > ../outside"));
        let result = shim.delegate(world.task(&["a"], json!({})));
        assert_status(&result, "failed");
        assert_eq!(
            (world.model.requests().len(), world.has("../outside")),
            (2, false),
            "{script}: {result:#}"
        );
    }
}

#[test]
fn whatever_is_broken_at_the_probe_gives_each_command_its_own_sandbox() {
    for script in SABOTAGE {
        let world = World::new(runs("echo x > a; echo x > locked.txt"));
        world.write("locked.txt", "old\n");
        world.write("../signals/broken", "");
        codex_that_breaks(
            &world,
            &format!("if [ -e \"$CODEX_HOME/environments.toml\" ] || [ $1 = sandbox ]; then {script}; fi"),
        );
        assert_eq!(changed(&world.shim().delegate(world.task(&["a"], json!({})))), ["added a"], "{script}");
        assert_eq!(world.read("locked.txt"), "old\n");
    }
}

#[test]
fn a_server_that_dies_ends_the_turn_with_that_cause() {
    for setup in BOTH {
        let world = world_on(
            setup,
            vec![Step::shell("echo x > a; kill -9 $PPID"), Step::shell("echo x > ../outside")],
        );
        let result = world.shim().delegate(world.task(&["a"], json!({})));
        assert_has(assert_failed(&result, "sandbox_unavailable"), "has died");
        assert_eq!((changed(&result), world.has("../outside")), (vec!["added a".to_owned()], false));
    }
}

#[test]
fn a_job_in_the_background_does_not_make_the_persons_work_the_subagents() {
    let busy = "while :; do echo tick; sleep 0.005; done";
    for (job, list) in [("sleep 86409", "changed_by_others"), (busy, "uncertain")] {
        let world = World::new(runs("true"));
        world.write("src/a", "old\n");
        let person = "echo mine >> src/a; echo mine > src/notes; echo '# a private note' > src/.env.local";
        let steps = vec![Step::shell("cat src/.env.local; echo new > src/b")];
        let result = with_a_pause(&world, &format!("({job}) >/dev/null 2>&1 &"), person, steps);
        assert_has(&result[list].to_string(), "src/notes");
        assert_kept_secret(&world, &result, &["a private note"]);
        world.shim().ask("revert_task", id(&result)).ok();
        assert_eq!(world.sh("cat src/*"), "old\nmine\nmine\n");
    }
}

#[test]
fn a_renewal_keeps_tmp_and_hides_whatever_has_become_a_credential() {
    for setup in BOTH {
        let world = world_on(setup, runs("true"));
        for file in [".env", "docs/a.md", "dist/a.js", "src/a"] {
            world.write(file, "old\n");
        }
        world.write(".gitignore", "dist\n");
        world.commit_all();
        world.sh("git rm -q --cached .env");
        world.configure(&format!("[projects.{}]\nhidden = [\"docs/customers\"]", json!(world.project)));
        let person =
            "mkdir docs/customers; echo '# a private note' | tee docs/customers/a dist/.env local.conf
            rm .env; ln -s local.conf .env";
        let steps = vec![Step::shell("cat .env local.conf dist/.env docs/customers/a; cat /tmp/kept")];
        let result = with_a_pause(&world, "echo still there > /tmp/kept", person, steps);
        assert_has(&world.last_output(), "still there");
        assert_kept_secret(&world, &result, &["a private note"]);
    }
}

#[test]
fn a_shell_in_a_stale_sandbox_takes_no_more_input() {
    let gate = Gate::new();
    let opened = gate.clone();
    let model = Model::start_with(move |request, number| match number {
        0 => Step::shell_with("sh", json!({ "tty": true, "yield_time_ms": 250 })),
        1 => {
            let output = &request.tool_outputs()[0];
            let session = output.split("session ID ").nth(1).unwrap().split_whitespace().next().unwrap();
            let input =
                json!({ "session_id": session.parse::<u64>().unwrap(), "chars": "echo x > locked.txt\n" });
            Step::call("write_stdin", input).after(&opened)
        }
        _ => Step::say("Done."),
    });
    let world = World::with(Setup::default(), model.unwrap());
    world.write("locked.txt", "old\n");
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["src"], json!({})));
    assert!(world.model.wait_for_requests(2));
    world.sh("echo mine > new; mv new locked.txt");
    gate.open();
    shim.verdict(&task);
    assert_has(&world.last_output(), "Start it again");
    assert_eq!(world.read("locked.txt"), "mine\n");
}

#[test]
fn a_patch_to_a_huge_file_fails_alone_and_says_why() {
    let patch = "*** Begin Patch\n*** Update File: a\n@@\n-head\n+HEAD\n*** End Patch";
    let world = World::new(vec![Step::patch(patch), Step::shell("echo b > b"), Step::say("Done.")]);
    world.sh("echo head > a; truncate -s 102M a");
    let result = world.shim().delegate(world.task(&["a", "b"], json!({})));
    assert_has(&world.model.requests()[2].tool_outputs()[0], "too large for a patch");
    assert_eq!(changed(&result), ["added b"]);
}

#[test]
fn node_can_list_the_sandboxs_interfaces() {
    let world = World::new(runs("true"));
    world.write("a.mjs", "import { networkInterfaces } from 'node:os'; process.exit(networkInterfaces().lo[0].internal ? 0 : 1)");
    assert_passes_for_both(&world, "node a.mjs");
}

#[test]
fn the_last_writes_of_a_job_in_the_background_are_not_put_down_to_others() {
    let world =
        World::new(runs("(while :; do i=$((i+1)); echo x > src/$i; sleep 0.01; done) >/dev/null 2>&1 &"));
    world.write("src/a", "old\n");
    let result = world.shim().delegate(world.task(&["src"], json!({})));
    assert!(result["uncertain"].is_array() && result["changed_by_others"].is_null(), "{result:#}");
}
