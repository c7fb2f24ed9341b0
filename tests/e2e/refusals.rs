//! Bad input gets an error that names its cause, before any spend, from a shim that stays up.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use harness::{KEY, Setup, User, World, files, tools};
use scripted::Model;
use serde_json::json;

use crate::{assert_failed, assert_has, assert_status, runs};

#[test]
fn bad_arguments_are_refused_by_name() {
    let world = World::new(runs("true"));
    world.write("file.txt", "");
    world.write("tls.pem", "-----BEGIN PRIVATE KEY-----");
    world.sh("mkdir real; ln -s real link");
    let mut shim = world.shim();
    let allowed = |path: &str| json!({ "allowed_paths": [path] });
    let root = |path: &std::path::Path| json!({ "workspace_root": path });
    for (arguments, cause) in [
        (allowed(""), "is empty"),
        (allowed("a/../../b"), "`..`"),
        (allowed("/etc/hosts"), "absolute"),
        (allowed("src/*.rs"), "glob"),
        (allowed("a?"), "glob"),
        (allowed("sub/.GIT/config"), "Git"),
        (allowed("app/.env.local"), "credential"),
        (allowed("tls.pem"), "credential"),
        (allowed("link/new.txt"), "symlink"),
        (allowed("file.txt/x"), "not a directory"),
        (allowed("node_modules/x"), "dependency"),
        (allowed("a\0b"), "control character"),
        (json!({ "allowed_paths": [] }), "1 to 256"),
        (json!({ "allowed_paths": vec!["a"; 257] }), "1 to 256"),
        (json!({ "allowed_paths": 7 }), "allowed_paths: invalid type"),
        (root("project".as_ref()), "not absolute"),
        (root("/".as_ref()), "home directory"),
        (root(&world.home), "home directory"),
        (root(&world.root.join("none")), "does not exist"),
        (root(&world.project.join("file.txt")), "not a directory"),
        (root(&world.config), "contain one another"),
        (root(world.config.parent().unwrap()), "contain one another"),
        (json!({ "task": " " }), "task is empty"),
        (json!({ "task": "字".repeat(30_001) }), "30001 characters"),
        (json!({ "context": "x".repeat(5 << 20) }), "context has"),
        (json!({ "request_id": "" }), "request_id is empty"),
        (json!({ "timeout_seconds": 59 }), "60 to 3600"),
        (json!({ "timeout_seconds": "a minute" }), "timeout_seconds: invalid type"),
        (json!({ "repair_rounds": 4 }), "0 to 3"),
        (json!({ "max_cost_usd": -1 }), "more than 0"),
        (json!({ "reasoning_effort": "medium" }), "reasoning_effort: unknown variant"),
        (json!({ "test_command": "npm test" }), "whole command as one word"),
        (json!({ "test_command": ["", "a"] }), "must start with a program"),
        (json!({ "model": "a\nb" }), "model's name"),
        (json!({ "sandbox": "off" }), "unknown field `sandbox`"),
    ] {
        assert_has(
            &shim.call("implement_task", world.task(&["a"], arguments)).refused("invalid_arguments"),
            cause,
        );
    }
    shim.call("implement_task", world.task(&["a"], json!({ "user_requested": false })))
        .refused("not_requested");
    assert_has(&shim.call("implement_task", json!({})).refused("invalid_arguments"), "missing field");
    shim.call("implement_task", world.task(&["a"], json!({ "model": "unpriced" }))).refused("unknown_price");
    shim.call("get_task_result", json!({ "task_id": "abcd", "wait_seconds": -1 }))
        .refused("invalid_arguments");
    for tool in ["get_task_result", "get_task_diff", "get_task_prompt", "cancel_task", "revert_task"] {
        for task in ["5f0c4b1e-0000-4000-8000-000000000000", "%", "' OR 1 --", "_"] {
            shim.ask(tool, task).refused("task_not_found");
        }
    }
    assert!(world.model.requests().is_empty());
    assert_eq!(world.sql("select count(*) from task_history"), "0");
}

#[test]
fn the_key_must_be_there_and_private_and_the_callers_wins() {
    let mut world = World::new(runs("echo a > a"));
    let (mut shim, key_file) = (world.shim(), world.config.join(".env"));
    fs::set_permissions(&key_file, Permissions::from_mode(0o644)).unwrap();
    assert_has(
        &shim.call("implement_task", world.task(&["a"], json!({}))).refused("missing_api_key"),
        "chmod 600",
    );
    fs::remove_file(&key_file).unwrap();
    assert_has(
        &shim.call("implement_task", world.task(&["a"], json!({}))).refused("missing_api_key"),
        "credentials set",
    );
    assert_eq!(shim.call("status", json!({})).ok()["ready"], false);

    world.sh("echo sk-wrong | deepseek-subagent credentials set");
    world.set_var("DEEPSEEK_API_KEY", KEY);
    let mut with_key = world.shim();
    assert_eq!(with_key.call("status", json!({})).ok()["key_source"], "environment");
    assert_status(&with_key.delegate(world.task(&["a"], json!({}))), "ready_for_review");
    assert_failed(&shim.delegate(world.task(&["a"], json!({}))), "invalid_api_key");
}

#[test]
fn bad_settings_are_named_at_each_submit() {
    let mut world = World::new(runs("true"));
    let mut shim = world.shim();
    world.configure("max_cost = 1");
    assert_has(
        &shim.call("implement_task", world.task(&["a"], json!({}))).refused("invalid_config"),
        "line 2 (`max_cost`)",
    );
    world.set_var("DEEPSEEK_SUBAGENT_MAX_WAIT", "long");
    assert_has(&world.shim().ask("get_task_result", "abcd").refused("invalid_config"), "MAX_WAIT");
    world.set_var("DEEPSEEK_SUBAGENT_CONFIG_DIR", "relative");
    assert_has(&world.shim().call("status", json!({})).refused("invalid_config"), "absolute");
    world.env.remove("DEEPSEEK_SUBAGENT_CONFIG_DIR");
}

#[test]
fn a_missing_old_or_broken_codex_is_refused() {
    let mut world = World::new(runs("true"));
    let fake = world.root.join("fake/codex");
    world.set_var("DEEPSEEK_SUBAGENT_CODEX_PATH", fake.to_str().unwrap());
    let mut shim = world.shim();
    let mut refused = |code: &str| shim.call("implement_task", world.task(&["a"], json!({}))).refused(code);
    assert_has(&refused("codex_not_found"), "npm install");

    files::write_program(&fake, "#!/bin/sh\necho codex-cli 0.163.9");
    assert_has(&refused("codex_too_old"), "0.163.9");
    let version = "#!/bin/sh\n[ $1 = --version ] && exec echo codex-cli 0.200.0\n";
    files::write_program(
        &fake,
        format!("{version}echo 'bwrap: No permissions to create a new namespace' >&2; exit 1"),
    );
    assert_has(&refused("sandbox_unavailable"), "No permissions to create");
    files::write_program(&fake, format!("{version}[ $1 = sandbox ] && shift 6 && exec \"$@\""));
    assert_has(&refused("sandbox_unavailable"), "hidden file");

    world.env.remove("DEEPSEEK_SUBAGENT_CODEX_PATH");
    world.set_var("PATH", "/nowhere:.");
    world.shim().call("implement_task", world.task(&["a"], json!({}))).refused("codex_not_found");
    assert!(world.model.requests().is_empty());
}

#[test]
fn a_script_entry_is_run_with_node() {
    let mut world = World::new(runs("echo a > a"));
    let (entry, real) =
        (world.root.join("entry.mjs"), tools::codex(tools::PINNED_CODEX).canonicalize().unwrap());
    files::write(&entry, format!("import {};", json!(real)));
    world.set_var("DEEPSEEK_SUBAGENT_CODEX_PATH", entry.to_str().unwrap());
    assert_status(&world.shim().delegate(world.task(&["a"], json!({}))), "ready_for_review");
}

#[test]
fn a_sandbox_that_breaks_after_its_probe_spends_nothing() {
    let world = World::new(runs("echo a > a"));
    let (switch, real) = (world.root.join("broken"), tools::codex(tools::PINNED_CODEX));
    let script = format!(
        "#!/bin/sh\n[ $1 = sandbox ] && [ -e {switch:?} ] && echo 'bwrap: denied' && exit 1\nexec {real:?} \"$@\""
    );
    files::write_program(world.bin.join("codex"), script);
    let mut shim = world.shim();
    assert_status(&shim.delegate(world.task(&["a"], json!({}))), "ready_for_review");

    files::write(switch, "");
    let result = shim.delegate(world.task(&["a"], json!({})));
    assert_has(assert_failed(&result, "sandbox_unavailable"), "bwrap: denied");
    assert_eq!((world.model.requests().len(), &result["cost_usd"]), (2, &json!(0.0)));
}

#[test]
fn a_project_that_the_daemon_cannot_read_names_the_fix() {
    let world =
        World::with(Setup { user: User::Ordinary, ..Setup::default() }, Model::start(runs("true")).unwrap());
    let mut shim = world.shim();
    fs::set_permissions(&world.project, Permissions::from_mode(0o300)).unwrap();
    let message = shim.call("implement_task", world.task(&["a"], json!({}))).refused("workspace_unreadable");
    fs::set_permissions(&world.project, Permissions::from_mode(0o700)).unwrap();
    assert_has(&message, "Files and Folders");
    assert!(world.model.requests().is_empty());
}
