//! Whether another survey could find a new credential. Looking at each directory is far quicker than looking at each file.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use changes::{CLOCK_LAG, Kind, Tree};

use crate::change_times::changed_among;
use crate::credentials::is_credential;
use crate::names;
use crate::placeholders::is_placeholder;

pub struct SurveyAge {
    began: SystemTime,
    /// Absolute, and sorted by their bytes.
    dirs: Vec<PathBuf>,
}

impl SurveyAge {
    pub fn of(root: &Path, tree: &Tree, began: SystemTime) -> Self {
        let is_looked_into = |path: &Path| !names::is_git(path) && !names::is_dependency_dir(path);
        let found = tree
            .select(|entry| entry.kind == Kind::Dir || (entry.kind.is_dir() && is_looked_into(entry.path)));
        let mut dirs: Vec<PathBuf> = found.into_iter().map(|dir| root.join(dir.path)).collect();
        dirs.push(root.to_owned());
        dirs.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        Self { began, dirs }
    }

    /// Whether a directory has gained a credential that is not known, or a directory.
    pub fn is_outdated(&self, root: &Path, is_known: impl Fn(&Path) -> bool) -> bool {
        let is_news = |full: PathBuf| {
            let path = full.strip_prefix(root).unwrap_or(&full);
            if !full.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                return is_credential(root, path) && !is_known(path);
            }
            self.dirs.binary_search_by(|dir| dir.as_os_str().cmp(full.as_os_str())).is_err()
                && !names::is_git(path)
                && !names::is_dependency_dir(path)
                && !is_placeholder(&full)
        };
        let changed = changed_among(root, self.dirs.iter(), self.began - CLOCK_LAG);
        changed
            .iter()
            .flat_map(|dir| dir.read_dir().into_iter().flatten().flatten())
            .any(|child| is_news(child.path()))
    }
}
