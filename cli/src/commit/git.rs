//! The person's own `git`, with their settings, filters and hooks.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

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

#[derive(Clone)]
pub struct Git {
    pub top: PathBuf,
    /// In place of the person's own.
    index: Option<PathBuf>,
}

impl Git {
    pub fn around(dir: &Path) -> Result<Self> {
        let top = Self { top: dir.to_owned(), index: None }.run(["rev-parse", "--show-toplevel"], b"")?;
        Ok(Self { top: OsStr::from_bytes(top.strip_suffix(b"\n").unwrap_or(&top)).into(), index: None })
    }

    pub fn with_index(&self, index: PathBuf) -> Self {
        Self { index: Some(index), ..self.clone() }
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

    pub fn succeeds(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> bool {
        self.command()
            .args(arguments)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()
            .is_ok_and(|it| it.success())
    }

    /// All of the index. It fails if that has a conflict.
    pub fn entries(&self) -> Result<HashMap<PathBuf, Entry>> {
        let mut entries = HashMap::new();
        for row in self.run(["ls-files", "--stage", "-z"], b"")?.split(|byte| *byte == 0) {
            let Some(tab) = row.iter().position(|byte| *byte == b'\t') else { continue };
            let fields = String::from_utf8_lossy(&row[..tab]);
            let [mode, blob, "0"] = fields.split(' ').collect::<Vec<_>>()[..] else {
                return Err(
                    ErrorCode::CannotCommit.with("The index has unresolved conflicts. Resolve them first.")
                );
            };
            entries.insert(
                OsStr::from_bytes(&row[tab + 1..]).into(),
                Entry { mode: mode.into(), blob: blob.into() },
            );
        }
        Ok(entries)
    }

    pub fn update_index(&self, updates: &Updates, hash_length: usize) -> Result<()> {
        let mut rows = Vec::new();
        // Removals first, since a file may have taken a directory's place.
        let (removals, rest): (Vec<_>, Vec<_>) = updates.iter().partition(|(_, entry)| entry.is_none());
        for (path, entry) in removals.into_iter().chain(rest) {
            let removal = Entry { mode: "0".into(), blob: "0".repeat(hash_length) };
            let Entry { mode, blob } = entry.as_ref().unwrap_or(&removal);
            rows.extend([format!("{mode} {blob}\t").as_bytes(), path.as_os_str().as_bytes(), b"\0"].concat());
        }
        self.run(["update-index", "-z", "--index-info"], &rows).map(drop)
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
