//! Decides who may run in a project: one writer at a time in a directory, its parents and its children.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use protocol::{Error, ErrorCode, Result, TaskId};
use task::Kind;

use crate::workspace::Workspace;

/// What a task's claim on its project is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Running or capturing a task that may write.
    Writing,
    /// Running a task that only reads.
    Reading,
    Reverting,
}

impl Purpose {
    pub fn of(kind: &Kind) -> Self {
        match kind {
            Kind::Edit { .. } | Kind::CheckOnly { .. } => Self::Writing,
            Kind::Investigate => Self::Reading,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Occupancy {
    pub task: TaskId,
    pub purpose: Purpose,
    pub workspace: Workspace,
}

/// The first of `present` that keeps `newcomer` from running.
fn blocker<'a>(present: &'a [Occupancy], newcomer: &Occupancy) -> Option<&'a Occupancy> {
    if newcomer.purpose == Purpose::Reading {
        return None;
    }
    present
        .iter()
        .find(|other| other.purpose != Purpose::Reading && other.workspace.overlaps(&newcomer.workspace))
}

fn busy(blocker: &Occupancy) -> Error {
    let Occupancy { task, purpose, workspace } = blocker;
    let root = workspace.root().display();
    let message = match purpose {
        Purpose::Reverting => format!("Task {task} is being reverted in {root}. Try again in a moment."),
        Purpose::Writing | Purpose::Reading => {
            format!("Task {task} is running in {root}. Wait for its result, or cancel it.")
        }
    };
    ErrorCode::ProjectBusy.with(message).about(*task)
}

#[derive(Clone, Default)]
pub struct Scheduler(Arc<Mutex<Vec<Occupancy>>>);

/// The right to run. Dropping it frees the project.
pub struct Claim {
    scheduler: Scheduler,
    task: TaskId,
    purpose: Purpose,
}

impl Scheduler {
    pub fn claim(&self, newcomer: Occupancy) -> Result<Claim> {
        if let Some(blocker) = blocker(&self.present(), &newcomer) {
            return Err(busy(blocker));
        }
        Ok(self.restore(newcomer))
    }

    /// For a task that an earlier daemon let run.
    pub fn restore(&self, occupancy: Occupancy) -> Claim {
        let claim = Claim { scheduler: self.clone(), task: occupancy.task, purpose: occupancy.purpose };
        self.present().push(occupancy);
        claim
    }

    pub fn involves(&self, task: TaskId) -> bool {
        self.present().iter().any(|occupancy| occupancy.task == task)
    }

    /// The daemon has one async thread, so nothing comes between a look and the change that follows it.
    fn present(&self) -> MutexGuard<'_, Vec<Occupancy>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.scheduler.present().retain(|other| other.task != self.task || other.purpose != self.purpose);
    }
}

#[cfg(test)]
mod tests {
    use super::Purpose::{Reading, Reverting, Writing};
    use super::*;

    fn at(root: &str, purpose: Purpose) -> Occupancy {
        Occupancy { task: TaskId::random(), purpose, workspace: Workspace::recorded(root.as_ref()) }
    }

    #[test]
    fn writers_exclude_each_other_above_and_below_and_readers_nobody() {
        let present = [at("/a/b", Writing), at("/c", Reading), at("/d", Reverting)];
        for (root, purpose, is_blocked) in [
            ("/a/b", Writing, true),
            ("/a", Reverting, true),
            ("/a/b/c", Writing, true),
            ("/d", Writing, true),
            ("/a/bc", Writing, false),
            ("/a/b", Reading, false),
            ("/c", Writing, false),
        ] {
            assert_eq!(blocker(&present, &at(root, purpose)).is_some(), is_blocked, "{root} {purpose:?}");
        }
    }
}
