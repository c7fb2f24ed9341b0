//! What passes in a terminal passes in the sandbox, and Codex is found where people have it.

use std::os::unix::fs::symlink;

use harness::{Setup, World, files, said, tools};
use scripted::Step;
use serde_json::{Value, json};

use crate::{assert_has, assert_status, changed, on_every_setup, runs, world_on};

on_every_setup!(everyday_shell_commands_work, the_subagent_and_the_check_have_one_environment,);

/// The subagent runs the script, and so does the check. Returns what the subagent saw, and the result.
pub fn run_by_both(world: &World, script: &str) -> (String, Value) {
    world.model.set_script(runs(&format!("echo x >> done.txt; {script}")));
    let check = json!({ "test_command": ["sh", "-c", script], "repair_rounds": 0 });
    let result = world.shim().delegate(world.task(&["done.txt"], check));
    (world.last_output(), result)
}

#[track_caller]
pub fn assert_passes_for_both(world: &World, script: &str) {
    let (seen, result) = run_by_both(world, script);
    assert_has(&seen, "exited with code 0");
    assert_status(&result, "ready_for_review");
}

fn everyday_shell_commands_work(setup: Setup) {
    let script = "echo ===; echo no*match; words='a b'; for word in $words; do echo \"<$word>\"; done
env no-such-program 2>&1; echo \"shell ${ZSH_VERSION:+zsh}\"
cat > src/a <<X
heredoc
X
cd src && apply_patch <<'P'
*** Begin Patch
*** Add File: b
+patched
*** End Patch
P";
    let world = world_on(setup, runs(script));
    world.write("src/a", "old\n");
    assert_status(&world.shim().delegate(world.task(&["src"], json!({}))), "ready_for_review");
    assert_eq!([world.read("src/a"), world.read("src/b")], ["heredoc\n", "patched\n"]);
    for part in
        ["===\nno*match\n<a>\n<b>\n", "No such file", &format!("shell {}", setup.shell.unwrap_or_default())]
    {
        assert_has(&world.last_output(), part);
    }
}

fn the_subagent_and_the_check_have_one_environment(setup: Setup) {
    let print = "env | grep -Ev '^(CODEX_|DEEPSEEK_SUBAGENT_|PATH=|SHLVL=|_=|OLDPWD=|LOGNAME=|JAVA_TOOL_OPTIONS=)' | sort";
    let mut world = world_on(setup, runs(&format!("{print} > seen.txt")));
    world.set_var("TERM", "xterm-256color");
    world.set_var("LANG", "POSIX");
    let check =
        json!({ "test_command": ["sh", "-c", format!("{print} | diff seen.txt -")], "repair_rounds": 0 });
    assert_status(&world.shim().delegate(world.task(&["seen.txt"], check)), "ready_for_review");
    let seen = world.read("seen.txt");
    ["CI=true\n", "TERM=xterm\n", "LANG=POSIX\n"].iter().for_each(|line| assert_has(&seen, line));
    assert!(!seen.contains("127.0.0.1:") && !seen.contains("LC_ALL"), "{seen}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_link_that_codex_cannot_protect_is_named() {
    let world = World::new(runs("echo x > a.txt"));
    world.write(".claude/rules.md", "mine\n");
    symlink(".claude", world.project.join(".agents")).unwrap();
    let result = world.shim().delegate(world.task(&["a.txt"], json!({})));
    let message = crate::assert_failed(&result, "sandbox_unavailable");
    assert!(message.contains(".agents is a symlink") && !message.contains("namespaces"), "{message}");
    assert!(world.model.requests().is_empty());
}

#[test]
fn git_works_with_a_touched_file_of_git_lfs() {
    let world = World::new(runs("true"));
    world.write("big.bin", "large");
    world.sh("git init -q . && git lfs install --local && git lfs track '*.bin'");
    world.commit_all();
    world.sh("touch -t 203001010000 big.bin");
    assert_passes_for_both(&world, "git status --short && git diff --quiet big.bin");
}

#[test]
fn tools_can_write_their_caches_and_read_the_persons_downloads() {
    let world = World::new(runs("true"));
    let persons = world.home.join(protocol::platform::CACHE_BASE);
    files::write(persons.join("ms-playwright/browser"), "downloaded");
    let script = "cd $XDG_CACHE_HOME && mkdir -p lint && echo x > lint/a && cat ms-playwright/browser && ! touch ms-playwright/new";
    assert_passes_for_both(&world, script);
    assert!(!persons.join("lint").exists());
}

#[test]
fn codex_is_found_behind_a_shim_whose_own_version_does_not_count() {
    let mut world = World::new(runs("echo x >> a.txt"));
    let bin = world.bin.clone();
    // As with mise and Volta, one program serves every shim and goes by the name that it is called by.
    let manager = |codex: &str| {
        let real = tools::codex(codex);
        format!("#!/bin/sh\necho 'manager 2027.1.0'\n[ \"${{0##*/}}\" = codex ] && exec {real:?} \"$@\"\n")
    };
    files::write_program(world.home.join("manager"), manager(tools::OLDEST_CODEX));
    world.sh("mkdir ~/shims; ln -s ../manager ~/shims/codex; rm ../bin/codex; ln -s ~/manager ../bin/other");
    let path = format!("{}/shims:{}", world.home.display(), world.env["PATH"]);
    world.set_var("PATH", &path);
    let mut shim = world.shim();
    assert_eq!(shim.call("status", json!({})).ok()["codex"]["version"], tools::OLDEST_CODEX);
    assert_eq!(changed(&shim.delegate(world.task(&["a.txt"], json!({})))), ["added a.txt"]);

    world.set_var("DEEPSEEK_SUBAGENT_CODEX_PATH", bin.join("other").to_str().unwrap());
    assert_has(&world.shim().call("status", json!({})).ok()["problems"].to_string(), "no version of Codex");
}

#[test]
fn codex_is_found_in_the_desktop_app_and_from_the_caller() {
    let mut world = World::new(runs("true"));
    world.sh("ln -s \"$(command -v node)\" ../bin/node; rm ../bin/codex");
    world.set_var("PATH", world.bin.clone().to_str().unwrap());
    let app = world.home.join("Applications/Codex.app/Contents/Resources/codex");
    std::fs::create_dir_all(app.parent().unwrap()).unwrap();
    symlink(tools::codex(tools::PINNED_CODEX), &app).unwrap();
    let mut shim = world.shim();
    assert_eq!(shim.call("status", json!({})).ok()["codex"]["version"], tools::PINNED_CODEX);

    let meta = json!({ "codex/sandbox-launcher": { "codexExecutable": tools::codex(tools::OLDEST_CODEX) } });
    let call = shim.send("tools/call", json!({ "name": "status", "arguments": {}, "_meta": meta }));
    assert_eq!(shim.finish_call(call).ok()["codex"]["version"], tools::OLDEST_CODEX);
}

#[test]
fn setup_writes_through_a_link_whose_target_is_still_missing() {
    let world = World::new(runs("true"));
    world.sh("mkdir ~/.codex; ln -s ../dotfiles/codex.toml ~/.codex/config.toml");
    let said = world.cli_ok(&["setup"]);
    for tried in [
        "the shell writes a heredoc",
        "a missing program is reported",
        "git runs",
        "python3 runs",
        "node runs",
    ] {
        assert_has(&said, tried);
    }
    assert!(world.home.join(".codex/config.toml").is_symlink());
    assert_has(&world.sh("cat ~/dotfiles/codex.toml"), "[mcp_servers.deepseek_subagent]");
}

#[test]
fn a_bug_report_shows_a_tool_that_fails_in_the_sandbox_and_nothing_private() {
    let world = World::new(vec![Step::say("Done.")]);
    world.shim().delegate(world.task(&["a"], json!({ "task": "PRIVATE-TASK" })));
    files::write(world.home.join("private-tools/real"), "");
    files::write_program(
        world.bin.join("node"),
        format!("#!/bin/sh\nexec cat {}/private-tools/real\n", world.home.display()),
    );
    let output = world.cli(&["doctor", "--report"]);
    let report = said(&output);
    assert_eq!(output.status.code(), Some(1));
    for part in [
        protocol::VERSION,
        tools::PINNED_CODEX,
        "project: ok",
        "needs_attention",
        "Not so in the sandbox: node runs",
    ] {
        assert_has(&report, part);
    }
    for private in ["PRIVATE-TASK", harness::KEY, world.root.to_str().unwrap(), "private-tools", "127.0.0.1"]
    {
        assert!(!report.contains(private), "{private} is in:\n{report}");
    }
}

#[test]
fn careless_arguments_mean_what_they_plainly_say() {
    let world = World::new(runs("echo x > a.txt"));
    let careless = json!({ "allowed_paths": "[\"a.txt\"]", "model": "", "test_command": [], "timeout_seconds": "600", "max_cost_usd": 0 });
    let mut shim = world.shim();
    let task = shim.submit(world.task(&[], careless));
    assert_status(
        &shim.call("get_task_result", json!({ "task_id": task, "wait_seconds": "170" })).ok(),
        "ready_for_review",
    );
    shim.call("revert_task", json!({ "task_id": task, "paths": "[]" })).refused("invalid_arguments");
    shim.call("implement_task", world.task(&["a.txt"], json!({ "user_requested": "true" })))
        .refused("invalid_arguments");
}
