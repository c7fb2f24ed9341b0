//! MCP in both eras, waiting, and what the planner has to read.

use std::time::Duration;

use harness::{Mcp, World, processes, succeed, tools};
use scripted::{Gate, Step};
use serde_json::{Value, json};

use crate::{assert_has, assert_status, id, runs};

#[test]
fn the_tool_list_is_small_truthful_and_needs_no_daemon() {
    let world = World::new(runs("true"));
    let mut shim = Mcp::spawn(&mut world.shim_command());
    let instructions = shim.initialize("test")["instructions"].as_str().unwrap().len();
    let list = shim.request("tools/list", json!({}))["result"].clone();
    assert!(list.to_string().len() + instructions <= 7000, "{}", list.to_string().len() + instructions);
    let with_hint = |hint: &str| -> Vec<&str> {
        let tools = list["tools"].as_array().unwrap().iter();
        tools
            .filter(|tool| tool["annotations"][hint] == true)
            .map(|tool| tool["name"].as_str().unwrap())
            .collect()
    };
    assert_eq!(
        with_hint("readOnlyHint"),
        ["investigate", "get_task_result", "get_task_diff", "get_task_prompt", "status"]
    );
    assert_eq!(with_hint("destructiveHint"), ["implement_task", "continue_task", "revert_task"]);
    assert!(!world.config.join("daemon.lock").exists());
}

#[test]
fn the_inspector_drives_the_shim_in_both_eras() {
    let world = World::new(runs("true"));
    let modules =
        tools::npm("inspector", "mcp-inspector", &["@modelcontextprotocol/inspector@2.19.0", "node@24"])
            .join("node_modules/.bin");
    for era in ["legacy", "modern"] {
        let inspect = |arguments: &[&str]| -> Value {
            let mut inspector = world.command(modules.join("mcp-inspector"));
            inspector.env("PATH", format!("{}:{}", modules.display(), world.env["PATH"]));
            inspector
                .arg("--cli")
                .arg(world.bin.join("deepseek-subagent-mcp"))
                .args(["--protocol-era", era])
                .args(arguments);
            serde_json::from_str(&succeed(&mut inspector)).unwrap()
        };
        assert_eq!(inspect(&["--method", "tools/list", "--strict"])["tools"].as_array().unwrap().len(), 9);
        let status = inspect(&["--method", "tools/call", "--tool-name", "status"]);
        assert_has(status["content"][0]["text"].as_str().unwrap(), r#""ready":true,"key_source":"file""#);
        assert!(status.get("structuredContent").is_none());
    }
}

#[test]
fn garbage_on_stdin_does_not_end_the_shim() {
    let world = World::new(runs("true"));
    let mut shim = Mcp::spawn(&mut world.shim_command());
    let garbage: [&[u8]; 6] = [
        b"not json",
        b"{\"jsonrpc\":",
        b"\xff\xfe",
        b"",
        b"[1,2]",
        br#"{"jsonrpc":"2.0","id":999,"result":{}}"#,
    ];
    garbage.iter().for_each(|line| shim.write_line(line));
    shim.initialize("test");
    garbage.iter().for_each(|line| shim.write_line(line));

    let huge = shim.begin_call("implement_task", world.task(&["a"], json!({ "task": "x".repeat(40 << 20) })));
    assert!(shim.receive(huge)["error"]["message"].is_string());
    assert_eq!(shim.request("tools/call", json!({ "name": "nope" }))["error"]["code"], -32602);
    assert_eq!(shim.call("status", json!({})).ok()["ready"], true);
}

#[test]
fn two_hundred_shims_share_one_daemon_and_exit_with_their_stdin() {
    let world = World::new(runs("true"));
    let mut shims: Vec<Mcp> = (0..200).map(|_| world.shim()).collect();
    let calls: Vec<u64> =
        shims.iter_mut().take(50).map(|shim| shim.begin_call("status", json!({}))).collect();
    for (shim, call) in shims.iter_mut().zip(calls) {
        assert_eq!(shim.finish_call(call).ok()["daemon"]["pid"], world.daemon_pid());
    }
    assert_eq!(shims[199].call("status", json!({})).ok()["codex"]["version"], tools::PINNED_CODEX);
    assert_eq!(processes::mentioning(&format!("{}/deepseek-subagent daemon", world.bin.display())).len(), 1);
    assert!(shims.into_iter().all(|shim| shim.close().success()));
}

#[test]
fn a_wait_returns_in_time_and_cancelling_it_leaves_the_task_alone() {
    let gate = Gate::new();
    let mut world = World::new(vec![Step::add_file("a.txt", "a"), Step::say("Done.").after(&gate)]);
    let mut patient = world.shim();
    world.set_var("DEEPSEEK_SUBAGENT_MAX_WAIT", "0.2");
    let mut hasty = world.shim();
    let arguments = world.task(&["a.txt"], json!({}));
    let task = hasty.submit(arguments.clone());
    assert!(world.model.wait_for_requests(2));

    let running = hasty.call("get_task_result", json!({ "task_id": task, "wait_seconds": 1e9 })).ok();
    assert_status(&running, "running");
    assert_eq!(
        (&running["usage"]["input_tokens"], &running["last_activity"]),
        (&json!(100), &json!("edited a.txt"))
    );
    assert!(running["elapsed_seconds"].is_u64() && running["heartbeat_age_seconds"].is_u64());

    let wait = patient.begin_call("get_task_result", json!({ "task_id": task }));
    patient.notify("notifications/cancelled", json!({ "requestId": wait }));
    assert_eq!(id(&patient.call("implement_task", arguments).ok()), task);
    gate.open();
    assert_status(&patient.verdict(&task), "ready_for_review");
    assert_eq!(world.model.requests().len(), 2);
}

#[test]
fn one_wait_covers_a_chatty_task_and_the_replies_are_short() {
    let chatter = (0..12).map(|n| Step::shell(format!("echo {n} >> a.txt")).and(Step::say("Working on it.")));
    let world = World::new(chatter.chain([Step::deltas(30, Duration::from_millis(100), "ok ")]).collect());
    let mut shim = world.shim();
    let started =
        shim.call("implement_task", world.task(&["a.txt"], json!({ "test_command": ["cat", "a.txt"] })));
    let result = shim.ask("get_task_result", id(&started.json));
    assert_status(&result.json, "ready_for_review");
    assert_has(&result.text.unwrap(), "+11\n");
    assert!(started.json_bytes + result.json_bytes < 2000);
}

#[test]
fn a_config_path_too_long_for_a_socket_works() {
    let mut world = World::new(runs("echo a > a.txt"));
    world.move_config(world.root.join("配置 \"dir\" ".repeat(12)));
    assert_status(&world.shim().delegate(world.task(&["a.txt"], json!({}))), "ready_for_review");
    assert!(world.config.join("daemon.sock").exists());
}

#[test]
fn the_daemon_answers_only_its_own_user() {
    use std::io::{Read, Write};
    use std::os::unix::fs::MetadataExt;
    let setup = harness::Setup { user: harness::User::Ordinary, ..Default::default() };
    let mut world = World::with(setup, scripted::Model::start(runs("true")).unwrap());
    // The default one is too long for a socket on a Mac, which then lies elsewhere.
    world.move_config(world.root.join("c"));
    world.shim().call("status", json!({})).ok();
    let socket = world.config.join("daemon.sock");
    assert_eq!([&world.config, &socket].map(|path| path.metadata().unwrap().mode() & 0o777), [0o700, 0o600]);

    // Root gets past the modes, and so shows the check of the peer.
    let is_another_user = socket.metadata().unwrap().uid() != nix::unistd::geteuid().as_raw();
    let (mut stream, mut answer) = (std::os::unix::net::UnixStream::connect(socket).unwrap(), String::new());
    let _ = stream.write_all(b"POST /v1/ping HTTP/1.1\r\nconnection: close\r\n\r\n");
    let _ = stream.read_to_string(&mut answer);
    assert_eq!(answer.is_empty(), is_another_user, "{answer}");
}
