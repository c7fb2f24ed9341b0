//! Commits a chain's changes alone. The commit is made from an index of its own, so the person's work stays as it is, staged or not.

mod git;
mod separate;

use std::path::{Path, PathBuf};

use changes::{Attribution, Record, Series, Version, shown};
use protocol::calls::GetSummary;
use protocol::{Context, Error, ErrorCode, Result, TaskSummary};
use serde_json::json;

use self::git::{Git, Updates};
use self::separate::{Carried, carry, is_in_working_file};
use crate::app::{App, Exit};
use crate::args::Which;
use crate::subject::Subject;
use crate::terminal::{count, safe};

const MAX_NAMED: usize = 10;
const SUBJECT_WIDTH: usize = 72;

/// What the commit and the person's index are to hold.
#[derive(Default)]
struct Plan {
    committed: Updates,
    staged: Updates,
    ignored: Vec<String>,
    entangled: Vec<String>,
}

pub async fn commit(app: &App, which: &Which, message: Option<String>) -> Result<Exit> {
    let subject = Subject::find_edit(app, which).await?;
    let mut chain: Vec<TaskSummary> = Vec::new();
    let mut next = Some(subject.task_id);
    while let Some(id) = next {
        let task = app.client.call(&GetSummary { task_id: id.to_string() }).await?.value;
        next = task.parent_task_id;
        chain.insert(0, task);
    }
    let records = open_records(app, &chain)?;
    let Some(first) = chain.first() else { return Err(nothing_to_commit()) };
    let first_line = first.task.trim().lines().next().unwrap_or_default();
    let message =
        message.unwrap_or_else(|| console::truncate_str(first_line, SUBJECT_WIDTH, "…").into_owned());

    let git = Git::around(&first.workspace_root)?;
    let scratch = tempfile::tempdir().context("make a temporary index")?;
    let draft = git.with_index(scratch.path().join("index"));
    let head = start_from_head(&draft)?;
    let plan = plan(&git, &draft, &first.workspace_root, &records)?;
    let commit = make_commit(&git, &draft, &plan, head, &message)?;

    let files: Vec<String> = plan.committed.iter().map(|(path, _)| shown(path)).collect();
    let reply = json!({ "commit": commit, "files": files, "ignored": plan.ignored });
    app.format.report(&subject.beside(&reply), |_| {
        let ignored = if plan.ignored.is_empty() {
            String::new()
        } else {
            format!("Left out, as Git ignores them: {}\n", safe(&named(&plan.ignored)))
        };
        format!(
            "Committed {} of {} as {commit:.10}\n{ignored}",
            count(files.len(), "file"),
            subject.heading()
        )
    })?;
    Ok(Exit::Success)
}

fn open_records(app: &App, chain: &[TaskSummary]) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for task in chain {
        if !task.status.has_ended() {
            return Err(ErrorCode::TaskRunning
                .with("The task is still running. Wait for its result.")
                .about(task.task_id));
        }
        match Record::open(&app.dir.run(task.task_id)).context("read the task's changes")? {
            Some(record) => records.push(record),
            None if task.files_changed == Some(0) => {}
            None => {
                return Err(ErrorCode::Expired
                    .with("The task's changes have expired, or are not captured yet.")
                    .about(task.task_id));
            }
        }
    }
    Ok(records)
}

/// Fills the index with `HEAD`, and returns that commit if there is one.
fn start_from_head(draft: &Git) -> Result<Option<String>> {
    for pending in ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"] {
        if draft.succeeds(["rev-parse", "-q", "--verify", pending]) {
            return Err(ErrorCode::CannotCommit
                .with("A merge, cherry-pick or revert of yours is under way. Finish it first."));
        }
    }
    let head = current_head(draft);
    draft.run(["read-tree", head.as_deref().unwrap_or("--empty")], b"")?;
    Ok(head)
}

fn current_head(git: &Git) -> Option<String> {
    git.line(["rev-parse", "-q", "--verify", "HEAD"], b"").ok()
}

fn plan(git: &Git, draft: &Git, root: &Path, records: &[Record]) -> Result<Plan> {
    let (in_head, in_index) = (draft.entries()?, git.entries()?);
    let is_doubtful = |edit: &changes::Recorded| matches!(edit.attribution, Attribution::Uncertain(_));
    let doubtful: Vec<&Path> =
        records.iter().flat_map(Record::recorded).filter(is_doubtful).map(|edit| edit.path).collect();
    let mut plan = Plan::default();
    let mut add = |changed: &Path, pieces: &[(Version, Version)]| -> Result<()> {
        let file = root.join(changed);
        let path: PathBuf = file.strip_prefix(&git.top).unwrap_or(changed).to_owned();
        let (head, index) = (in_head.get(&path).cloned(), in_index.get(&path).cloned());
        if head.is_none()
            && index.is_none()
            && git.succeeds(["check-ignore".as_ref(), "-q".as_ref(), "--".as_ref(), path.as_os_str()])
        {
            plan.ignored.push(shown(&path));
            return Ok(());
        }
        let is_in_another_repository = path
            .ancestors()
            .skip(1)
            .any(|dir| dir != Path::new("") && git.top.join(dir).join(".git").exists());
        let is_there = pieces.last().is_some_and(|(before, after)| is_in_working_file(&file, before, after));
        if !is_there || is_in_another_repository || doubtful.contains(&changed) {
            plan.entangled.push(shown(&path));
            return Ok(());
        }
        match carry(git, &path, head.clone(), pieces)? {
            Carried::To(committed) if committed == head => {}
            Carried::To(committed) if index == head => plan.committed.push((path, committed)),
            Carried::To(committed) => match carry(git, &path, index, pieces)? {
                Carried::To(staged) => {
                    plan.committed.push((path.clone(), committed));
                    plan.staged.push((path, staged));
                }
                Carried::Entangled => plan.entangled.push(shown(&path)),
            },
            Carried::Entangled => plan.entangled.push(shown(&path)),
        }
        Ok(())
    };
    let series = Series::join(records, None).context("read the task's changes")?;
    for change in series.changes() {
        let (path, pieces) = change.context("read the task's changes")?;
        add(path, &pieces)?;
    }

    if !plan.entangled.is_empty() {
        return Err(ErrorCode::CannotCommit.with(format!(
            "Nothing was committed. In these files the task's lines cannot be separated from other work, are no longer there, or belong to \
             another repository: {}. Use `git add -p`.",
            named(&plan.entangled)
        )));
    }
    if plan.committed.is_empty() { Err(nothing_to_commit()) } else { Ok(plan) }
}

/// Returns the new commit.
fn make_commit(git: &Git, draft: &Git, plan: &Plan, head: Option<String>, message: &str) -> Result<String> {
    let hash_length = git.hash(b"", None, false)?.len();
    draft.update_index(&plan.committed, hash_length)?;
    if git.top.join(git.line(["rev-parse", "--git-path", "index.lock"], b"")?).exists()
        || current_head(git) != head
    {
        return Err(
            ErrorCode::CannotCommit.with("Another Git command is at work in the repository. Try again.")
        );
    }
    // A hook or a signing program may want the terminal.
    let status =
        draft.command().args(["commit", "--quiet", "-m", message]).stdout(std::io::stderr()).status();
    let is_committed = status.context("run git")?.success();
    let Some(commit) = current_head(git).filter(|_| is_committed) else {
        return Err(
            ErrorCode::CannotCommit.with("Git did not commit, for the reason above. Nothing has changed.")
        );
    };

    // A hook may have formatted what was committed.
    let now = draft.entries()?;
    let mut updates: Updates =
        plan.committed.iter().map(|(path, _)| (path.clone(), now.get(path).cloned())).collect();
    updates.retain(|(path, _)| !plan.staged.iter().any(|(staged, _)| staged == path));
    updates.extend_from_slice(&plan.staged);
    git.update_index(&updates, hash_length)?;
    Ok(commit)
}

fn nothing_to_commit() -> Error {
    ErrorCode::CannotCommit
        .with("There is nothing to commit: the task changed nothing, or is reverted or committed already.")
}

fn named(paths: &[String]) -> String {
    let more = paths.len().saturating_sub(MAX_NAMED);
    let ending = if more > 0 { format!(" and {more} more") } else { String::new() };
    paths[..paths.len() - more].join(", ") + &ending
}
