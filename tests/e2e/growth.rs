//! Long chains and large files give results of the size of the work. Their time and memory are in the benchmark.

use harness::{World, files};
use scripted::Step;
use serde_json::json;

use crate::{assert_has, assert_status, id, runs};

#[test]
fn a_chain_stores_its_conversation_once_and_can_still_fork() {
    let world = World::new(runs("echo FIRST-OUTPUT; echo 1 > a"));
    let mut shim = world.shim();
    let mut chain = vec![shim.delegate(world.task(&["a"], json!({})))];
    let mut follow = |parent: &serde_json::Value, feedback: &str| {
        world.model.set_script(runs("echo more >> a"));
        let task = shim.call("continue_task", world.feedback(id(parent), feedback)).ok();
        let result = shim.verdict(id(&task));
        assert_eq!((&result["status"], result.get("notes")), (&json!("ready_for_review"), None));
        result
    };
    for feedback in ["SECOND-WISH", "THIRD-WISH", "FOURTH-WISH"] {
        chain.push(follow(chain.last().unwrap(), feedback));
    }
    let mut holders = files::holding(&world.config, "FIRST-OUTPUT");
    holders.retain(|file| file.to_string_lossy().contains("rollout-"));
    assert_eq!(holders.len(), 1, "{holders:?}");

    follow(&chain[1], "OTHER-WISH");
    let sent = world.model.requests().last().unwrap().text();
    ["FIRST-OUTPUT", "SECOND-WISH", "OTHER-WISH"].iter().for_each(|part| assert_has(&sent, part));
    assert!(!sent.contains("THIRD-WISH"));
}

#[test]
fn two_distant_lines_of_a_long_file_are_two_lines_in_the_diff_and_in_a_revert() {
    let texts =
        [(0..400_000).map(|line| format!("{},{}\n", line % 7, line % 1000)).collect(), "\n".repeat(400_000)];
    for text in texts {
        let world = World::new(runs("sed -i.bak -e '10s/$/x/' -e '399990s/$/x/' data; rm data.bak"));
        world.write("data", &text);
        let mut shim = world.shim();
        let result = shim.delegate(world.task(&["data"], json!({})));
        assert_eq!([&result["changed_files"][0]["added"], &result["changed_files"][0]["removed"]], [2, 2]);
        world.write("data", format!("mine\n{}", world.read("data")));
        let reverted = shim.ask("revert_task", id(&result)).ok();
        // Among equal lines the place of a change is in doubt, which is a conflict.
        assert!(reverted["complete"] == false || world.read("data") == format!("mine\n{text}"));
        assert!(reverted["complete"] == true || text.starts_with('\n'), "{reverted}");
    }
}

#[test]
fn a_huge_sparse_file_is_reported_unread() {
    let world =
        World::new(vec![Step::shell("perl -e 'open F, \">src/huge\"; truncate F, 20 << 30'"), Step::hang()]);
    world.write("src/a", "");
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["src"], json!({})));
    assert!(world.model.wait_for_requests(2));
    shim.ask("cancel_task", &task).ok();
    assert_status(&shim.verdict(&task), "cancelled");
    assert_has(&world.cli_ok(&["diff"]), "not shown (content not saved): src/huge");
}
