//! The checkpoints before and after a step that writes one file, beside shadow Git's.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use timeline::{Call, Timeline};

use super::save::{ShadowGit, start_timeline};
use crate::inputs::{TREE, large_tree, many_files, sum_over_files};
use crate::report::{Amount, Target, compare, figure, note};
use crate::timing::{medians, timed};

/// It holds the first 1,000 files of a generated tree.
const SMALL_SCOPE: &str = "tree/part0";

pub fn run() {
    let mut alone = Task::start(&many_files(1000), SMALL_SCOPE);
    let mut among_many = Task::start(&many_files(80_000), SMALL_SCOPE);
    let [before, after, after_among_many] = medians(101, |round| {
        let [before, after] = alone.step(round);
        [before, after, among_many.step(round)[1]]
    });
    figure("1,000 files in scope, before a step", before, Target::AtMost(Amount::millis(5)));
    figure("1,000 files in scope, after it", after, Target::AtMost(Amount::millis(5)));
    compare(
        "The same, with 79,000 files outside the scope",
        after_among_many,
        "with none",
        after,
        Target::FLAT,
    );

    let tree = large_tree();
    let shadow = ShadowGit::of(&tree.root);
    let (_, mut last_git_tree) = shadow.save();
    let mut whole = Task::start(&tree.root, TREE);
    let [before, after, git, walk] = medians(21, |round| {
        let [before, after] = whole.step(round);
        let (git, git_tree) = shadow.save();
        assert_ne!(std::mem::replace(&mut last_git_tree, git_tree), last_git_tree);
        [before, after, git, timed(|| sum_over_files(&tree.root, &|_| 1)).0]
    });
    compare("The large tree in scope, before a step", before, "shadow Git", git, Target::Faster(1.8));
    compare("The large tree in scope, after it", after, "shadow Git", git, Target::Faster(1.8));
    compare("The same", after, "a bare parallel walk", walk, Target::None);
    note(&tree.description);
}

/// A task whose every step rewrites one file.
struct Task {
    timeline: Timeline,
    root: PathBuf,
    file: PathBuf,
    _dirs: [TempDir; 2],
}

impl Task {
    fn start(root: &Path, scope: &str) -> Self {
        let store = TempDir::new().unwrap();
        let (timeline, run) = start_timeline(root, scope, store.path());
        Self {
            timeline,
            root: root.to_owned(),
            file: Path::new(scope).join("added.txt"),
            _dirs: [run, store],
        }
    }

    /// The times of the checkpoints before and after it.
    fn step(&mut self, round: usize) -> [Duration; 2] {
        let (before, closed) = timed(|| self.timeline.begin_calls(&[Call::in_root("make")]).unwrap());
        assert!(closed.changed.is_empty());
        fs::write(self.root.join(&self.file), format!("round {round}\n")).unwrap();
        let (after, closed) = timed(|| self.timeline.begin_idle().unwrap());
        assert_eq!(closed.changed, [self.file.as_path()]);
        [before, after]
    }
}

impl Drop for Task {
    /// The trees are cached for the next run.
    fn drop(&mut self) {
        drop(fs::remove_file(self.root.join(&self.file)));
    }
}
