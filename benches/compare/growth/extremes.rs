//! A very long file, a very large file, and a flood of output.

use std::fs;

use scripted::Step;
use serde_json::json;

use super::diffs::Rewritten;
use crate::inputs::{AddedFile, TREE, write_noise};
use crate::product::{Finished, Product};
use crate::report::{Amount, MIB, Sizes, Target};
use crate::resources::{disk_bytes, flush_disk};

const BOUNDED_LOGS: Target = Target::AtMost(Amount::Bytes(4 * MIB));

pub fn run() {
    long_file();
    large_file();
    flood();
}

fn long_file() {
    let sizes = Sizes("10,000 lines", "100,000 lines rewritten");
    let [(small, small_task), (large, large_task)] = [10_000, 100_000].map(|lines| Rewritten::new(1, lines));
    Finished::compare(sizes, "Task", &[small_task, large_task], Target::LINEAR, Target::LINEAR);
    Rewritten::compare_review(sizes, &mut [small, large]);
}

fn large_file() {
    let sizes = Sizes("200 MB", "2 GB file in scope");
    let path = format!("{TREE}/noise.bin");
    let [(small, small_revert, small_run), (large, large_revert, large_run)] = [200, 2000].map(|megabytes| {
        let mut product = Product::start();
        let (project, file) = (product.world.project.clone(), product.world.project.join(&path));
        write_noise(&file, megabytes);
        let length = || fs::metadata(&file).unwrap().len();
        let original = length();

        flush_disk();
        product.script_added_file();
        let run = product.run_from_cli(&project, TREE, &[]);
        product.script(Step::shell(format!("echo >> {path}")));
        let task = product.delegate(product.task_in(&project, TREE), 1);
        assert_eq!(length(), original + 1);
        let revert = product.revert(&task.id);
        assert_eq!(length(), original);
        (task, revert, run)
    });
    sizes.compare("CLI `run` that saves it and leaves it alone", [small_run, large_run], Target::LINEAR);
    Finished::compare(sizes, "Task that appends to it", &[small, large], Target::LINEAR, Target::FLAT);
    sizes.compare("`revert_task`", [small_revert, large_revert], Target::LINEAR);
}

fn flood() {
    let sizes = Sizes("100 MB", "1 GB of output");
    let mut product = Product::start();
    let project = product.world.project.clone();
    let floods = [100_000_000, 1_000_000_000]
        .map(|bytes: u64| format!("yes {} | head -c {bytes} && echo flooded", "x".repeat(99)));

    let checks = floods.each_ref().map(|flood| {
        product.script_added_file();
        let task =
            product.delegate(product.world.task(&[TREE], json!({ "test_command": ["sh", "-c", flood] })), 1);
        assert!(task.result["verification"]["output_tail"].as_str().unwrap().ends_with("flooded"));
        task
    });
    let commands = floods.each_ref().map(|flood| {
        // The file changes only if the whole flood was printed.
        product.script(Step::shell(format!("{flood} >> {}", AddedFile::PATH)));
        product.delegate(product.task_in(&project, TREE), 1)
    });
    for (measure, tasks) in [("Check", checks), ("Subagent's command", commands)] {
        Finished::compare(sizes, measure, &tasks, Target::LINEAR, Target::FLAT);
        let kept = tasks.map(|task| Amount::Bytes(disk_bytes(&product.world.run_dir(&task.id))));
        sizes.compare(&format!("{measure}: the task's files"), kept, BOUNDED_LOGS);
    }
    let runs = floods.each_ref().map(|flood| {
        product.script_added_file();
        product.run_from_cli(&project, TREE, &["sh", "-c", flood])
    });
    sizes.compare("CLI `run` with that check", runs, Target::LINEAR);
}
