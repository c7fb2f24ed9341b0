//! Turns a job's steps into its record and its diff.

use std::collections::HashSet;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::rules::{Shape, Sharing};
use crate::attribution::Attribution;
use crate::content::Hash;
use crate::contents::{Contents, Shelf};
use crate::edit::{Edit, State, runs};
use crate::error::Context;
use crate::manifest::{History, Manifest};
use crate::pack::PackWriter;
use crate::tree::path_of;
use crate::{Error, Record, database, diff, stored, text};

/// A patch makes an output file source. What commands did to it before then is part of the work too.
pub(super) fn claim_output_made_source(history: &mut History) {
    let edits = &mut history.edits;
    let Some(first_own) = edits.iter().position(|edit| edit.attribution.is_own()) else { return };
    let is_claimed = |edit: &Edit| matches!(edit.attribution, Attribution::Output | Attribution::Unreported);
    let start = edits[..first_own].iter().rposition(|edit| !is_claimed(edit)).map_or(0, |other| other + 1);
    if edits[start].attribution == Attribution::Output && edits[start].before.is_restorable() {
        // The states in between may never have been read, so they become one edit.
        let after = edits[first_own].before.clone();
        edits.drain(start + 1..first_own);
        edits[start].after = after;
        edits[start].attribution = Attribution::Named;
    }
}

/// Lets the caller reconsider each edit of a file that others or the check wrote too. A database counts with its side files.
pub(super) fn reconsider_shared(
    histories: &mut [History],
    contents: &Contents,
    reconsider: &dyn Fn(&Path, Attribution, Sharing) -> Attribution,
) -> Result<(), Error> {
    let written_by = |author: Attribution| -> HashSet<PathBuf> {
        let written =
            histories.iter().filter(|history| history.edits.iter().any(|edit| edit.attribution == author));
        written.map(|history| database::main_file(history.path()).to_owned()).collect()
    };
    let (by_others, by_check) = (written_by(Attribution::Others), written_by(Attribution::Check));
    for History { path, edits, .. } in histories {
        let path = path_of(path);
        for edit in edits.iter_mut().filter(|edit| edit.attribution != Attribution::Others) {
            if by_others.contains(database::main_file(path)) {
                edit.attribution =
                    reconsider(path, edit.attribution, Sharing::WithOthers(shape_of(path, edit, contents)?));
            } else if by_check.contains(database::main_file(path)) {
                edit.attribution = reconsider(path, edit.attribution, Sharing::WithCheck);
            }
        }
    }
    Ok(())
}

fn shape_of(path: &Path, edit: &Edit, contents: &Contents) -> Result<Shape, Error> {
    let is_side_file = database::main_file(path) != path;
    if is_side_file
        || (edit.before.is_unread_file() && edit.after.is_unread_file())
        || database::is_saved_as_one(&edit.after, contents)?
    {
        return Ok(Shape::Database);
    }
    let mut texts = Vec::new();
    for state in [&edit.before, &edit.after] {
        let State::File { hash, .. } = state else { continue };
        match hash.map(|hash| contents.load(hash)).transpose()?.flatten() {
            Some(bytes) if !text::is_binary(&bytes) => texts.push(bytes),
            _ => return Ok(Shape::Binary),
        }
    }
    Ok(match &texts[..] {
        [before, after] if after.starts_with(before) => Shape::Appended,
        _ => Shape::Other,
    })
}

/// Writes the record, with its own copy of the contents that it needs, and the diff. It replaces any
/// earlier attempt, finished or not.
pub(super) fn write(record_dir: &Path, mut manifest: Manifest, contents: &Contents) -> Result<Record, Error> {
    let diff_path = Record::diff_path(record_dir);
    let mut diff_file = BufWriter::new(stored::create(&stored::draft_of(&diff_path))?);
    let nets = diff::net_changes(&manifest.histories, contents)?;
    let entries = diff::write(&nets, contents, &mut diff_file, &diff_path)?;
    let diff_file = diff_file.into_inner().context("write", &diff_path)?;
    manifest.diff = entries;

    manifest.histories.par_iter_mut().for_each(condense);
    manifest.histories.retain(|history| !history.edits.is_empty());
    let writer = PackWriter::create(&stored::draft_of(&Record::path(record_dir)))?;
    let needed = manifest.histories.par_iter().flat_map_iter(needed_contents);
    needed.try_for_each(|hash| contents.copy_to(hash, &writer).map(drop))?;
    let (pack, spans) = writer.finish()?;
    Record::publish(record_dir, Shelf { pack, spans }, manifest, &diff_file)
}

/// Only edits in the diff are rewound step by step, so the others are joined, and dropped if they add up to nothing.
fn condense(history: &mut History) {
    let is_aside = |edit: &Edit| !edit.attribution.is_in_diff();
    if !history.edits.iter().any(is_aside) {
        return;
    }
    let mut kept: Vec<(usize, Edit)> = Vec::new();
    kept.extend(history.edits.iter().cloned().enumerate().filter(|(_, edit)| !is_aside(edit)));
    let all_aside =
        runs(&history.edits, |_, edit| is_aside(edit) && edit.attribution != Attribution::Unreported);
    for run in all_aside {
        for same_author in
            run.positions.chunk_by(|a, b| history.edits[*a].attribution == history.edits[*b].attribution)
        {
            let (Some(&first), Some(&last)) = (same_author.first(), same_author.last()) else { continue };
            let Edit { before, origin, .. } = history.edits[first].clone();
            if !before.is_known_to_equal(&history.edits[last].after) {
                kept.push((first, Edit { before, origin, ..history.edits[last].clone() }));
            }
        }
    }
    kept.sort_by_key(|(at, _)| *at);
    history.edits = kept.into_iter().map(|(_, edit)| edit).collect();
}

/// The contents that a revert or a later diff could ask for.
fn needed_contents(history: &History) -> Vec<Hash> {
    let is_in_diff = history.is_in_diff();
    let mut needed = Vec::new();
    for edit in &history.edits {
        let can_be_named =
            !is_in_diff && edit.attribution != Attribution::Others && edit.before.hash().is_some();
        if edit.attribution.is_in_diff() || can_be_named {
            needed.extend([
                edit.before.hash(),
                edit.after.hash(),
                edit.origin.and_then(|origin| origin.attributes),
            ]);
        }
    }
    if is_in_diff {
        needed.push(history.end.hash());
    }
    needed.into_iter().flatten().collect()
}
