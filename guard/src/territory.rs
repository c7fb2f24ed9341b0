//! The paths of a project that one task or revert has to itself while it runs.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::names;
use crate::scope::{Scope, is_within};

/// How far below an allowed directory a manifest is looked for.
const MAX_MANIFEST_DEPTH: usize = 4;

/// Relative paths, each with all that lies below it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Territory(Vec<PathBuf>);

impl Territory {
    pub fn whole_project() -> Self {
        Self(vec![PathBuf::new()])
    }

    /// A path that is not UTF-8 stands for the directory that it is in.
    pub fn of_paths<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Self {
        let paths =
            paths.into_iter().filter_map(|path| path.ancestors().find(|part| part.to_str().is_some()));
        Self(paths.map(Path::to_owned).collect())
    }

    /// The scope, and the lockfiles that its manifests share with the directories above. This blocks.
    pub fn of_scope(scope: &Scope, root: &Path) -> Self {
        let mut territory = Self::of_paths(scope.paths());
        let mut lockfiles = Vec::new();
        for dir in scope.ancestors() {
            let children = root.join(dir).read_dir().into_iter().flatten().flatten();
            lockfiles.extend(
                children.map(|child| dir.join(child.file_name())).filter(|file| names::is_lockfile(file)),
            );
        }
        for lockfile in lockfiles.into_iter().filter(|lockfile| !scope.contains(lockfile)) {
            let dir = lockfile.parent().unwrap_or(&lockfile);
            let mut below = scope.paths().filter(|path| is_within(path, dir));
            if below.any(|path| holds_manifest_of(&root.join(path), &lockfile, MAX_MANIFEST_DEPTH)) {
                territory.0.push(lockfile);
            }
        }
        territory
    }

    pub fn add(&mut self, more: &Self) {
        self.0.extend_from_slice(&more.0);
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(PathBuf::as_path)
    }

    /// Whether the path lies in it, or is a directory on the way to it.
    pub fn meets(&self, path: &Path) -> bool {
        self.paths().any(|own| is_within(path, own) || is_within(own, path))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        other.paths().any(|path| self.meets(path))
    }
}

fn holds_manifest_of(path: &Path, lockfile: &Path, depth: usize) -> bool {
    if names::is_named(lockfile, names::lockfiles_of(path)) {
        return true;
    }
    let is_searched = depth > 0
        && path.symlink_metadata().is_ok_and(|found| found.is_dir())
        && !names::is_dependency_dir(path)
        && !names::is_git(path);
    let children = is_searched.then(|| path.read_dir().ok()).flatten();
    children
        .into_iter()
        .flatten()
        .flatten()
        .any(|child| holds_manifest_of(&child.path(), lockfile, depth - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scopes_overlap_in_a_path_or_in_the_lockfile_of_their_manifests() {
        let root = tempfile::tempdir().unwrap();
        for file in ["pnpm-lock.yaml", "a/package.json", "a/src/x.js", "b/deep/package.json", "docs/x.md"] {
            let file = root.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "").unwrap();
        }
        let of = |path| Territory::of_scope(&Scope::parse(&[path]).unwrap(), root.path());
        for (a, b, overlap) in [
            ("a", "b", true),
            ("a/src", "b", false),
            ("a/src", "a", true),
            ("docs", "docs2", false),
            (".", "docs", true),
            ("package.json", "b", true),
        ] {
            assert_eq!((of(a).overlaps(&of(b)), of(b).overlaps(&of(a))), (overlap, overlap), "{a} {b}");
        }
    }
}
