//! Spending is metered where the requests pass, and stops within one request of its cap.

use harness::World;
use scripted::{Gate, Step};
use serde_json::json;

use crate::{assert_failed, assert_has, assert_status, changed};

const PRICES: &str = "[prices.deepseek-flash]\ncached_input = 0.5\ninput = 1\noutput = 2";

/// Costs $0.25 at `PRICES`.
fn costly_step() -> Step {
    Step::shell("echo x >> a.txt").usage(200_000, 100_000, 50_000)
}

#[test]
fn a_subagent_that_never_stops_is_stopped_at_the_cap() {
    let world = World::new(vec![costly_step()]);
    world.configure(&format!("max_cost_usd = 0.6\n{PRICES}"));
    let mut shim = world.shim();
    for (asked, requests, cost) in [(json!(0.3), 2, 0.5), (json!(null), 5, 0.75), (json!(100), 8, 0.75)] {
        let result = shim.delegate(world.task(&["a.txt"], json!({ "max_cost_usd": asked })));
        assert_has(assert_failed(&result, "budget_exceeded"), "max_cost_usd");
        assert_eq!(
            (world.model.requests().len(), &result["cost_usd"], changed(&result).len()),
            (requests, &json!(cost), 1)
        );
        assert_eq!(result["notes"][0].is_string(), asked == 100, "a planner cannot raise the user's cap");
    }
    let raised = world.cli_json(&["run", "work", "--allow", "a.txt", "--max-cost-usd", "1"]);
    let follow_up = shim.call("continue_task", world.feedback(crate::id(&raised), "More.")).ok();
    assert_eq!(
        (&raised["cost_usd"], &shim.verdict(crate::id(&follow_up))["cost_usd"]),
        (&json!(1.0), &json!(0.75))
    );
    let spend = &world.cli_json(&["usage"])[0];
    assert_eq!(
        (&spend["tasks"], &spend["cost_usd"], &spend["output_tokens"]),
        (&json!(5), &json!(3.75), &json!(750_000))
    );
}

#[test]
fn the_daily_cap_holds_without_the_daemon_and_refuses_the_next_task() {
    let gate = Gate::new();
    let world = World::new(vec![costly_step(), costly_step().after(&gate)]);
    world.configure(&format!("daily_cost_usd = 0.7\n{PRICES}"));
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["a.txt"], json!({})));
    assert!(world.model.wait_for_requests(2));
    assert_eq!(
        (&shim.peek(&task)["cost_usd"], &world.cli_json(&["usage"])[0]["cost_usd"]),
        (&json!(0.25), &json!(0.25))
    );
    harness::processes::crash(world.daemon_pid());
    gate.open();
    harness::eventually("the runner exited", || world.runner_pid(&task).is_none());

    assert_has(assert_failed(&shim.verdict(&task), "budget_exceeded"), "daily_cost_usd");
    assert_has(
        &shim.call("implement_task", world.task(&["a.txt"], json!({}))).refused("budget_exceeded"),
        "$0.75",
    );
    assert_eq!(world.model.requests().len(), 3);
}

#[test]
fn requests_without_usage_are_estimated_so_that_the_cap_still_holds() {
    let world = World::new(vec![Step::shell("echo x >> a.txt").no_usage()]);
    world.configure("[prices.other]\ncached_input = 0\ninput = 100\noutput = 100");
    let result =
        world.shim().delegate(world.task(&["a.txt"], json!({ "model": "other", "max_cost_usd": 0.5 })));
    assert_failed(&result, "budget_exceeded");
    assert_eq!((&result["usage"], &result["usage_incomplete"]), (&json!(null), &json!(true)));
    assert!(world.model.requests().len() <= 3);
    assert_eq!(world.model.requests()[0].json()["model"], "other");
}

#[test]
fn a_cut_stream_is_retried_and_marks_the_usage_incomplete() {
    let world = World::new(vec![Step::say("Half").cut(), Step::add_file("a.txt", "a"), Step::say("Done.")]);
    let result = world.shim().delegate(world.task(&["a.txt"], json!({})));
    assert_status(&result, "ready_for_review");
    assert_eq!((&result["usage"]["input_tokens"], &result["usage_incomplete"]), (&json!(200), &json!(true)));
}
