//! Reads from disk everything that planning needs, so that planning itself is pure.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use changes::{Entry, Kind, Tree};
use protocol::Result;
use serde::{Deserialize, Serialize};

use crate::credentials::{is_credential, is_dotenv_example};
use crate::limits::{MAX_ENTRIES, explain};
use crate::output::{Circumstances, Classifier, DirKind};
use crate::scope::is_within_any;
use crate::{names, secret_files, settings_files};

/// Past this many entries in output directories, the rest of them is treated as a cache.
const MAX_OUTPUT_ENTRIES: usize = 100_000;

/// A larger object or program is locked like any other file, rather than read.
const MAX_COMPILER_OUTPUT_BYTES: u64 = 64 << 20;

/// Past this, a tree that was built in place is locked like any other, since what is not locked must be saved.
const MAX_BUILD_DIR_BYTES: u64 = 1 << 30;

const MAX_LISTING_BYTES: usize = 256 << 10;

/// Why a directory other than `.git` is not scanned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Closed {
    Dependencies,
    #[serde(rename = "build_output")]
    Cache,
}

pub struct Survey {
    pub tree: Tree,
    pub closed: BTreeMap<PathBuf, Closed>,
    pub output_dirs: BTreeSet<PathBuf>,
    /// Those that a build in the tree writes in, and those above them. They are not locked whole.
    pub build_dirs: BTreeSet<PathBuf>,
    /// Ignored objects, archives and programs in those and in the scope's ancestors.
    pub compiler_output: BTreeSet<PathBuf>,
    /// Each `.git` directly inside a cache.
    pub cached_repositories: BTreeSet<PathBuf>,
    pub credentials: BTreeSet<PathBuf>,
    /// The credentials that Git tracks. It shows them anyway, and hiding them would break `git diff`.
    pub tracked_credentials: BTreeSet<PathBuf>,
    /// Absolute: targets of credential symlinks, and dotenv files in the directories above. Each has the path that led to it.
    pub outside_credentials: BTreeMap<PathBuf, PathBuf>,
}

/// What a scan found that may lead outside its directory, or may hold secrets. Paths are relative to that directory.
#[derive(Clone, Debug, Default)]
pub struct Leads {
    pub links: Vec<PathBuf>,
    pub manifests: Vec<PathBuf>,
    pub dependency_dirs: Vec<PathBuf>,
    pub settings_files: Vec<PathBuf>,
    pub credentials: Vec<PathBuf>,
    pub agents_files: Vec<PathBuf>,
    /// Sockets, and other special files.
    pub sockets: Vec<PathBuf>,
    /// Absolute.
    pub outside_credentials: Vec<PathBuf>,
    /// The shallowest ones, which are watched for new secrets.
    pub dirs: Vec<PathBuf>,
    /// The shallowest paths, one on each line.
    pub listing: String,
}

impl Leads {
    pub fn of(tree: &Tree) -> Self {
        let mut leads = Self::default();
        let is_agents_file = |path: &Path| names::is_named(path, &["AGENTS.md", "AGENTS.override.md"]);
        let is_lead = |entry: &Entry| match entry.kind {
            Kind::File => {
                is_agents_file(entry.path)
                    || settings_files::may_be_settings(entry.path)
                    || (!names::is_plain_source(entry.path) && names::is_manifest(entry.path))
            }
            Kind::ClosedDir => !names::is_git(entry.path),
            kind => matches!(kind, Kind::Symlink | Kind::Special),
        };
        for entry in tree.select(is_lead) {
            let list = match entry.kind {
                Kind::Symlink => &mut leads.links,
                Kind::Special => &mut leads.sockets,
                Kind::ClosedDir => &mut leads.dependency_dirs,
                _ if is_agents_file(entry.path) => &mut leads.agents_files,
                _ if names::is_manifest(entry.path) => &mut leads.manifests,
                _ => &mut leads.settings_files,
            };
            list.push(entry.path.to_owned());
        }

        leads.dirs.push(PathBuf::new());
        let mut listed = 0;
        while let Some(dir) =
            leads.dirs.get(listed).cloned().filter(|_| leads.listing.len() < MAX_LISTING_BYTES)
        {
            for child in tree.children(&dir) {
                leads.listing.extend([&child.path.to_string_lossy(), "\n"]);
                if child.kind == Kind::Dir && leads.dirs.len() < secret_files::MAX_WATCHED_DIRS {
                    leads.dirs.push(child.path.to_owned());
                }
            }
            listed += 1;
        }
        leads
    }
}

/// The directories that a scan has found not to be source.
#[derive(Default)]
struct Classified {
    closed: BTreeMap<PathBuf, Closed>,
    output_dirs: BTreeSet<PathBuf>,
    output_entries: usize,
}

impl Survey {
    /// `authored` are files that the subagent wrote itself, which are no credentials whatever their names.
    /// `hidden` are files and directories that count as credentials by the user's settings.
    /// `examines` says in which directories more than the names of files is needed.
    pub fn take(
        classifier: &Classifier,
        authored: &BTreeSet<PathBuf>,
        hidden: &BTreeSet<PathBuf>,
        examines: &(dyn Fn(&Path) -> bool + Sync),
    ) -> Result<Self> {
        let Classifier { root, scope, .. } = *classifier;
        let classified = Mutex::default();
        let enter = |dir: &Path, names: &[&[u8]]| {
            !names::is_git(dir) && !hidden.contains(dir) && enters(classifier, &classified, dir, names)
        };
        let mut tree = changes::scan_partly(root, MAX_ENTRIES, &enter, examines).map_err(explain)?;
        let Classified { closed, output_dirs, .. } =
            classified.into_inner().unwrap_or_else(PoisonError::into_inner);

        let caches = closed.iter().filter(|(_, why)| **why == Closed::Cache);
        let cached_repositories =
            caches.map(|(dir, _)| dir.join(".git")).filter(|git| root.join(git).exists()).collect();
        let build_dirs = find_build_dirs(classifier, &mut tree, &output_dirs)?;
        let compiler_output = scope
            .ancestors()
            .into_iter()
            .chain(build_dirs.iter().map(PathBuf::as_path))
            .flat_map(|dir| tree.children(dir))
            .filter(|entry| entry.kind == Kind::File && entry.size <= MAX_COMPILER_OUTPUT_BYTES)
            .filter(|entry| entry.path.to_str().is_some() && classifier.is_compiler_output(entry.path))
            .map(|entry| entry.path.to_owned())
            .collect();
        let (credentials, tracked_credentials, outside_credentials) = Default::default();
        let mut survey = Self {
            tree,
            closed,
            output_dirs,
            build_dirs,
            compiler_output,
            cached_repositories,
            credentials,
            tracked_credentials,
            outside_credentials,
        };
        survey.find_credentials(root, authored);
        let tracked = survey
            .credentials
            .iter()
            .filter(|file| classifier.git.tracks(file) && !is_within_any(file, hidden));
        survey.tracked_credentials = tracked.cloned().collect();
        survey.credentials.extend(hidden.iter().filter(|path| root.join(path).exists()).cloned());
        Ok(survey)
    }

    fn find_credentials(&mut self, root: &Path, authored: &BTreeSet<PathBuf>) {
        let inside = self.tree.select(|entry| {
            // A password manager may serve `.env` through a named pipe.
            !entry.kind.is_dir() && is_credential(root, entry.path) && !authored.contains(entry.path)
        });
        let inside = inside.into_iter().map(|entry| root.join(entry.path));
        // Builds copy dotenv files into their output, and a monorepo keeps them above its packages.
        let outputs = self.closed.iter().filter(|(_, why)| **why == Closed::Cache);
        let outputs = outputs.flat_map(|(dir, _)| [root.join(dir), root.join(dir).join("standalone")]);
        let nearby = outputs.chain(root.ancestors().skip(1).map(Path::to_owned)).flat_map(|dir| {
            [".env", ".env.local", ".env.development", ".env.production", ".envrc"].map(|name| dir.join(name))
        });
        for (way, found) in
            inside.chain(nearby).filter_map(|path| Some((path.clone(), path.canonicalize().ok()?)))
        {
            match found.strip_prefix(root) {
                // `.env -> .env.example` makes no secret of the example.
                _ if found.is_dir() || found.starts_with("/dev") || is_dotenv_example(&found) => {}
                Ok(relative) => drop(self.credentials.insert(relative.to_owned())),
                Err(_) => drop(self.outside_credentials.insert(found, way)),
            }
        }
    }
}

fn find_build_dirs(
    classifier: &Classifier,
    tree: &mut Tree,
    output_dirs: &BTreeSet<PathBuf>,
) -> Result<BTreeSet<PathBuf>> {
    let mut dirs = BTreeSet::new();
    for object in
        tree.select(|entry| entry.kind == Kind::File && names::ends_with(entry.path, &[".o", ".lo"]))
    {
        let Some(dir) = object.path.parent().filter(|dir| !dirs.contains(*dir) && dir.to_str().is_some())
        else {
            continue;
        };
        if !is_within_any(dir, output_dirs)
            && !classifier.scope.contains(dir)
            && classifier.git.ignores(object.path, false)
        {
            dirs.extend(dir.ancestors().map(Path::to_owned));
        }
    }
    if !dirs.is_empty() {
        tree.examine(classifier.root, &|dir| dirs.contains(dir)).map_err(explain)?;
    }
    let bytes: u64 = dirs.iter().flat_map(|dir| tree.children(dir)).map(|entry| entry.size).sum();
    Ok(if bytes <= MAX_BUILD_DIR_BYTES { dirs } else { BTreeSet::new() })
}

/// Decides whether the scan enters a directory, and notes what the directory is.
fn enters(classifier: &Classifier, classified: &Mutex<Classified>, dir: &Path, names: &[&[u8]]) -> bool {
    let classified =
        || -> MutexGuard<Classified> { classified.lock().unwrap_or_else(PoisonError::into_inner) };
    let is_inside_output = is_within_any(dir, &classified().output_dirs);
    let kind = classifier.dir_kind(dir, names, Circumstances { is_new: false, is_inside_output });

    let mut classified = classified();
    if kind == DirKind::Output {
        classified.output_dirs.insert(dir.to_owned());
    }
    let is_output = is_inside_output || kind == DirKind::Output;
    let why_closed = match kind {
        DirKind::Dependencies => Closed::Dependencies,
        DirKind::Cache => Closed::Cache,
        _ if is_output
            && classified.output_entries + names.len() > MAX_OUTPUT_ENTRIES
            && dir.to_str().is_some() =>
        {
            Closed::Cache
        }
        DirKind::Source | DirKind::Output => {
            classified.output_entries += if is_output { names.len() } else { 0 };
            return true;
        }
    };
    classified.closed.insert(dir.to_owned(), why_closed);
    false
}

/// What is at a path of the project now.
pub fn kind_at(root: &Path, path: &Path) -> Option<Kind> {
    let kind = root.join(path).symlink_metadata().ok()?.file_type();
    Some(match () {
        () if kind.is_symlink() => Kind::Symlink,
        () if kind.is_dir() => Kind::Dir,
        () if kind.is_file() => Kind::File,
        () => Kind::Special,
    })
}
