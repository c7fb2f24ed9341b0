//! One task or revert at a time in a directory, its parents and its children.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use protocol::{ErrorCode, Result, TaskId};

use crate::workspace::Workspace;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Task(TaskId),
    Revert(TaskId),
}

#[derive(Clone, Default)]
pub struct Claims(Arc<Mutex<Vec<(Holder, Workspace)>>>);

/// Released when dropped.
pub struct Claim {
    claims: Claims,
    holder: Holder,
}

impl Claims {
    pub fn take(&self, workspace: Workspace, holder: Holder) -> Result<Claim> {
        let held = self.held();
        let Some((other, busy)) = held.iter().find(|(_, busy)| busy.overlaps(&workspace)) else {
            drop(held);
            return Ok(self.resume(workspace, holder));
        };
        let root = busy.root().display();
        let (task, message) = match *other {
            Holder::Task(task) => {
                (task, format!("Task {task} is running in {root}. Wait for its result, or cancel it."))
            }
            Holder::Revert(task) => {
                (task, format!("Task {task} is being reverted in {root}. Try again in a moment."))
            }
        };
        Err(ErrorCode::ProjectBusy.with(message).about(task))
    }

    /// For a task that an earlier daemon admitted.
    pub fn resume(&self, workspace: Workspace, holder: Holder) -> Claim {
        self.held().push((holder, workspace));
        Claim { claims: self.clone(), holder }
    }

    pub fn involves(&self, task: TaskId) -> bool {
        self.held().iter().any(|(Holder::Task(id) | Holder::Revert(id), _)| *id == task)
    }

    /// The daemon has one thread, so nothing comes between a look and the change that follows it.
    fn held(&self) -> MutexGuard<'_, Vec<(Holder, Workspace)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.claims.held().retain(|(holder, _)| *holder != self.holder);
    }
}
