//! What a task's record says, as the lists of its result. Nothing here touches the project.

use std::collections::HashSet;
use std::path::Path;

use changes::{Attribution, Doubt, FileChange, Record, Recorded, shown};
use guard::Plan;
use protocol::{Change, ChangedFile, lists};
use task::{Evidence, State};

use crate::review;

/// How many paths a note names.
const MAX_NAMED: usize = 5;

pub fn of(record: &Record, plan: &Plan, state: &State) -> Evidence {
    let files = record.files();
    let in_diff: HashSet<&Path> =
        files.iter().flat_map(|file| file.from.iter().chain([&file.path])).map(|path| &**path).collect();
    let mut recorded = record.recorded();
    let shut: Vec<String> = paths(&recorded, |edit| edit.is_shut && edit.attribution.is_in_diff());
    // A directory that was scanned speaks through its files, and edits that cancel out say nothing.
    recorded.retain(|edit| {
        !edit.is_scanned_dir
            && (!edit.attribution.is_in_diff()
                || edit.is_unsaved
                || edit.is_lost
                || in_diff.contains(edit.path))
    });

    let is_by_others =
        |edit: &Recorded| matches!(edit.attribution, Attribution::Others | Attribution::Locked);
    let by_others: HashSet<&Path> =
        recorded.iter().filter(|edit| is_by_others(edit)).map(|edit| edit.path).collect();
    let byproducts = paths(&recorded, |edit| {
        matches!(edit.attribution, Attribution::Ignored | Attribution::Byproduct | Attribution::Output)
            && !by_others.contains(edit.path)
    });
    let mut evidence = Evidence {
        changed_files: files.iter().map(changed_file).collect(),
        did_work: recorded.iter().any(|edit| is_work(edit, plan)),
        out_of_scope: paths(&recorded, |edit| is_out_of_scope(edit, plan)),
        overwritten: files.iter().filter(|file| file.is_overwritten).map(|file| shown(&file.path)).collect(),
        changed_by_others: paths(&recorded, |edit| is_by_others(edit) && !is_a_placeholder(edit.path)),
        changed_by_check: paths(&recorded, |edit| edit.attribution == Attribution::Check),
        // A build can leave a hundred thousand of them.
        byproducts: lists::collapse(&byproducts).into_iter().map(|(path, _)| path).collect(),
        uncertain: paths(&recorded, |edit| matches!(edit.attribution, Attribution::Uncertain(_))),
        ..Evidence::default()
    };

    let in_doubt = |doubt| paths(&recorded, |edit| edit.attribution == Attribution::Uncertain(doubt));
    let doubts = [
        (in_doubt(Doubt::HeadMoved), "Git's HEAD moved while a command ran, so these changes may be Git's"),
        (
            in_doubt(Doubt::LeftRunning),
            "These changed between steps, while a command was left running, so they may be yours and a revert leaves them",
        ),
        (
            in_doubt(Doubt::CameBack),
            "These appeared during a command, where someone had removed a locked path, and may be theirs",
        ),
        (in_doubt(Doubt::Shared), "Something else also wrote these during the task"),
        (
            in_doubt(Doubt::Unsaved),
            "These were written while a command ran, and were not saved (a credential, too large, or no room)",
        ),
        (
            record.unseen().map(shown).collect(),
            "These directories cannot be read, so changes in them are not listed",
        ),
        (
            in_doubt(Doubt::Moved),
            "These were moved here from a place that was not saved, so a revert leaves them",
        ),
        (
            paths(&recorded, |edit| edit.is_lost && edit.attribution.may_be_own()),
            "These were replaced or deleted during a step, and their earlier content was not saved and is lost",
        ),
        (shut, "The task made these directories unreadable"),
    ];
    let notes = [
        (
            evidence.overwritten.clone(),
            "Someone else has overwritten the subagent's edit, which the diff shows as it was made",
        ),
        (
            paths(&recorded, |edit| edit.is_lost && edit.attribution == Attribution::Output),
            "Files that were not saved have been deleted, and cannot be restored",
        ),
        (
            paths(&recorded, |edit| edit.is_unsaved && !edit.is_lost && edit.attribution.is_own()),
            "Not saved or shown (a credential, too large, or no room), so a revert cannot be reapplied",
        ),
    ];
    evidence.doubts = doubts.into_iter().filter_map(sentence).collect();
    evidence.notes = notes.into_iter().filter_map(sentence).collect();
    review::add_findings(record, state, &mut evidence);
    evidence
}

/// Merely running a build can rewrite a lockfile, and a server its database.
fn is_work(edit: &Recorded, plan: &Plan) -> bool {
    let is_incidental =
        matches!(edit.attribution, Attribution::CheckOnWork | Attribution::Uncertain(Doubt::Background))
            || (plan.allows(edit.path) && !plan.scope().contains(edit.path));
    edit.attribution.is_in_diff() && !is_incidental
}

/// Another task's sandbox may have had them in the project when this one began.
fn is_a_placeholder(path: &std::path::Path) -> bool {
    let dir = if path.ends_with(".gitignore") { path.parent().unwrap_or(path) } else { path };
    guard::CODEX_PROTECTED.iter().any(|name| dir == *name)
}

fn is_out_of_scope(edit: &Recorded, plan: &Plan) -> bool {
    match edit.attribution {
        Attribution::OutOfScope => true,
        Attribution::Patched | Attribution::Named => !plan.allows(edit.path),
        _ => false,
    }
}

/// `recorded` is sorted by path.
fn paths(recorded: &[Recorded], is_wanted: impl Fn(&Recorded) -> bool) -> Vec<String> {
    let mut paths: Vec<String> =
        recorded.iter().filter(|edit| is_wanted(edit)).map(|edit| shown(edit.path)).collect();
    paths.dedup();
    paths
}

/// "STATEMENT: PATHS.", if there are any paths.
pub fn sentence((paths, statement): (Vec<String>, &str)) -> Option<String> {
    let named: Vec<String> = lists::collapse(&paths).into_iter().map(|(path, _)| path).collect();
    (!paths.is_empty()).then(|| format!("{statement}: {}.", lists::first_few(&named, MAX_NAMED)))
}

fn changed_file(file: &FileChange) -> ChangedFile {
    ChangedFile {
        path: shown(&file.path),
        change: match file.change {
            changes::Change::Added => Change::Added,
            changes::Change::Modified => Change::Modified,
            changes::Change::Deleted => Change::Deleted,
            changes::Change::Renamed => Change::Renamed,
        },
        from: file.from.as_deref().map(shown),
        added: file.added,
        removed: file.removed,
    }
}
