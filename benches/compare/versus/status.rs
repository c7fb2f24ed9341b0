//! One question about a running task, with no wait.

use serde_json::json;

use crate::peers::{BusySubtask, Peer};
use crate::product::Product;
use crate::report::{Target, compare};
use crate::timing::medians;

const ROUNDS: usize = 1001;

pub fn run() {
    let (mut product, mut peer) = (Product::start(), BusySubtask::start());
    let task = product.start_endless_task();
    let [ours, theirs] = medians(ROUNDS, |_| {
        let arguments = json!({ "task_id": task, "wait_seconds": 0 });
        let (ours, _) = product.call("get_task_result", arguments, r#""status":"running""#);
        let (theirs, answer) = peer.server.call("status", json!({ "id": peer.task }));
        assert!(answer.starts_with(&format!("{} running", peer.task)), "{answer}");
        [ours, theirs]
    });
    peer.finish();
    let beside = format!("{}'s `status`", Peer::Subtask.name());
    compare("`get_task_result` with no wait", ours, &beside, theirs, Target::Faster(2.0));
}
