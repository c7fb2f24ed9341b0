//! A scratch project with its cache and records.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use changes::{Baseline, Direction, Entry, Handling, Record, Revert, Reverted, Tree};
use tempfile::TempDir;

pub struct Project {
    pub scratch: TempDir,
    pub root: PathBuf,
    pub cache: PathBuf,
    jobs: Cell<u32>,
}

impl Project {
    /// A project filled by a shell script.
    pub fn new(script: &str) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let (root, cache) = (scratch.path().join("project"), scratch.path().join("caches/project"));
        fs::create_dir(&root).unwrap();
        let project = Self { scratch, root, cache, jobs: Cell::new(0) };
        project.sh(script);
        project
    }

    pub fn sh(&self, script: &str) {
        if !script.is_empty() {
            succeed(
                Command::new("sh").args(["-ec", &format!("umask 022; {script}")]).current_dir(&self.root),
            );
        }
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    /// Directories that hold a file named `CLOSED` are not entered.
    pub fn scan(&self) -> Tree {
        changes::scan(&self.root, usize::MAX, &|_, has_child| !has_child("CLOSED")).unwrap()
    }

    /// The latest job's directory.
    pub fn record_dir(&self) -> PathBuf {
        self.scratch.path().join(format!("job-{}", self.jobs.get()))
    }

    pub fn save(&self) -> Baseline {
        self.save_only(&|_| true)
    }

    pub fn save_only(&self, wanted: &(dyn Fn(Entry<'_>) -> bool + Sync)) -> Baseline {
        self.jobs.set(self.jobs.get() + 1);
        fs::create_dir(self.record_dir()).unwrap();
        changes::save(&self.root, self.scan(), wanted, u64::MAX, &self.cache, &self.record_dir()).unwrap()
    }

    pub fn differing(&self, baseline: &Baseline) -> Vec<PathBuf> {
        baseline.compare(&self.scan()).unwrap().into_iter().map(|difference| difference.path).collect()
    }

    /// Captures, handling each path as its first word says, and opens the record afresh.
    pub fn finish(&self, baseline: Baseline) -> Record {
        let differences = baseline.compare(&self.scan()).unwrap().into_iter().map(|difference| {
            let handling = match difference.path.to_string_lossy().split(['.', '/']).next() {
                Some("doubtful") => Handling::Doubtful,
                Some("aside") => Handling::Aside,
                Some("secret") => Handling::Secret,
                _ => Handling::Own,
            };
            (difference, handling)
        });
        baseline.capture(differences.collect()).unwrap();
        changes::release(&self.record_dir()).unwrap();
        Record::open(&self.root, &self.record_dir()).unwrap().unwrap()
    }

    pub fn job(&self, script: &str) -> Record {
        let baseline = self.save();
        self.sh(script);
        self.finish(baseline)
    }

    pub fn diff(&self) -> String {
        fs::read_to_string(Record::diff_path(&self.record_dir())).unwrap()
    }

    pub fn snapshot(&self) -> Snapshot {
        snapshot(&self.root)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Dir(u32),
    File(u32, Vec<u8>),
    Symlink(Vec<u8>),
}

pub type Snapshot = BTreeMap<PathBuf, Node>;

/// Reads a tree without the library's help.
pub fn snapshot(root: &Path) -> Snapshot {
    let mut nodes = Snapshot::new();
    let mut dirs = vec![root.to_owned()];
    while let Some(dir) = dirs.pop() {
        for entry in fs::read_dir(dir).unwrap() {
            let path = entry.unwrap().path();
            let metadata = path.symlink_metadata().unwrap();
            let mode = metadata.mode() & 0o7777;
            let node = if metadata.is_dir() {
                dirs.push(path.clone());
                Node::Dir(mode)
            } else if metadata.is_symlink() {
                Node::Symlink(path.read_link().unwrap().into_os_string().into_vec())
            } else {
                Node::File(mode, fs::read(&path).unwrap())
            };
            nodes.insert(path.strip_prefix(root).unwrap().to_owned(), node);
        }
    }
    nodes
}

pub fn paths(names: &[&str]) -> Vec<PathBuf> {
    names.iter().map(PathBuf::from).collect()
}

pub fn undo(record: &Record, names: &[&str]) -> Reverted {
    record.revert(&Revert { paths: paths(names), ..Revert::default() }).unwrap()
}

pub fn reapply(record: &Record, names: &[&str]) -> Reverted {
    record.revert(&Revert { paths: paths(names), direction: Direction::Reapply, dry_run: false }).unwrap()
}

pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {text}");
    text
}

/// The arguments with which this binary runs the current test alone.
pub fn this_test() -> [String; 2] {
    ["--exact".into(), std::thread::current().name().unwrap().into()]
}

/// Runs `body` as a user whom permissions bind: under root, in a copy of this test started as nobody.
pub fn as_ordinary_user(body: impl FnOnce()) {
    const NOBODY: u32 = 65534;
    if !nix::unistd::geteuid().is_root() {
        return body();
    }
    let dir = tempfile::tempdir_in("/tmp").unwrap();
    let copy = dir.path().join("tests");
    // Copied by another process, so that no child of ours inherits it open for writing.
    succeed(Command::new("cp").arg(std::env::current_exe().unwrap()).arg(&copy));
    succeed(Command::new("chmod").args(["-R", "a+rwx"]).arg(dir.path()));
    let mut command = Command::new(copy);
    command.args(this_test()).current_dir(dir.path()).env("TMPDIR", dir.path()).uid(NOBODY).gid(NOBODY);
    assert!(succeed(&mut command).contains("1 passed"));
}
