//! Providers that differ from DeepSeek: no custom tools, patches in other wrappings, a small window, no balance.

use harness::{Setup, World, files};
use scripted::{Model, Request, Step};
use serde_json::{Value, json};

use crate::{assert_failed, assert_has, assert_status, changed, id, on_every_setup, runs, world_on};

on_every_setup!(a_provider_without_custom_tools_edits_and_continues, an_overflow_restarts_the_conversation);

const AS_FUNCTION: &str = "[models.deepseek-flash]\npatch_tool = \"function\"";
const TOO_LONG: &str = "This model's maximum context length is 131072 tokens.";

fn adds(path: &str) -> String {
    format!("*** Begin Patch\n*** Add File: {path}\n+say \"a\\b\"\n*** End Patch\n")
}

fn function_patch(patch: &str) -> Step {
    Step::call("apply_patch", json!({ "input": patch }))
}

fn notes(result: &Value) -> String {
    result["notes"].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

/// The bytes of the request's `input`, without the closing bracket.
fn open_input(request: &Request) -> String {
    let fields: std::collections::HashMap<&str, &serde_json::value::RawValue> =
        serde_json::from_slice(&request.body).unwrap();
    fields["input"].get().strip_suffix(']').unwrap().to_owned()
}

#[track_caller]
fn assert_each_request_extends_the_last(world: &World) {
    for pair in world.model.requests().windows(2) {
        assert!(
            open_input(&pair[1]).starts_with(&open_input(&pair[0])),
            "{}\n{}",
            pair[0].text(),
            pair[1].text()
        );
        assert_eq!(pair[0].json()["tools"], pair[1].json()["tools"]);
    }
}

/// `doctor --online`'s finding about the provider.
pub fn account(world: &World) -> Value {
    let report: Value = serde_json::from_slice(&world.cli(&["doctor", "--online", "--json"]).stdout).unwrap();
    report["checks"].as_array().unwrap().iter().find(|finding| finding["check"] == "account").unwrap().clone()
}

fn a_provider_without_custom_tools_edits_and_continues(setup: Setup) {
    let script = vec![
        function_patch(&adds("src/a")).thinking("First a."),
        function_patch(&adds("docs/b")),
        Step::say("Done."),
        function_patch(&adds("src/c")),
        Step::say("Done again."),
    ];
    let world = world_on(setup, script);
    world.write("src/old", "");
    world.write("docs/old", "");
    world.model.functions_only();
    world.configure(AS_FUNCTION);
    let mut shim = world.shim();
    let result = shim.delegate(world.task(&["src"], json!({})));
    assert_eq!(
        (changed(&result), world.read("src/a")),
        (vec!["added src/a".into()], "say \"a\\b\"\n".into())
    );
    assert_has(&world.last_output(), "Refused: docs/b is read-only");

    let follow_up = shim.call("continue_task", world.feedback(id(&result), "More.")).ok();
    assert_eq!(changed(&shim.verdict(id(&follow_up))), ["added src/c"]);
    assert_each_request_extends_the_last(&world);
}

#[test]
fn a_placeholder_in_a_function_patch_is_restored_and_goes_back_as_it_was_written() {
    let secret = "q7Zk\\2mVx9Lp4Rt8Wb3Nc6Hd";
    let model = Model::start_with(|request, index| match index {
        0 => Step::shell("cat src/settings"),
        1 => {
            let output = request.last_tool_output().unwrap();
            let line = output.lines().last().unwrap();
            function_patch(&format!(
                "*** Begin Patch\n*** Update File: src/settings\n@@\n {line}\n+more\n*** End Patch\n"
            ))
        }
        _ => Step::say("Done."),
    });
    let world = World::with(Setup::default(), model.unwrap());
    world.write(".env", format!("API_TOKEN='{secret}'\n"));
    world.write("src/settings", format!("use {secret}\n"));
    world.configure(AS_FUNCTION);
    assert_status(&world.shim().delegate(world.task(&["src"], json!({}))), "ready_for_review");
    assert_eq!(world.read("src/settings"), format!("use {secret}\nmore\n"));
    assert!(!world.sent().contains(&secret[6..]));
    assert_has(&world.model.requests()[2].text(), r"@@\\n use [hidden:");
    assert_each_request_extends_the_last(&world);
}

#[test]
fn a_patch_in_the_wrong_wrapping_is_applied_as_a_step_of_its_own() {
    let world = World::new(vec![
        function_patch(&adds("src/1")),
        Step::call("apply_patch", json!({ "patch": adds("src/2") })),
        Step::call("apply_patch", json!({ "text": adds("src/3") })),
        Step::call_with_text("apply_patch", adds("src/4")),
        Step::patch(json!({ "input": adds("src/5") }).to_string()),
        Step::patch(format!("```diff\n{}```", adds("src/6"))),
        Step::call("apply_patch", json!({})),
        Step::say("Done."),
    ]);
    world.write("src/old", "");
    let result = world.shim().delegate(world.task(&["src"], json!({})));
    assert_status(&result, "ready_for_review");
    let steps = world.cli_json(&["log", id(&result)]);
    for number in 1..=6 {
        let (path, step) = (format!("src/{number}"), &steps[number - 1]);
        assert_eq!(world.read(&path), "say \"a\\b\"\n");
        let patch = step["events"].as_array().unwrap().iter().find(|event| event["kind"] == "patch").unwrap();
        assert_eq!((&patch["text"], &step["changed"]), (&json!(path), &json!([path])));
    }
    assert_has(&world.last_output(), "*** Begin Patch");
    assert_each_request_extends_the_last(&world);
}

#[test]
fn a_reply_that_is_cut_leaves_nothing_in_the_retry() {
    let cut = Step::say("Half").thinking("A thought that leads nowhere.").cut();
    let world = World::new(vec![cut, Step::add_file("a", "a"), Step::say("Done.")]);
    assert_status(&world.shim().delegate(world.task(&["a"], json!({}))), "ready_for_review");
    let requests = world.model.requests();
    assert_eq!(open_input(&requests[1]), open_input(&requests[0]));
}

#[test]
fn a_conversation_is_compacted_before_it_fills_the_context_window() {
    let fills = Step::shell("echo a > a; seq 100000").usage(26_000, 0, 10);
    let world = World::new(vec![fills, Step::say("COMPACTED"), Step::say("Done.")]);
    world.configure("[models.deepseek-flash]\ncontext_window = 32768");
    let result = world.shim().delegate(world.task(&["a"], json!({})));
    assert_eq!((&result["summary"], notes(&result)), (&json!("Done."), String::new()));
    let requests = world.model.requests();
    assert!(requests[1].last_tool_output().unwrap().len() < 20_000, "one output takes a tenth of the window");
    assert!(requests[2].text().contains("COMPACTED") && requests[2].tool_outputs().is_empty());
}

fn an_overflow_restarts_the_conversation(setup: Setup) {
    let in_stream = json!({ "error": { "code": 500, "message": "Context size has been exceeded." } });
    let script = vec![
        Step::add_file("src/a", "a"),
        Step::status(400, TOO_LONG),
        Step::add_file("src/b", "b"),
        Step::events(vec![in_stream]),
        Step::say("Done."),
        Step::status(400, TOO_LONG),
        Step::add_file("src/c", "c"),
        Step::say("Done again."),
    ];
    let world = world_on(setup, script);
    world.write("src/old", "");
    let mut shim = world.shim();
    let result = shim.delegate(world.task(&["src"], json!({ "test_command": ["test", "-e", "src/b"] })));
    assert_status(&result, "ready_for_review");
    assert_eq!(changed(&result), ["added src/a", "added src/b"]);
    assert_has(&notes(&result), "131072");
    assert_has(&notes(&result), "context_window");

    let follow_up = shim.call("continue_task", world.feedback(id(&result), "Add c too.")).ok();
    assert_eq!(changed(&shim.verdict(id(&follow_up))), ["added src/c"]);
    let requests = world.model.requests();
    for restart in [&requests[2], &requests[4], &requests[6]] {
        assert!(restart.tool_outputs().is_empty());
        assert_has(&restart.text(), "Do the work.");
        assert_has(&restart.text(), "Your edits are still in the files");
    }
    assert_has(&requests[6].text(), "Add c too.");
}

#[test]
fn an_overflow_of_the_request_for_a_summary_restarts_too() {
    let fills = Step::add_file("a", "a").usage(1_000_000, 0, 10);
    let world = World::new(vec![fills, Step::status(400, TOO_LONG), Step::say("Done.")]);
    let result = world.shim().delegate(world.task(&["a"], json!({})));
    assert_status(&result, "ready_for_review");
    assert_has(&world.model.requests()[2].text(), "Your edits are still in the files");
}

#[test]
fn an_overflow_that_restarts_cannot_mend_ends_the_task_and_names_the_setting() {
    let world = World::new(vec![Step::status(400, TOO_LONG)]);
    let mut shim = world.shim();
    let result = shim.delegate(world.task(&["a"], json!({})));
    assert_has(assert_failed(&result, "provider_error"), "first message alone");
    assert_eq!(world.model.requests().len(), 1);

    let round = [Step::shell("echo x >> a"), Step::status(400, TOO_LONG)];
    world.model.set_script(round.iter().cycle().take(20).cloned().collect());
    let result = shim.delegate(world.task(&["a"], json!({})));
    assert_has(assert_failed(&result, "provider_error"), "Lower context_window");
    assert_eq!((world.read("a"), changed(&result)), ("x\n".repeat(4), vec!["added a".into()]));
}

#[test]
fn doctor_tries_a_tiny_request_only_where_there_is_no_balance() {
    let world = World::new(vec![Step::say("OK")]);
    assert_has(&account(&world).to_string(), "12.34 USD");
    assert_eq!(world.model.requests().len(), 1);

    world.model.functions_only();
    let refused = account(&world);
    assert_eq!(refused["ok"], false);
    assert_has(&refused.to_string(), "patch_tool");

    world.configure(AS_FUNCTION);
    assert_eq!(account(&world)["ok"], true);
    let requests = world.model.requests();
    assert_eq!((requests.len(), &requests[4].json()["max_output_tokens"]), (5, &json!(16)));
}

#[test]
fn deepseeks_prices_at_another_provider_are_noted() {
    let world = World::new(runs("echo a > a"));
    files::write(world.config.join("config.toml"), format!("base_url = \"{}\"", world.model.url()));
    let result = world.shim().delegate(world.task(&["a"], json!({})));
    assert_has(&notes(&result), "Add [prices.\"deepseek-flash\"]");
}

#[test]
fn loopback_never_goes_through_a_proxy() {
    let mut world = World::new(runs("echo x >> a"));
    let proxy = Model::start(Vec::new()).unwrap();
    for name in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"] {
        world.set_var(name, &proxy.url());
    }
    assert_status(&world.shim().delegate(world.task(&["a"], json!({}))), "ready_for_review");
    // macOS takes its certificates from the keychain, which a test must not change.
    if cfg!(target_os = "linux") {
        harness::tls::put_before_model(&mut world, harness::tls::Route::Direct);
        world.model.set_script(runs("echo x >> a"));
        assert_status(&world.shim().delegate(world.task(&["a"], json!({}))), "ready_for_review");
    }
    assert!(proxy.requests().is_empty());
}
