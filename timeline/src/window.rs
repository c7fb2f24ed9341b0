//! A stretch of a task's time, and who could write during it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use changes::StepNumber;
use guard::HeadStamp;
use serde::{Deserialize, Serialize};

use crate::left_running::LeftRunning;
use crate::naming;
use crate::script::{self, Mentions};

/// One tool call of the subagent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    Patch(String),
    /// Any other call. An empty `workdir` is the project's root.
    Command {
        script: String,
        workdir: String,
    },
}

impl Call {
    pub fn in_root(script: &str) -> Self {
        Self::Command { script: script.into(), workdir: String::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WindowKind {
    /// No tool call runs, and no command of the task is alive.
    Idle,
    /// A reply that holds only patches.
    Patch,
    /// Any other tool call, until none of its processes is left.
    Command,
    Check,
}

/// It is logged with the checkpoint that opens it, for a runner that recovers after a crash.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Window {
    pub kind: WindowKind,
    /// The step that its changes belong to. An idle window shares the number of the step before it.
    pub step: StepNumber,
    pub opened_at: SystemTime,
    /// What this step's commands name. One that is left running names nothing while the model thinks.
    mentions: Mentions,
    patched: BTreeSet<OsString>,
    pub heads: BTreeMap<String, HeadStamp>,
    /// Set while the model thinks and a command is still alive.
    #[serde(skip)]
    pub left_running: Option<LeftRunning>,
}

impl Window {
    pub fn new(kind: WindowKind, step: StepNumber) -> Self {
        Self {
            kind,
            step,
            opened_at: SystemTime::now(),
            mentions: Mentions::default(),
            patched: BTreeSet::new(),
            heads: BTreeMap::new(),
            left_running: None,
        }
    }

    /// Its form in the log: the window, then the commands that are left running, if there are any.
    pub fn to_marker(&self) -> postcard::Result<Vec<u8>> {
        let marker = postcard::to_stdvec(self)?;
        match &self.left_running {
            Some(commands) => postcard::to_extend(commands, marker),
            None => Ok(marker),
        }
    }

    pub fn from_marker(marker: &[u8]) -> postcard::Result<Self> {
        let (window, rest) = postcard::take_from_bytes(marker)?;
        let mut left_running: Option<LeftRunning> =
            (!rest.is_empty()).then(|| postcard::from_bytes(rest)).transpose()?;
        if let Some(commands) = &mut left_running {
            commands.were_unobserved = true;
        }
        Ok(Self { left_running, ..window })
    }

    /// The window in which these calls run. Commands of this window that are still alive go on in it.
    pub fn next_with(&self, calls: &[Call], root: &Path) -> Self {
        let mut next = Self::new(WindowKind::Patch, self.next_step());
        if self.kind == WindowKind::Command {
            next.kind = WindowKind::Command;
        }
        for call in calls {
            match call {
                Call::Patch(patch) => next.add_patched(patch, root, Path::new("")),
                Call::Command { script, workdir } => {
                    next.kind = WindowKind::Command;
                    next.mentions.add(script);
                    // Codex also applies a patch that a command passes to `apply_patch`.
                    let before_patch = script.split("*** Begin Patch").next().unwrap_or_default();
                    let dir: PathBuf =
                        [workdir.as_str()].into_iter().chain(script::directories(before_patch)).collect();
                    next.add_patched(script, root, &dir);
                }
            }
        }
        next
    }

    fn add_patched(&mut self, patch: &str, root: &Path, dir: &Path) {
        let paths = naming::in_patch(patch).flat_map(|path| naming::resolve(root, &dir.join(path)));
        self.patched.extend(paths.map(OsString::from));
    }

    pub fn with_kind(&self, kind: WindowKind) -> Self {
        Self { kind, left_running: None, ..self.clone() }
    }

    /// The window in which the model thinks while the commands with these scripts are still alive.
    pub fn leaving_running(&self, scripts: &[String]) -> Self {
        let mut commands = LeftRunning::default();
        scripts.iter().for_each(|script| commands.mentions.add(script));
        Self { left_running: Some(commands), ..Self::new(WindowKind::Command, self.step) }
    }

    /// A revert takes the steps after step 0, so the check before the work must not have its edits in that one.
    pub fn step_of_edits(&self) -> StepNumber {
        if self.kind == WindowKind::Check { self.step.max(StepNumber(1)) } else { self.step }
    }

    /// Nothing that changes then can follow from the subagent's work.
    pub fn is_before_work(&self) -> bool {
        self.step == StepNumber(0)
    }

    pub fn next_step(&self) -> StepNumber {
        StepNumber(self.step.0 + 1)
    }

    pub fn patched(&self) -> impl Iterator<Item = &Path> {
        self.patched.iter().map(Path::new)
    }

    pub fn is_patched(&self, path: &Path) -> bool {
        self.patched.contains(path.as_os_str())
    }

    pub fn is_in_a_command(&self, root: &Path, path: &Path) -> bool {
        naming::is_in_command(&self.mentions.possible_writes, root, path)
    }

    /// Whether a command redirects to the path or below it, or copies to it.
    pub fn is_plainly_written(&self, root: &Path, path: &Path) -> bool {
        naming::is_in_command(&self.mentions.plain_writes, root, path)
    }
}
