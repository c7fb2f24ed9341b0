//! Changes are found by scanning, however they were made, and are paged exactly.

use harness::{World, files};
use serde_json::json;

use crate::{assert_has, assert_status, changed, id, runs};

#[test]
fn every_kind_of_shell_edit_is_found_and_can_be_undone() {
    let world = World::new(runs(
        r"cd src; cp -p same.txt $TMPDIR/stamp; echo bbbb > same.txt; touch -r $TMPDIR/stamp same.txt
        rm gone.txt; chmod +x run.sh; ln -sfn other link; printf '\0\1\2' > blob.bin; printf 'a\r\nB\r\n' > crlf.txt
        printf 'caf\351!\n' > latin1.txt; mkdir 订单; echo 新 > '订单/新 文件.txt'; touch untouched.txt",
    ));
    for (name, content) in [
        ("same.txt", &b"aaaa\n"[..]),
        ("gone.txt", b"gone\n"),
        ("run.sh", b"true\n"),
        ("blob.bin", b"\0\0"),
        ("crlf.txt", b"a\r\nb\r\n"),
        ("latin1.txt", b"caf\xe9\n"),
        ("untouched.txt", b"same\n"),
    ] {
        world.write(&format!("src/{name}"), content);
    }
    world.sh("ln -s same.txt src/link; cp -pPR . ../copy");
    let (before, mut shim) = (world.snapshot(), world.shim());
    let result = shim.delegate(world.task(&["src"], json!({})));
    assert_status(&result, "ready_for_review");
    let modified = |name: &str| format!("modified src/{name}");
    let mut expected =
        ["blob.bin", "crlf.txt", "latin1.txt", "link", "run.sh", "same.txt"].map(modified).to_vec();
    expected.insert(2, "deleted src/gone.txt".into());
    expected.push("added src/订单/新 文件.txt".into());
    assert_eq!(changed(&result), expected);

    world.sh("deepseek-subagent diff > ../task.patch; cd ../copy; git apply ../task.patch");
    let after = world.snapshot();
    assert_eq!(
        files::differences(&files::snapshot(&world.root.join("copy")), &after),
        ["src/blob.bin", "src/latin1.txt"]
    );

    shim.ask("revert_task", id(&result)).ok();
    assert_eq!(files::differences(&before, &world.snapshot()), [""; 0]);
    shim.call("revert_task", json!({ "task_id": id(&result), "reapply": true })).ok();
    assert_eq!(files::differences(&after, &world.snapshot()), [""; 0]);
}

#[test]
fn a_megabyte_of_chinese_is_paged_exactly() {
    let world = World::new(runs(
        "mkdir d; yes '订单已经确认，请在七天之内付款。🙂' | head -n 20000 > d/大.txt; echo small > d/small.txt",
    ));
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["d"], json!({})));
    let result = shim.ask("get_task_result", &task);
    assert!(result.text.is_none() && result.json["diff_bytes"].as_u64().unwrap() > 1_000_000);

    let (mut joined, mut offset) = (String::new(), json!(0));
    while !offset.is_null() {
        let page = shim.call("get_task_diff", json!({ "task_id": task, "offset": offset }));
        assert!(page.json_bytes + page.text.as_ref().unwrap().len() < 12_000);
        joined.extend(page.text);
        offset = page.json["next_offset"].clone();
    }
    assert_eq!(joined, world.cli_ok(&["diff"]));
    assert_eq!(result.json["diff_bytes"], joined.len());

    let one = shim.call("get_task_diff", json!({ "task_id": task, "path": "./d/small.txt" })).text.unwrap();
    assert!(one.ends_with("+small\n") && one.len() < 200, "{one}");
    let inside_a_character = joined.find('订').unwrap() + 1;
    for bad in [
        json!({ "offset": inside_a_character }),
        json!({ "offset": 1_u64 << 60 }),
        json!({ "limit": 24_001 }),
        json!({ "path": "d/none" }),
    ] {
        let mut arguments = bad;
        arguments["task_id"] = json!(task);
        shim.call("get_task_diff", arguments).refused("invalid_arguments");
    }
}

#[test]
fn a_large_file_and_many_files_are_captured_and_the_reply_stays_short() {
    let world = World::new(runs("echo tail >> d/large.txt; cd d/many; rm f1*"));
    world.write("d/large.txt", "a line of text\n".repeat(400_000));
    for n in 0..21_000 {
        world.write(&format!("d/many/f{n}"), n.to_string());
    }
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["d"], json!({})));
    let reply = shim.ask("get_task_result", &task);
    assert!(reply.json_bytes < 12_000);
    assert_eq!(reply.json["changed_files_total"], 11_112);
    assert_has(
        &shim.call("get_task_diff", json!({ "task_id": task, "path": "d/large.txt" })).text.unwrap(),
        "+tail\n",
    );
}

#[test]
fn a_huge_file_is_refused_in_the_scope_and_never_read_outside_it() {
    let world = World::new(runs("echo a > src/a.txt"));
    world.write("src/a.txt", "");
    // Reading a terabyte would outlast any test.
    std::fs::File::create(world.project.join("huge.bin")).unwrap().set_len(1 << 40).unwrap();
    let mut shim = world.shim();
    crate::assert_failed(&shim.delegate(world.task(&["huge.bin"], json!({}))), "scope_too_large");
    assert!(world.model.requests().is_empty());
    assert_status(&shim.delegate(world.task(&["src"], json!({}))), "ready_for_review");
}
