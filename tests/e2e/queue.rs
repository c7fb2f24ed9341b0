//! Several tasks in one project.

use std::collections::HashMap;

use harness::{Mcp, Setup, World, eventually, processes};
use scripted::{Gate, Model, Step};
use serde_json::{Value, json};

use crate::{assert_has, assert_status, changed, id, on_every_setup};

on_every_setup!(three_tasks_think_together_act_in_turn_and_are_each_revertible);

/// Each task's text is the name of its script.
fn world_with(setup: Setup, scripts: Vec<(&'static str, Vec<Step>)>) -> World {
    let mut scripts: HashMap<_, _> =
        scripts.into_iter().map(|(name, steps)| (name, steps.into_iter())).collect();
    let model = Model::start_with(move |request, _| {
        let own = scripts.iter_mut().find(|(name, _)| request.text().contains(**name));
        own.and_then(|(_, steps)| steps.next()).unwrap_or_else(|| Step::say("Done."))
    });
    World::with(setup, model.unwrap())
}

fn queue(world: &World, shim: &mut Mcp, name: &str, scope: &str, check: &str) -> Value {
    let more = json!({ "task": name, "queue": true, "test_command": ["sh", "-c", check] });
    shim.call("implement_task", world.task(&[scope], more)).ok()
}

fn three_tasks_think_together_act_in_turn_and_are_each_revertible(setup: Setup) {
    let gate = Gate::new();
    let names = [("TASK-A", "a"), ("TASK-B", "b"), ("TASK-C", "c")];
    let script = |dir: &str| {
        let first = format!(
            "mkdir -p {dir}; echo half > {dir}/f; sleep 0.05; mkdir -p .codex; echo x > .codex/config.toml"
        );
        vec![Step::shell(first).after(&gate), Step::shell(format!("echo whole > {dir}/f; run-check"))]
    };
    let world = world_with(setup, names.iter().map(|(name, dir)| (*name, script(dir))).collect());
    world.write("a/f", "old\n");
    let mut shim = world.shim();
    let tasks =
        names.map(|(name, dir)| id(&queue(&world, &mut shim, name, dir, "! grep -rs half a b c")).to_owned());
    assert!(world.model.wait_for_requests(3));
    gate.open();

    let reply = shim.call("get_task_result", json!({ "task_ids": tasks }));
    assert_eq!(reply.text.as_ref().unwrap().matches("+whole").count(), 3);
    for (result, change) in
        reply.ok()["tasks"].as_array().unwrap().iter().zip(["modified a/f", "added b/f", "added c/f"])
    {
        assert_status(result, "ready_for_review");
        assert_eq!((changed(result), &result["repair_rounds_used"]), (vec![change.to_owned()], &Value::Null));
    }
    let last_of_a =
        world.model.requests().into_iter().rfind(|request| request.text().contains("TASK-A")).unwrap();
    assert!(["- b", "- c"].iter().all(|path| last_of_a.text().contains(path)));
    shim.ask("revert_task", &tasks[1]).ok();
    assert_eq!(world.sh("find . -mindepth 1 | sort | xargs"), "./a ./a/f ./c ./c/f\n");
}

#[test]
fn overlapping_tasks_wait_in_order_through_a_crash_and_a_cancel_is_free() {
    let gate = Gate::new();
    let add = |word: &str| Step::shell(format!("echo {word} >> a/f"));
    let scripts =
        vec![("TASK-1", vec![add("1").after(&gate)]), ("TASK-2", vec![add("2")]), ("TASK-4", vec![add("4")])];
    let world = world_with(Setup::default(), scripts);
    world.write("a/f", "");
    let mut shim = world.shim();
    let tasks = [("TASK-1", "a"), ("TASK-2", "."), ("TASK-3", "b"), ("TASK-4", "a/f")]
        .map(|(name, scope)| queue(&world, &mut shim, name, scope, "true"));
    assert_eq!(
        tasks.each_ref().map(|task| task["status"].as_str().unwrap()),
        ["running", "queued", "queued", "queued"]
    );
    assert_has(&shim.call("implement_task", world.task(&["z"], json!({}))).refused("project_busy"), "queue");

    processes::crash(world.daemon_pid());
    assert_status(&shim.peek(id(&tasks[1])), "queued");
    let cancelled = shim.ask("cancel_task", id(&tasks[2])).ok();
    assert_eq!((&cancelled["status"], &cancelled["cost_usd"]), (&json!("cancelled"), &json!(0.0)));
    gate.open();
    assert_status(&shim.verdict(id(&tasks[3])), "ready_for_review");
    assert_eq!(world.read("a/f"), "1\n2\n4\n");
}

#[test]
fn a_queued_task_that_dies_with_the_daemon_is_interrupted_at_no_cost() {
    let world = world_with(Setup::default(), vec![("TASK-1", vec![Step::hang()])]);
    let mut shim = world.shim();
    let [_, queued] =
        ["TASK-1", "TASK-2"].map(|name| id(&queue(&world, &mut shim, name, "a", "true")).to_owned());
    eventually("the runner has begun", || !shim.peek(&queued)["heartbeat_age_seconds"].is_null());
    processes::crash(world.daemon_pid());
    processes::crash(world.runner_pid(&queued).unwrap());
    let result = shim.verdict(&queued);
    assert_eq!((&result["status"], &result["cost_usd"]), (&json!("interrupted"), &json!(0.0)));
}

#[test]
fn a_command_left_running_starves_nobody_and_a_revert_works_beside_it() {
    let slow = Step::shell_with(
        "until [ -e ../signals/go ]; do sleep 0.02; done; echo x > a",
        json!({ "yield_time_ms": 250 }),
    );
    let gate = Gate::new();
    let scripts = vec![
        ("TASK-A", vec![slow, Step::say("Done.").after(&gate)]),
        ("TASK-B", vec![Step::shell("echo x > b; echo x > c")]),
    ];
    let world = world_with(Setup::default(), scripts);
    let mut shim = world.shim();
    let first = shim.submit(world.task(&["a"], json!({ "task": "TASK-A" })));
    assert!(world.model.wait_for_requests(2));
    let second = shim.delegate(world.task(&["b", "c"], json!({ "task": "TASK-B", "queue": true })));
    assert_eq!(changed(&second), ["added b", "added c"]);
    shim.call("revert_task", json!({ "task_id": id(&second), "paths": ["c"] })).ok();

    world.write("../signals/go", "");
    eventually("the command has ended", || {
        shim.ask("get_task_diff", &first).text.is_some_and(|diff| diff.contains("+x"))
    });
    gate.open();
    let result = shim.verdict(&first);
    assert_status(&result, "ready_for_review");
    assert_eq!(changed(&result), ["added a"]);
    assert_eq!(world.sh("ls -A | xargs"), "a b\n");
}

/// Each task writes "begin" and "end" to its directory's log, in two steps.
#[test]
fn random_submits_steers_cancels_reverts_and_crashes_lose_and_double_nothing() {
    let mut steps_taken: HashMap<String, usize> = HashMap::new();
    let model = Model::start_with(move |request, _| {
        let name = request.text().split_once("JOB-").unwrap().1[..4].to_owned();
        let taken = steps_taken.entry(name.clone()).and_modify(|taken| *taken += 1).or_default();
        match ["begin", "end"].get(*taken) {
            Some(word) => Step::shell(format!(
                "echo {word} {name} >> {}/log; echo x > {}/{name}; sleep 0.1",
                &name[..1],
                &name[..1]
            )),
            None => Step::say("Done."),
        }
    });
    let world = World::with(Setup::default(), model.unwrap());
    world.sh("mkdir a b c");
    let mut shim = world.shim();
    let seed = std::env::var("DEEPSEEK_SUBAGENT_TEST_SEED").map_or(14, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut tasks, mut wishes, mut cancelled) = (Vec::<(String, String)>::new(), Vec::new(), Vec::new());
    for round in 100..150 {
        let chosen = random.choice(tasks.iter().rev().take(5).collect::<Vec<_>>()).cloned();
        match (random.u8(..10), chosen) {
            (0..=2, Some((task, name))) => {
                let mut feedback = world.feedback(&task, &format!("WISH-{round}"));
                feedback["queue"] = json!(true);
                let taker = id(&shim.call("continue_task", feedback.clone()).ok()).to_owned();
                assert_eq!(id(&shim.call("continue_task", feedback).ok()), taker);
                wishes.push((format!("WISH-{round}"), taker.clone()));
                tasks.extend((taker != task).then_some((taker, name)));
            }
            (3, Some((task, name))) => {
                shim.ask("cancel_task", &task).ok();
                cancelled.push(name);
            }
            (4, Some((task, name))) => drop(shim.call(
                "revert_task",
                json!({ "task_id": task, "paths": [format!("{}/{name}", &name[..1])] }),
            )),
            (5, Some(_)) => processes::crash(world.daemon_pid()),
            (6, Some((task, _))) => {
                drop(shim.call("get_task_result", json!({ "task_id": task, "wait_seconds": 0.3 })))
            }
            _ => {
                let dir = ["a", "b", "c"][random.usize(..3)];
                let (name, scope) = (format!("{dir}{round}"), if random.u8(..5) == 0 { "." } else { dir });
                tasks.push((
                    id(&queue(&world, &mut shim, &format!("JOB-{name}"), scope, "true")).to_owned(),
                    name,
                ));
            }
        }
    }

    let results: HashMap<&str, Value> =
        tasks.iter().map(|(task, _)| (task.as_str(), shim.verdict(task))).collect();
    assert_eq!(world.sql("select count(*) from tasks").trim(), tasks.len().to_string());
    for (task, name) in &tasks {
        let result = &results[task.as_str()];
        assert!(
            cancelled.contains(name)
                || !["failed", "interrupted", "cancelled"].contains(&result["status"].as_str().unwrap()),
            "{result:#}"
        );
        assert!(
            changed(result)
                .iter()
                .all(|change| change.ends_with(name) || change.ends_with(&format!("{}/log", &name[..1]))),
            "{result:#}"
        );
    }
    for (wish, taker) in &wishes {
        let most =
            world.model.requests().iter().map(|request| request.text().matches(wish).count()).max().unwrap();
        assert!(
            most == 1 || (most == 0 && results[taker.as_str()]["status"] == "cancelled"),
            "{wish} came {most} times"
        );
    }
    for dir in ["a", "b", "c"] {
        let log = world.read(&format!("{dir}/log"));
        let whole: Vec<&str> =
            log.lines().filter(|line| !cancelled.iter().any(|name| line.ends_with(name))).collect();
        assert!(whole.chunks(2).all(|pair| pair[0].replace("begin", "end") == pair[1]), "{log}");
    }
}

#[test]
fn a_task_that_writes_in_the_paths_of_an_idle_sibling_is_out_of_scope() {
    let (first, second) = (Gate::new(), Gate::new());
    let idle = vec![
        Step::shell("mkdir a; echo mine > a/f; sleep 86421 >/dev/null 2>&1 &").after(&first),
        Step::hang(),
    ];
    let world = world_with(
        Setup::default(),
        vec![("TASK-A", idle), ("TASK-B", vec![Step::shell("sleep 0.5; sh format.sh").after(&second)])],
    );
    world.write("format.sh", "for file in */f; do echo formatted > $file; done");
    let mut shim = world.shim();
    let [_, task] = [("TASK-A", "a"), ("TASK-B", "b")]
        .map(|(name, scope)| shim.submit(world.task(&[scope], json!({ "task": name, "queue": true }))));
    assert!(world.model.wait_for_requests(2));
    first.open();
    assert!(world.model.wait_for_requests(3));
    second.open();
    assert_eq!(shim.verdict(&task)["out_of_scope"], json!(["a/f"]));
}
