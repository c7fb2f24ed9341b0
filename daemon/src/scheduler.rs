//! Decides who may run in a project. Writers run together only where their territories do not meet, and otherwise in order.

use std::sync::Arc;

use guard::Territory;
use protocol::{Error, ErrorCode, Result, TaskId};
use task::Kind;
use tokio::sync::watch;

use crate::workspace::Workspace;

/// In one project.
const MAX_WAITING: usize = 32;
/// In one project. Each running task has a Codex of its own, of some 150 MiB.
const MAX_RUNNING: usize = 8;

/// What a task's claim on its project is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A task that may write, and has not been let run yet.
    Waiting,
    /// Running or capturing a task that may write.
    Writing,
    /// Running a task that only reads.
    Reading,
    Reverting,
}

impl Purpose {
    pub fn of(kind: &Kind, may_wait: bool) -> Self {
        match kind {
            Kind::Investigate => Self::Reading,
            _ if may_wait => Self::Waiting,
            _ => Self::Writing,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Occupancy {
    pub task: TaskId,
    pub purpose: Purpose,
    pub workspace: Workspace,
    pub territory: Territory,
}

impl Occupancy {
    fn shares_a_project_with(&self, other: &Self) -> bool {
        self.purpose != Purpose::Reading
            && other.purpose != Purpose::Reading
            && self.workspace.overlaps(&other.workspace)
    }

    /// Tasks take turns only with those of the same root.
    fn collides_with(&self, other: &Self) -> bool {
        self.shares_a_project_with(other)
            && (self.workspace.root() != other.workspace.root() || self.territory.overlaps(&other.territory))
    }
}

/// The first of `present` that makes `newcomer` be refused.
fn blocker<'a>(present: &'a [Occupancy], newcomer: &Occupancy) -> Option<&'a Occupancy> {
    let mut neighbours = present.iter().filter(|other| other.shares_a_project_with(newcomer));
    match newcomer.purpose {
        Purpose::Reading | Purpose::Writing => neighbours.next(),
        Purpose::Waiting => neighbours.filter(|other| other.purpose == Purpose::Waiting).nth(MAX_WAITING - 1),
        Purpose::Reverting => neighbours.find(|other| match other.purpose {
            Purpose::Writing => other.collides_with(newcomer),
            purpose => purpose == Purpose::Reverting,
        }),
    }
}

/// Whether the one at `at` may stop waiting. `present` is in the order of arrival, and nobody overtakes one that it collides with.
fn may_start(present: &[Occupancy], at: usize) -> bool {
    let waiting = &present[at];
    let is_ahead = |(place, other): &(usize, &Occupancy)| *place < at || other.purpose != Purpose::Waiting;
    let ahead: Vec<&Occupancy> =
        present.iter().enumerate().filter(is_ahead).map(|(_, other)| other).collect();
    let running = ahead
        .iter()
        .filter(|other| other.purpose == Purpose::Writing && other.shares_a_project_with(waiting));
    running.count() < MAX_RUNNING && !ahead.iter().any(|other| other.collides_with(waiting))
}

fn busy(blocker: &Occupancy, newcomer: Purpose) -> Error {
    let Occupancy { task, purpose, workspace, .. } = blocker;
    let root = workspace.root().display();
    let message = match (purpose, newcomer) {
        (_, Purpose::Waiting) => {
            format!("{MAX_WAITING} tasks are queued in {root} already. Wait for some, or cancel them.")
        }
        (Purpose::Reverting, _) => format!("Task {task} is being reverted in {root}. Try again in a moment."),
        (_, Purpose::Reverting) => {
            format!("Task {task} may change the same files in {root}. Wait for its result, or cancel it.")
        }
        _ => format!(
            "Task {task} is running in {root}. Pass queue to run beside or after it, or wait for its result."
        ),
    };
    ErrorCode::ProjectBusy.with(message).about(*task)
}

/// The daemon has one async thread, so nothing comes between a look and the change that follows it.
#[derive(Clone, Default)]
pub struct Scheduler(Arc<watch::Sender<Vec<Occupancy>>>);

/// A place in a project. Dropping it gives it up.
pub struct Claim {
    scheduler: Scheduler,
    task: TaskId,
    is_revert: bool,
}

impl Scheduler {
    pub fn claim(&self, newcomer: Occupancy) -> Result<Claim> {
        if let Some(blocker) = blocker(&self.0.borrow(), &newcomer) {
            return Err(busy(blocker, newcomer.purpose));
        }
        Ok(self.restore(newcomer))
    }

    /// For a task that an earlier daemon admitted.
    pub fn restore(&self, occupancy: Occupancy) -> Claim {
        let is_revert = occupancy.purpose == Purpose::Reverting;
        let claim = Claim { scheduler: self.clone(), task: occupancy.task, is_revert };
        self.0.send_modify(|present| present.push(occupancy));
        claim
    }

    /// Adds to a task's territory, unless it is running and another has some of that.
    pub fn widen(&self, task: TaskId, more: &Territory) -> Result<()> {
        let present = self.0.borrow();
        let Some(at) = present.iter().position(|own| own.task == task) else { return Ok(()) };
        let wanted = Occupancy { territory: more.clone(), ..present[at].clone() };
        let has_some = |other: &&Occupancy| {
            other.task != task
                && ![other.purpose, wanted.purpose].contains(&Purpose::Waiting)
                && other.collides_with(&wanted)
        };
        if let Some(other) = present.iter().find(has_some) {
            let message = format!(
                "add_paths: task {} has some of those paths now. Wait for its result, or leave them out.",
                other.task
            );
            return Err(ErrorCode::ProjectBusy.with(message).about(other.task));
        }
        drop(present);
        self.0.send_modify(|present| present[at].territory.add(more));
        Ok(())
    }

    pub fn involves(&self, task: TaskId) -> bool {
        self.0.borrow().iter().any(|occupancy| occupancy.task == task)
    }
}

impl Claim {
    /// Ends its wait if it may run now. Returns whether it is running.
    pub fn try_to_start(&self) -> bool {
        let mut is_running = true;
        self.scheduler.0.send_if_modified(|present| {
            let at = present.iter().position(|own| own.task == self.task && own.purpose == Purpose::Waiting);
            let Some(at) = at else { return false };
            is_running = may_start(present, at);
            if is_running {
                present[at].purpose = Purpose::Writing;
            }
            is_running
        });
        is_running
    }

    /// Cancel safe.
    pub async fn wait_to_start(&self) {
        let mut changes = self.scheduler.0.subscribe();
        while !self.try_to_start() && changes.changed().await.is_ok() {}
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let is_own = |other: &Occupancy| {
            other.task == self.task && (other.purpose == Purpose::Reverting) == self.is_revert
        };
        self.scheduler.0.send_modify(|present| present.retain(|other| !is_own(other)));
    }
}

#[cfg(test)]
mod tests {
    use super::Purpose::{Reading, Reverting, Waiting, Writing};
    use super::*;

    fn at(root: &str, path: &str, purpose: Purpose) -> Occupancy {
        let (workspace, territory) =
            (Workspace::recorded(root.as_ref()), Territory::of_paths([path.as_ref()]));
        Occupancy { task: TaskId::random(), purpose, workspace, territory }
    }

    #[test]
    fn a_writer_that_will_not_wait_needs_its_project_and_a_revert_only_its_files() {
        let present = [at("/a/b", "x", Writing), at("/c", "", Reading), at("/d", "x", Reverting)];
        for (root, path, purpose, is_blocked) in [
            ("/a/b", "y", Writing, true),
            ("/a/b", "x", Waiting, false),
            ("/a/b", "y", Reverting, false),
            ("/a/b", "x/z", Reverting, true),
            ("/a", "y", Reverting, true),
            ("/a/b/c", "y", Writing, true),
            ("/d", "y", Writing, true),
            ("/a/bc", "x", Writing, false),
            ("/a/b", "", Reading, false),
            ("/c", "", Writing, false),
        ] {
            assert_eq!(
                blocker(&present, &at(root, path, purpose)).is_some(),
                is_blocked,
                "{root} {path} {purpose:?}"
            );
        }
    }

    #[test]
    fn nobody_overtakes_a_task_that_it_collides_with() {
        let present = [("a", Waiting), ("b", Waiting), ("", Waiting), ("c", Waiting), ("a/x", Writing)]
            .map(|(path, purpose)| at("/p", path, purpose));
        assert_eq!([0, 1, 2, 3].map(|place| may_start(&present, place)), [false, true, false, false]);
    }

    #[test]
    fn a_queue_has_an_end() {
        let mut present = vec![at("/p", "a", Waiting); MAX_WAITING - 1];
        assert!(blocker(&present, &at("/p", "a", Waiting)).is_none());
        present.push(at("/p", "a", Waiting));
        assert!(blocker(&present, &at("/p", "a", Waiting)).is_some());
    }
}
