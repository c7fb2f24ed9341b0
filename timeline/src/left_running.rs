//! Whose a change is while the model thinks and a command, such as a server, is still alive. Nothing here touches the disk.

use std::ops::Range;
use std::time::SystemTime;

use changes::{Attribution, CLOCK_LAG, Doubt};
use serde::{Deserialize, Serialize};

use crate::attribution::{Facts, attribute};
use crate::script::Mentions;
use crate::window::WindowKind;

/// What is known of the commands that are left running.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LeftRunning {
    pub(crate) mentions: Mentions,
    /// When they may have done any input or output.
    #[serde(skip)]
    busy: Vec<Range<SystemTime>>,
    /// What they have done since is not known. `None` once they have gone.
    #[serde(skip)]
    pub last_seen_alive: Option<SystemTime>,
    /// A runner that takes over after a crash does not know when they were busy.
    #[serde(skip)]
    pub(crate) were_unobserved: bool,
    /// Those that end by themselves were a job that took long, and no server.
    #[serde(skip)]
    pub has_ended: bool,
}

impl LeftRunning {
    pub fn note_busy(&mut self, time: Range<SystemTime>) {
        match self.busy.last_mut().filter(|last| last.end >= time.start) {
            Some(last) => last.end = time.end,
            None => self.busy.push(time),
        }
    }

    /// `changed_at` is `None` for a path that has gone.
    pub(crate) fn attribute(
        &self,
        facts: Facts,
        changed_at: Option<SystemTime>,
        is_target: bool,
    ) -> Attribution {
        let was_busy = |time: &Range<SystemTime>| {
            changed_at.is_none_or(|at| time.start <= at + CLOCK_LAG && at <= time.end)
        };
        let is_after_last_look = changed_at.zip(self.last_seen_alive).is_some_and(|(at, look)| at >= look);
        if !self.were_unobserved && !is_after_last_look && !self.busy.iter().any(was_busy) {
            return attribute(WindowKind::Idle, facts);
        }
        let is_theirs = !self.were_unobserved && (self.has_ended || is_target);
        match attribute(WindowKind::Command, facts) {
            found if is_theirs || !found.is_in_diff() => found,
            _ => Attribution::Uncertain(Doubt::LeftRunning),
        }
    }
}
