//! `allowed_paths`, checked and normalised.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use protocol::{Error, ErrorCode, Result};
use serde::{Deserialize, Serialize};

use crate::{credentials, names};

const MAX_PATHS: usize = 256;

/// The relative files and directories that a task may change or create. The empty path is the whole project.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope(Vec<PathBuf>);

impl Scope {
    /// The scope of a task that may change no source.
    pub const EMPTY: Self = Self(Vec::new());

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Checks what the text alone can tell.
    pub fn parse(paths: &[impl AsRef<str>]) -> Result<Self> {
        if !(1..=MAX_PATHS).contains(&paths.len()) {
            let message = format!("allowed_paths takes 1 to {MAX_PATHS} paths, not {}.", paths.len());
            return Err(ErrorCode::InvalidArguments.with(message));
        }
        let mut parsed = paths.iter().map(|text| parse_one(text.as_ref())).collect::<Result<Vec<_>>>()?;
        parsed.sort();
        parsed.dedup();
        Ok(Self(parsed))
    }

    pub fn joined(&self, more: &Self) -> Result<Self> {
        let paths: BTreeSet<&PathBuf> = self.0.iter().chain(&more.0).collect();
        if paths.len() > MAX_PATHS {
            let message =
                format!("add_paths would make {} paths in all; the limit is {MAX_PATHS}.", paths.len());
            return Err(ErrorCode::InvalidArguments.with(message));
        }
        Ok(Self(paths.into_iter().cloned().collect()))
    }

    pub fn without(&self, other: &Self) -> Self {
        Self(self.0.iter().filter(|path| !other.0.contains(path)).cloned().collect())
    }

    /// Checks the paths against the project, and spells each as the file system does.
    pub fn resolve(&self, root: &Path) -> Result<Self> {
        self.0.iter().map(|path| resolve_one(root, path)).collect::<Result<_>>().map(Self)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(PathBuf::as_path)
    }

    /// The root, and every directory between it and an allowed path.
    pub fn ancestors(&self) -> BTreeSet<&Path> {
        self.paths().flat_map(|path| path.ancestors().skip(1)).chain([Path::new("")]).collect()
    }

    pub fn contains(&self, path: &Path) -> bool {
        self.paths().any(|allowed| is_within(path, allowed))
    }

    /// Whether the path is an allowed path or one of its ancestors.
    pub fn leads_through(&self, path: &Path) -> bool {
        self.paths().any(|allowed| is_within(allowed, path))
    }

    /// Whether one of Codex's protected names may be written. Those in the root can configure the planner, so they must be named.
    pub(crate) fn opens_protected_name(&self, path: &Path) -> bool {
        self.leads_through(path) || (self.contains(path) && path.iter().count() > 1)
    }
}

/// `Path::starts_with` for normalised relative paths, several times faster.
pub(crate) fn is_within(path: &Path, dir: &Path) -> bool {
    let dir = dir.as_os_str().as_encoded_bytes();
    let rest = path.as_os_str().as_encoded_bytes().strip_prefix(dir);
    rest.is_some_and(|rest| dir.is_empty() || rest.first().is_none_or(|&next| next == b'/'))
}

/// Whether the path is one of `dirs`, or lies below one.
pub(crate) fn is_within_any(path: &Path, dirs: &BTreeSet<PathBuf>) -> bool {
    !dirs.is_empty() && path.ancestors().any(|part| dirs.contains(part))
}

/// A relative path without `.`, `..` or doubled slashes; the root is the empty path.
pub fn relative_path(path: &Path) -> Result<PathBuf, &'static str> {
    if path.as_os_str().len() > 1024 {
        return Err("is too long");
    }
    path.components()
        .filter_map(|component| match component {
            Component::Normal(name) => Some(Ok(name)),
            Component::CurDir => None,
            Component::ParentDir => Some(Err("holds `..`; name a path inside the project")),
            _ => Some(Err("is absolute; give it relative to workspace_root")),
        })
        .collect()
}

fn parse_one(text: &str) -> Result<PathBuf> {
    let refuse = |why| Err(refusal(Path::new(&protocol::text::head(text, 200)), why));
    let path = match relative_path(Path::new(text)) {
        Ok(path) => path,
        Err(why) => return refuse(why),
    };
    if text.is_empty() {
        refuse("is empty; the whole project is \".\"")
    } else if text.contains(char::is_control) {
        refuse("holds a control character")
    } else if text.contains(['*', '?']) {
        refuse("is a glob; name a file or a directory")
    } else if path.ancestors().any(names::is_git) {
        refuse("is Git's own data, which a task never changes")
    } else if path.ancestors().any(names::is_dependency_dir) {
        refuse("is an installed dependency, which a task never changes")
    } else if credentials::has_credential_name(&path) {
        refuse(CREDENTIAL)
    } else {
        Ok(path)
    }
}

const CREDENTIAL: &str = "is a credential, which the subagent may neither read nor write";

fn resolve_one(root: &Path, path: &Path) -> Result<PathBuf> {
    for part in path.ancestors().filter(|part| !part.as_os_str().is_empty()) {
        let Ok(found) = root.join(part).symlink_metadata() else { continue };
        if found.is_symlink() {
            return Err(refusal(path, &format!("goes through the symlink {part:?}; name the real path")));
        } else if part != path && !found.is_dir() {
            return Err(refusal(path, &format!("lies under {part:?}, which is not a directory")));
        }
    }
    if root.join(path).is_file() && credentials::is_credential(root, path) {
        return Err(refusal(path, CREDENTIAL));
    }
    // Where names ignore case or Unicode form, the scan will report the spelling on disk.
    let respelled =
        real_path(&root.join(path)).and_then(|real| Some(real.strip_prefix(root).ok()?.to_owned()));
    Ok(respelled.unwrap_or_else(|| path.to_owned()))
}

/// An absolute path, with the symlinks resolved in as much of it as exists.
pub fn real_path(path: &Path) -> Option<PathBuf> {
    path.ancestors().find_map(|part| {
        Some(part.canonicalize().ok()?.iter().chain(path.strip_prefix(part).ok()?).collect())
    })
}

fn refusal(path: &Path, why: &str) -> Error {
    ErrorCode::InvalidArguments.with(format!("allowed_paths: {path:?} {why}."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_are_normalised() {
        let scope = Scope::parse(&["./src/", "app/[id]//page.tsx", "订单/", "src"]).unwrap();
        let paths: Vec<_> = scope.paths().map(|path| path.to_str().unwrap()).collect();
        assert_eq!(paths, ["app/[id]/page.tsx", "src", "订单"]);
        assert!(scope.contains(Path::new("src/a.rs")) && !scope.contains(Path::new("src2")));
        assert!(scope.leads_through(Path::new("app")) && !scope.contains(Path::new("app")));
    }
}
