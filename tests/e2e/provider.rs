//! Each fault of the provider is the reported cause, and is retried in one layer or not at all.

use std::time::Duration;

use harness::{KEY, World, eventually, files};
use scripted::{Gate, Step};
use serde_json::json;

use crate::{assert_failed, assert_has, assert_status, changed, runs};

fn at_once(status: u16) -> Step {
    Step::status(status, "try later").header("retry-after", "0")
}

#[test]
fn fatal_statuses_end_the_task_after_one_request() {
    let world = World::new(runs("true"));
    let mut shim = world.shim();
    let causes = [
        (400, "provider_error", "model name"),
        (401, "invalid_api_key", "credentials set"),
        (402, "insufficient_balance", "Top up"),
        (422, "provider_error", "model name"),
    ];
    for (index, (status, code, fix)) in causes.into_iter().enumerate() {
        world.model.set_script(vec![Step::status(status, format!("its own words about {KEY}"))]);
        let result = shim.delegate(world.task(&["a.txt"], json!({ "test_command": ["true"] })));
        [&status.to_string(), "its own words about ***", fix]
            .iter()
            .for_each(|part| assert_has(assert_failed(&result, code), part));
        assert_eq!(
            (world.model.requests().len(), &result["verification"]["status"]),
            (index + 1, &json!("skipped"))
        );
    }
    assert_eq!(files::holding(&world.config, KEY), [std::path::Path::new(".env")]);
}

#[test]
fn passing_faults_are_retried_a_bounded_number_of_times() {
    let world = World::new(vec![
        at_once(429),
        at_once(500),
        Step::status(503, "busy"),
        Step::events(vec![]),
        Step::add_file("a.txt", "a"),
        Step::say("Done."),
    ]);
    let mut shim = world.shim();
    assert_status(&shim.delegate(world.task(&["a.txt"], json!({}))), "ready_for_review");

    let failed = json!({ "type": "response.failed", "response": { "error": { "code": "server_error", "message": "overheated" } } });
    for (step, code, cause, requests) in [
        (at_once(429), "rate_limited", "429", 7),
        (at_once(500), "provider_error", "500", 7),
        (Step::say("Half").cut(), "provider_error", "cutting its stream", 5),
        (
            Step::events(vec![json!({ "type": "error", "message": "its own words" })]),
            "provider_error",
            "its own words",
            5,
        ),
        (Step::status(200, "a login page"), "provider_error", "Check base_url", 1),
        (Step::events(vec![failed]), "provider_error", "overheated", 5),
    ] {
        let before = world.model.requests().len();
        world.model.set_script(vec![step]);
        assert_has(assert_failed(&shim.delegate(world.task(&["a.txt"], json!({}))), code), cause);
        assert_eq!(world.model.requests().len() - before, requests, "{cause}");
    }
}

#[test]
fn a_refused_connection_is_retried_and_costs_nothing() {
    let world = World::new(runs("true"));
    // Bound but not listening, so that no other test can take the port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    files::write(
        world.config.join("config.toml"),
        format!("base_url = \"http://{}\"", closed.local_addr().unwrap()),
    );
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["a.txt"], json!({})));
    eventually("it was retrying", || {
        shim.peek(&task)["last_activity"].as_str().is_some_and(|text| text.starts_with("retry"))
    });
    let result = shim.verdict(&task);
    assert_has(assert_failed(&result, "provider_error"), "Cannot reach");
    assert_eq!(result["cost_usd"], 0.0);
}

#[test]
fn keep_alives_show_as_queued_and_then_as_a_stall_but_slow_progress_is_left_alone() {
    let gate = Gate::new();
    let world = World::new(vec![Step::add_file("a.txt", "a").queued_until(&gate), Step::say("Done.")]);
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["a.txt"], json!({})));
    eventually("it showed as queued", || {
        shim.peek(&task)["last_activity"].as_str().is_some_and(|text| text.starts_with("queued"))
    });
    gate.open();
    assert_status(&shim.verdict(&task), "ready_for_review");

    world.configure("stall_seconds = 4");
    let slow = Step::deltas(60, Duration::from_millis(100), "x");
    for silence in [Step::keep_alives(), Step::hang(), Step::deltas(2, Duration::from_secs(600), "x")] {
        world.model.set_script(vec![slow.clone().and(Step::shell("echo x >> a.txt")), silence]);
        let result = shim.delegate(world.task(&["a.txt"], json!({})));
        assert_has(assert_failed(&result, "stalled"), "stall_seconds");
        assert_eq!(changed(&result), ["modified a.txt"]);
    }
}

/// macOS takes its certificates from the keychain, which a test must not change.
#[cfg(target_os = "linux")]
#[test]
fn the_callers_proxy_and_certificates_are_used() {
    let mut world = World::new(runs("env > a.txt"));
    harness::tls::put_before_model(&mut world, harness::tls::Route::ThroughProxy);
    let untrusting = world.cli_command(&["doctor", "--online"]).env_remove("SSL_CERT_FILE").output().unwrap();
    assert_has(&harness::said(&untrusting), "UnknownIssuer");

    assert_status(&world.shim().delegate(world.task(&["a.txt"], json!({}))), "ready_for_review");
    assert_eq!(world.model.requests()[0].path, "/v1/responses");
    assert!(!world.read("a.txt").contains("proxy-password"));
}
