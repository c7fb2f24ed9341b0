//! Classifies what exists at the start, so that every file is locked, saved or build output.
//! Nothing here touches the disk.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use changes::{Entry, Kind, Tree};
use protocol::{Error, ErrorCode, Result};
use serde::{Deserialize, Serialize};

use crate::names;
use crate::output::is_tool_state;
use crate::scope::Scope;
use crate::scope::{is_within, is_within_any};
use crate::survey::{Closed, Survey};

/// Each profile entry slows every command, so siblings past this many are saved instead of locked.
const MAX_LOCKS: usize = 100;

/// How many build directories inside locked ones are made writable, shallowest first.
const MAX_OPENINGS: usize = 12;

/// Past this many entries that must be in the profile, each command would take seconds.
const MAX_REQUIRED_ENTRIES: usize = 1000;

/// A lock lapses for one command when an editor replaces the file, so small ones are saved too.
pub const LAPSE_COVER_BYTES: u64 = 1 << 20;

/// How much of the output directories is saved. Hand-made files are small, so the smallest go first.
const MAX_SAVED_OUTPUT_BYTES: u64 = 64 << 20;

/// What each file counts for at least, so that a great many tiny files are not small.
const MIN_FILE_BYTES: u64 = 1024;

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
    Cache,
    /// In an output directory: writable, and saved if it is among the smallest.
    Output,
    /// The scope, the lockfile of an allowed manifest, a tool's state or compiler output: saved.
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
    /// Credentials that stay visible, though locked and never saved.
    #[serde(skip)]
    pub(crate) tracked_credentials: BTreeSet<PathBuf>,
    /// Format 1 had only a few kinds of them, under another name.
    #[serde(alias = "working_dirs")]
    pub(crate) output_dirs: BTreeSet<PathBuf>,
    #[serde(default)]
    pub(crate) compiler_output: BTreeSet<PathBuf>,
    /// Read-only entries. Only what is protected inside an opening lies under another.
    pub(crate) locks: BTreeSet<PathBuf>,
    /// Writable entries under a lock.
    pub(crate) openings: BTreeSet<PathBuf>,
    /// The lockfiles of allowed manifests, existing or not.
    pub(crate) lockfiles: BTreeSet<PathBuf>,
}

impl Plan {
    pub fn new(survey: &Survey, scope: &Scope, locks: Locks, is_read_only: bool) -> Result<Self> {
        let mut plan = Self {
            scope: scope.clone(),
            closed: survey.closed.clone(),
            credentials: survey.credentials.clone(),
            late_credentials: BTreeSet::new(),
            tracked_credentials: survey.tracked_credentials.clone(),
            output_dirs: survey.output_dirs.clone(),
            compiler_output: survey.compiler_output.clone(),
            locks: BTreeSet::new(),
            openings: BTreeSet::new(),
            lockfiles: lockfiles(survey, scope),
        };
        if is_read_only {
            plan.locks.insert(PathBuf::new());
            return Ok(plan);
        }
        if locks == Locks::Hold {
            plan.lock_siblings(survey);
        }
        plan.open_output(survey);
        plan.lock_what_is_not_saved(survey)?;
        plan.open_node_caches();
        for git in survey.cached_repositories.iter().filter(|git| !plan.is_locked(git)).collect::<Vec<_>>() {
            names::literal(git).ok_or_else(|| unprotectable(git))?;
            plan.locks.insert(git.clone());
        }
        Ok(plan)
    }

    /// Locks the entries beside the scope, its ancestors and the directories of a build: directories first, then by size,
    /// or by the number of files where the survey has taken only their names.
    fn lock_siblings(&mut self, survey: &Survey) {
        let build_dirs = survey.build_dirs.iter().map(PathBuf::as_path);
        let open_dirs: BTreeSet<&Path> = self.scope.ancestors().into_iter().chain(build_dirs).collect();
        let mut siblings: Vec<Entry<'_>> = open_dirs
            .iter()
            .flat_map(|dir| survey.tree.children(dir))
            .filter(|entry| {
                matches!(entry.kind, Kind::File | Kind::Dir) && names::literal(entry.path).is_some()
            })
            .filter(|entry| !self.scope.leads_through(entry.path) && !open_dirs.contains(entry.path))
            .filter(|entry| {
                let is_protected_name = names::is_named(entry.path, &names::CODEX_PROTECTED);
                match self.treatment(entry.path) {
                    Treatment::Writable => is_protected_name && !self.scope.opens_protected_name(entry.path),
                    treatment => treatment == Treatment::Unlockable,
                }
            })
            .collect();
        if siblings.len() > MAX_LOCKS {
            let mut bytes: HashMap<&Path, u64> = siblings.iter().map(|entry| (entry.path, 0)).collect();
            for file in survey.tree.entries().filter(|entry| entry.kind == Kind::File) {
                if let Some(sibling) = file.path.ancestors().find(|part| bytes.contains_key(part)) {
                    bytes.entry(sibling).and_modify(|total| *total += file.size.max(MIN_FILE_BYTES));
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

    fn open_output(&mut self, survey: &Survey) {
        let is_wanted = |entry: &Entry| match entry.kind {
            Kind::Dir => self.output_dirs.contains(entry.path),
            // Python and its tools do without the caches that they cannot write.
            Kind::ClosedDir => {
                self.closed.get(entry.path) == Some(&Closed::Cache) && !entry.path.ends_with("__pycache__")
            }
            Kind::File => {
                !names::is_plain_source(entry.path)
                    && is_tool_state(entry.path)
                    && !self.credentials.contains(entry.path)
            }
            _ => false,
        };
        let mut outputs: Vec<&Path> =
            survey.tree.select(is_wanted).into_iter().map(|entry| entry.path).collect();
        outputs.retain(|path| {
            let is_inside_output = path.parent().is_some_and(|parent| self.is_in_output_dir(parent));
            self.is_locked(path) && !is_inside_output && names::literal(path).is_some()
        });
        outputs.sort_by_key(|path| path.iter().count());
        self.openings = outputs.into_iter().take(MAX_OPENINGS).map(Path::to_owned).collect();
    }

    fn open_node_caches(&mut self) {
        let mut modules: Vec<&PathBuf> = self
            .closed
            .keys()
            .filter(|dir| dir.ends_with("node_modules") && !self.is_in_output_dir(dir))
            .collect();
        modules.sort_by_key(|dir| (!self.locks.contains(*dir), dir.iter().count()));
        let node_caches: Vec<PathBuf> = modules
            .into_iter()
            .take(MAX_OPENINGS)
            .flat_map(|dir| names::NODE_CACHES.map(|cache| dir.join(cache)))
            .collect();
        self.openings.extend(node_caches);
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// Whether it was a credential at the start.
    pub fn is_credential(&self, path: &Path) -> bool {
        self.credentials.contains(path)
    }

    pub fn has_output_dirs(&self) -> bool {
        !self.output_dirs.is_empty()
    }

    pub fn is_in_output_dir(&self, path: &Path) -> bool {
        is_within_any(path, &self.output_dirs)
    }

    /// Whether the task may change it: it is in the scope, or is the lockfile of an allowed manifest.
    /// Git's data never is.
    pub fn allows(&self, path: &Path) -> bool {
        (self.scope.contains(path) || self.lockfiles.contains(path)) && !path.ancestors().any(names::is_git)
    }

    pub fn is_locked(&self, path: &Path) -> bool {
        let nearest =
            path.ancestors().find(|part| self.locks.contains(*part) || self.openings.contains(*part));
        nearest.is_some_and(|part| self.locks.contains(part))
    }

    /// A test of whether the names of a directory's files are all that the task needs to know at its start.
    pub(crate) fn is_out_of_play(&self) -> impl Fn(&Path) -> bool + Sync {
        let mounts = self.locks.iter().chain(&self.openings).chain(&self.credentials);
        let holding_mounts = byte_set(mounts.filter_map(|path| path.parent()));
        let [locks, openings] = [&self.locks, &self.openings].map(byte_set);
        move |dir| {
            let dir = dir.as_os_str().as_encoded_bytes();
            // As in `is_locked`, the nearest entry decides.
            let ends = [dir.len()].into_iter().chain(memchr::memrchr_iter(b'/', dir)).chain([0]);
            let nearest =
                ends.map(|end| &dir[..end]).find(|part| locks.contains(part) || openings.contains(part));
            !holding_mounts.contains(dir) && nearest.is_some_and(|part| locks.contains(part))
        }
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
                Closed::Cache => Treatment::Cache,
            }
        } else if self.is_locked(path) {
            Treatment::Locked
        } else if self.is_in_output_dir(path) {
            Treatment::Output
        } else if self.allows(path) || is_tool_state(path) || self.compiler_output.contains(path) {
            Treatment::Writable
        } else {
            Treatment::Unlockable
        }
    }

    /// A test of whether a file's content is saved, quick enough to ask of a million files.
    pub fn saves<'a>(&'a self, tree: &Tree) -> impl Fn(Entry<'_>) -> bool + Sync + use<'a> {
        let [credentials, locks, openings, output_dirs] =
            [&self.credentials, &self.locks, &self.openings, &self.output_dirs].map(byte_set);
        let is_read_only = self.is_locked(Path::new(""));
        let saved_output = self.smallest_output(tree);
        move |entry| {
            let path = entry.path.as_os_str().as_encoded_bytes();
            let lies_below = |dirs: &foldhash::HashSet<&[u8]>| {
                memchr::memchr_iter(b'/', path).any(|end| dirs.contains(&path[..end]))
            };
            if is_read_only || credentials.contains(path) || names::is_git(entry.path) {
                false
            } else if locks.contains(path) {
                entry.size <= LAPSE_COVER_BYTES
            } else if !output_dirs.is_empty() && lies_below(&output_dirs) {
                saved_output.contains(entry.path)
            } else {
                !lies_below(&locks) || openings.contains(path)
            }
        }
    }

    /// The files of the writable output directories that fit the budget.
    fn smallest_output(&self, tree: &Tree) -> HashSet<PathBuf> {
        let mut files = Vec::new();
        let mut dirs: Vec<&Path> =
            self.output_dirs.iter().map(PathBuf::as_path).filter(|dir| !self.is_locked(dir)).collect();
        while let Some(dir) = dirs.pop() {
            for entry in tree.children(dir) {
                match entry.kind {
                    Kind::Dir => dirs.push(entry.path),
                    Kind::File => files.push(entry),
                    _ => {}
                }
            }
        }
        files.sort_by_key(|file| file.size);
        let mut saved = HashSet::new();
        let mut total = 0_u64;
        for file in files {
            total = total.saturating_add(file.size.max(MIN_FILE_BYTES));
            if total > MAX_SAVED_OUTPUT_BYTES {
                break;
            }
            saved.insert(file.path.to_owned());
        }
        saved
    }

    /// The lockfiles that go with `path`, if it is an allowed manifest.
    pub fn lockfiles_with<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Path> {
        self.lockfiles.iter().map(PathBuf::as_path).filter(move |lockfile| {
            names::lockfiles_of(path).iter().any(|name| lockfile.ends_with(name))
                && lockfile.parent().is_some_and(|dir| is_within(path, dir))
        })
    }
}

/// Bytes are several times quicker to look up than paths.
fn byte_set<'a, P: AsRef<Path> + ?Sized + 'a>(
    paths: impl IntoIterator<Item = &'a P>,
) -> foldhash::HashSet<&'a [u8]> {
    paths.into_iter().map(|path| path.as_ref().as_os_str().as_encoded_bytes()).collect()
}

/// A workspace keeps its lockfile above its members, so every ancestor of a manifest counts.
fn lockfiles(survey: &Survey, scope: &Scope) -> BTreeSet<PathBuf> {
    let inside = survey.tree.select(|entry| {
        !names::is_plain_source(entry.path)
            && !names::lockfiles_of(entry.path).is_empty()
            && scope.contains(entry.path)
    });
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
pub(crate) mod lossless_paths {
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
