//! The resident memory of each process while one task waits for its model.

use harness::{World, tls};
use serde_json::json;

use crate::inputs::generate_project;
use crate::peers::{BusySubtask, Peer};
use crate::product::Product;
use crate::report::{Amount, Target, compare, figure, note};
use crate::resources::{resident, total_proportional, total_resident};

const HALF: Target = Target::Times(0.5);

pub fn run() {
    let peer_world = World::new(Vec::new());
    let mut idle_peer = Peer::Subtask.start(&peer_world);
    idle_peer.mcp.request("tools/list", json!({}));
    let busy_peer = BusySubtask::start();
    let [shim, runner, daemon, ours, with_codex] = measure(World::new(Vec::new()));
    let [server, worker] = [idle_peer.mcp.pid(), busy_peer.worker_pid()].map(resident);
    let theirs = proportional(vec![idle_peer.mcp.pid(), busy_peer.worker_pid()]);
    busy_peer.finish();

    compare("Shim", shim, "subtask-mcp's server", server, HALF);
    compare("Runner", runner, "subtask-mcp's per-task process", worker, HALF);
    if cfg!(target_os = "linux") {
        let mut world = World::new(Vec::new());
        tls::put_before_model(&mut world, tls::Route::Direct);
        let [_, runner, ..] = measure(world);
        compare("Runner, over HTTPS", runner, "subtask-mcp's per-task process", worker, HALF);
    }
    compare("Daemon", daemon, "subtask-mcp's server", server, Target::Times(1.0));
    compare("All three together (PSS)", ours, "subtask-mcp's two processes", theirs, Target::None);
    figure("The same with Codex, its sandbox and its server (PSS)", with_codex, Target::None);
    note(
        "Ours have finished one task and are running another, with the real Codex in a 1,000-file project. \
         The peer's server has only listed its tools.",
    );
}

/// Summed RSS where there is no better figure.
fn proportional(pids: Vec<i32>) -> Amount {
    total_proportional(pids.clone()).unwrap_or_else(|| total_resident(pids))
}

/// The shim, the runner, the daemon, those three together, and those with all that the runner has started.
fn measure(world: World) -> [Amount; 5] {
    let mut ours = Product::in_world(world);
    generate_project(&ours.world.project, 1000);
    ours.shim.request("tools/list", json!({}));
    let task = ours.start_endless_task();
    assert_eq!(ours.shim.peek(&task)["status"], "running");
    let pids = [ours.shim.pid(), ours.world.runner_pid(&task).unwrap(), ours.world.daemon_pid()];
    let mut started = process::ProcessTree::new(task.parse().unwrap());
    started.refresh();
    let started = started.members().into_iter().map(|process| process.pid);
    let [shim, runner, daemon] = pids.map(resident);
    [shim, runner, daemon, proportional(pids.into()), proportional(pids.into_iter().chain(started).collect())]
}
