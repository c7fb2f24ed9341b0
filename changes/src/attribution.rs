//! Who made an edit, and what follows from that. The order of the variants is a stored format.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Attribution {
    /// The subagent's: its patch names the path, or its command plainly writes to it.
    Patched,
    /// The subagent's: its command names the path, or the file was the subagent's already.
    Named,
    /// The subagent's: it changed inside the scope while a command ran.
    InScope,
    /// The check's, on a file that goes with the subagent's change.
    CheckOnWork,
    /// It changed outside the scope while a command ran that does not name it.
    OutOfScope,
    Uncertain(Doubt),
    /// The check's alone.
    Check,
    /// Someone else's, on a locked path. A lock can lapse, so a revert may still name it.
    Locked,
    /// Someone else's. No revert touches it.
    Others,
    /// An ignored file that changed while a command ran that does not name it.
    Ignored,
    /// Something that tools leave behind.
    Byproduct,
    /// A file in an output directory. If it went missing, a revert brings it back.
    Output,
    /// A saved file in a directory that could no longer be read.
    Unseen,
    /// Nothing that anyone needs to know of.
    Unreported,
}

/// Why an edit may or may not be the subagent's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Doubt {
    /// Git's `HEAD` moved while the command ran.
    HeadMoved,
    /// It is a binary file that others also wrote.
    Shared,
    /// Others keep writing this database or ignored file, and nothing shows that the subagent did.
    Background,
    /// A new file or a credential was not saved, and nothing shows that the subagent wrote it.
    Unsaved,
    /// It changed after the last sign of life from the runner.
    RunnerDied,
    /// It may be the only copy of a file that has left a place where it was not saved.
    Moved,
    /// It changed while the model thought, and a command that was left running was busy.
    LeftRunning,
    /// It appeared where someone had removed a locked path, and they may have brought it back.
    CameBack,
}

impl Attribution {
    /// Whether a revert takes it out unasked.
    pub fn is_own(self) -> bool {
        matches!(self, Self::Patched | Self::Named | Self::InScope | Self::CheckOnWork)
    }

    pub fn is_in_diff(self) -> bool {
        self.is_own() || matches!(self, Self::OutOfScope | Self::Uncertain(_))
    }

    /// Whether a task counts as reverted only once this edit is undone.
    pub fn may_be_own(self) -> bool {
        self.is_in_diff() && self != Self::Uncertain(Doubt::Background)
    }
}
