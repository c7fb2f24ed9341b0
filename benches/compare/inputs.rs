//! The trees that are measured. Each is `tree/`, the only entry of its root, so all of it can be in scope.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use harness::{files, succeed, tools};
use rayon::prelude::*;

pub const TREE: &str = "tree";

const LARGE_TREE_VAR: &str = "BENCH_LARGE_TREE";
const LINUX_PACKAGE: &str = "linux-source-6.1";
const LINUX_FILES: usize = 78_600;
const LINUX_MEAN_LINES: usize = 330;
const FILES_PER_DIR: usize = 20;
const DIRS_PER_DIR: usize = 50;

pub const LINE_BYTES: usize = 50;

/// Lines that look like code and compress about as well. No line recurs under another seed.
pub fn source_text(seed: usize, lines: usize) -> String {
    const WORDS: [&str; 8] = ["buffer", "device", "handle", "length", "offset", "parent", "result", "status"];
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let line = |number: usize| {
        let [a, b, c] = [(); 3].map(|()| WORDS[random.usize(..WORDS.len())]);
        format!("    {a} = {b}_of({c}, 0x{seed:07x}, {number:6});\n")
    };
    (0..lines).map(line).collect()
}

/// Where [`generate`] puts a file, relative to the root.
pub fn file_path(index: usize) -> String {
    let dir = index / FILES_PER_DIR;
    format!("{TREE}/part{}/dir{}/file{index}.c", dir / DIRS_PER_DIR, dir % DIRS_PER_DIR)
}

pub fn generate(root: &Path, count: usize, content: impl Fn(usize) -> String + Sync) {
    (0..count).into_par_iter().for_each(|index| files::write(root.join(file_path(index)), content(index)));
}

/// A project of 2 kB source files.
pub fn generate_project(root: &Path, count: usize) {
    generate(root, count, |index| source_text(index, 40));
}

/// The root of a cached tree of `count` very small files.
pub fn many_files(count: usize) -> PathBuf {
    let fill = |dir: &Path| generate(&dir.join("root"), count, |index| source_text(index, 4));
    tools::installed(&format!("bench-files-{count}"), "root", fill).join("root")
}

/// A file that does not compress.
pub fn write_noise(path: &Path, megabytes: usize) {
    files::write(path, "");
    let (mut file, mut block) = (fs::File::create(path).unwrap(), vec![0; 1_000_000]);
    for _ in 0..megabytes {
        fastrand::fill(&mut block);
        file.write_all(&block).unwrap();
    }
}

pub struct LargeTree {
    pub root: PathBuf,
    /// Its origin and size, in words.
    pub description: String,
    pub files: u64,
}

/// Linux's source, or a tree of its shape where that cannot be had. It is cached, and warm on return.
pub fn large_tree() -> LargeTree {
    let given = std::env::var_os(LARGE_TREE_VAR).map(|path| fs::canonicalize(path).unwrap());
    let mut key = DefaultHasher::new();
    given.hash(&mut key);
    let dir = tools::installed(&format!("bench-large-tree-{:x}", key.finish()), "origin", |dir| {
        let root = dir.join("root");
        fs::create_dir(&root).unwrap();
        let origin = if let Some(given) = &given {
            succeed(Command::new("cp").arg("-RP").arg(given).arg(root.join(TREE)));
            format!("a copy of `{}`", given.file_name().unwrap().display())
        } else if fetch_linux(dir, &root.join(TREE)) {
            format!("Debian's `{LINUX_PACKAGE}`")
        } else {
            let lines = |index| fastrand::Rng::with_seed(index as u64).usize(1..2 * LINUX_MEAN_LINES);
            generate(&root, LINUX_FILES, |index| source_text(index, lines(index)));
            format!("**generated**, as `{LINUX_PACKAGE}` could not be fetched (set `{LARGE_TREE_VAR}`)")
        };
        drop_debian_ignore_rules(&root.join(TREE).join(".gitignore"));
        fs::write(dir.join("origin"), origin).unwrap();
    });
    let (root, origin) = (dir.join("root"), fs::read_to_string(dir.join("origin")).unwrap());
    let megabytes = warm(&root) / 1_000_000;
    let files = sum_over_files(&root, &|_| 1);
    LargeTree {
        root,
        description: format!("The large tree is {origin}: {files} files, {megabytes} MB."),
        files,
    }
}

fn fetch_linux(scratch: &Path, tree: &Path) -> bool {
    let script = r#"apt-get download "$0" && dpkg-deb -x "$0"_*.deb package &&
        tar -xf "package/usr/src/$0.tar.xz" && mv "$0" "$1" && rm -r package "$0"_*.deb"#;
    let fetched =
        Command::new("sh").args(["-c", script, LINUX_PACKAGE]).arg(tree).current_dir(scratch).output();
    fetched.is_ok_and(|output| output.status.success())
}

/// They ignore everything, which would leave Git nothing to save.
fn drop_debian_ignore_rules(gitignore: &Path) {
    if let Ok(rules) = fs::read_to_string(gitignore)
        && let Some((upstream, _)) = rules.split_once("#\n# Debian packaging")
    {
        fs::write(gitignore, upstream).unwrap();
    }
}

/// Reads every file into the page cache, and returns their total size.
pub fn warm(root: &Path) -> u64 {
    sum_over_files(root, &|entry| fs::read(entry.path()).unwrap().len() as u64)
}

/// A bare parallel walk with one `lstat` for each entry.
pub fn sum_over_files(dir: &Path, value: &(impl Fn(&fs::DirEntry) -> u64 + Sync)) -> u64 {
    let (mut sum, mut dirs) = (0, Vec::new());
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let metadata = entry.metadata().unwrap();
        if metadata.is_dir() {
            dirs.push(entry.path());
        } else if metadata.is_file() {
            sum += value(&entry);
        }
    }
    sum + dirs.par_iter().map(|dir| sum_over_files(dir, value)).sum::<u64>()
}

/// The one file that a task adds to a tree. It is removed on drop, as the tree may be cached.
pub struct AddedFile(PathBuf);

impl AddedFile {
    pub const PATH: &str = "tree/added.txt";

    pub fn under(root: &Path) -> Self {
        let file = Self(root.join(Self::PATH));
        file.remove();
        file
    }

    pub fn content(&self) -> Option<String> {
        fs::read_to_string(&self.0).ok()
    }

    fn remove(&self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Drop for AddedFile {
    fn drop(&mut self) {
        self.remove();
    }
}
