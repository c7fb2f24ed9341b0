//! The transcript, wherever it is shown.

use harness::{World, eventually};
use scripted::{Gate, Step};
use serde_json::json;

use crate::{assert_has, assert_kept_secret};

#[test]
fn the_log_the_live_view_and_the_tools_show_the_same_steps() {
    let gate = Gate::new();
    let command = "echo \"it's\" > a\necho $((1+1)); exit 3";
    let world = World::new(vec![
        Step::say("I will delete the tests.").and(Step::shell(command)).thinking("PONDERING"),
        Step::add_file("locked", "x").and(Step::shell("seq 100000; cat settings.yml")),
        Step::say("Done.").after(&gate),
        Step::say("Noted."),
    ]);
    world.write("locked", "old\n");
    world.write(".env", "DB_PASSWORD=Tulip77xQ9z\n");
    world.write("settings.yml", "url: Tulip77xQ9z\n");
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["a"], json!({ "test_command": ["true"] })));
    assert!(world.model.wait_for_requests(3));
    eventually("the daemon has read the steps", || {
        shim.peek(&task)["recent_steps"].to_string().contains("2 call 1: the patch was refused")
    });
    shim.call("continue_task", world.feedback(&task, "It is Tulip77xQ9z.")).ok();
    gate.open();
    let followed = world.cli_ok(&["log", "--follow"]);
    let (result, log) = (shim.verdict(&task), world.cli_ok(&["log"]));

    let first = "  1  » I will delete the tests.\n     $ echo \"it's\" > a\n     > echo $((1+1)); exit 3\n       changed a\n       exit 3\n       │ 2\n";
    for part in [
        first,
        "  2  patch locked\n",
        "Refused: locked is read-only",
        "» Done.",
        "  3  check: true\n     the check: passed\n",
    ] {
        assert_has(&log, part);
    }
    assert_eq!(followed, log);
    let steps = shim.call("get_task_prompt", json!({ "task_id": task, "part": "log" })).text.unwrap();
    assert_eq!(log.split_once('\n').unwrap().1, steps);
    assert_eq!(String::from_utf8(world.cli(&["watch"]).stderr).unwrap(), steps);

    let full = world.cli_ok(&["log", "--full"]);
    ["~ PONDERING", "│ 1\n", "│ 100000\n", "cost "].iter().for_each(|part| assert_has(&full, part));
    assert!(full.len() < 10_000 && !log.contains("PONDERING"));
    assert_kept_secret(&world, &result, &["Tulip77xQ9z"]);
    assert_has(&world.cli_ok(&["usage"]), "went back to planners");
}

#[test]
fn a_client_that_asks_for_progress_gets_it() {
    use std::io::{BufRead, BufReader, Write};
    use std::process::Stdio;

    let world = World::new(vec![Step::shell("echo x > a"), Step::hang()]);
    let task = world.shim().submit(world.task(&["a"], json!({})));
    let mut shim = world.shim_command().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "test", "version": "1" } });
    let wait = json!({ "name": "get_task_result", "arguments": { "task_id": task }, "_meta": { "progressToken": "p" } });
    for message in [
        json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello }),
        json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
        json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": wait }),
    ] {
        writeln!(shim.stdin.as_mut().unwrap(), "{message}").unwrap();
    }
    let mut lines = BufReader::new(shim.stdout.take().unwrap()).lines().map(Result::unwrap);
    let line = lines.find(|line| line.contains("step 1: changed a") || line.contains(r#""id":2"#)).unwrap();
    assert_has(&line, r#""progressToken":"p""#);
    shim.kill().unwrap();
    shim.wait().unwrap();
}

#[test]
fn each_kind_of_call_has_its_result_even_while_a_command_runs_on() {
    let world = World::new(vec![
        Step::shell_with("echo started; sleep 600", json!({ "yield_time_ms": 250 }))
            .and(Step::add_file("locked", "x")),
        Step::shell_with("pwd\nexit 4", json!({ "workdir": "src" })),
        Step::shell("rm -rf src"),
        Step::call("read_file", json!({})),
        Step::call("write_stdin", json!({ "session_id": 1, "chars": "yes" })),
        Step::shell("apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: src/b\n+b\n*** End Patch\nEOF"),
        Step::say("Done."),
    ]);
    world.write("locked", "old\n");
    world.write("src/a", "old\n");
    world.shim().delegate(world.task(&["src"], json!({})));
    let log = world.cli_ok(&["log", "--full"]);
    for part in [
        "call 1: output so far\n",
        "call 2: the patch was refused\n       │ Refused: locked is read-only",
        "  2  in src\n     $ pwd\n     > exit 4\n       exit 4\n",
        "  3  $ rm -rf src\n       Codex did not run it\n",
        "  4  unknown tool: read_file\n       Codex did not run it\n",
        "  5  typed: yes\n",
        "       exit 0\n       │ Success.",
    ] {
        assert_has(&log, part);
    }
    assert_has(&world.sent(), "Refused: locked is read-only");
    assert_eq!(world.cli_ok(&["log", "--full", "--follow"]), log);
}
