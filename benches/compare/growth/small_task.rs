//! A small task in the large tree, beside the same in a small project.

use scripted::Step;
use serde_json::json;

use crate::inputs::{AddedFile, generate_project, large_tree};
use crate::product::{Finished, Product, READY};
use crate::report::{Sizes, Target, note};
use crate::timing::{interleaved, timed};

pub fn run() {
    let sizes = Sizes("1,000 files", "in the large tree");
    let (mut product, tree) = (Product::start(), large_tree());
    generate_project(&product.world.project, 1000);
    let mut roots = [product.world.project.clone(), tree.root];
    let _added = AddedFile::under(&roots[1]);

    let tasks = roots.each_ref().map(|root| {
        product.script_added_file();
        product.delegate(product.task_in(root, AddedFile::PATH), 1)
    });
    Finished::compare(sizes, "First one-file task", &tasks, Target::None, Target::None);
    let runs = interleaved(5, &mut roots, |root| {
        product.script_added_file();
        product.run_from_cli(root, AddedFile::PATH, &[])
    });
    sizes.compare("Later one-file CLI `run`", runs, Target::None);
    let repaired = interleaved(31, &mut roots, |root| {
        let right = fastrand::u64(..).to_string();
        let write = |content: &str| [Step::add_file(AddedFile::PATH, content), Step::say("Done.")];
        product.world.model.set_script([write("wrong"), write(&right)].concat());
        let more = json!({ "workspace_root": root, "test_command": ["grep", right, AddedFile::PATH] });
        let (time, result) = timed(|| product.shim.delegate(product.world.task(&[AddedFile::PATH], more)));
        assert!(result["status"] == READY && result["repair_rounds_used"] == 1, "{result}");
        time
    });
    sizes.compare("One-file task with a check and a repair round", repaired, Target::Times(1.4));
    note(tree.description);
}
