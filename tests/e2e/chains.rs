//! Chains of follow-ups, rewinding, renames, and which task a command means.

use harness::{World, files, said};
use scripted::{Gate, Step};
use serde_json::{Value, json};

use crate::turns::Turn::Person;
use crate::turns::{follow_up, play, replaces, shell};
use crate::{assert_has, changed, id, runs};

#[test]
fn a_chain_has_one_net_diff_one_cost_and_one_undo() {
    let world = World::new(runs("echo first >> src/a; echo draft > src/draft"));
    world.write("src/a", "start\n");
    let mut shim = world.shim();
    let first = shim.delegate(world.task(&["src"], json!({})));
    world.write("src/a", "mine\nstart\nfirst\n");
    let second = follow_up(
        &world,
        &mut shim,
        &first,
        "printf 'mine\\nstart\\nsecond\\n' > src/a; rm src/draft",
        json!({}),
    );
    let third = follow_up(&world, &mut shim, &second, "echo b > src/b", json!({}));
    assert_eq!((&third["chain"]["tasks"], &third["chain"]["files_changed"]), (&json!(3), &json!(2)));
    let cost = |task: &Value| task["cost_usd"].as_f64().unwrap();
    assert!((cost(&third["chain"]) - cost(&first) - cost(&second) - cost(&third)).abs() < 1e-5, "{third:#}");
    assert_has(&world.cli_ok(&["list"]), "CHAIN");

    let diff = shim.call("get_task_diff", json!({ "task_id": id(&third), "chain": true })).text.unwrap();
    assert_has(&diff, "@@ -1,2 +1,3 @@\n mine\n start\n+second\ndiff --git a/src/b");
    assert!(!diff.contains("draft") && diff == world.cli_ok(&["diff", "--chain"]), "{diff}");

    let end = world.snapshot();
    assert_eq!(world.cli_json(&["revert", "--chain"])["complete"], true);
    assert_eq!(world.sh("ls src; cat src/a"), "a\nmine\nstart\n");
    assert!([&first, &second, &third].iter().all(|task| shim.verdict(id(task))["reverted"] == true));
    world.cli_ok(&["revert", "--chain", "--reapply"]);
    assert_eq!(files::differences(&end, &world.snapshot()), [""; 0]);
}

#[test]
fn a_parent_is_undone_wherever_no_follow_up_overlaps_it() {
    let world = World::new(runs("echo parent | tee src/shared src/alone"));
    ["src/shared", "src/alone"].iter().for_each(|file| world.write(file, "start\n"));
    let mut shim = world.shim();
    let parent = shim.delegate(world.task(&["src"], json!({})));
    let child =
        follow_up(&world, &mut shim, &parent, "echo child > src/shared; echo A=1 > src/.env", json!({}));
    world.write("src/shared", "mine\n");
    let undone = shim.ask("revert_task", id(&child)).ok();
    assert_eq!((&undone["removed"], &undone["conflicts"]), (&json!(["src/.env"]), &json!(["src/shared"])));

    let expected = json!({ "restored": ["src/alone"], "conflicts": ["src/shared"], "complete": false });
    assert_eq!(shim.ask("revert_task", id(&parent)).ok(), expected);
    let rehearsed = shim.call("revert_task", json!({ "task_id": id(&parent), "dry_run": true })).ok();
    assert_eq!(rehearsed["conflicts"], json!(["src/shared"]));
    assert_eq!(world.cli_ok(&["list"]).matches("partly reverted").count(), 2);
}

#[test]
fn a_task_is_rewound_to_each_of_its_steps() {
    let world = World::new(runs("true"));
    world.write("src/a", "0\n-\n");
    let mut shim = world.shim();
    let turns = vec![
        replaces("src/a", "0", "1"),
        Person("echo mine >> src/a"),
        shell("sed s/1/2/ src/a > src/t; mv src/t src/a; touch src/new"),
        replaces("src/a", "2", "3"),
    ];
    let result = play(&world, &mut shim, world.task(&["src"], json!({})), turns);
    assert_has(&world.cli_ok(&["log"]), "$ sed s/1/2/");
    let mut rewind = |step: u32| shim.call("revert_task", json!({ "task_id": id(&result), "to_step": step }));
    assert_has(&rewind(4).refused("invalid_arguments"), "3");
    for (step, expected) in [(3, "a\nnew\n3"), (2, "a\nnew\n2"), (1, "a\n1"), (0, "a\n0")] {
        assert_eq!(rewind(step).ok()["complete"], step == 0);
        assert_eq!(world.sh("ls src; cat src/a"), format!("{expected}\n-\nmine\n"));
    }
    world.cli_ok(&["revert", "--reapply"]);
    world.cli_ok(&["revert", "--to-step", "2"]);
    assert_eq!(world.read("src/a"), "2\n-\nmine\n");
}

#[test]
fn a_running_task_has_a_diff_and_a_rename_is_shown_as_one() {
    let gate = Gate::new();
    let moves = "mv src/old src/new; mv src/edited src/changed; echo 21 >> src/changed";
    let world = World::new(vec![Step::shell(moves), Step::say("Done.").after(&gate)]);
    world.sh("mkdir src; echo same > src/old; seq 20 > src/edited");
    let (before, mut shim) = (world.snapshot(), world.shim());
    let task = shim.submit(world.task(&["src"], json!({})));
    assert!(world.model.wait_for_requests(2));
    let so_far = shim.ask("get_task_diff", &task).text.unwrap();
    assert_has(&so_far, "rename from src/old\nrename to src/new\n");
    gate.open();
    let result = shim.verdict(&task);
    assert_eq!(changed(&result), ["renamed src/changed", "renamed src/new"]);
    assert_eq!(
        (&result["changed_files"][0]["from"], &result["changed_files"][0]["added"]),
        (&json!("src/edited"), &json!(1))
    );
    assert_eq!(world.cli_ok(&["diff"]), so_far);

    world.sh("deepseek-subagent diff > ../patch; deepseek-subagent revert --path src/new src/changed");
    assert_eq!(files::differences(&before, &world.snapshot()), [""; 0]);
    assert_eq!(world.sh("git apply ../patch; ls src; tail -1 src/changed"), "changed\nnew\n21\n");
}

#[test]
fn the_latest_task_is_the_newest_in_the_project_and_is_named() {
    let world = World::new(runs("echo older >> src/a"));
    world.write("src/a", "");
    world.cli_ok(&["run", "The older one", "--allow", "src"]);
    world.model.set_script(runs("echo newer > b"));
    let newer = world.cli_json(&["run", "The newer one", "--allow", "b", "-C", "src"]);
    for command in ["show", "diff", "prompt", "log", "revert"] {
        assert_has(&said(&world.cli(&[command])), &format!("{} \"The newer one\"", &id(&newer)[..8]));
    }
    assert_eq!(world.sh("ls src; cat src/a"), "a\nolder\n");
}
