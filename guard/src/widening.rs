//! Widens the plan of a running task. All that the new paths do not touch stays classified as it was at the start.

use std::collections::BTreeSet;
use std::path::PathBuf;

use changes::Kind;
use protocol::Result;

use crate::limits::{MAX_SAVED_BYTES, explain};
use crate::names;
use crate::plan::{Locks, Plan};
use crate::scope::{Scope, is_within_any};
use crate::survey::{Closed, Survey};

/// `survey` is of the project as it is now, under `scope`. Also returns the files that must now be saved.
pub fn widen(plan: &Plan, survey: &Survey, scope: &Scope, locks: Locks) -> Result<(Plan, Vec<PathBuf>)> {
    let (mut plan, fresh) = (plan.clone(), Plan::new(survey, scope, locks, false)?);
    let is_reached = |path: &PathBuf| scope.leads_through(path) || fresh.allows(path);
    let mut freed: BTreeSet<PathBuf> =
        plan.locks.extract_if(.., |lock| is_reached(lock) && !fresh.locks.contains(lock)).collect();
    freed.extend(plan.output_dirs.extract_if(.., |dir| is_reached(dir) && !fresh.output_dirs.contains(dir)));

    let is_freed = |path: &&PathBuf| is_within_any(path, &freed);
    plan.openings.retain(|path| !is_freed(&path));
    plan.openings.extend(fresh.openings.iter().filter(is_freed).cloned());
    plan.output_dirs.extend(fresh.output_dirs.iter().filter(is_freed).cloned());
    let is_never_written =
        |path: &PathBuf| names::is_git(path) || fresh.closed.get(path) == Some(&Closed::Dependencies);
    plan.locks.extend(fresh.locks.iter().filter(|lock| is_freed(lock) || is_never_written(lock)).cloned());
    plan.lockfiles.extend(fresh.lockfiles);
    plan.late_credentials.extend(fresh.credentials);
    plan.tracked_credentials.extend(fresh.tracked_credentials);
    plan.scope = fresh.scope;

    let mut files = survey.tree.select(|entry| entry.kind == Kind::File && is_within_any(entry.path, &freed));
    let saves = plan.saves(&survey.tree);
    files.retain(move |file| saves(*file));
    let bytes = files.iter().map(|file| file.size).sum();
    if bytes > MAX_SAVED_BYTES {
        return Err(explain(changes::Error::TooManyBytes { bytes, limit: MAX_SAVED_BYTES }));
    }
    Ok((plan, files.into_iter().map(|file| file.path.to_owned()).collect()))
}
