//! A subagent that stops short or goes round in circles, and one that does neither.

use harness::{Setup, World};
use scripted::{Model, Request, Step};
use serde_json::{Value, json};

use crate::{assert_failed, assert_has, assert_status, id, on_every_setup, world_on};

on_every_setup!(the_same_command_over_and_over_is_warned_once_and_stopped);

fn delegate(world: &World) -> Value {
    world.shim().delegate(world.task(&["a", "b"], json!({})))
}

#[test]
fn a_turn_that_stops_short_is_nudged_once_and_then_incomplete() {
    for stop in [
        Step::say(""),
        Step::say("").thinking("Now for b."),
        Step::say("Next I will write the second file:"),
        Step::say("<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"exec_command\">"),
    ] {
        let first = Step::say("PROGRESS").and(Step::add_file("a", "a"));
        let world =
            World::new(vec![first, stop.clone(), Step::add_file("b", "b"), Step::say("Both written.")]);
        let finished = delegate(&world);
        assert_eq!(
            (&finished["status"], &finished["summary"]),
            (&json!("ready_for_review"), &json!("Both written."))
        );

        world.model.set_script(vec![
            Step::say("PROGRESS").and(Step::shell("echo more >> a")),
            stop.clone(),
            stop,
        ]);
        let stuck = delegate(&world);
        assert_eq!((&stuck["reasons"], world.model.requests().len()), (&json!(["incomplete"]), 7));
        assert_ne!(stuck["summary"], "PROGRESS");
        assert!(world.model.requests().iter().all(|request| request.refused.is_none()));
    }
}

#[test]
fn what_the_subagent_lacks_is_reported_and_costs_no_further_turn() {
    let world = World::new(vec![Step::add_file("a", "a"), Step::say("Half done.\nNEEDS: CHANGES.md")]);
    let result = world.shim().delegate(world.task(&["a"], json!({ "test_command": ["false"] })));
    assert_eq!((&result["needs"], &result["reasons"][0]), (&json!("CHANGES.md"), &json!("incomplete")));
    assert_eq!(world.model.requests().len(), 2);
    assert_has(&harness::said(&world.cli(&["show"])), "CHANGES.md");
}

fn the_same_command_over_and_over_is_warned_once_and_stopped(setup: Setup) {
    let world = world_on(setup, vec![Step::shell("cat missing"); 150]);
    assert_failed(&delegate(&world), "no_progress");
    let requests = world.model.requests();
    assert!(requests.len() <= 15 && requests.iter().all(|request| request.refused.is_none()));
    assert_eq!(requests.last().unwrap().text().matches("You keep making the same calls").count(), 1);
}

#[test]
fn a_subagent_that_heeds_the_warning_finishes() {
    let script = |request: &Request, _| match request.text() {
        text if text.contains("echo a > a") => Step::say("已完成修改，测试全部通过。"),
        text if text.contains("You keep making") => Step::shell("echo a > a"),
        _ => Step::shell("ls"),
    };
    let world = World::with(Setup::default(), Model::start_with(script).unwrap());
    assert_status(&delegate(&world), "ready_for_review");
}

#[test]
fn editing_and_testing_and_polling_a_build_are_no_loop() {
    let script = |request: &Request, step| match step {
        0..16 if step % 2 == 0 => Step::shell("echo x >> a"),
        0..16 => Step::shell("echo 1 failed; false"),
        16 => Step::shell_with(
            "until [ -e \"$TMPDIR/built\" ]; do sleep 0.1; done",
            json!({ "yield_time_ms": 250 }),
        ),
        17..27 => {
            let started = &request.tool_outputs()[16];
            let session: u64 =
                started.split("session ID ").nth(1).unwrap().lines().next().unwrap().parse().unwrap();
            Step::call("write_stdin", json!({ "session_id": session, "chars": "", "yield_time_ms": 250 }))
        }
        27 => Step::shell("touch \"$TMPDIR/built\""),
        _ => Step::say("Done."),
    };
    let world = World::with(Setup::default(), Model::start_with(script).unwrap());
    assert_status(&delegate(&world), "ready_for_review");
    assert!(!world.sent().contains("You keep making"));
}

#[test]
fn a_fresh_conversation_gets_all_the_earlier_feedback() {
    let world = World::new(crate::runs("echo a > a"));
    let mut shim = world.shim();
    let mut task = delegate(&world);
    for (feedback, script) in
        [("FIRST", vec![Step::status(400, "no")]), ("SECOND", crate::runs("echo b > b"))]
    {
        world.model.set_script(script);
        let started = shim.call("continue_task", world.feedback(id(&task), feedback)).ok();
        task = shim.verdict(id(&started));
    }
    let opening = &world.model.requests()[3];
    assert!(opening.tool_outputs().is_empty());
    ["FIRST", "SECOND"].iter().for_each(|feedback| assert_has(&opening.text(), feedback));
}

#[test]
fn usage_that_is_zero_or_missing_is_estimated_so_that_the_cap_holds() {
    let long = || Step::say("word ".repeat(600_000)).and(Step::shell("true"));
    for step in [long().usage(0, 0, 0), long().no_usage()] {
        let world = World::new(vec![step, Step::say("Done.")]);
        let result = world.shim().delegate(world.task(&["a"], json!({ "max_cost_usd": 0.05 })));
        assert_failed(&result, "budget_exceeded");
        assert_eq!((&result["usage_incomplete"], world.model.requests().len()), (&json!(true), 1));
    }
}

#[test]
fn codex_compacts_by_the_estimate() {
    let long = Step::say("word ".repeat(900_000)).and(Step::shell("echo a > a")).usage(0, 0, 0);
    let world = World::new(vec![long, Step::say("COMPACTED"), Step::say("Done.")]);
    world.configure("max_cost_usd = 50\ndaily_cost_usd = 50");
    assert_eq!(delegate(&world)["summary"], "Done.");
    let last = world.model.requests().pop().unwrap();
    assert!(last.text().contains("COMPACTED") && last.body.len() < 100_000);
}
