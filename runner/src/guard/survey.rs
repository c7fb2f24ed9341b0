//! Reads from disk everything that planning needs, so that planning itself is pure.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use changes::{Kind, Tree};
use protocol::Result;
use serde::{Deserialize, Serialize};

use super::ignore_rules::IgnoreRules;
use super::{Scope, names};
use crate::limits::{MAX_ENTRIES, explain};
use crate::text::read_text;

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
        let mut survey =
            Self { tree, closed, credentials: BTreeSet::new(), outside_credentials: BTreeSet::new() };
        survey.find_credentials(root);
        Ok(survey)
    }

    fn find_credentials(&mut self, root: &Path) {
        let inside = self.tree.entries().filter(|entry| matches!(entry.kind, Kind::File | Kind::Symlink));
        let inside =
            inside.filter(|entry| is_credential(root, entry.path)).map(|entry| root.join(entry.path));
        // Builds copy dotenv files into their output, and a monorepo keeps them above its packages.
        let outputs = self.closed.iter().filter(|(_, why)| **why == Closed::BuildOutput);
        let outputs = outputs.flat_map(|(dir, _)| [root.join(dir), root.join(dir).join("standalone")]);
        let nearby = outputs.chain(root.ancestors().skip(1).map(Path::to_owned)).flat_map(|dir| {
            [".env", ".env.local", ".env.development", ".env.production", ".envrc"].map(|name| dir.join(name))
        });
        for found in inside.chain(nearby).filter_map(|path| path.canonicalize().ok()) {
            match found.strip_prefix(root) {
                // `.env -> .env.example` makes no secret of the example.
                _ if !found.is_file() || names::is_dotenv_example(&found) => false,
                Ok(relative) => self.credentials.insert(relative.to_owned()),
                Err(_) => self.outside_credentials.insert(found),
            };
        }
    }
}

fn why_closed(root: &Path, scope: &Scope, dir: &Path, has_child: &dyn Fn(&str) -> bool) -> Option<Closed> {
    let why = if names::is_dependency_dir(dir) || has_child("pyvenv.cfg") {
        // What cannot be locked is scanned and saved like source.
        names::literal(dir).map(|_| Closed::Dependencies)?
    } else if has_child("CACHEDIR.TAG") || names::is_never_source_dir(dir) || is_ignored_output(root, dir) {
        dir.to_str().map(|_| Closed::BuildOutput)?
    } else {
        return None;
    };
    (!scope.leads_through(dir)).then_some(why)
}

fn is_ignored_output(root: &Path, dir: &Path) -> bool {
    names::is_usual_build_dir(dir) && {
        let mut rules = IgnoreRules::above(root);
        dir.ancestors()
            .skip(1)
            .for_each(|parent| rules.read(&root.iter().chain(parent).collect::<PathBuf>()));
        rules.matcher().ignores(&root.join(dir), true)
    }
}

pub fn is_credential(root: &Path, file: &Path) -> bool {
    names::is_credential(file) || holds_private_key(root, file)
}

pub(super) fn holds_private_key(root: &Path, file: &Path) -> bool {
    names::may_be_private_key(file)
        && read_text(&root.join(file), 64 << 10).is_ok_and(|text| {
            // Rails' `master.key` and its kind are one bare token.
            let token = text.trim();
            text.contains("PRIVATE KEY")
                || (token.len() >= 32 && token.bytes().all(|byte| byte.is_ascii_hexdigit()))
        })
}
