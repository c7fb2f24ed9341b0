//! Follows locked paths that others remove and bring back.
//!
//! On Linux a lock is a mount, and needs something to sit on. While its path is missing the subagent can write there, so what
//! appears has to be saved and attributed like any other new file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use changes::{Attributed, Attribution, Kind};

use super::Guard;
use crate::credentials::is_credential;
use crate::names;
use crate::platform::Platform;
use crate::survey::kind_at;

/// What has been taken out of the plan.
#[derive(Default)]
pub struct Lapses {
    locks: BTreeSet<PathBuf>,
    credentials: BTreeSet<PathBuf>,
}

impl Guard {
    /// To be called with what each checkpoint has found. Returns whether the plan has changed.
    pub fn follow_locks(&mut self, changes: &[Attributed]) -> bool {
        let mut has_changed = false;
        for Attributed { path, attribution, .. } in
            changes.iter().filter(|_| Platform::NATIVE == Platform::Linux)
        {
            has_changed |= self.drop_lock_if_gone(path)
                || (*attribution == Attribution::Others && self.lock_again(path));
        }
        has_changed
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
            self.lapses.credentials.insert(path.to_owned());
        }
        if is_lock {
            self.lapses.locks.extend(plan.locks.take(path));
        }
        is_lock || is_credential
    }

    fn lock_again(&mut self, path: &Path) -> bool {
        let (root, plan, lapses) = (&self.stored.root, &mut self.stored.plan, &mut self.lapses);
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
    kind_at(root, path).is_some_and(|kind| kind != Kind::Symlink)
}
