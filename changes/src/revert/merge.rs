//! Carrying a change over to a path that has been edited since.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use similar::{DiffOp, TextDiff};

use super::journal::Journal;
use super::observe::open_as_owner;
use crate::Error;
use crate::content::{Hash, MAX_TEXT_BYTES};
use crate::record::State;
use crate::root::Root;

/// `diffy` takes time quadratic in the number of changed lines, and cannot be interrupted.
const MAX_CHANGED_LINES: usize = 30_000;
const ESTIMATE_TIME: Duration = Duration::from_secs(2);

pub(super) struct Merged {
    pub state: State,
    /// The content, if the merge made a new one.
    pub bytes: Option<Vec<u8>>,
}

impl From<State> for Merged {
    fn from(state: State) -> Self {
        Self { state, bytes: None }
    }
}

/// What `current` becomes under the change from `base` to `goal`; `None` for a conflict.
pub(super) fn merge(
    root: &Root,
    journal: &Journal,
    path: &Path,
    [base, current, goal]: [&State; 3],
) -> Result<Option<Merged>, Error> {
    use State::{Dir, File};
    if let Some(state) = pick(base, current, goal) {
        return Ok(Some(state.clone().into()));
    }
    match (base, current, goal) {
        (Dir { .. }, Dir { .. }, Dir { .. }) => Ok(None),
        (Dir { .. }, Dir { .. }, _) => Ok(Some(goal.clone().into())),
        (_, Dir { .. }, Dir { .. }) => Ok(Some(current.clone().into())),
        (
            File { mode: base_mode, hash: Some(base) },
            File { mode: current_mode, hash: Some(current) },
            File { mode: goal_mode, hash: Some(goal) },
        ) => {
            let Some(&mode) = pick(base_mode, current_mode, goal_mode) else {
                return Ok(None);
            };
            if let Some(&hash) = pick(base, current, goal) {
                return Ok(Some(File { mode, hash: Some(hash) }.into()));
            }
            let (Some(base), Some(goal)) = (journal.load(*base)?, journal.load(*goal)?) else {
                return Ok(None);
            };
            let (file, _) = root.context("open", path, open_as_owner(root, path))?;
            let mut text = Vec::new();
            root.context("read", path, file.take(MAX_TEXT_BYTES).read_to_end(&mut text))?;
            // The hash differs if the file is too large, or is being edited right now.
            let merged = (Hash::of(&text) == *current).then(|| merge_text(&base, &text, &goal)).flatten();
            Ok(merged.map(|bytes| Merged {
                state: File { mode, hash: Some(Hash::of(&bytes)) },
                bytes: Some(bytes),
            }))
        }
        _ => Ok(None),
    }
}

/// The three-way merge of an indivisible value.
fn pick<'a, T: PartialEq>(base: &T, current: &'a T, goal: &'a T) -> Option<&'a T> {
    if current == base || current == goal { Some(goal) } else { (goal == base).then_some(current) }
}

fn merge_text(base: &[u8], current: &[u8], goal: &[u8]) -> Option<Vec<u8>> {
    let binary = [base, current, goal].iter().any(|bytes| bytes.contains(&0));
    if binary || !is_near(base, current) || !is_near(base, goal) {
        return None;
    }
    diffy::merge_bytes(base, current, goal).ok()
}

fn is_near(old: &[u8], new: &[u8]) -> bool {
    let (old, new) = (String::from_utf8_lossy(old), String::from_utf8_lossy(new));
    let diff = TextDiff::configure().timeout(ESTIMATE_TIME).diff_lines(&*old, &*new);
    let changed = diff.ops().iter().filter(|op| !matches!(op, DiffOp::Equal { .. }));
    changed.map(|op| op.old_range().len() + op.new_range().len()).sum::<usize>() <= MAX_CHANGED_LINES
}
