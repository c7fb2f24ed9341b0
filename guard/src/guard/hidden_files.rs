//! Keeps a hidden file hidden under whatever name it is given, by knowing the file itself and not only its path.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use protocol::Result;
use serde::{Deserialize, Serialize};

use super::{Guard, Stored};
use crate::change_times::birth_time;
use crate::limits::explain;
use crate::names;
use crate::scope::is_within_any;

/// What a rename or an edit leaves as it is. An inode alone is not enough, as a new file is often given a deleted one's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Identity {
    inode: u64,
    born_at: Option<SystemTime>,
}

impl Identity {
    fn of(path: &Path) -> Option<Self> {
        let found = path.symlink_metadata().ok()?;
        // A time before the epoch cannot be stored.
        let born_at = birth_time(&found).filter(|time| *time >= SystemTime::UNIX_EPOCH);
        Some(Self { inode: found.ino(), born_at })
    }
}

/// Paths are relative to the project. A follow-up takes this over from the task that it continues.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HiddenFiles {
    identities: Vec<(OsString, Identity)>,
    /// Those that were not found in the project. The person may have put one aside, to bring it back later.
    departed: HashSet<Identity>,
    /// The names that hidden files and directories have been given. They stay hidden whatever is put there.
    pub(super) new_names: BTreeSet<PathBuf>,
}

impl HiddenFiles {
    /// Those of a guard that was stored in `file`. `None` if the task never got that far.
    pub fn load(file: &Path) -> Result<Option<Self>> {
        if !file.exists() {
            return Ok(None);
        }
        Ok(Some(Stored::read(file)?.hidden_files))
    }

    /// What a follow-up starts with. The settings decide anew about the files that have kept their names.
    pub(super) fn inherited(&self, root: &Path) -> Result<Self> {
        let mut earlier = self.clone();
        let departed = std::mem::take(&mut earlier.departed);
        earlier.find_renamed(root, departed)?;
        Ok(Self { identities: Vec::new(), ..earlier })
    }

    /// Returns whether any of them is new.
    pub(super) fn remember(&mut self, root: &Path, paths: Vec<PathBuf>) -> bool {
        let known: HashSet<&OsString> = self.identities.iter().map(|(path, _)| path).collect();
        let unknown = paths.into_iter().map(PathBuf::into_os_string).filter(|path| !known.contains(path));
        let new: Vec<_> =
            unknown.filter_map(|path| Identity::of(&root.join(&path)).map(|it| (path, it))).collect();
        let has_new = !new.is_empty();
        self.identities.extend(new);
        has_new
    }

    /// Where the files that have left their paths are now, and those that are `sought` besides. The project is searched
    /// only if there are any.
    fn find_renamed(&mut self, root: &Path, mut sought: HashSet<Identity>) -> Result<Vec<PathBuf>> {
        let has_left =
            |(path, identity): &(OsString, Identity)| Identity::of(&root.join(path)) != Some(*identity);
        let (left, stayed): (Vec<_>, Vec<_>) = self.identities.iter().cloned().partition(has_left);
        sought.extend(left.into_iter().map(|(_, identity)| identity));
        if sought.is_empty() {
            return Ok(Vec::new());
        }
        let inodes: HashSet<u64> = sought.iter().map(|identity| identity.inode).collect();
        let tree = changes::scan(root, usize::MAX, &is_searched).map_err(explain)?;
        let (mut paths, mut found) = (Vec::new(), HashSet::new());
        for entry in tree.select(|entry| inodes.contains(&entry.inode())) {
            if let Some(identity) = Identity::of(&root.join(entry.path)).filter(|it| sought.contains(it)) {
                paths.push(entry.path.to_owned());
                found.insert(identity);
            }
        }

        self.identities = stayed;
        self.departed.extend(sought.difference(&found));
        // They are stored as text, so a name that is not UTF-8 is hidden in this task alone.
        self.new_names.extend(paths.iter().filter(|path| path.to_str().is_some()).cloned());
        Ok(paths)
    }
}

/// Git's data, dependencies and tools' caches can be far larger than the project.
fn is_searched(dir: &Path, names: &[&[u8]]) -> bool {
    let has_tool_marker = names::TOOL_MARKERS.iter().any(|marker| names.contains(&marker.as_bytes()));
    !names::is_git(dir) && !names::is_dependency_dir(dir) && !has_tool_marker
}

impl Guard {
    /// Hides the new names of hidden files. It must come before each checkpoint, which would save them, and before
    /// each profile. Returns whether the guard needs to be stored again.
    pub fn follow_hidden_files(&mut self) -> Result<bool> {
        let stored = &mut self.stored;
        let known = stored.hidden_files.identities.len();
        let renamed = stored.hidden_files.find_renamed(&stored.root, HashSet::new())?;
        let has_one_left = stored.hidden_files.identities.len() < known;
        stored.hidden.extend(stored.hidden_files.new_names.iter().cloned());
        stored.plan.late_credentials.extend(renamed);
        Ok(self.remember_hidden_files() || has_one_left)
    }

    pub(super) fn remember_hidden_files(&mut self) -> bool {
        let paths = self.hidden_credentials().cloned().collect();
        self.stored.hidden_files.remember(&self.stored.root, paths)
    }

    /// Whether it is a hidden file that had been taken out of the project, under whatever name it has now.
    pub fn is_returned_credential(&self, path: &Path) -> bool {
        let departed = &self.stored.hidden_files.departed;
        !departed.is_empty() && Identity::of(&self.root().join(path)).is_some_and(|it| departed.contains(&it))
    }

    /// Whether it is, or lies in, something hidden that has been renamed. The subagent cannot have done that.
    pub fn is_renamed_credential(&self, path: &Path) -> bool {
        is_within_any(path, &self.stored.hidden_files.new_names)
    }
}
