//! Saving the large tree, beside a Git repository kept outside it, as other agents use for undo.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use guard::{Locks, Scope, Terms};
use harness::succeed;
use protocol::calls::Caller;
use tempfile::TempDir;
use timeline::{Finished, Places, Start, Timeline};

use crate::child;
use crate::inputs::{LargeTree, TREE, large_tree, sum_over_files};
use crate::report::{Amount, MIB, Target, compare, figure, note};
use crate::resources::{disk_bytes, flush_disk, own_peak_bytes};
use crate::timing::{median, medians, timed};

/// Ours is saved once before Git's single, long first save, and this often after it.
const LATER_FIRST_SAVES: usize = 4;
const SCAN_ROUNDS: usize = 11;

pub fn run() {
    let tree = large_tree();
    let first_save = || {
        let store = TempDir::new().unwrap();
        flush_disk();
        (save(&tree, store.path()), store)
    };
    let (first, store) = first_save();
    let shadow = ShadowGit::of(&tree.root);
    let (git_first, git_tree) = shadow.save();
    assert_nearly_all(shadow.git(&["ls-files"]).lines().count() as u64, &tree);
    let firsts: Vec<Saved> = (0..LATER_FIRST_SAVES).map(|_| first_save().0).chain([first]).collect();

    let ours = median(firsts.iter().map(|saved| saved.time));
    compare("First save", ours, "shadow Git", git_first, Target::Faster(10.0));
    let [ours, theirs] = [&store, &shadow.dir].map(|dir| Amount::Bytes(disk_bytes(dir.path())));
    compare("First save: disk", ours, "shadow Git", theirs, Target::Times(0.6));
    let peak = firsts.iter().map(|saved| saved.peak_bytes).max().unwrap();
    figure("First save: peak RSS", Amount::Bytes(peak), Target::AtMost(Amount::Bytes(96 * MIB)));

    let [ours, loading, closing, git, walk] = medians(SCAN_ROUNDS, |_| {
        let saved = save(&tree, store.path());
        let (git, same_tree) = shadow.save();
        assert_eq!(same_tree, git_tree);
        let (walk, files) = timed(|| sum_over_files(&tree.root, &|_| 1));
        assert_eq!(files, tree.files);
        [saved.time, saved.loading, saved.closing_scan, git, walk]
    });
    compare("Scan and save, nothing changed", ours, "shadow Git", git, Target::Faster(1.5));
    compare("Scan and save, nothing changed", ours, "the machine's limit, a bare walk", walk, Target::None);
    figure("Loading what was saved, while Codex starts", loading, Target::None);
    compare("Scan and compare at a task's end", closing, "shadow Git", git, Target::None);
    note(format!("{} Shadow Git is `git add -A && git write-tree`.", tree.description));
}

/// Each leaves out a few files: we the credentials, and Git the ignored ones.
fn assert_nearly_all(saved: u64, tree: &LargeTree) {
    assert!(saved * 100 >= tree.files * 99, "only {saved} of {} files were saved", tree.files);
}

struct Saved {
    time: Duration,
    closing_scan: Duration,
    loading: Duration,
    peak_bytes: u64,
}

fn save(tree: &LargeTree, store: &Path) -> Saved {
    let report = succeed(child::command("save").arg(&tree.root).arg(store));
    let (time, closing_scan, loading, peak_bytes, files) = serde_json::from_str(&report).unwrap();
    assert_nearly_all(files, tree);
    Saved { time, closing_scan, loading, peak_bytes }
}

/// Saves the scope as a runner does, with all of its files in `store`.
pub fn start_timeline(root: &Path, scope: &str, store: &Path) -> (Timeline, TempDir) {
    let run = TempDir::new_in(store).unwrap();
    let places = Places {
        root: root.to_owned(),
        record_dir: run.path().to_owned(),
        guard_file: run.path().join("guard.json"),
    };
    let start = Start {
        terms: Terms {
            scope: &Scope::parse(&[scope]).unwrap(),
            locks: Locks::Hold,
            caller: &Caller::default(),
            hidden: &[],
            is_read_only: false,
        },
        cache_dir: &store.join("cache"),
        earlier: &[],
        hidden_files: Default::default(),
    };
    (Timeline::start(places, &start, |_| ()).unwrap().0, run)
}

/// Does what a runner does to the files before and after the subagent's turn.
pub fn save_and_report(root: &Path, store: &Path) {
    let (time, (mut timeline, _run)) = timed(|| start_timeline(root, TREE, store));
    let (loading, ()) = timed(|| timeline.get_ready().unwrap());
    let peak_bytes = own_peak_bytes();
    let (closing_scan, Finished { guard, record, .. }) = timed(|| timeline.finish().unwrap());
    assert!(record.recorded().is_empty());

    let tree = changes::scan(root, usize::MAX, &|_, _| true).unwrap();
    let is_saved = guard.classification().saves(&tree);
    let files = tree.entries().filter(|entry| entry.kind == changes::Kind::File && is_saved(*entry)).count();
    println!("{}", serde_json::json!((time, closing_scan, loading, peak_bytes, files)));
}

pub struct ShadowGit {
    dir: TempDir,
    work_tree: PathBuf,
}

impl ShadowGit {
    pub fn of(root: &Path) -> Self {
        let shadow = Self { dir: TempDir::new().unwrap(), work_tree: root.to_owned() };
        shadow.git(&["init", "--quiet"]);
        flush_disk();
        shadow
    }

    fn git(&self, arguments: &[&str]) -> String {
        let mut git = Command::new("git");
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
        git.env("GIT_DIR", self.dir.path()).env("GIT_WORK_TREE", &self.work_tree);
        succeed(git.current_dir(&self.work_tree).args(arguments))
    }

    /// The time, and the id of the saved tree.
    pub fn save(&self) -> (Duration, String) {
        timed(|| {
            self.git(&["add", "-A"]);
            self.git(&["write-tree"])
        })
    }
}
