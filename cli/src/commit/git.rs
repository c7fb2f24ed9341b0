//! The person's own `git`, with their settings, filters and hooks.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use protocol::{Context, ErrorCode, Result};

pub const FILE: &str = "100644";
pub const EXECUTABLE: &str = "100755";
pub const SYMLINK: &str = "120000";

/// A file in a tree or an index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub mode: String,
    pub blob: String,
}

/// Paths are relative to the repository's top. `None` is a removal.
pub type Updates = Vec<(PathBuf, Option<Entry>)>;

/// Blobs as they are stored, by name.
pub type Contents = HashMap<String, Vec<u8>>;

#[derive(Default)]
pub struct Index {
    pub entries: HashMap<PathBuf, Entry>,
    skipped: HashSet<PathBuf>,
    assumed_unchanged: HashSet<PathBuf>,
}

impl Index {
    /// The paths at which the two differ.
    pub fn differences(&self, other: &Self) -> Vec<PathBuf> {
        let paths =
            self.entries.keys().chain(other.entries.keys().filter(|path| !self.entries.contains_key(*path)));
        let mut paths: Vec<PathBuf> =
            paths.filter(|path| self.entries.get(*path) != other.entries.get(*path)).cloned().collect();
        paths.sort();
        paths
    }
}

#[derive(Clone)]
pub struct Git {
    pub top: PathBuf,
    /// In place of the person's own.
    index: Option<PathBuf>,
}

impl Git {
    pub fn around(dir: &Path) -> Result<Self> {
        let top = Self { top: dir.to_owned(), index: None }.run(["rev-parse", "--show-toplevel"], b"")?;
        Ok(Self { top: path_of(top.strip_suffix(b"\n").unwrap_or(&top)), index: None })
    }

    pub fn with_index(&self, index: PathBuf) -> Self {
        Self { index: Some(index), ..self.clone() }
    }

    pub fn head(&self) -> Option<String> {
        self.line(["rev-parse", "-q", "--verify", "HEAD"], b"").ok()
    }

    pub fn own_file(&self, name: &str) -> Result<PathBuf> {
        Ok(self.top.join(self.line(["rev-parse", "--git-path", name], b"")?))
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new("git");
        command.current_dir(&self.top).envs(self.index.iter().map(|index| ("GIT_INDEX_FILE", index)));
        command
    }

    pub fn run(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>, input: &[u8]) -> Result<Vec<u8>> {
        let run = || {
            // A pipe would fill up while Git waits for us to read.
            let mut stdin = tempfile::tempfile()?;
            stdin.write_all(input)?;
            stdin.rewind()?;
            self.command().args(arguments).stdin(stdin).output()
        };
        let output = run().context("run git")?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(ErrorCode::CannotCommit.with(format!("Git says: {}", said.trim())));
        }
        Ok(output.stdout)
    }

    pub fn line(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>, input: &[u8]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run(arguments, input)?).trim().to_owned())
    }

    /// All of the index. It fails if that has a conflict.
    pub fn index(&self) -> Result<Index> {
        let mut index = Index::default();
        for row in self.run(["ls-files", "--stage", "-v", "-z"], b"")?.split(|byte| *byte == 0) {
            let Some(tab) = row.iter().position(|byte| *byte == b'\t') else { continue };
            let (fields, path) = (String::from_utf8_lossy(&row[..tab]), path_of(&row[tab + 1..]));
            let [tag, mode, blob, "0"] = fields.split(' ').collect::<Vec<_>>()[..] else {
                return Err(
                    ErrorCode::CannotCommit.with("The index has unresolved conflicts. Resolve them first.")
                );
            };
            index.skipped.extend(tag.eq_ignore_ascii_case("s").then(|| path.clone()));
            index.assumed_unchanged.extend(tag.starts_with(char::is_lowercase).then(|| path.clone()));
            index.entries.insert(path, Entry { mode: mode.into(), blob: blob.into() });
        }
        Ok(index)
    }

    /// The entries keep the flags that they have in `earlier`.
    pub fn update_index(&self, updates: &Updates, earlier: &Index) -> Result<()> {
        let removal = Entry { mode: "0".into(), blob: "0".repeat(self.hash(b"", None, false)?.len()) };
        let mut rows = Vec::new();
        // Removals first, since a file may have taken a directory's place.
        let (removals, rest): (Vec<_>, Vec<_>) = updates.iter().partition(|(_, entry)| entry.is_none());
        for (path, entry) in removals.iter().chain(&rest) {
            let Entry { mode, blob } = entry.as_ref().unwrap_or(&removal);
            rows.extend([format!("{mode} {blob}\t").as_bytes(), path.as_os_str().as_bytes(), b"\0"].concat());
        }
        self.run(["update-index", "-z", "--index-info"], &rows)?;
        for (flag, flagged) in
            [("--skip-worktree", &earlier.skipped), ("--assume-unchanged", &earlier.assumed_unchanged)]
        {
            let paths = rest.iter().map(|(path, _)| path).filter(|path| flagged.contains(*path));
            self.run(["update-index", flag, "-z", "--stdin"], &joined(paths))?;
        }
        Ok(())
    }

    /// Stages working files as they are.
    pub fn add(&self, paths: &[PathBuf]) -> Result<()> {
        self.run(["update-index", "--add", "--replace", "-z", "--stdin"], &joined(paths)).map(drop)
    }

    /// The working files that differ from the index, untracked ones included.
    pub fn unstaged(&self) -> Result<HashSet<PathBuf>> {
        let rows = self.run(["status", "--porcelain", "-z", "--untracked-files=all", "--no-renames"], b"")?;
        let rows = rows.split(|byte| *byte == 0).filter(|row| row.len() > 3 && row[1] != b' ');
        Ok(rows.map(|row| path_of(&row[3..])).collect())
    }

    pub fn ignored_among<'a>(&self, paths: impl IntoIterator<Item = &'a PathBuf>) -> HashSet<PathBuf> {
        // It fails if none is.
        let ignored = self.run(["check-ignore", "-z", "--stdin"], &joined(paths)).unwrap_or_default();
        ignored.split(|byte| *byte == 0).map(path_of).collect()
    }

    pub fn contents<'a>(&self, entries: impl IntoIterator<Item = &'a Entry>) -> Result<Contents> {
        let names: String = entries.into_iter().map(|entry| format!("{}\n", entry.blob)).collect();
        let output = self.run(["cat-file", "--batch"], names.as_bytes())?;
        let (mut contents, mut rest) = (Contents::new(), &output[..]);
        while let Some(end) = rest.iter().position(|byte| *byte == b'\n') {
            let header = String::from_utf8_lossy(&rest[..end]);
            rest = &rest[end + 1..];
            let [blob, _kind, size] = header.split(' ').collect::<Vec<_>>()[..] else { continue };
            let Some((bytes, after)) = size.parse().ok().and_then(|size| rest.split_at_checked(size)) else {
                break;
            };
            contents.insert(blob.to_owned(), bytes.to_vec());
            rest = after.get(1..).unwrap_or_default();
        }
        Ok(contents)
    }

    /// The name of a content, after the filters for `path` if there is one. `is_kept` stores it too.
    pub fn hash(&self, bytes: &[u8], path: Option<&Path>, is_kept: bool) -> Result<String> {
        let mut arguments: Vec<&OsStr> = vec!["hash-object".as_ref(), "--stdin".as_ref()];
        arguments.extend(is_kept.then_some(OsStr::new("-w")));
        arguments.extend(path.into_iter().flat_map(|path| ["--path".as_ref(), path.as_os_str()]));
        self.line(arguments, bytes)
    }

    /// A blob as it would be checked out at `path`.
    pub fn checked_out(&self, blob: &str, path: &Path) -> Result<Vec<u8>> {
        self.run(
            ["cat-file".as_ref(), "--filters".as_ref(), "--path".as_ref(), path.as_os_str(), blob.as_ref()],
            b"",
        )
    }
}

fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

fn joined<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()).collect()
}
