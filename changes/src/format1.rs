//! Readers for what format 1 stored. Its record reads as a job of one step.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::SystemTime;

use serde::Deserialize;

use crate::attribution::{Attribution, Doubt};
use crate::edit::{Edit, Stamp, State, StepNumber};
use crate::index::{self, Content};
use crate::manifest::{self, Change, DiffEntry, History, LineCounts};
use crate::pack::Spans;
use crate::stat::Stat;

#[derive(Deserialize)]
pub(crate) struct Item<'a> {
    name: &'a [u8],
    stat: Stat,
    content: Content,
}

impl<'a> From<Item<'a>> for index::Item<'a> {
    fn from(Item { name, stat, content }: Item<'a>) -> Self {
        Self { name, stat, content, attributes: None }
    }
}

#[derive(Deserialize)]
pub(crate) struct Manifest {
    changes: Vec<PathChange>,
    spans: Spans,
}

#[derive(Deserialize)]
struct PathChange {
    path: Vec<u8>,
    handling: Handling,
    before: State,
    after: State,
    stamp: Option<Stamp>,
    lines: Option<LineCounts>,
    diff: Range<u64>,
}

#[derive(Clone, Copy, Deserialize)]
enum Handling {
    Own,
    Doubtful,
    Aside,
    Secret,
}

impl Manifest {
    pub fn upgrade(self, sealed_at: SystemTime) -> (manifest::Manifest, Spans) {
        let step = StepNumber(1);
        let mut histories = Vec::new();
        let mut diff = Vec::new();
        for PathChange { path, handling, before, after, stamp, lines, diff: bytes } in self.changes {
            let attribution = match handling {
                Handling::Own => Attribution::InScope,
                Handling::Doubtful => Attribution::OutOfScope,
                Handling::Aside => Attribution::Byproduct,
                Handling::Secret => Attribution::Uncertain(Doubt::Unsaved),
            };
            if let Some(change) = Change::between(&before, &after).filter(|_| attribution.is_in_diff()) {
                diff.push(DiffEntry {
                    path: path.clone(),
                    from: None,
                    change,
                    lines,
                    is_overwritten: false,
                    bytes,
                });
            }
            let edit = Edit {
                step,
                attribution,
                before,
                after: after.clone(),
                origin: None,
                stamp,
                seen_at: sealed_at,
            };
            histories.push(History { path, edits: vec![edit], end: after, end_stamp: stamp });
        }
        let manifest = manifest::Manifest {
            histories,
            diff,
            last_step: step,
            unseen: Vec::new(),
            root_inode: None,
            sealed_at,
        };
        (manifest, self.spans)
    }
}

/// The maps are by path.
#[derive(Deserialize)]
pub(crate) struct RevertLog {
    pub done: BTreeMap<Vec<u8>, RevertStep>,
    pub pending: BTreeMap<Vec<u8>, RevertStep>,
    pub final_modes: BTreeMap<Vec<u8>, u32>,
    pub draft_name: String,
    pub spans: Spans,
}

#[derive(Deserialize)]
pub(crate) struct RevertStep {
    pub direction: Direction,
    pub from: State,
    pub to: State,
}

#[derive(PartialEq, Eq, Deserialize)]
pub(crate) enum Direction {
    Undo,
    Reapply,
}
