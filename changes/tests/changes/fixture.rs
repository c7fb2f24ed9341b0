//! A scratch project with its cache and records.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use changes::{
    Attribution, Baseline, Coverage, Direction, Entry, Extent, Naming, Record, Reversion, Revert, Reverted,
    Rules, Seen, StepNumber, Tracker, Tree,
};
use tempfile::TempDir;

/// A policy that goes by names.
struct ByName;

impl Rules for ByName {
    fn started_at(&self) -> std::time::SystemTime {
        std::time::UNIX_EPOCH
    }

    fn coverage(&self, _: &Path) -> Coverage {
        Coverage::Watched
    }

    fn enters(&self, _: &Path, names: &[&[u8]]) -> bool {
        !names.contains(&&b"CLOSED"[..])
    }

    fn is_placeholder(&self, _: &Path) -> bool {
        false
    }

    fn max_saved_bytes(&self, path: &Path) -> Option<u64> {
        (!path.starts_with("secret.env")).then_some(u64::MAX)
    }
}

fn by_first_word(path: &Path) -> Attribution {
    match path.to_string_lossy().split(['.', '/']).next() {
        Some("doubtful") => Attribution::OutOfScope,
        Some("aside") => Attribution::Check,
        _ => Attribution::Named,
    }
}

/// A sealed job.
pub struct Job {
    pub root: PathBuf,
    pub record: Record,
}

impl Job {
    pub fn open(root: &Path, record_dir: &Path) -> Self {
        Self { root: root.to_owned(), record: Record::open(record_dir).unwrap().unwrap() }
    }

    pub fn revert(&self, request: &Revert) -> Result<Reverted, changes::Error> {
        changes::revert(&self.root, std::slice::from_ref(&self.record), request)
    }
}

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
        changes::scan(&self.root, usize::MAX, &|dir, names| ByName.enters(dir, names)).unwrap()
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

    /// Takes a checkpoint as a new process would, and returns what has changed.
    pub fn checkpoint(&self, step: u32, attribute: fn(&Path) -> Attribution) -> Vec<PathBuf> {
        let attribute = |changes: &[Seen]| changes.iter().map(|seen| attribute(seen.path)).collect();
        let changed =
            self.tracker().checkpoint(Extent::Watched, &ByName, StepNumber(step), attribute, Vec::new());
        changed.unwrap().into_iter().map(|change| change.path).collect()
    }

    pub fn differing(&self) -> Vec<PathBuf> {
        self.checkpoint(1, by_first_word)
    }

    pub fn tracker(&self) -> Tracker {
        Tracker::open(Baseline::open(&self.root, &self.record_dir()).unwrap().unwrap(), &ByName).unwrap()
    }

    /// Takes a last checkpoint, seals the job, and opens its record afresh.
    pub fn finish(&self) -> Job {
        let mut tracker = self.tracker();
        let attribute = |changes: &[Seen]| changes.iter().map(|seen| by_first_word(seen.path)).collect();
        tracker.checkpoint(Extent::Watched, &ByName, StepNumber(1), attribute, Vec::new()).unwrap();
        tracker.seal(&|_, attribution, _| attribution).unwrap();
        changes::release(&self.record_dir()).unwrap();
        Job::open(&self.root, &self.record_dir())
    }

    pub fn job(&self, script: &str) -> Job {
        self.save();
        self.sh(script);
        self.finish()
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

pub fn naming(names: &[&str]) -> Revert {
    Revert { paths: paths(names).into_iter().map(Naming::Exact).collect(), ..Revert::default() }
}

pub fn undo(job: &Job, names: &[&str]) -> Reverted {
    job.revert(&naming(names)).unwrap()
}

pub fn reapply(job: &Job, names: &[&str]) -> Reverted {
    job.revert(&Revert { direction: Direction::Reapply, ..naming(names) }).unwrap()
}

pub fn is_whole(reverted: &Reverted) -> bool {
    reverted.reversions == [Reversion::Wholly]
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
