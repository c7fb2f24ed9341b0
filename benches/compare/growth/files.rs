//! A task that adds one file to a tree, all of which is in scope.

use std::path::PathBuf;

use serde_json::json;

use crate::inputs::{AddedFile, TREE, many_files, warm};
use crate::product::{Finished, Product, READY};
use crate::report::{Sizes, Target};
use crate::resources::flush_disk;
use crate::timing::interleaved;

const SIZES: Sizes = Sizes("80,000 files", "800,000 files");
const QUERY_ROUNDS: usize = 21;

struct Case {
    product: Product,
    root: PathBuf,
    added: AddedFile,
    latest_task: String,
}

impl Case {
    fn new(files: usize) -> Self {
        let root = many_files(files);
        let added = AddedFile::under(&root);
        warm(&root);
        Self { product: Product::start(), root, added, latest_task: String::new() }
    }

    fn delegate(&mut self) -> Finished {
        let content = self.product.script_added_file();
        flush_disk();
        let task = self.product.delegate(self.product.task_in(&self.root, TREE), 1);
        assert_eq!(self.added.content(), Some(content));
        self.latest_task.clone_from(&task.id);
        task
    }
}

pub fn run() {
    let mut cases = [80_000, 800_000].map(Case::new);
    for measure in ["First task", "Second task"] {
        Finished::compare(
            SIZES,
            measure,
            &cases.each_mut().map(Case::delegate),
            Target::LINEAR,
            Target::LINEAR,
        );
    }

    let results = interleaved(QUERY_ROUNDS, &mut cases, |case| {
        case.product.call("get_task_result", json!({ "task_id": case.latest_task }), READY).0
    });
    SIZES.compare("`get_task_result`", results, Target::FLAT);
    let shows = interleaved(QUERY_ROUNDS, &mut cases, |case| {
        case.product.cli(&["show", &case.latest_task], AddedFile::PATH).0
    });
    SIZES.compare("CLI `show`", shows, Target::FLAT);

    let reverts = cases.each_mut().map(|case| {
        let written = case.added.content();
        let time = case.product.revert(&case.latest_task);
        assert_ne!(case.added.content(), written);
        time
    });
    SIZES.compare("`revert_task`", reverts, Target::UNNOTICED);
    let runs = cases.each_ref().map(|case| {
        case.product.script_added_file();
        case.product.run_from_cli(&case.root, TREE, &[])
    });
    SIZES.compare("CLI `run`", runs, Target::LINEAR);
}
