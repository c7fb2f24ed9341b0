//! Follows protected paths that others remove, bring back or rename.
//!
//! On Linux a lock is a mount, and needs something to sit on. While its path is missing the subagent can write there, so what
//! appears has to be saved and attributed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use changes::Attributed;
use serde::{Deserialize, Serialize};

use super::Guard;
use crate::credentials::is_credential;
use crate::names;
use crate::plan::lossless_paths;
use crate::platform::Platform;
use crate::profile::can_be_protected;
use crate::scope::is_within_any;
use crate::survey::{Closed, kind_at};

/// What is out of the plan for as long as it is missing.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Lapses {
    locks: BTreeSet<PathBuf>,
    #[serde(with = "lossless_paths")]
    pub(super) credentials: BTreeSet<PathBuf>,
}

/// A rename of a locked path.
pub struct Move {
    pub from: PathBuf,
    pub to: PathBuf,
}

impl Guard {
    /// To be called with what each checkpoint has found. Returns whether the plan has changed.
    pub fn follow_locks(&mut self, changes: &[Attributed], moves: Vec<Move>) -> bool {
        let mut has_changed = false;
        for moved in moves {
            has_changed |= self.protect_new_name(moved);
        }
        if Platform::NATIVE == Platform::Linux {
            for Attributed { path, .. } in changes {
                has_changed |= self.drop_lock_if_gone(path) || self.lock_again(path);
            }
        }
        has_changed
    }

    pub fn was_locked_until_removed(&self, path: &Path) -> bool {
        let Lapses { locks, credentials } = &self.stored.lapses;
        credentials.contains(path) || (is_within_any(path, locks) && !self.stored.plan.allows(path))
    }

    /// Ordinary files are saved under their new names. Dependencies and Git's data never are.
    fn protect_new_name(&mut self, Move { from, to }: Move) -> bool {
        let plan = &mut self.stored.plan;
        let is_dependency_dir = plan.closed.get(&from) == Some(&Closed::Dependencies);
        let can_be_locked = names::literal(&to).is_some() && !plan.scope.leads_through(&to);
        if !(is_dependency_dir || names::is_git(&from)) || !can_be_locked {
            return false;
        }
        plan.closed.extend(is_dependency_dir.then(|| (to.clone(), Closed::Dependencies)));
        plan.locks.insert(to)
    }

    fn drop_lock_if_gone(&mut self, path: &Path) -> bool {
        let (root, plan) = (&self.stored.root, &mut self.stored.plan);
        // Dependencies and Git's data take long to come back, and are never saved. They must be locked as soon as they appear.
        let is_lock = plan.locks.contains(path) && !plan.closed.contains_key(path) && !names::is_git(path);
        if !(is_lock || plan.credentials.contains(path)) || is_mountable(root, path) {
            return false;
        }
        // Any other credential would not be known for one when it comes back.
        let is_credential = is_credential(root, path) && plan.credentials.remove(path);
        if is_credential {
            plan.late_credentials.insert(path.to_owned());
            self.stored.lapses.credentials.insert(path.to_owned());
        }
        if is_lock {
            self.stored.lapses.locks.extend(plan.locks.take(path));
        }
        is_lock || is_credential
    }

    fn lock_again(&mut self, path: &Path) -> bool {
        let (root, plan, lapses) = (&self.stored.root, &mut self.stored.plan, &mut self.stored.lapses);
        if !(lapses.locks.contains(path) || lapses.credentials.contains(path)) || !is_mountable(root, path) {
            return false;
        }
        plan.credentials.extend(lapses.credentials.take(path));
        // The scope may have been widened meanwhile.
        let lock =
            lapses.locks.take(path).filter(|lock| !plan.allows(lock) && !plan.scope.leads_through(lock));
        plan.locks.extend(lock);
        true
    }
}

fn is_mountable(root: &Path, path: &Path) -> bool {
    can_be_protected(Platform::Linux, kind_at(root, path))
}
