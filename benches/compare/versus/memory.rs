//! The resident memory of each process while one task waits for its model.

use harness::{World, tls};
use serde_json::json;

use crate::inputs::generate_project;
use crate::peers::{BusySubtask, Peer};
use crate::product::Product;
use crate::report::{Amount, Target, compare, note};
use crate::resources::resident;

const HALF: Target = Target::Times(0.5);

pub fn run() {
    let peer_world = World::new(Vec::new());
    let mut idle_peer = Peer::Subtask.start(&peer_world);
    idle_peer.mcp.request("tools/list", json!({}));
    let busy_peer = BusySubtask::start();
    let [shim, runner, daemon] = measure(World::new(Vec::new()));
    let [server, worker] = [idle_peer.mcp.pid(), busy_peer.worker_pid()].map(resident);
    busy_peer.finish();

    compare("Shim", shim, "subtask-mcp's server", server, HALF);
    compare("Runner", runner, "subtask-mcp's per-task process", worker, HALF);
    if cfg!(target_os = "linux") {
        let mut world = World::new(Vec::new());
        tls::put_before_model(&mut world, tls::Route::Direct);
        let [_, runner, _] = measure(world);
        compare("Runner, over HTTPS", runner, "subtask-mcp's per-task process", worker, HALF);
    }
    compare("Daemon", daemon, "subtask-mcp's server", server, Target::Times(1.0));
    note(
        "Ours have finished one task and are running another, with the real Codex in a 1,000-file project. \
         The peer's server has only listed its tools.",
    );
}

/// The shim, the runner and the daemon.
fn measure(world: World) -> [Amount; 3] {
    let mut ours = Product::in_world(world);
    generate_project(&ours.world.project, 1000);
    ours.shim.request("tools/list", json!({}));
    let task = ours.start_endless_task();
    assert_eq!(ours.shim.peek(&task)["status"], "running");
    [ours.shim.pid(), ours.world.runner_pid(&task).unwrap(), ours.world.daemon_pid()].map(resident)
}
