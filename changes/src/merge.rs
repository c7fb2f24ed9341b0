//! Carrying a change over to a path that has been edited since.

use crate::content::Hash;
use crate::contents::Contents;
use crate::edit::State;
use crate::{Error, text};

/// What `current` becomes under the change from `base` to `goal`; `None` for a conflict. A content that
/// the merge makes is remembered in `contents`.
pub(crate) fn merge(
    contents: &Contents,
    base: &State,
    current: &State,
    goal: &State,
) -> Result<Option<State>, Error> {
    use State::{Dir, File};
    if current.is_unread_file() {
        return Ok(None);
    }
    if let Some(state) = pick(base, current, goal) {
        return Ok(Some(state.clone()));
    }
    Ok(match (base, current, goal) {
        (Dir { mode: base }, Dir { mode: current }, Dir { mode: goal }) => {
            Some(Dir { mode: merge_modes(*base, *current, *goal) })
        }
        (Dir { .. }, Dir { .. }, _) => Some(goal.clone()),
        (_, Dir { .. }, Dir { .. }) => Some(current.clone()),
        (
            File { mode: base_mode, hash: Some(base) },
            File { mode: current_mode, hash: Some(current) },
            File { mode: goal_mode, hash: Some(goal) },
        ) => {
            let mode = merge_modes(*base_mode, *current_mode, *goal_mode);
            merge_contents(contents, *base, *current, *goal)?.map(|hash| File { mode, hash: Some(hash) })
        }
        _ => None,
    })
}

/// Whether `current` still has the change from `before` to `after`, modes aside.
pub(crate) fn keeps_change(
    contents: &Contents,
    before: &State,
    after: &State,
    current: &State,
) -> Result<bool, Error> {
    let (Some(after_hash), Some(current_hash)) = (after.hash(), current.hash()) else {
        return Ok(after == current);
    };
    if after_hash == current_hash || before.hash() == Some(after_hash) {
        return Ok(true);
    }
    let before_hash = before.hash().unwrap_or_else(|| contents.remember(Vec::new()));
    let kept = with_texts(contents, [before_hash, after_hash, current_hash], text::keeps_change)?;
    Ok(kept == Some(true))
}

/// The three-way merge of an indivisible value.
fn pick<'a, T: PartialEq>(base: &T, current: &'a T, goal: &'a T) -> Option<&'a T> {
    if current == base || current == goal {
        Some(goal)
    } else if goal == base {
        Some(current)
    } else {
        None
    }
}

/// Each permission bit that the change flips is taken from `goal`.
fn merge_modes(base: u32, current: u32, goal: u32) -> u32 {
    let flipped = base ^ goal;
    (current & !flipped) | (goal & flipped)
}

fn merge_contents(contents: &Contents, base: Hash, current: Hash, goal: Hash) -> Result<Option<Hash>, Error> {
    if let Some(hash) = pick(&base, &current, &goal) {
        return Ok(Some(*hash));
    }
    let merged = with_texts(contents, [base, current, goal], text::merge)?;
    Ok(merged.flatten().map(|bytes| contents.remember(bytes)))
}

/// `None` if one of the three is binary, too large or not stored.
fn with_texts<T>(
    contents: &Contents,
    hashes: [Hash; 3],
    work: fn(&[u8], &[u8], &[u8]) -> T,
) -> Result<Option<T>, Error> {
    let mut texts = Vec::new();
    for hash in hashes {
        match contents.load(hash)? {
            Some(bytes) if !text::is_binary(&bytes) => texts.push(bytes),
            _ => return Ok(None),
        }
    }
    Ok(Some(work(&texts[0], &texts[1], &texts[2])))
}
