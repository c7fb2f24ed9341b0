//! Whether another survey could find a new credential. Looking at each directory is far quicker than looking at each file.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use changes::{Kind, Tree};

use crate::credentials::is_credential;
use crate::names;
use crate::placeholders::is_placeholder;
use crate::secret_files::{CLOCK_LAG, has_changed};

pub struct SurveyAge {
    began: SystemTime,
    dirs: HashSet<PathBuf>,
}

impl SurveyAge {
    pub fn of(tree: &Tree, began: SystemTime) -> Self {
        let is_looked_into = |path: &Path| !names::is_git(path) && !names::is_dependency_dir(path);
        let dirs = tree
            .select(|entry| entry.kind == Kind::Dir || (entry.kind.is_dir() && is_looked_into(entry.path)));
        Self {
            began,
            dirs: dirs.into_iter().map(|dir| dir.path.to_owned()).chain([PathBuf::new()]).collect(),
        }
    }

    /// Whether a directory has gained a credential that is not known, or a directory.
    pub fn is_outdated(&self, root: &Path, is_known: impl Fn(&Path) -> bool) -> bool {
        let since = self.began - CLOCK_LAG;
        let is_news = |path: PathBuf| match root.join(&path) {
            full if !full.is_dir() => is_credential(root, &path) && !is_known(&path),
            full => {
                !self.dirs.contains(&path)
                    && !names::is_git(&path)
                    && !names::is_dependency_dir(&path)
                    && !is_placeholder(&full)
            }
        };
        let mut changed = self.dirs.iter().filter(|dir| has_changed(&root.join(dir), since));
        changed.any(|dir| {
            root.join(dir)
                .read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .any(|child| is_news(dir.join(child.file_name())))
        })
    }
}
