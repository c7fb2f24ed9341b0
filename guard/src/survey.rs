//! Reads from disk everything that planning needs, so that planning itself is pure.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use changes::{Kind, Tree};
use protocol::Result;
use serde::{Deserialize, Serialize};

use crate::credentials::{has_url_login, is_credential, is_dotenv_example};
use crate::ignore_rules::IgnoreRules;
use crate::limits::{MAX_ENTRIES, explain};
use crate::{Scope, names};
use protocol::text::read_text;

/// Why a directory other than `.git` is not scanned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Closed {
    Dependencies,
    BuildOutput,
}

pub struct Survey {
    pub tree: Tree,
    pub closed: BTreeMap<PathBuf, Closed>,
    /// Ignored directories beside the scope, such as `log` and `tmp`.
    pub working_dirs: BTreeSet<PathBuf>,
    /// Each `.git` directly inside build output.
    pub output_repositories: BTreeSet<PathBuf>,
    pub credentials: BTreeSet<PathBuf>,
    /// Absolute: targets of credential symlinks, and dotenv files in the directories above.
    pub outside_credentials: BTreeSet<PathBuf>,
}

impl Survey {
    pub fn take(root: &Path, scope: &Scope) -> Result<Self> {
        let closed = Mutex::new(BTreeMap::new());
        let tree = changes::scan(root, MAX_ENTRIES, &|dir, has_child| {
            if names::is_git(dir) {
                return false;
            }
            let Some(why) = why_closed(root, scope, dir, has_child) else { return true };
            closed.lock().unwrap_or_else(PoisonError::into_inner).insert(dir.to_owned(), why);
            false
        })
        .map_err(explain)?;
        let closed = closed.into_inner().unwrap_or_else(PoisonError::into_inner);
        let outputs = closed.iter().filter(|(_, why)| **why == Closed::BuildOutput);
        let output_repositories =
            outputs.map(|(dir, _)| dir.join(".git")).filter(|git| root.join(git).exists()).collect();
        let working_dirs = scope
            .ancestors()
            .into_iter()
            .flat_map(|dir| tree.children(dir))
            .filter(|entry| entry.kind == Kind::Dir && names::is_working_dir(entry.path))
            .filter(|entry| !scope.leads_through(entry.path) && is_disposable(root, entry.path))
            .map(|entry| entry.path.to_owned())
            .collect();
        let (credentials, outside_credentials) = Default::default();
        let mut survey =
            Self { tree, closed, working_dirs, output_repositories, credentials, outside_credentials };
        survey.find_credentials(root);
        Ok(survey)
    }

    fn find_credentials(&mut self, root: &Path) {
        let inside = self.tree.select(|entry| {
            matches!(entry.kind, Kind::File | Kind::Symlink) && is_credential(root, entry.path)
        });
        let inside = inside.into_iter().map(|entry| root.join(entry.path));
        // Builds copy dotenv files into their output, and a monorepo keeps them above its packages.
        let outputs = self.closed.iter().filter(|(_, why)| **why == Closed::BuildOutput);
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

fn why_closed(root: &Path, scope: &Scope, dir: &Path, has_child: &dyn Fn(&str) -> bool) -> Option<Closed> {
    let is_usual_output =
        || names::is_usual_build_dir(dir, || is_beside_build_file(root, dir)) && is_disposable(root, dir);
    let why = if names::is_dependency_dir(dir) || has_child("pyvenv.cfg") {
        // What cannot be locked is scanned and saved like source.
        names::literal(dir).map(|_| Closed::Dependencies)?
    } else if has_child("CACHEDIR.TAG") || names::is_never_source_dir(dir) || is_usual_output() {
        dir.to_str().map(|_| Closed::BuildOutput)?
    } else {
        return None;
    };
    (!scope.leads_through(dir)).then_some(why)
}

pub(crate) fn is_beside_build_file(root: &Path, dir: &Path) -> bool {
    let siblings = root.join(dir).with_file_name("").read_dir().into_iter().flatten().flatten();
    siblings.into_iter().any(|sibling| names::is_build_file(sibling.file_name().as_ref()))
}

/// Whether the directory is ignored, and nothing in it has been added to Git regardless.
fn is_disposable(root: &Path, dir: &Path) -> bool {
    let mut rules = IgnoreRules::above(root);
    dir.ancestors().skip(1).for_each(|parent| rules.read(&root.iter().chain(parent).collect::<PathBuf>()));
    rules.ignores_dir(&root.join(dir)) && !holds_tracked_files(&root.join(dir))
}

/// Searches Git's index, in which each whole path follows two bytes that hold its length. The
/// opt-in version 4 abbreviates paths, and shows nothing here.
fn holds_tracked_files(dir: &Path) -> bool {
    let found = || {
        let top = dir.ancestors().skip(1).find(|above| above.join(".git").exists())?;
        // In a worktree or submodule `.git` is a file that names the real directory.
        let pointer = read_text(&top.join(".git"), 4096).unwrap_or_default();
        let git_dir = top.join(pointer.strip_prefix("gitdir:").map_or(".git", str::trim));
        let index = std::fs::read(git_dir.join("index")).ok()?;
        let prefix = [dir.strip_prefix(top).ok()?.as_os_str().as_encoded_bytes(), b"/"].concat();
        memchr::memmem::find_iter(&index, &prefix).find(|&at| {
            let flags =
                at.checked_sub(2).map(|before| u16::from_be_bytes([index[before], index[before + 1]]));
            flags.map(|flags| usize::from(flags & 0xfff)) == memchr::memchr(0, &index[at..])
        })
    };
    found().is_some()
}
