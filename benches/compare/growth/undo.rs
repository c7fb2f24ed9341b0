//! Reverts of many files, a file of very many lines, a huge sparse file and a long chain.

use scripted::Step;
use serde_json::json;

use crate::inputs::{AddedFile, TREE, file_path, generate_project, source_text};
use crate::product::Product;
use crate::report::{Amount, MIB, Sizes, Target, figure};
use crate::resources::{disk_bytes, flush_disk, peak_bytes};

const BOUNDED_MEMORY: Target = Target::AtMost(Amount::Bytes(256 * MIB));

pub fn run() {
    many_files();
    many_lines();
    sparse_file();
    long_chain();
}

fn many_files() {
    let [small, large] = [1000, 10_000].map(|files| {
        let mut product = Product::start();
        generate_project(&product.world.project, files);
        product.script(Step::shell(format!(
            "find {TREE} -type f | xargs perl -e 'for (@ARGV) {{ open F, \">>$_\"; print F 1 }}'"
        )));
        let task = product.delegate(product.world.task(&[TREE], json!({})), files);
        flush_disk();
        let by_tool = product.revert(&task.id);
        assert_eq!(product.world.read(&file_path(files - 1)), source_text(files - 1, 40));
        [by_tool, product.cli(&["revert", "--reapply"], "are back").0]
    });
    let sizes = Sizes("1,000 files", "10,000 files");
    sizes.compare("`revert_task`", [small[0], large[0]], Target::AtMost(Amount::millis(3000)));
    sizes.compare("CLI `revert --reapply`", [small[1], large[1]], Target::LINEAR);
}

fn many_lines() {
    let mut product = Product::start();
    let (path, text) = (AddedFile::PATH, format!("first\n{}middle\n{0}last\n", "\n".repeat(7_500_000)));
    product.world.write(path, &text);
    product.script(Step::shell(format!("perl -0777 -pi -e 's/first|last/edited/g' {path}")));
    let task = product.delegate(product.world.task(&[TREE], json!({})), 1);
    assert_eq!(task.result["changed_files"][0]["added"], 2);
    product.world.write(path, product.world.read(path).replace("middle", "mine"));
    let revert = product.revert(&task.id);
    assert!(product.world.read(path) == text.replace("middle", "mine"));

    figure("Task that edits both ends of 15 million lines", task.time, Target::None);
    figure("Its runner's peak RSS", task.runner_peak, BOUNDED_MEMORY);
    figure("Its revert, around an edit of the person's", revert, Target::None);
    figure(
        "The daemon's peak RSS",
        Amount::Bytes(peak_bytes(product.world.daemon_pid()).unwrap()),
        BOUNDED_MEMORY,
    );
}

fn sparse_file() {
    let mut product = Product::start();
    let earlier = product.world.model.requests().len();
    let make = "perl -e 'open F, \">huge\"; truncate F, 20 << 30'";
    product.world.model.set_script(vec![Step::shell(make), Step::hang()]);
    let task = product.shim.submit(product.world.task(&["huge"], json!({})));
    assert!(product.world.model.wait_for_requests(earlier + 2));
    let (time, _) = product.call("cancel_task", json!({ "task_id": task }), "huge");
    figure(
        "`cancel_task` after a sparse file of 20 GiB was made",
        time,
        Target::AtMost(Amount::millis(2000)),
    );
}

fn long_chain() {
    let disk = [2, 20].map(|follow_ups| {
        let mut product = Product::start();
        generate_project(&product.world.project, 1000);
        let (runs, mut task) = (product.world.config.join("runs"), String::new());
        let before = disk_bytes(&runs);
        for turn in 0..=follow_ups {
            let read: Vec<String> = (0..10).map(|file| file_path(turn * 10 + file)).collect();
            product.script(Step::shell(format!(
                "cat {}; echo {turn} >> {}",
                read.join(" "),
                AddedFile::PATH
            )));
            let (tool, arguments) = match turn {
                0 => ("implement_task", product.world.task(&[TREE], json!({}))),
                _ => ("continue_task", product.world.feedback(&task, "More.")),
            };
            task = product.call(tool, arguments, "running").1.json["task_id"].as_str().unwrap().to_owned();
            crate::product::assert_ready(&product.shim.verdict(&task), 1);
        }
        harness::eventually("the runner has tidied up", || product.world.runner_pid(&task).is_none());
        Amount::Bytes(disk_bytes(&runs) - before)
    });
    Sizes("2 follow-ups", "20 follow-ups").compare("A chain's files", disk, Target::LINEAR);
}
