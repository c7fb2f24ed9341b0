//! Kills the shim, the daemon or the runner at seeded random moments, from submit to the final commit,
//! and in the middle of checkpoints.
//!
//! `DEEPSEEK_SUBAGENT_CRASH_ROUNDS` sets the number of rounds.

use std::collections::BTreeMap;
use std::time::Instant;

use harness::processes::{crash, mentioning, signal};
use harness::{Setup, World, eventually, files};
use nix::sys::signal::Signal;
use scripted::{Model, Step};
use serde_json::json;

use crate::{changed, id};

/// A task with this in its name writes so much that a kill can be aimed at its checkpoint.
const SLOW_CHECKPOINT: &str = "with-a-slow-checkpoint";

#[test]
fn no_acknowledged_task_is_lost_doubled_or_stuck() {
    let rounds: u64 =
        std::env::var("DEEPSEEK_SUBAGENT_CRASH_ROUNDS").map_or(12, |rounds| rounds.parse().unwrap());
    let appends = |request: &scripted::Request, _| match request.last_tool_output() {
        None if request.text().contains(SLOW_CHECKPOINT) => {
            Step::shell("echo ran >> src/log.txt; head -c 12000000 /dev/urandom > src/noise")
        }
        None => Step::shell("echo ran >> src/log.txt"),
        Some(_) => Step::say("Done."),
    };
    let world = World::with(Setup::default(), Model::start_with(appends).unwrap());
    world.write("src/log.txt", "");
    world.write("src/noise", "");
    world.write("locked.txt", "");
    let task_named = |name: &str| {
        world.task(&["src"], json!({ "task": name, "request_id": name, "test_command": ["true"] }))
    };
    let mut shim = world.shim();
    let mut whole_task = std::time::Duration::ZERO;
    for warm_up in ["probe", "measure"] {
        let started = Instant::now();
        shim.delegate(task_named(warm_up));
        whole_task = started.elapsed();
    }

    let mut tally = BTreeMap::new();
    let mut frozen_inside = 0;
    for round in 0..rounds {
        let mut random = fastrand::Rng::with_seed(round);
        let aims_at_checkpoint = round % 3 == 2;
        let name = format!("round-{round}-{}", if aims_at_checkpoint { SLOW_CHECKPOINT } else { "marker" });
        let (before, daemon) = (world.snapshot(), world.daemon_pid());
        let runners = || mentioning(&format!("{}/deepseek-subagent runner", world.bin.display()));
        let mut submitter = world.shim();
        let call = submitter.begin_call("implement_task", task_named(&name));
        let mut victims = ["shim", "daemon", "runner", "daemon and runner"][random.usize(..4)];
        if aims_at_checkpoint {
            victims = ["runner", "daemon and runner"][random.usize(..2)];
            let task = id(&shim.call("implement_task", task_named(&name)).ok()).to_owned();
            frozen_inside += u32::from(freeze_in_checkpoint(&world, &task, random.u64(1..11_000_000)));
        } else {
            // The pause picks the moment; nothing depends on what has happened by then. Admission and the
            // final commit are brief, so the ends of the range get extra weight.
            let moment = [random.f64() * 0.03, random.f64(), 0.85 + random.f64() * 0.3][random.usize(..3)];
            std::thread::sleep(whole_task.mul_f64(moment));
        }
        if victims.contains("daemon") {
            crash(daemon);
        }
        if victims.contains("runner") {
            runners().into_iter().for_each(crash);
        }
        let acknowledged = (victims != "shim").then(|| submitter.finish_call(call).ok());
        drop(submitter);

        let resent = shim.call("implement_task", task_named(&name)).ok();
        assert!(acknowledged.is_none_or(|first| id(&first) == id(&resent)), "round {round}");
        let result = shim.verdict(id(&resent));
        let status = result["status"].as_str().unwrap();
        assert!(
            status == "ready_for_review" || (status == "interrupted" && victims != "shim"),
            "round {round}, {victims}: {result:#}"
        );
        *tally.entry((victims, status.to_owned())).or_insert(0) += 1;

        let openings = world
            .model
            .requests()
            .into_iter()
            .filter(|request| request.text().contains(&name) && request.last_tool_output().is_none());
        // The daemon's death interrupts only a task that it had committed and not yet started.
        let allowed_runs = usize::from((victims, status) != ("daemon", "interrupted"));
        assert!(openings.count() <= allowed_runs, "round {round}, {victims}: {result:#}");
        let really_changed = files::differences(&before, &world.snapshot());
        assert_eq!(
            changed(&result),
            really_changed.iter().map(|path| format!("modified {path}")).collect::<Vec<_>>(),
            "round {round}: {result:#}"
        );
        if !really_changed.is_empty() {
            shim.call("revert_task", json!({ "task_id": id(&result), "paths": really_changed })).ok();
            assert!(files::differences(&before, &world.snapshot()).is_empty(), "round {round}");
        }
        eventually("no process was left", || {
            runners().is_empty() && mentioning(world.project.to_str().unwrap()).is_empty()
        });
    }
    assert_eq!(
        world.sql("select count(*), sum(finished_at is null) from task_history"),
        format!("{}|0", rounds + 2)
    );
    assert_eq!(world.sql("pragma integrity_check"), "ok");
    println!("{tally:#?}\n{frozen_inside} kills fell inside a checkpoint.");
}

/// Stops the runner once a checkpoint has stored that much. Returns whether the checkpoint had not ended yet.
fn freeze_in_checkpoint(world: &World, task: &str, bytes: u64) -> bool {
    let run = world.run_dir(task);
    let Some(runner) = world.runner_pid(task) else { return false };
    let has_ended = || run.join("record").exists();
    while run.join("steps.pack").metadata().map_or(0, |pack| pack.len()) < 1000 + bytes && !has_ended() {
        std::thread::yield_now();
    }
    signal(runner, Signal::SIGSTOP);
    let journal = std::fs::read_to_string(run.join("journal.jsonl")).unwrap();
    !journal.contains(r#"{"changed":"#)
}
