//! What every step of a task's work uses.

use std::sync::Arc;

use task::journal::Journal;
use task::{Job, RunDir};

use crate::project::Project;
use crate::sandbox::Sandbox;
use crate::secrets::Secrets;
use crate::supervise::Supervisor;
use crate::turn_taking::TurnTaking;

#[derive(Clone, Copy)]
pub struct Parts<'a> {
    pub job: &'a Arc<Job>,
    pub run: &'a RunDir,
    pub supervisor: &'a Supervisor,
    pub journal: &'a Arc<Journal>,
    pub project: &'a Project,
    pub sandbox: &'a Arc<Sandbox>,
    pub secrets: &'a Secrets,
    pub turns: &'a TurnTaking,
}
