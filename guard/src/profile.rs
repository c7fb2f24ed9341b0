//! Turns a plan into the entries of a Codex permission profile.
//!
//! The profile is in inverse form: the root is writable and what must not change is read-only. That
//! is the only form in which single files, `sed -i` and paths that don't exist yet all work.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use changes::Kind;
use protocol::{ErrorCode, Result};
use serde::Serialize;

use crate::names::{self, CODEX_PROTECTED};
use crate::plan::{Plan, unprotectable};
use crate::platform::Platform;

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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    /// Relative to the project; the root is `.`.
    pub inside: Entries,
    /// Absolute paths, and Codex's special names.
    pub outside: Entries,
    /// Absolute paths of the project's credentials that must turn out unreadable.
    pub hidden: Vec<PathBuf>,
    /// A Unix socket of this machine that the entries leave in sight. Linux can only allow all such sockets or none.
    pub host_socket: Option<PathBuf>,
}

impl Profile {
    /// Whether both lock and hide the same paths of the project.
    pub fn protects_the_same_as(&self, other: &Self) -> bool {
        let protects = |(_, access): &(&String, &Access)| **access != Access::Write;
        self.inside.iter().filter(protects).eq(other.inside.iter().filter(protects))
    }
}

/// What the entries depend on, besides the plan.
#[derive(Clone, Copy)]
pub struct Conditions<'a> {
    pub platform: Platform,
    pub occupant: Occupant,
    /// Whether the user's settings open a credential.
    pub readable: &'a dyn Fn(&Path) -> bool,
    /// What is at a path at present.
    pub kind_now: &'a dyn Fn(&Path) -> Option<Kind>,
}

/// A mount needs something to sit on, and cannot sit on a symlink. Seatbelt's rule for a missing path is harmless.
pub fn can_be_protected(platform: Platform, kind: Option<Kind>) -> bool {
    match kind {
        Some(kind) => kind != Kind::Symlink,
        None => platform == Platform::MacOs,
    }
}

/// The project's entries.
pub fn entries(plan: &Plan, conditions: Conditions) -> Result<Entries> {
    let Conditions { platform, occupant, readable, kind_now } = conditions;
    let mountable = |path: &&PathBuf| can_be_protected(platform, kind_now(path));
    let root = if plan.is_locked(Path::new("")) { Access::Read } else { Access::Write };
    let link = CODEX_PROTECTED.iter().find(|name| kind_now(name.as_ref()) == Some(Kind::Symlink));
    if let Some(link) = link.filter(|_| platform == Platform::Linux && root == Access::Write) {
        return Err(ErrorCode::SandboxUnavailable.with(format!(
            "The project's {link} is a symlink, which Codex's sandbox on Linux cannot protect. Make it a directory that holds \
             links, or choose a workspace_root below it."
        )));
    }
    let mut entries = Entries::from([(".".to_owned(), root)]);
    let mut set =
        |path: &Path, access| names::literal(path).map(|text| entries.insert(text.to_owned(), access));

    let mut protected: Vec<&PathBuf> =
        plan.locks.iter().filter(|lock| !lock.as_os_str().is_empty()).filter(mountable).collect();
    for lock in &protected {
        set(lock, Access::Read);
    }
    for opening in plan.openings.iter().filter(mountable) {
        if platform == Platform::Linux || !opening.to_string_lossy().contains('"') {
            set(opening, Access::Write);
        }
    }
    let mut globs = Vec::new();
    let credentials: BTreeSet<PathBuf> = plan.credentials.union(&plan.late_credentials).cloned().collect();
    // A hidden directory's entry covers what is in it.
    let is_covered =
        |path: &Path| path.ancestors().skip(1).any(|dir| credentials.contains(dir) && !readable(dir));
    for credential in credentials.iter().filter(|path| !is_covered(path)).filter(mountable) {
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
            match platform {
                Platform::Linux => globs.push(deny_glob(credential, occupant)?),
                Platform::MacOs => globs.extend(names::seatbelt_globs(
                    credential,
                    kind_now(credential).is_some_and(Kind::is_dir),
                )),
            }
        }
        protected.push(credential);
    }
    // Linux lets a directory be renamed with the mounts below it, which would free them at the
    // next command. A directory that is itself a mount cannot be. On macOS Codex sees to that itself.
    if platform == Platform::Linux {
        let pins = protected.iter().flat_map(|path| path.ancestors().skip(1));
        for pin in pins.filter(|dir| !dir.as_os_str().is_empty() && !plan.is_locked(dir)) {
            if let Some(pin) = names::literal(pin) {
                entries.entry(pin.to_owned()).or_insert(Access::Write);
            }
        }
    }
    entries.extend(globs.into_iter().map(|glob| (glob, Access::Deny)));
    unprotect_codex_names(plan, &mut entries, conditions);
    Ok(entries)
}

/// Codex puts each writable directory into a regular expression for Seatbelt, which a double quote ends.
pub fn check_for_seatbelt(root: &Path, outside: &Entries) -> Result<()> {
    let writable = outside.iter().filter(|(_, access)| **access == Access::Write);
    let mut dirs = writable.map(|(dir, _)| Path::new(dir)).chain([root]);
    match dirs.find(|dir| dir.to_string_lossy().contains('"')) {
        None => Ok(()),
        Some(dir) => Err(ErrorCode::SandboxUnavailable.with(format!(
            "Codex's sandbox on macOS cannot make {} writable, because its path holds a double quote. Rename it.",
            dir.display()
        ))),
    }
}

/// Writable entries for Codex's protected names keep its placeholders out of the project, where
/// they would stop a build from emptying its output. The root keeps the protection.
fn unprotect_codex_names(plan: &Plan, entries: &mut Entries, conditions: Conditions) {
    let writable = entries.iter().filter(|(_, access)| **access == Access::Write);
    let dirs: Vec<PathBuf> =
        writable.map(|(dir, _)| if dir == "." { "".into() } else { dir.into() }).collect();
    for (dir, path) in dirs.iter().flat_map(|dir| CODEX_PROTECTED.map(|name| (dir, dir.join(name)))) {
        let allowed = !names::is_git(&path) && plan.scope.opens_protected_name(&path);
        let unprotect = match (conditions.kind_now)(&path) {
            None => allowed || (conditions.platform == Platform::Linux && !dir.as_os_str().is_empty()),
            Some(kind) => allowed && kind == Kind::Dir,
        };
        if unprotect {
            entries.entry(path.to_string_lossy().into_owned()).or_insert(Access::Write);
        }
    }
}

/// Linux's deny for a credential whose path has no literal form. Only `**/NAME` matches on every Codex,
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
