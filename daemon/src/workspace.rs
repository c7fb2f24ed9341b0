//! Looks at a project without ever blocking the daemon on it.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use protocol::{ConfigDir, Context, Error, ErrorCode, Result};

/// macOS blocks a call into Documents or Desktop for as long as its privacy prompt is unanswered.
const PATIENCE: Duration = Duration::from_secs(20);

const MACOS_FIX: &str = "On macOS, allow deepseek-subagent under System Settings > Privacy & Security > Files and Folders \
    (again after each upgrade), or keep the project outside Documents, Desktop, Downloads and cloud folders.";

/// Runs `look` on a thread that is abandoned if the file system does not answer.
pub async fn look_at<T: Send + 'static>(
    root: &Path,
    look: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    look_within(PATIENCE, root, look).await
}

async fn look_within<T: Send + 'static>(
    patience: Duration,
    root: &Path,
    look: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    match tokio::time::timeout(patience, tokio::task::spawn_blocking(look)).await {
        Ok(looked) => looked.context("look at the project")?,
        Err(_) => Err(ErrorCode::WorkspaceUnreadable.with(format!(
            "Reading {} is blocked, perhaps on a privacy prompt that is waiting for consent: answer it and try again. {MACOS_FIX}",
            root.display()
        ))),
    }
}

/// A project directory, however its path is spelled.
#[derive(Clone, Debug)]
pub struct Workspace {
    root: PathBuf,
    /// Device and inode of the root, then of each ancestor. Empty if the disk was not consulted.
    lineage: Vec<(u64, u64)>,
}

impl Workspace {
    /// A root that was checked earlier. The disk is not touched.
    pub fn recorded(root: &Path) -> Self {
        Self { root: root.to_owned(), lineage: Vec::new() }
    }

    /// Blocks. Listing the directory is the only real test of macOS's permission.
    pub fn open(path: &Path) -> Result<Self> {
        if !path.is_absolute() {
            return Err(invalid(path, "is not absolute"));
        }
        let open = || {
            let root = path.canonicalize()?;
            root.read_dir()?.next().transpose()?;
            let lineage = root
                .ancestors()
                .filter_map(|dir| dir.metadata().ok())
                .map(|dir| (dir.dev(), dir.ino()))
                .collect();
            Ok(Self { root, lineage })
        };
        let workspace = open().map_err(|error: std::io::Error| match error.kind() {
            ErrorKind::NotFound => invalid(path, "does not exist; create it first"),
            ErrorKind::NotADirectory => invalid(path, "is not a directory"),
            ErrorKind::InvalidInput | ErrorKind::InvalidFilename => invalid(path, "is not a valid path"),
            _ => ErrorCode::WorkspaceUnreadable.with(format!(
                "The daemon is denied access to {}: {error}. Check its permissions. {MACOS_FIX}",
                path.display()
            )),
        })?;
        match workspace.root.to_str() {
            Some(text) if !text.contains(char::is_control) => Ok(workspace),
            _ => Err(invalid(&workspace.root, "is not printable UTF-8")),
        }
    }

    /// The project of an earlier task, which must still be where it was.
    pub async fn reopen(root: &Path) -> Result<Self> {
        let path = root.to_owned();
        let workspace = look_at(root, move || Self::open(&path)).await?;
        if workspace.root == root {
            Ok(workspace)
        } else {
            Err(invalid(root, "has become a symlink since the task ran"))
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Blocks. Refuses a root that is far more than a project, or that overlaps our own files.
    pub fn check_is_a_project(&self, config_dir: &ConfigDir, home: Option<&Path>) -> Result<()> {
        let holds = |dir: &Path| Self::open(dir).is_ok_and(|inner| self.contains(&inner));
        let mut ours = [config_dir.path().to_owned()]
            .into_iter()
            .chain(protocol::user_temp_dir())
            .chain(home.map(task::tool_caches));
        if self.root == Path::new("/") || home.is_some_and(holds) {
            Err(invalid(&self.root, "is the home directory or above it; name the project's own directory"))
        } else if let Some(dir) =
            ours.find(|dir| holds(dir) || dir.starts_with(&self.root) || self.root.starts_with(dir))
        {
            Err(invalid(&self.root, &format!("and our own directory {} contain one another", dir.display())))
        } else if self.root.iter().any(|name| name.eq_ignore_ascii_case(".git")) {
            Err(invalid(&self.root, "is inside Git's own data"))
        } else {
            Ok(())
        }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.contains(other) || other.contains(self)
    }

    fn contains(&self, other: &Self) -> bool {
        other.root.starts_with(&self.root)
            || self.lineage.first().is_some_and(|id| other.lineage.contains(id))
    }
}

fn invalid(path: &Path, why: &str) -> Error {
    let path = protocol::text::head(&path.to_string_lossy(), 300);
    ErrorCode::InvalidArguments.with(format!("workspace_root {path:?} {why}."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_look_that_blocks_is_given_up_and_names_the_prompt() {
        let (answer, prompt) = std::sync::mpsc::channel::<()>();
        let blocked =
            look_within(Duration::from_millis(10), Path::new("/p"), move || Ok(prompt.recv().is_ok()));
        let error = blocked.await.unwrap_err();
        drop(answer);
        assert_eq!(error.code, ErrorCode::WorkspaceUnreadable);
        assert!(error.message.contains("waiting for consent") && error.message.contains("Files and Folders"));
    }
}
