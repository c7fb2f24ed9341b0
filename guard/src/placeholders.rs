//! The empty entries that Codex's sandbox puts in the project on Linux, as mount points.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use changes::{Kind, Tree};
use protocol::{OrLog, Result};

use crate::names::CODEX_PROTECTED;
use crate::plan::Plan;
use crate::platform::Platform;
use crate::profile::{self, Access, Conditions, Occupant};
use crate::survey::kind_at;

/// Keeps a placeholder from being empty, so that no other Codex removes it, and out of `git status`.
const MARKER_NAME: &str = ".gitignore";
const MARKER_TEXT: &str =
    "# A placeholder of deepseek-subagent. It goes when the running command ends.\n/.gitignore\n";

/// The paths at which the sandbox may leave something behind.
pub fn sites(root: &Path, plan: &Plan, tree: &Tree) -> Result<BTreeSet<PathBuf>> {
    let mut sites = BTreeSet::new();
    if Platform::NATIVE == Platform::MacOs {
        return Ok(sites);
    }
    let conditions = Conditions {
        platform: Platform::Linux,
        occupant: Occupant::Subagent,
        readable: &|_| false,
        kind_now: &|path| kind_at(root, path),
    };
    for (dir, access) in profile::entries(plan, conditions)? {
        let dir = Path::new(if dir == "." { "" } else { &dir });
        let missing =
            CODEX_PROTECTED.iter().map(|name| dir.join(name)).filter(|path| kind_at(root, path).is_none());
        if access == Access::Write {
            sites.extend(missing);
        }
    }
    // An entry that someone deletes during the task comes back as an empty file.
    let mounts = plan.locks.iter().chain(&plan.credentials).filter(|path| path.to_str().is_some());
    sites.extend(
        mounts
            .filter(|path| tree.get(path).is_some_and(|was| was.kind != Kind::File || was.size > 0))
            .cloned(),
    );
    Ok(sites)
}

/// Whether the entry at an absolute path looks like a placeholder.
pub fn is_placeholder(path: &Path) -> bool {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => {
            let is_marker =
                |entry: io::Result<fs::DirEntry>| entry.is_ok_and(|entry| is_marker(&entry.path()));
            fs::read_dir(path).is_ok_and(|mut entries| entries.all(is_marker))
        }
        Ok(found) => found.is_file() && found.len() == 0 && found.permissions().mode() & 0o222 == 0,
        Err(_) => false,
    }
}

pub fn is_marker(path: &Path) -> bool {
    path.ends_with(MARKER_NAME) && protocol::text::read_text(path, 1024).is_ok_and(|text| text == MARKER_TEXT)
}

/// Takes our marker out of a directory, if it is there.
pub fn unmark(dir: &Path) {
    let marker = dir.join(MARKER_NAME);
    if dir.symlink_metadata().is_ok_and(|found| found.is_dir()) && is_marker(&marker) {
        fs::remove_file(&marker).or_log(format_args!("remove {}", marker.display()));
    }
}

/// Removes a directory, unless something has been put in it.
pub fn remove_if_empty(dir: &Path) {
    match fs::remove_dir(dir) {
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::DirectoryNotEmpty | ErrorKind::NotFound | ErrorKind::NotADirectory
            ) => {}
        removed => drop(removed.or_log(format_args!("remove {}", dir.display()))),
    }
}

/// Placeholders that we hold in place. Codex mounts them read-only, and the mount would go if another
/// Codex, the planner's for one, took the directory for its own and removed it.
#[derive(Debug, Default)]
pub struct Held {
    marked: BTreeSet<PathBuf>,
    created: BTreeSet<PathBuf>,
    /// Where they wait between steps, if a sandbox outlives its commands. A mount stays on a directory that is renamed,
    /// so they are protected again as soon as they are back.
    pub parking: Option<PathBuf>,
}

impl Held {
    pub fn hold(&mut self, dir: PathBuf) {
        if dir.symlink_metadata().is_err() {
            let is_back = self.parked(&dir).is_some_and(|parked| fs::rename(parked, &dir).is_ok());
            if is_back || fs::create_dir(&dir).or_log(format_args!("create {}", dir.display())).is_some() {
                self.created.insert(dir.clone());
            }
        }
        if dir.symlink_metadata().is_ok_and(|found| found.is_dir()) && is_placeholder(&dir) {
            if !dir.join(MARKER_NAME).exists() {
                fs::write(dir.join(MARKER_NAME), MARKER_TEXT).or_log(format_args!("mark {}", dir.display()));
            }
            self.marked.insert(dir);
        }
    }

    /// No sandboxed command may be alive.
    pub fn let_go(&mut self) {
        for dir in std::mem::take(&mut self.marked) {
            let is_ours = self.created.remove(&dir);
            match self.parked(&dir).filter(|_| is_ours && is_placeholder(&dir)) {
                Some(parked) if fs::rename(&dir, &parked).is_ok() => {}
                // On another file system it stays, since a new one would take a new sandbox for each step.
                Some(_) => {
                    self.created.insert(dir.clone());
                    self.marked.insert(dir);
                }
                None => {
                    unmark(&dir);
                    if is_ours {
                        remove_if_empty(&dir);
                    }
                }
            }
        }
    }

    fn parked(&self, dir: &Path) -> Option<PathBuf> {
        Some(self.parking.as_ref()?.join(dir.file_name()?))
    }
}
