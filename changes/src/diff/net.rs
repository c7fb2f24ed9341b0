//! What the subagent's edits of one path add up to, with everyone else's left in place.

use std::path::Path;

use crate::Error;
use crate::contents::Contents;
use crate::edit::{Run, State, runs};
use crate::manifest::{Change, History};
use crate::merge::{keeps_change, merge};

pub(crate) struct Net<'a> {
    pub path: &'a Path,
    /// The earlier path of a renamed file.
    pub from: Option<&'a Path>,
    pub change: Change,
    /// Before and after. There are several only where others' edits keep them from being joined.
    pub pieces: Vec<(State, State)>,
    pub is_overwritten: bool,
}

/// `None` if no file or symlink differs in the end.
pub(crate) fn of<'a>(history: &'a History, contents: &Contents) -> Result<Option<Net<'a>>, Error> {
    let own = runs(&history.edits, |_, edit| edit.attribution.is_own());
    let mut taken_out = take_out(&own, &history.end, contents)?;
    let is_overwritten = taken_out.is_overwritten;
    let mut shown = own;
    if !is_overwritten
        && history.edits.iter().any(|edit| edit.attribution.is_in_diff() && !edit.attribution.is_own())
    {
        shown = runs(&history.edits, |_, edit| edit.attribution.is_in_diff());
        taken_out = take_out(&shown, &history.end, contents)?;
    }

    let mut pieces = match taken_out.start {
        _ if shown.is_empty() => Vec::new(),
        Some(start) if !taken_out.is_overwritten => vec![(start, history.end.clone())],
        _ => shown.iter().map(|run| (run.before().clone(), run.after().clone())).collect(),
    };
    pieces.retain(|(before, after)| {
        !before.is_known_to_equal(after) && Change::between(before, after).is_some()
    });
    let (Some((before, _)), Some((_, after))) = (pieces.first(), pieces.last()) else { return Ok(None) };
    let change = Change::between(before, after).unwrap_or(Change::Modified);
    Ok(Some(Net { path: history.path(), from: None, change, pieces, is_overwritten }))
}

struct TakenOut {
    /// What is left without the runs; `None` if they cannot be told from the other edits.
    start: Option<State>,
    is_overwritten: bool,
}

fn take_out(runs: &[Run], end: &State, contents: &Contents) -> Result<TakenOut, Error> {
    let mut current = end.clone();
    let mut is_clean = true;
    let mut is_overwritten = false;
    for run in runs.iter().rev() {
        if current == *run.after() {
            current = run.before().clone();
            continue;
        }
        // An edit that was lost and then made again is there in the end.
        let is_kept_in = |state| keeps_change(contents, run.before(), run.after(), state);
        is_overwritten |= !is_kept_in(&current)? && !is_kept_in(end)?;
        let merged = merge(contents, run.after(), &current, run.before())?;
        is_clean &= merged.is_some();
        current = merged.unwrap_or_else(|| run.before().clone());
    }
    Ok(TakenOut { start: is_clean.then_some(current), is_overwritten })
}
