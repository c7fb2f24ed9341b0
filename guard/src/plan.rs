//! Classifies what exists at the start, so that every file is locked, saved or build output.
//! Nothing here touches the disk.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use changes::{Entry, Kind};
use protocol::{Error, ErrorCode, Result};
use serde::{Deserialize, Serialize};

use crate::scope::is_within;
use crate::survey::{Closed, Survey};
use crate::{Scope, names};

/// Each profile entry slows every command, so siblings past this many are saved instead of locked.
const MAX_LOCKS: usize = 100;

/// How many build directories inside locked ones are made writable, shallowest first.
const MAX_OPENINGS: usize = 12;

/// Past this many entries that must be in the profile, each command would take seconds.
const MAX_REQUIRED_ENTRIES: usize = 1000;

/// A lock lapses for one command when an editor replaces the file, so small ones are saved too.
const LAPSE_COVER_BYTES: u64 = 1 << 20;

/// A larger working directory is locked like any other, rather than read.
const MAX_WORKING_DIR_BYTES: u64 = 64 << 20;

/// Whether read-only profile entries hold on this machine, as the probe found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Locks {
    Hold,
    Fail,
}

/// The first of these that fits a path is its treatment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Credential,
    Git,
    Dependencies,
    BuildOutput,
    /// The scope, the lockfile of an allowed manifest, a tool's state or a working directory: saved.
    Writable,
    /// Outside the scope, yet writable: saved.
    Unlockable,
    Locked,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub(crate) scope: Scope,
    pub(crate) closed: BTreeMap<PathBuf, Closed>,
    #[serde(with = "lossless_paths")]
    pub(crate) credentials: BTreeSet<PathBuf>,
    /// Those that appeared after the start. They are hidden, but classified as any new file.
    #[serde(skip)]
    pub(crate) late_credentials: BTreeSet<PathBuf>,
    /// Writable and saved; what changes in them is a byproduct.
    pub(crate) working_dirs: BTreeSet<PathBuf>,
    /// Read-only entries. Only the `.git` of an opening lies under another.
    pub(crate) locks: BTreeSet<PathBuf>,
    /// Writable entries under a lock.
    pub(crate) openings: BTreeSet<PathBuf>,
    /// The lockfiles of allowed manifests, existing or not.
    pub(crate) lockfiles: BTreeSet<PathBuf>,
}

impl Plan {
    pub fn new(survey: &Survey, scope: &Scope, locks: Locks) -> Result<Self> {
        let mut plan = Self {
            scope: scope.clone(),
            closed: survey.closed.clone(),
            credentials: survey.credentials.clone(),
            late_credentials: BTreeSet::new(),
            working_dirs: survey.working_dirs.iter().filter(|dir| is_small(survey, dir)).cloned().collect(),
            locks: BTreeSet::new(),
            openings: BTreeSet::new(),
            lockfiles: lockfiles(survey, scope),
        };
        if scope.is_empty() {
            plan.locks.insert(PathBuf::new());
            return Ok(plan);
        }
        if locks == Locks::Hold {
            plan.lock_siblings(survey);
        }
        plan.lock_what_is_not_saved(survey)?;
        plan.open_build_output(survey);
        for git in survey.output_repositories.iter().filter(|git| !plan.is_locked(git)).collect::<Vec<_>>() {
            names::literal(git).ok_or_else(|| unprotectable(git))?;
            plan.locks.insert(git.clone());
        }
        Ok(plan)
    }

    /// Locks the entries beside the scope and beside its ancestors: directories first, then by size.
    fn lock_siblings(&mut self, survey: &Survey) {
        let mut siblings: Vec<Entry<'_>> = self
            .scope
            .ancestors()
            .into_iter()
            .flat_map(|dir| survey.tree.children(dir))
            .filter(|entry| {
                matches!(entry.kind, Kind::File | Kind::Dir) && names::literal(entry.path).is_some()
            })
            .filter(|entry| !self.scope.leads_through(entry.path))
            .filter(|entry| self.treatment(entry.path) == Treatment::Unlockable)
            .collect();
        if siblings.len() > MAX_LOCKS {
            let mut bytes: HashMap<&Path, u64> = siblings.iter().map(|entry| (entry.path, 0)).collect();
            for file in survey.tree.entries().filter(|entry| entry.kind == Kind::File) {
                if let Some(sibling) = file.path.ancestors().find(|part| bytes.contains_key(part)) {
                    bytes.entry(sibling).and_modify(|total| *total += file.size);
                }
            }
            siblings.sort_by_key(|entry| (entry.kind != Kind::Dir, Reverse(bytes.get(entry.path).copied())));
            siblings.truncate(MAX_LOCKS);
        }
        self.locks = siblings.into_iter().map(|entry| entry.path.to_owned()).collect();
    }

    /// Locks Git's data, dependencies and unreadable directories wherever they would be writable.
    fn lock_what_is_not_saved(&mut self, survey: &Survey) -> Result<()> {
        let mut required = self.credentials.len();
        let unsaved = survey.tree.select(|entry| match entry.kind {
            Kind::UnreadableDir => true,
            Kind::ClosedDir if self.closed.get(entry.path) == Some(&Closed::Dependencies) => true,
            _ => names::is_git(entry.path),
        });
        for entry in unsaved.into_iter().filter(|entry| !self.is_locked(entry.path)).collect::<Vec<_>>() {
            if names::literal(entry.path).is_none() || entry.kind == Kind::Symlink {
                return Err(unprotectable(entry.path));
            }
            self.locks.insert(entry.path.to_owned());
            required += 1;
        }
        if required > MAX_REQUIRED_ENTRIES {
            return Err(ErrorCode::ScopeTooLarge.with(format!(
                "The project has {required} credentials, repositories and dependency directories to protect; \
                 the limit is {MAX_REQUIRED_ENTRIES}. Use a narrower workspace_root."
            )));
        }
        Ok(())
    }

    fn open_build_output(&mut self, survey: &Survey) {
        let mut outputs: Vec<&Path> = survey
            .tree
            .select(|entry| match entry.kind {
                // Python and its tools do without the caches that they cannot write.
                Kind::ClosedDir => {
                    self.closed.get(entry.path) == Some(&Closed::BuildOutput)
                        && !entry.path.ends_with("__pycache__")
                }
                kind => kind == Kind::File && names::is_tool_state(entry.path),
            })
            .into_iter()
            .map(|entry| entry.path)
            .filter(|path| self.is_locked(path) && names::literal(path).is_some())
            .filter(|path| !self.credentials.contains(*path))
            .collect();
        outputs.sort_by_key(|path| path.iter().count());
        outputs.truncate(MAX_OPENINGS);
        let mut modules: Vec<&PathBuf> =
            self.closed.keys().filter(|dir| dir.ends_with("node_modules")).collect();
        modules.sort_by_key(|dir| (!self.locks.contains(*dir), dir.iter().count()));
        let node_caches: Vec<PathBuf> = modules
            .into_iter()
            .take(MAX_OPENINGS)
            .flat_map(|dir| names::NODE_CACHES.map(|cache| dir.join(cache)))
            .collect();
        self.openings = outputs.into_iter().map(Path::to_owned).chain(node_caches).collect();
    }

    /// Whether it is a tool's state, or lies in a working directory outside the scope.
    pub(crate) fn is_for_tools(&self, path: &Path) -> bool {
        names::is_tool_state(path)
            || (self.working_dirs.iter().any(|dir| is_within(path, dir)) && !self.scope.contains(path))
    }

    pub fn is_in_scope(&self, path: &Path) -> bool {
        self.scope.contains(path)
    }

    pub fn is_locked(&self, path: &Path) -> bool {
        let nearest =
            path.ancestors().find(|part| self.locks.contains(*part) || self.openings.contains(*part));
        nearest.is_some_and(|part| self.locks.contains(part))
    }

    /// The treatment of a path that the scan listed.
    pub fn treatment(&self, path: &Path) -> Treatment {
        if self.credentials.contains(path) {
            Treatment::Credential
        } else if names::is_git(path) {
            Treatment::Git
        } else if let Some(closed) = self.closed.get(path) {
            match closed {
                Closed::Dependencies => Treatment::Dependencies,
                Closed::BuildOutput => Treatment::BuildOutput,
            }
        } else if self.is_locked(path) {
            Treatment::Locked
        } else if self.scope.contains(path) || self.lockfiles.contains(path) || self.is_for_tools(path) {
            Treatment::Writable
        } else {
            Treatment::Unlockable
        }
    }

    /// A test of whether a file's content is saved, quick enough to ask of a million files.
    pub fn saves(&self) -> impl Fn(Entry<'_>) -> bool + Sync {
        fn set(paths: &BTreeSet<PathBuf>) -> BTreeSet<&[u8]> {
            paths.iter().map(|path| path.as_os_str().as_encoded_bytes()).collect()
        }
        let (credentials, locks, openings) = (set(&self.credentials), set(&self.locks), set(&self.openings));
        move |entry| {
            let path = entry.path.as_os_str().as_encoded_bytes();
            if self.scope.is_empty() || credentials.contains(path) || names::is_git(entry.path) {
                false
            } else if locks.contains(path) {
                entry.size <= LAPSE_COVER_BYTES
            } else {
                !memchr::memchr_iter(b'/', path).any(|end| locks.contains(&path[..end]))
                    || openings.contains(path)
            }
        }
    }

    /// The lockfiles that go with `path`, if it is an allowed manifest.
    pub fn lockfiles_with<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Path> {
        self.lockfiles.iter().map(PathBuf::as_path).filter(move |lockfile| {
            names::lockfiles_of(path).iter().any(|name| lockfile.ends_with(name))
                && lockfile.parent().is_some_and(|dir| is_within(path, dir))
        })
    }
}

fn is_small(survey: &Survey, dir: &Path) -> bool {
    let inside = survey.tree.entries().filter(|entry| is_within(entry.path, dir));
    // Each entry counts for a block, so that a great many tiny files are not small.
    dir.to_str().is_some() && inside.map(|entry| entry.size.max(4096)).sum::<u64>() <= MAX_WORKING_DIR_BYTES
}

/// A workspace keeps its lockfile above its members, so every ancestor of a manifest counts.
fn lockfiles(survey: &Survey, scope: &Scope) -> BTreeSet<PathBuf> {
    let inside =
        survey.tree.select(|entry| !names::lockfiles_of(entry.path).is_empty() && scope.contains(entry.path));
    let manifests = scope.paths().chain(inside.into_iter().map(|entry| entry.path));
    manifests
        .flat_map(|manifest| {
            let dirs = manifest.ancestors().skip(1).filter(|dir| dir.to_str().is_some());
            dirs.flat_map(move |dir| names::lockfiles_of(manifest).iter().map(move |name| dir.join(name)))
        })
        .collect()
}

pub(crate) fn unprotectable(path: &Path) -> Error {
    ErrorCode::SandboxUnavailable.with(format!(
        "Codex's sandbox cannot protect {path:?}: it is a symlink, or its path holds one of `*?[]` or an \
         unprintable character. Rename it, or choose a workspace_root that leaves it out."
    ))
}

/// JSON strings cannot hold a name that is not UTF-8.
mod lossless_paths {
    use std::collections::BTreeSet;
    use std::ffi::OsString;
    use std::path::PathBuf;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(paths: &BTreeSet<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(paths.iter().map(|path| path.as_os_str()))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeSet<PathBuf>, D::Error> {
        Ok(Vec::<OsString>::deserialize(deserializer)?.into_iter().map(PathBuf::from).collect())
    }
}
