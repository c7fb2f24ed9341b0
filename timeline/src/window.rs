//! A stretch of a task's time, and who could write during it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::Path;
use std::time::SystemTime;

use changes::StepNumber;
use guard::HeadStamp;
use serde::{Deserialize, Serialize};

use crate::naming;

/// One tool call of the subagent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    Patch(String),
    /// Any other call, with all the text in its arguments.
    Command(String),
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
    /// The text of every command that may be running.
    commands: String,
    patched: BTreeSet<OsString>,
    pub heads: BTreeMap<String, HeadStamp>,
}

impl Window {
    pub fn new(kind: WindowKind, step: StepNumber) -> Self {
        Self {
            kind,
            step,
            opened_at: SystemTime::now(),
            commands: String::new(),
            patched: BTreeSet::new(),
            heads: BTreeMap::new(),
        }
    }

    /// The window in which these calls run. Commands of this window that are still alive go on in it.
    pub fn next_with(&self, calls: &[Call], root: &Path) -> Self {
        let mut next = Self::new(WindowKind::Patch, self.next_step());
        if self.kind == WindowKind::Command {
            next.kind = WindowKind::Command;
            next.commands.clone_from(&self.commands);
        }
        for call in calls {
            let (Call::Patch(text) | Call::Command(text)) = call;
            // Codex also applies a patch that a command passes to `apply_patch`.
            let paths = naming::in_patch(text).flat_map(|path| naming::resolve(root, path));
            next.patched.extend(paths.map(OsString::from));
            if let Call::Command(command) = call {
                next.kind = WindowKind::Command;
                // The shell takes backslashes out of names, as in `my\ notes.md`.
                next.commands
                    .extend([&command.replace("\\ ", " ").replace("\\[", "[").replace("\\]", "]"), "\n"]);
            }
        }
        next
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
        naming::is_in_command(&self.commands, root, path)
    }
}
