//! Kills the shim, the daemon or the runner at seeded random moments, from submit to the final commit.
//!
//! `DEEPSEEK_SUBAGENT_CRASH_ROUNDS` sets the number of rounds.

use std::collections::BTreeMap;
use std::time::Instant;

use harness::processes::{crash, mentioning};
use harness::{Setup, World, eventually, files};
use scripted::{Model, Step};
use serde_json::json;

use crate::{changed, id};

#[test]
fn no_acknowledged_task_is_lost_doubled_or_stuck() {
    let rounds: u64 =
        std::env::var("DEEPSEEK_SUBAGENT_CRASH_ROUNDS").map_or(12, |rounds| rounds.parse().unwrap());
    let appends = |request: &scripted::Request, _| match request.last_tool_output() {
        None => Step::shell("echo ran >> src/log.txt"),
        Some(_) => Step::say("Done."),
    };
    let world = World::with(Setup::default(), Model::start_with(appends).unwrap());
    world.write("src/log.txt", "");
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
    for round in 0..rounds {
        let mut random = fastrand::Rng::with_seed(round);
        let (name, before, daemon) = (format!("round-{round}-marker"), world.snapshot(), world.daemon_pid());
        let mut submitter = world.shim();
        let call = submitter.begin_call("implement_task", task_named(&name));
        // The pause picks the moment; nothing depends on what has happened by then. Admission and the
        // final commit are brief, so the ends of the range get extra weight.
        let moment = [random.f64() * 0.03, random.f64(), 0.85 + random.f64() * 0.3][random.usize(..3)];
        std::thread::sleep(whole_task.mul_f64(moment));
        let victims = ["shim", "daemon", "runner", "daemon and runner"][random.usize(..4)];
        let runners = || mentioning(&format!("{}/deepseek-subagent runner", world.bin.display()));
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
    println!("{tally:#?}");
}
