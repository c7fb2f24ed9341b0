//! Who made a change, judged by where it is and what could be written there.

use std::path::Path;

use changes::Kind;

use crate::names;
use crate::plan::{Plan, Treatment};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attribution {
    InScope,
    OutOfScope,
    /// The subagent could not have written there.
    ByOthers,
    Byproduct,
    /// Build output that was there at the start.
    Unreported,
}

impl Plan {
    /// `ignored` tells whether the ignore rules of the start ignore the path.
    pub fn attribute(
        &self,
        path: &Path,
        (before, after): (Option<Kind>, Option<Kind>),
        ignored: &dyn Fn() -> bool,
    ) -> Attribution {
        let is_new = before.is_none();
        let new_output = is_new && after == Some(Kind::ClosedDir);
        match self.treatment(path) {
            Treatment::BuildOutput if after.is_none_or(|kind| kind == Kind::ClosedDir) => {
                Attribution::Unreported
            }
            Treatment::Git if is_new && !self.is_locked(path) && path != Path::new(".git") => {
                Attribution::OutOfScope
            }
            Treatment::Credential | Treatment::Git | Treatment::Dependencies | Treatment::Locked => {
                Attribution::ByOthers
            }
            _ if self.scope.leads_through(path) && (is_new || self.scope.contains(path)) => {
                Attribution::InScope
            }
            // A build rewrites what is in `bin` or `out`; it is only in `tmp` that things are meant to go.
            _ if after.is_none()
                && self.working_dirs.iter().any(|dir| path.starts_with(dir) && !dir.ends_with("tmp")) =>
            {
                Attribution::OutOfScope
            }
            _ if new_output || self.is_for_tools(path) || names::is_viewer_litter(path) => {
                Attribution::Byproduct
            }
            _ if self.scope.contains(path) || self.lockfiles.contains(path) => Attribution::InScope,
            _ if is_new && (names::is_lockfile(path) || names::is_litter(path) || ignored()) => {
                Attribution::Byproduct
            }
            _ => Attribution::OutOfScope,
        }
    }
}
