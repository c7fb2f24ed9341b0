//! Undoes the changes of a task or a chain in place, or puts them back.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use changes::{Direction, Naming, Record, StepNumber, shown};
use guard::{Guard, Territory, explain};
use protocol::calls::{Audience, Caller, Reply, Revert, Reverted};
use protocol::{ConfigDir, Error, ErrorCode, OrLog, Result, TaskId, blocking};
use task::RunDir;
use task::turns::Seat;

use crate::context::{Daemon, RequestContext};
use crate::db::tasks::Reversion;
use crate::lookup::{self, Retry};
use crate::scheduler::{Occupancy, Purpose};
use crate::{db, moved, permission, records};

pub async fn revert(daemon: Arc<Daemon>, call: Revert, request: RequestContext) -> Result<Reply<Reverted>> {
    let mut revert = changes::Revert {
        paths: named_paths(&call)?,
        direction: direction(&call)?,
        dry_run: call.dry_run == Some(true),
        credentials: Vec::new(),
    };
    let id = lookup::task_id(&daemon.tasks, &call.task_id).await?;
    let task = lookup::find_ended(&daemon.tasks, id).await?;
    if task.expired {
        return Err(lookup::expired(id, "saved content"));
    }
    let workspace = moved::workspace_of(&daemon, &task, call.moved_to, &request.caller).await?;
    lookup::capture_late_in(&daemon.tasks, &workspace, Retry::Always).await?;

    let db = daemon.tasks.db().await?;
    let ids = |members: Vec<db::chains::Member>| members.into_iter().map(|task| task.id).collect::<Vec<_>>();
    let mut follow_ups = ids(db::chains::after(db, id).await?);
    let mut tasks = vec![id];
    if call.chain == Some(true) {
        tasks = [ids(db::chains::up_to(db, id).await?), std::mem::take(&mut follow_ups)].concat();
    }
    for task in &tasks {
        lookup::find_captured(&daemon.tasks, *task, "saved content").await?;
    }

    let (dir, reverted, named) = (daemon.dir.clone(), tasks.clone(), revert.paths.clone());
    revert.paths.extend(blocking(move || lockfiles_with(&dir, &reverted, &named)).await?);

    let root = workspace.root().to_owned();
    let mut rewrite = Rewrite {
        dir: daemon.dir.clone(),
        root,
        tasks,
        follow_ups,
        caller: request.caller,
        territory: Territory::default(),
    };
    let mut _claim = None;
    if !revert.dry_run {
        let (dir, tasks, named) = (rewrite.dir.clone(), rewrite.tasks.clone(), revert.paths.clone());
        rewrite.territory = blocking(move || territory_of(&dir, &tasks, &named)).await?;
        let territory = rewrite.territory.clone();
        let occupancy = Occupancy { task: id, purpose: Purpose::Reverting, workspace, territory };
        _claim = Some(daemon.tasks.scheduler.claim(occupancy)?);
    }
    let asked = revert.clone();
    let (recorded, done) = blocking(move || rewrite.run(asked)).await.map_err(|error| error.about(id))?;
    if !revert.dry_run {
        record_reversions(&daemon, &recorded, &done.reversions).await;
        let direction = revert.direction;
        tracing::info!(task = %id, ?direction, restored = done.restored.len(), conflicts = done.conflicts.len(), "reverted");
    }
    let mut reply = reply(&done, &revert, request.audience);
    if call.chain == Some(true) && request.audience == Audience::Person {
        reply.tasks = recorded;
    }
    Ok(reply.into())
}

fn direction(call: &Revert) -> Result<Direction> {
    let invalid = |message| Err(ErrorCode::InvalidArguments.with(message));
    match (call.reapply == Some(true), call.to_step) {
        (true, Some(1..)) => invalid("reapply puts back all that was undone, and takes no to_step."),
        (true, _) => Ok(Direction::Reapply),
        (false, Some(1..)) if call.chain == Some(true) => invalid(
            "to_step counts the steps of one task. Revert its follow-ups, then rewind it without chain.",
        ),
        (false, to_step) => Ok(Direction::Undo { to_step: StepNumber(to_step.unwrap_or(0)) }),
    }
}

/// An empty list or the root must not quietly stand for everything, the doubtful files included.
fn named_paths(call: &Revert) -> Result<Vec<Naming>> {
    let invalid = |why: &str| {
        ErrorCode::InvalidArguments.with(format!("paths: {why}. Leave paths out to revert the whole task."))
    };
    let Some(texts) = &call.paths else { return Ok(Vec::new()) };
    if texts.is_empty() {
        return Err(invalid("the list is empty"));
    }
    let mut paths = Vec::new();
    for text in texts {
        let path = records::parse_path(text).map_err(|why| invalid(&why))?;
        if path.as_os_str().is_empty() {
            return Err(invalid(&format!("{text:?} is the project root")));
        }
        paths.push(Naming::Exact(path));
    }
    Ok(paths)
}

fn path_of((Naming::Exact(path) | Naming::Companion(path)): &Naming) -> &Path {
    path
}

/// The lockfiles that go with the named manifests. This blocks.
fn lockfiles_with(dir: &ConfigDir, tasks: &[TaskId], named: &[Naming]) -> Result<Vec<Naming>> {
    let mut companions = Vec::new();
    if named.is_empty() {
        return Ok(companions);
    }
    for task in records::open_all(dir, tasks)?.0 {
        let guard = Guard::load(&RunDir::new(dir, task).guard(), None)?;
        let lockfiles =
            named.iter().flat_map(|naming| guard.classification().lockfiles_with(path_of(naming)));
        companions.extend(lockfiles.map(|lockfile| Naming::Companion(lockfile.to_owned())));
    }
    Ok(companions)
}

/// What a revert may write. This blocks.
fn territory_of(dir: &ConfigDir, tasks: &[TaskId], named: &[Naming]) -> Result<Territory> {
    if !named.is_empty() {
        return Ok(Territory::of_paths(named.iter().map(path_of)));
    }
    let (_, records) = records::open_all(dir, tasks)?;
    Ok(Territory::of_paths(changed_paths(&records).iter().map(PathBuf::as_path)))
}

/// The part of a revert that blocks.
struct Rewrite {
    dir: ConfigDir,
    root: PathBuf,
    /// Oldest first.
    tasks: Vec<TaskId>,
    /// Those that are not being reverted, oldest first.
    follow_ups: Vec<TaskId>,
    caller: Caller,
    territory: Territory,
}

impl Rewrite {
    /// Also returns the tasks that have a record, in the order of the result's `reversions`.
    fn run(&self, mut revert: changes::Revert) -> Result<(Vec<TaskId>, changes::Reverted)> {
        let (recorded, records) = records::open_all(&self.dir, &self.tasks)?;
        let named: Vec<PathBuf> = revert.paths.iter().map(|naming| path_of(naming).to_owned()).collect();
        if !revert.dry_run {
            let touched = if named.is_empty() { changed_paths(&records) } else { named };
            permission::check(&self.caller, &self.root, touched.iter().map(PathBuf::as_path))?;
        }
        let recorded_paths = records.iter().flat_map(Record::recorded).map(|edit| edit.path);
        revert.credentials =
            recorded_paths.filter(|path| guard::is_credential(&self.root, path)).map(PathBuf::from).collect();
        let seat = (!revert.dry_run).then(|| Seat::of_revert(&self.dir, &self.root, &self.territory));
        let seat = seat.and_then(|seat| seat.or_log("tell the project's tasks of a revert"));
        let done = changes::revert(&self.root, &records, &revert);
        seat.iter().for_each(Seat::leave);
        let done = done.map_err(explain)?;
        if !revert.dry_run && revert.direction != Direction::Reapply && done.restored.is_empty() {
            self.refuse_if_follow_ups_overlap(&done.conflicts)?;
        }
        Ok((recorded, done))
    }

    /// A revert that could do nothing, only because follow-ups build on every file, says what to do first.
    fn refuse_if_follow_ups_overlap(&self, conflicts: &[PathBuf]) -> Result<()> {
        let (follow_ups, records) = records::open_all(&self.dir, &self.follow_ups)?;
        let mut overlapping = Vec::new();
        let mut unexplained = conflicts.to_vec();
        for (task, record) in follow_ups.iter().zip(&records).rev() {
            let standing = record.standing_among(conflicts).map_err(explain)?;
            if !standing.is_empty() {
                overlapping.push(task.to_string());
                unexplained.retain(|path| standing.binary_search(&path).is_err());
            }
        }
        if overlapping.is_empty() || !unexplained.is_empty() {
            return Ok(());
        }
        Err(follow_ups_stand(&overlapping))
    }
}

fn changed_paths(records: &[Record]) -> Vec<PathBuf> {
    let files = records.iter().flat_map(Record::files);
    files.flat_map(|file| file.from.into_iter().chain([file.path])).collect()
}

fn follow_ups_stand(newest_first: &[String]) -> Error {
    ErrorCode::FollowUpsStand.with(format!(
        "Its follow-ups have changed the same lines. Revert the whole chain, or first these, in this order: {}.",
        newest_first.join(", ")
    ))
}

/// The files have changed by now, so a database that refuses must not fail the revert.
async fn record_reversions(daemon: &Daemon, tasks: &[TaskId], reversions: &[changes::Reversion]) {
    for (task, reversion) in tasks.iter().zip(reversions) {
        let reversion = match reversion {
            changes::Reversion::No => Reversion::No,
            changes::Reversion::Partly => Reversion::Partly,
            changes::Reversion::Wholly => Reversion::Wholly,
        };
        daemon.tasks.unrecorded.set(*task, reversion);
    }
    let supervisor = Arc::clone(&daemon.tasks);
    let record = move || {
        let supervisor = Arc::clone(&supervisor);
        async move { supervisor.unrecorded.record(supervisor.db().await?).await }
    };
    if record().await.or_log("record a revert").is_none() {
        tokio::spawn(db::keep_trying(record));
    }
}

fn reply(done: &changes::Reverted, revert: &changes::Revert, audience: Audience) -> Reverted {
    let list = |paths: &[PathBuf]| paths.iter().map(|path| shown(path)).collect();
    let goal = if revert.direction == Direction::Reapply {
        changes::Reversion::No
    } else {
        changes::Reversion::Wholly
    };
    let mut reply = Reverted {
        tasks: Vec::new(),
        restored: list(&done.restored),
        removed: list(&done.removed),
        conflicts: list(&done.conflicts),
        skipped: list(&done.skipped),
        not_found: list(&done.not_found),
        complete: done.reversions.iter().all(|reversion| *reversion == goal) && done.not_found.is_empty(),
        dry_run: revert.dry_run,
        totals: Default::default(),
    };
    if audience == Audience::Planner {
        reply.totals.collapse("restored", &mut reply.restored);
        reply.totals.collapse("removed", &mut reply.removed);
        reply.totals.collapse("not_found", &mut reply.not_found);
        // Naming a directory is how a planner gets at the files that it has to name one by one.
        if revert.paths.is_empty() {
            reply.totals.collapse("conflicts", &mut reply.conflicts);
            reply.totals.collapse("skipped", &mut reply.skipped);
        }
    }
    reply
}
