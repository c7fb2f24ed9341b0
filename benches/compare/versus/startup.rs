//! From starting an MCP server to holding its list of tools.

use std::process::Command;
use std::time::Duration;

use harness::{Mcp, World};
use serde_json::json;

use crate::peers::Peer;
use crate::report::{Target, compare};
use crate::timing::{interleaved, timed};

const ROUNDS: usize = 21;

pub fn run() {
    let world = World::new(Vec::new());
    let [a, b, c] = Peer::ALL.map(|peer| (peer.command(&world), peer.submit_tool()));
    let mut servers = [(world.shim_command(), "implement_task"), a, b, c];
    let [ours, theirs @ ..] = interleaved(ROUNDS, &mut servers, |(command, tool)| list_tools(command, tool));

    let fastest = theirs.into_iter().min();
    for (peer, time) in Peer::ALL.into_iter().zip(theirs) {
        let target = if Some(time) == fastest { Target::Faster(5.0) } else { Target::None };
        compare("Spawn to `tools/list`", ours, peer.name(), time, target);
    }
}

fn list_tools(command: &mut Command, expected: &str) -> Duration {
    let (time, (_server, reply)) = timed(|| {
        let mut server = Mcp::spawn(command);
        server.initialize("bench");
        let reply = server.request("tools/list", json!({}));
        (server, reply)
    });
    assert!(
        reply["result"]["tools"].as_array().unwrap().iter().any(|tool| tool["name"] == expected),
        "{reply}"
    );
    time
}
