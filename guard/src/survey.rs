//! Reads from disk everything that planning needs, so that planning itself is pure.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use changes::{Kind, Tree};
use protocol::Result;
use protocol::text::read_text;
use serde::{Deserialize, Serialize};

use crate::credentials::{has_url_login, is_credential, is_dotenv_example};
use crate::limits::{MAX_ENTRIES, explain};
use crate::names;
use crate::output::{Circumstances, Classifier, DirKind};
use crate::scope::is_within_any;

/// Past this many entries in output directories, the rest of them is treated as a cache.
const MAX_OUTPUT_ENTRIES: usize = 100_000;

/// A larger object or program is locked like any other file, rather than read.
const MAX_COMPILER_OUTPUT_BYTES: u64 = 64 << 20;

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
    /// Ignored objects, archives and programs beside the scope and its ancestors.
    pub compiler_output: BTreeSet<PathBuf>,
    /// Each `.git` directly inside a cache.
    pub cached_repositories: BTreeSet<PathBuf>,
    pub credentials: BTreeSet<PathBuf>,
    /// Absolute: targets of credential symlinks, and dotenv files in the directories above.
    pub outside_credentials: BTreeSet<PathBuf>,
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
    pub fn take(classifier: &Classifier, authored: &BTreeSet<PathBuf>) -> Result<Self> {
        let Classifier { root, scope, .. } = *classifier;
        let classified = Mutex::default();
        let enter =
            |dir: &Path, names: &[&[u8]]| !names::is_git(dir) && enters(classifier, &classified, dir, names);
        let tree = changes::scan(root, MAX_ENTRIES, &enter).map_err(explain)?;
        let Classified { closed, output_dirs, .. } =
            classified.into_inner().unwrap_or_else(PoisonError::into_inner);

        let caches = closed.iter().filter(|(_, why)| **why == Closed::Cache);
        let cached_repositories =
            caches.map(|(dir, _)| dir.join(".git")).filter(|git| root.join(git).exists()).collect();
        let compiler_output = scope
            .ancestors()
            .into_iter()
            .flat_map(|dir| tree.children(dir))
            .filter(|entry| entry.kind == Kind::File && entry.size <= MAX_COMPILER_OUTPUT_BYTES)
            .filter(|entry| entry.path.to_str().is_some() && classifier.is_compiler_output(entry.path))
            .map(|entry| entry.path.to_owned())
            .collect();
        let (credentials, outside_credentials) = Default::default();
        let mut survey = Self {
            tree,
            closed,
            output_dirs,
            compiler_output,
            cached_repositories,
            credentials,
            outside_credentials,
        };
        survey.find_credentials(root, authored);
        Ok(survey)
    }

    fn find_credentials(&mut self, root: &Path, authored: &BTreeSet<PathBuf>) {
        let inside = self.tree.select(|entry| {
            matches!(entry.kind, Kind::File | Kind::Symlink)
                && is_credential(root, entry.path)
                && !authored.contains(entry.path)
        });
        let inside = inside.into_iter().map(|entry| root.join(entry.path));
        // Builds copy dotenv files into their output, and a monorepo keeps them above its packages.
        let outputs = self.closed.iter().filter(|(_, why)| **why == Closed::Cache);
        let outputs = outputs.flat_map(|(dir, _)| [root.join(dir), root.join(dir).join("standalone")]);
        let nearby = outputs.chain(root.ancestors().skip(1).map(Path::to_owned)).flat_map(|dir| {
            [".env", ".env.local", ".env.development", ".env.production", ".envrc"].map(|name| dir.join(name))
        });
        // Hiding it costs the subagent its `git` commands, which is better than sending a token.
        let git_configs = root.ancestors().map(|dir| dir.join(".git/config"));
        let git_configs =
            git_configs.filter(|config| read_text(config, 1 << 20).is_ok_and(|text| has_url_login(&text)));
        for found in inside.chain(nearby).chain(git_configs).filter_map(|path| path.canonicalize().ok()) {
            match found.strip_prefix(root) {
                // `.env -> .env.example` makes no secret of the example.
                _ if !found.is_file() || is_dotenv_example(&found) => false,
                Ok(relative) => self.credentials.insert(relative.to_owned()),
                Err(_) => self.outside_credentials.insert(found),
            };
        }
    }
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
