//! From the exit of a fake Codex to the return of the call that waits for it.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use harness::World;
use serde_json::json;

use crate::child;
use crate::inputs::{TREE, file_path, generate_project};
use crate::peers::{LAST_WORDS, Peer, finished_turn};
use crate::product::{Product, assert_ready};
use crate::report::{Target, compare, note};
use crate::timing::medians;

/// Two peers poll, so the child's lifetimes are spread evenly over their longest period.
const LIFETIME_SPREAD: Duration = Duration::from_secs(2);
const ROUNDS: usize = 9;

const LIFETIME_FILE: &str = "lifetime";
const EXIT_FILE: &str = "exited";

pub fn run() {
    let Product { mut shim, world } = Product::start();
    generate_project(&world.project, 1000);
    let changed = world.project.join(file_path(0));
    let subagent = child::shell_words("subagent");
    // The probe gets the real one, so that each task has a turn's sandbox to take down.
    let real = harness::tools::codex(harness::tools::PINNED_CODEX);
    world.fake_codex_exec(&format!(
        "case $CODEX_HOME in */turn) exec {real:?} \"$@\" ;; esac\necho more >> '{}'\nexec {subagent} '{}'",
        changed.display(),
        world.root.display()
    ));
    let mut servers = Peer::ALL.map(|peer| peer.start(&world));

    let [ours, subtask, swarm, blocking] = medians(ROUNDS, |round| {
        let lifetime = LIFETIME_SPREAD.mul_f64((round as f64 + 0.5) / ROUNDS as f64);
        fs::write(world.root.join(LIFETIME_FILE), lifetime.as_nanos().to_string()).unwrap();
        let result = shim.delegate(world.task(&[TREE], json!({})));
        let ours = since_exit(&world);
        assert_ready(&result, 1);
        assert_eq!(result["summary"], LAST_WORDS);
        let [a, b, c] = servers.each_mut().map(|server| {
            server.delegate();
            since_exit(&world)
        });
        [ours, a, b, c]
    });

    for (peer, time) in Peer::ALL.into_iter().zip([subtask, swarm, blocking]) {
        let is_fastest_async = peer != Peer::Blocking && time == subtask.min(swarm);
        let target = if is_fastest_async { Target::Faster(20.0) } else { Target::None };
        compare("Exit to result, 1,000 files in scope", ours, peer.name(), time, target);
    }
    note(format!(
        "Only ours captures the changes and commits. {} blocks, and its result dies with it.",
        Peer::Blocking.name()
    ));
    drop((servers, shim));
}

/// The fake Codex.
pub fn live_and_exit(dir: &Path) {
    std::thread::sleep(read_duration(&dir.join(LIFETIME_FILE)));
    println!("{}", finished_turn());
    fs::write(dir.join(EXIT_FILE), now().as_nanos().to_string()).unwrap();
}

fn since_exit(world: &World) -> Duration {
    let (returned, file) = (now(), world.root.join(EXIT_FILE));
    let exited = read_duration(&file);
    fs::remove_file(file).unwrap();
    returned - exited
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

fn read_duration(file: &Path) -> Duration {
    Duration::from_nanos(fs::read_to_string(file).unwrap().parse().unwrap())
}
