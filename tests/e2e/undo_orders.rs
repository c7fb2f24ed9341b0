//! Reverts in odd orders, and of edits that are only partly there.

use harness::files;
use serde_json::json;

use crate::turns::Turn::Person;
use crate::turns::{GIT, committed, delegate, follow_up, git_status, replaces, revert, shell};

#[test]
fn a_line_that_a_reverted_follow_up_brings_back_still_counts_as_the_parents() {
    let (world, mut shim) = committed("true");
    let parent = delegate(
        &world,
        &mut shim,
        json!({}),
        vec![shell("perl -pi -e 's/^1$/1\\ndebug/; s/9/NINE/' src/a")],
    );
    let child = follow_up(&world, &mut shim, &parent, "perl -0pi -e 's/debug\\n//' src/a", json!({}));
    revert(&mut shim, &parent, json!({}));
    revert(&mut shim, &child, json!({}));
    revert(&mut shim, &child, json!({ "chain": true }));
    assert_eq!(world.sh("git diff"), "");
}

#[test]
fn an_edit_that_is_half_stashed_is_undone_in_two_goes() {
    let (world, mut shim) = committed("true");
    let commit = format!("{GIT} commit -qam wip");
    let turns = vec![replaces("src/a", "1", "ONE"), Person(&commit), replaces("src/a", "9", "NINE")];
    let result = delegate(&world, &mut shim, json!({}), turns);
    world.sh(&format!("{GIT} stash -q"));
    revert(&mut shim, &result, json!({}));
    world.sh(&format!("{GIT} commit -qam undo; git stash pop -q"));
    assert_eq!(revert(&mut shim, &result, json!({}))["complete"], true);
    assert_eq!(world.read("src/a"), world.read("src/b"));
}

#[test]
fn an_edit_that_was_lost_and_made_again_counts_once() {
    let (world, mut shim) = committed("true");
    let turns =
        vec![replaces("src/a", "1", "ONE"), Person("git checkout -q src/a"), replaces("src/a", "1", "ONE")];
    let result = delegate(&world, &mut shim, json!({}), turns);
    let undone = revert(&mut shim, &result, json!({}));
    revert(&mut shim, &result, json!({}));
    assert_eq!((&result["status"], &undone["complete"]), (&json!("ready_for_review"), &json!(true)));
}

#[test]
fn a_stale_buffer_that_brings_a_line_back_overwrites_its_deletion() {
    let (world, mut shim) = committed("true");
    let turns = vec![
        shell("perl -0pi -e 's/5\\n//' src/a"),
        Person("seq 9 | perl -pe 's/5/5\\nmine/' > src/t; mv src/t src/a"),
    ];
    let result = delegate(&world, &mut shim, json!({}), turns);
    assert_eq!(result["overwritten"], json!(["src/a"]));
}

#[test]
fn what_a_follow_ups_check_does_to_the_parents_files_goes_with_the_chain() {
    let (world, mut shim) = committed("true");
    world.configure("baseline_seconds = 0");
    let parent =
        delegate(&world, &mut shim, json!({}), vec![shell("echo 'x=1' > src/new; echo 'y=1' >> src/a")]);
    let check = json!({ "test_command": ["sh", "-c", "perl -pi -e 's/ ?= ?/ = /' src/*"] });
    let child = follow_up(&world, &mut shim, &parent, "echo z >> src/b", check);
    revert(&mut shim, &child, json!({ "chain": true }));
    let left = git_status(&world);
    revert(&mut shim, &child, json!({ "chain": true, "paths": ["src/a", "src/new"] }));
    assert_eq!(left, "");
}

#[test]
fn every_kind_of_entry_is_rewound_reapplied_and_patched_exactly() {
    let (world, mut shim) = committed(
        r"cd src; printf 'a\r\nb\r\nc\r\n' > crlf; printf 'a\nb' > nonl; : > empty; : > empty2; ln -s a link; ln -s b link2
        echo f > tofile_; mkdir d d2 d3; echo 1 > d/x; echo 2 > d2/y; echo 3 > d3/z; echo 中 > '订单 a.txt'; echo c > Case; echo m > mode; echo s1 > s1; echo s2 > s2; echo q > 'q\q'; echo tl > tolink",
    );
    let before = world.snapshot();
    let turns = vec![
        shell(
            r"cd src; perl -pi -e s/b/B/ crlf; printf '\nc' >> nonl; echo x > empty; rm empty2; : > newempty; ln -sfn b link; rm link2; echo r > link2",
        ),
        shell(
            "cd src; rm tofile_; mkdir tofile_; echo n > tofile_/n; rm -r d; echo now > d; rm -r d2; ln -s d3 d2; mv '订单 a.txt' '新 b.txt'; mv Case case",
        ),
        shell(
            r"cd src; chmod +x mode; mv s1 t; mv s2 s1; mv t s2; echo r >> 'q\q'; ln -sf a tolink; mkdir -p e/f; mv b e/f/b; chmod +x e/f/b",
        ),
    ];
    let result = delegate(&world, &mut shim, json!({}), turns);
    let end = world.snapshot();
    for step in [2, 1, 0] {
        assert_eq!(revert(&mut shim, &result, json!({ "to_step": step })).get("conflicts"), None);
    }
    assert_eq!(files::differences(&before, &world.snapshot()), [""; 0]);
    revert(&mut shim, &result, json!({ "reapply": true }));
    assert_eq!(files::differences(&end, &world.snapshot()), [""; 0]);
    revert(&mut shim, &result, json!({}));
    world.sh("deepseek-subagent diff | git apply");
    assert_eq!(files::differences(&end, &world.snapshot()), [""; 0]);
}

#[test]
fn tasks_reverted_one_by_one_are_reapplied_as_a_chain() {
    let (world, mut shim) = committed("true");
    let parent = delegate(&world, &mut shim, json!({}), vec![shell("echo p >> src/a")]);
    let child = follow_up(&world, &mut shim, &parent, "echo c >> src/a", json!({}));
    let end = world.read("src/a");
    revert(&mut shim, &parent, json!({}));
    revert(&mut shim, &child, json!({}));
    revert(&mut shim, &child, json!({ "chain": true, "reapply": true }));
    assert_eq!(world.read("src/a"), end);
}

#[test]
fn two_follow_ups_of_one_parent_are_undone_and_reapplied() {
    let (world, mut shim) = committed("true");
    let parent = delegate(
        &world,
        &mut shim,
        json!({}),
        vec![shell("mkdir src/d; echo p > src/d/p; perl -pi -e s/1/P/ src/a")],
    );
    let left = follow_up(&world, &mut shim, &parent, "echo l > src/d/l; perl -pi -e s/5/L/ src/a", json!({}));
    let right =
        follow_up(&world, &mut shim, &parent, "echo r > src/d/r; perl -pi -e s/9/R/ src/a", json!({}));
    let end = world.snapshot();
    revert(&mut shim, &left, json!({ "chain": true }));
    revert(&mut shim, &right, json!({ "chain": true }));
    assert_eq!(world.sh("git status --porcelain; ls src"), "a\nb\n");
    revert(&mut shim, &parent, json!({ "chain": true, "reapply": true }));
    let differences = files::differences(&end, &world.snapshot());
    assert!(differences.iter().all(|path| path.starts_with(".git")), "{differences:?}");
}

#[test]
fn reapply_does_not_claim_an_edit_that_is_not_there() {
    let (world, mut shim) = committed("true");
    let result = delegate(&world, &mut shim, json!({}), vec![replaces("src/a", "1", "ONE")]);
    world.sh("git checkout -q src/a");
    revert(&mut shim, &result, json!({}));
    let back = revert(&mut shim, &result, json!({ "reapply": true }));
    assert_eq!(back, json!({ "not_found": ["src/a"], "complete": false }));
}
