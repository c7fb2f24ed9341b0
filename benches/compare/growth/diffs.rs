//! Capturing, paging and reverting a large diff.

use std::time::Duration;

use harness::files;
use serde_json::json;

use crate::inputs::{LINE_BYTES, TREE, generate, source_text};
use crate::product::{Finished, Product, READY};
use crate::report::{Sizes, Target};
use crate::resources::resident;
use crate::timing::{interleaved, timed};

const SIZES: Sizes = Sizes("1 MB diff", "10 MB diff");
const LINES_PER_FILE: usize = 500;
const ROUNDS: usize = 11;

/// A project whose every line a task has replaced.
pub struct Rewritten {
    pub product: Product,
    pub task: String,
    pub diff: String,
    original: files::Snapshot,
}

impl Rewritten {
    pub fn new(count: usize, lines: usize) -> (Self, Finished) {
        let mut product = Product::start();
        let (project, replacement) = (product.world.project.clone(), product.world.root.join("replacement"));
        generate(&project, count, |index| source_text(index, lines));
        generate(&replacement, count, |index| source_text(count + index, lines));
        let original = product.world.snapshot();
        product.script_copy(&replacement);
        let finished = product.delegate(product.task_in(&project, TREE), count);

        let (_, diff) = product.cli(&["diff", &finished.id], "diff --git");
        assert_eq!(diff.lines().filter(|line| line.starts_with("+ ")).count(), count * lines);
        files::write(product.world.root.join("task.patch"), &diff);
        product.world.sh("git apply --reverse --check ../task.patch");
        (Self { product, task: finished.id.clone(), diff, original }, finished)
    }

    /// Prints the times of reading the whole diff, through MCP and the CLI, and of reverting it.
    pub fn compare_review(sizes: Sizes, cases: &mut [Self; 2]) {
        sizes.compare(
            "`get_task_diff` paged to the end",
            interleaved(ROUNDS, cases, Self::page),
            Target::LINEAR,
        );
        sizes.compare("CLI `diff`", interleaved(ROUNDS, cases, Self::print), Target::LINEAR);
        sizes.compare("`revert_task`", cases.each_mut().map(Self::revert), Target::LINEAR);
    }

    fn page(&mut self) -> Duration {
        let (mut whole, mut offset) = (String::new(), Some(0));
        let (time, ()) = timed(|| {
            while offset.is_some() {
                let page = self
                    .product
                    .shim
                    .call("get_task_diff", json!({ "task_id": self.task, "offset": offset }));
                whole.extend(page.text.as_deref());
                offset = page.ok()["next_offset"].as_u64();
            }
        });
        assert!(whole == self.diff, "the pages do not join into the diff");
        time
    }

    fn print(&mut self) -> Duration {
        let (time, printed) = self.product.cli(&["diff", &self.task], "diff --git");
        assert!(printed == self.diff, "the diff has changed");
        time
    }

    fn revert(&mut self) -> Duration {
        let time = self.product.revert(&self.task);
        assert_eq!(files::differences(&self.original, &self.product.world.snapshot()), [""; 0]);
        time
    }
}

pub fn run() {
    let files_for = |diff_bytes: usize| diff_bytes / (2 * LINES_PER_FILE * LINE_BYTES);
    let [(small, small_task), (large, large_task)] =
        [1_000_000, 10_000_000].map(|bytes| Rewritten::new(files_for(bytes), LINES_PER_FILE));
    Finished::compare(SIZES, "Task", &[small_task, large_task], Target::LINEAR, Target::LINEAR);

    let mut cases = [small, large];
    let results = interleaved(ROUNDS, &mut cases, |case| {
        case.product.call("get_task_result", json!({ "task_id": case.task }), READY).0
    });
    SIZES.compare("`get_task_result`", results, Target::FLAT);
    let last_pages = interleaved(ROUNDS, &mut cases, |case| {
        let arguments = json!({ "task_id": case.task, "offset": case.diff.len() - 10_000 });
        case.product.call("get_task_diff", arguments, r#""next_offset":null"#).0
    });
    SIZES.compare("`get_task_diff`, the last page", last_pages, Target::FLAT);
    Rewritten::compare_review(SIZES, &mut cases);
    let memory = cases.each_ref().map(|case| resident(case.product.world.daemon_pid()));
    SIZES.compare("Daemon's RSS afterwards", memory, Target::LINEAR);
}
