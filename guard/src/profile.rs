//! Turns a plan into the entries of a Codex permission profile.
//!
//! The profile is in inverse form: the root is writable and what must not change is read-only. That
//! is the only form in which single files, `sed -i` and paths that don't exist yet all work.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use changes::Kind;
use protocol::Result;
use serde::Serialize;

use crate::names::{self, CODEX_PROTECTED};
use crate::plan::{Plan, unprotectable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Read,
    Write,
    Deny,
}

/// Who runs under the profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occupant {
    Subagent,
    /// `test_command`, which may read the project's credentials.
    Check,
}

pub type Entries = BTreeMap<String, Access>;

#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// Relative to the project; the root is `.`.
    pub inside: Entries,
    /// Absolute paths, and Codex's special names.
    pub outside: Entries,
    /// Absolute paths of the project's credentials that must turn out unreadable.
    pub hidden: Vec<PathBuf>,
}

/// The project's entries. `kind_now` tells what is at a path at present, since a read-only
/// entry for a missing path or a symlink breaks the sandbox. `readable` exempts credentials.
pub fn entries(
    plan: &Plan,
    occupant: Occupant,
    readable: &dyn Fn(&Path) -> bool,
    kind_now: &dyn Fn(&Path) -> Option<Kind>,
) -> Result<Entries> {
    let mountable = |path: &&PathBuf| kind_now(path).is_some_and(|kind| kind != Kind::Symlink);
    let root = if plan.is_locked(Path::new("")) { Access::Read } else { Access::Write };
    let mut entries = Entries::from([(".".to_owned(), root)]);
    let mut set =
        |path: &Path, access| names::literal(path).map(|text| entries.insert(text.to_owned(), access));

    let mut protected: Vec<&PathBuf> =
        plan.locks.iter().filter(|lock| !lock.as_os_str().is_empty()).filter(mountable).collect();
    for lock in &protected {
        set(lock, Access::Read);
    }
    for opening in plan.openings.iter().filter(mountable) {
        set(opening, Access::Write);
    }
    let mut globs = Vec::new();
    for credential in plan.credentials.union(&plan.late_credentials).filter(mountable) {
        let may_read = occupant == Occupant::Check
            || readable(credential)
            || plan.tracked_credentials.contains(credential);
        // A build must be able to empty its output, copies of credentials included.
        let is_output = || {
            plan.is_in_output_dir(credential)
                || credential.ancestors().any(|dir| plan.closed.contains_key(dir))
        };
        if may_read && (plan.is_locked(credential) || is_output()) {
            continue;
        }
        if set(credential, if may_read { Access::Read } else { Access::Deny }).is_none() {
            globs.push(deny_glob(credential, occupant)?);
        }
        protected.push(credential);
    }
    // Linux lets a directory be renamed with the mounts below it, which would free them at the
    // next command. A directory that is itself a mount cannot be.
    let pins = protected.iter().flat_map(|path| path.ancestors().skip(1));
    for pin in pins.filter(|dir| !dir.as_os_str().is_empty() && !plan.is_locked(dir)) {
        set(pin, Access::Write);
    }
    entries.extend(globs.into_iter().map(|glob| (glob, Access::Deny)));
    unprotect_codex_names(plan, &mut entries, kind_now);
    Ok(entries)
}

/// Writable entries for Codex's protected names keep its placeholders out of the project, where
/// they would stop a build from emptying its output. The root keeps the protection.
fn unprotect_codex_names(plan: &Plan, entries: &mut Entries, kind_now: &dyn Fn(&Path) -> Option<Kind>) {
    let writable = entries.iter().filter(|(_, access)| **access == Access::Write);
    let dirs: Vec<PathBuf> =
        writable.map(|(dir, _)| if dir == "." { "".into() } else { dir.into() }).collect();
    for (dir, path) in dirs.iter().flat_map(|dir| CODEX_PROTECTED.map(|name| (dir, dir.join(name)))) {
        let allowed =
            !names::is_git(&path) && (plan.scope.contains(&path) || plan.scope.leads_through(&path));
        let unprotect = match kind_now(&path) {
            None => allowed || !dir.as_os_str().is_empty(),
            Some(kind) => allowed && kind == Kind::Dir,
        };
        if unprotect {
            entries.entry(path.to_string_lossy().into_owned()).or_insert(Access::Write);
        }
    }
}

/// A deny for a credential whose path has no literal form. Only `**/NAME` matches on every Codex,
/// and it follows the file if its directory is renamed. A check gets the narrowest such glob, so
/// that it can still read the project's other credentials.
fn deny_glob(credential: &Path, occupant: Occupant) -> Result<String> {
    let name =
        credential.file_name().and_then(|name| name.to_str()).filter(|name| !name.contains(char::is_control));
    let name = name.ok_or_else(|| unprotectable(credential))?;
    let escaped: String = name.chars().map(|c| if "*?[]{}\\".contains(c) { '?' } else { c }).collect();
    let prefix = credential.ancestors().skip(1).find_map(names::literal).filter(|dir| !dir.is_empty());
    Ok(match prefix {
        Some(dir) if occupant == Occupant::Check => format!("{dir}/**/{escaped}"),
        _ => format!("**/{escaped}"),
    })
}
