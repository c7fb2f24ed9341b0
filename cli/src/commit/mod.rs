//! Commits a chain's changes alone. The commit is made from an index of its own, so the person's work stays as it is, staged or not.

mod git;
mod plan;
mod separate;

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use changes::{Record, Version, shown};
use protocol::calls::GetSummary;
use protocol::{Context, Error, ErrorCode, Result, TaskSummary};
use serde_json::json;

use self::git::{Entry, Git, Updates};
use self::plan::{Plan, Repository};
use self::separate::{Carried, Carrier};
use crate::app::{App, Exit};
use crate::args::Which;
use crate::subject::Subject;
use crate::terminal::{count, safe};

const MAX_NAMED: usize = 10;
const SUBJECT_WIDTH: usize = 72;

pub async fn commit(app: &App, which: &Which, message: Option<String>) -> Result<Exit> {
    let subject = Subject::find_edit(app, which).await?;
    let mut chain: Vec<TaskSummary> = Vec::new();
    let mut next = Some(subject.task_id);
    while let Some(id) = next {
        let task = app.client.call(&GetSummary { task_id: id.to_string() }).await?.value;
        next = task.parent_task_id;
        chain.insert(0, task);
    }
    let (tasks, records) = open_records(app, &chain)?;
    let root = &tasks.first().ok_or_else(nothing_to_commit)?.workspace_root;
    let git = Git::around(root)?;
    let scratch = tempfile::tempdir().context("make a temporary index")?;
    let (draft, parent) = draft_from_head(&git, scratch.path().join("index"))?;
    let (head, index) = (draft.index()?, git.index()?);
    let prefix = root.strip_prefix(&git.top).unwrap_or(Path::new(""));
    let repository = Repository { git: &git, prefix, head: &head, index: &index };

    let mut committed_tasks = records.len() - 1;
    while committed_tasks > 0 && !repository.has(&records[..committed_tasks])? {
        committed_tasks -= 1;
    }
    let plan = repository.plan(&records[committed_tasks..])?;
    if !plan.entangled.is_empty() {
        return Err(ErrorCode::CannotCommit.with(format!(
            "Nothing was committed. In these files the task's lines cannot be separated from other work, are no longer there, or belong to \
             another repository: {}. Use `git add -p`.",
            named(&plan.entangled)
        )));
    }
    let first_line = tasks[committed_tasks].task.trim().lines().next().unwrap_or_default();
    let message =
        message.unwrap_or_else(|| console::truncate_str(first_line, SUBJECT_WIDTH, "…").into_owned());
    let (commit, files) = make_commit(&repository, &draft, &plan, parent, &message)?;

    let list = |paths: &[PathBuf]| paths.iter().map(|path| shown(path)).collect::<Vec<_>>();
    let reply = json!({ "commit": commit, "files": list(&files), "ignored": list(&plan.ignored) });
    app.format.report(&subject.beside(&reply), |_| {
        let mut text =
            format!("Committed {} of {} as {commit:.10}\n", count(files.len(), "file"), subject.heading());
        if !plan.ignored.is_empty() {
            text += &format!("Left out, as Git ignores them: {}\n", safe(&named(&plan.ignored)));
        }
        text
    })?;
    Ok(Exit::Success)
}

/// Of the tasks that changed anything.
fn open_records<'a>(app: &App, chain: &'a [TaskSummary]) -> Result<(Vec<&'a TaskSummary>, Vec<Record>)> {
    let mut records = Vec::new();
    for task in chain.iter().filter(|task| task.files_changed != Some(0)) {
        if !task.status.has_ended() {
            return Err(ErrorCode::TaskRunning
                .with("The task is still running. Wait for its result.")
                .about(task.task_id));
        }
        let record = Record::open(&app.dir.run(task.task_id)).context("read the task's changes")?;
        let expired = || {
            ErrorCode::Expired
                .with("The task's changes have expired, or are not captured yet.")
                .about(task.task_id)
        };
        records.push((task, record.ok_or_else(expired)?));
    }
    Ok(records.into_iter().unzip())
}

/// Makes an index at `file` that holds `HEAD`. Also returns that commit, if there is one.
fn draft_from_head(git: &Git, file: PathBuf) -> Result<(Git, Option<String>)> {
    for pending in ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"] {
        if git.own_file(pending)?.exists() {
            return Err(ErrorCode::CannotCommit
                .with("A merge, cherry-pick or revert of yours is under way. Finish it first."));
        }
    }
    let (draft, head) = (git.with_index(file.clone()), git.head());
    let own = git.own_file("index")?;
    if let Some(head) = &head {
        if let Ok(written_at) = own.metadata().and_then(|index| index.modified()) {
            // What it knows of the working files spares Git from reading them all.
            fs::copy(own, &file)
                .and_then(|_| File::open(&file)?.set_modified(written_at))
                .context("copy the index")?;
        }
        draft.run(["read-tree", "--reset", head], b"")?;
    }
    Ok((draft, head))
}

/// Returns the new commit and its files.
fn make_commit(
    repository: &Repository,
    draft: &Git,
    plan: &Plan,
    parent: Option<String>,
    message: &str,
) -> Result<(String, Vec<PathBuf>)> {
    let Repository { git, head, index, .. } = *repository;
    draft.update_index(&plan.committed, head)?;
    draft.add(&plan.as_they_are)?;
    let (planned, persons) = (draft.index()?, draft.unstaged()?);
    if planned.differences(head).is_empty() {
        return Err(nothing_to_commit());
    }
    if git.own_file("index.lock")?.exists() || git.head() != parent {
        return Err(
            ErrorCode::CannotCommit.with("Another Git command is at work in the repository. Try again.")
        );
    }
    // A hook or a signing program may want the terminal.
    let status =
        draft.command().args(["commit", "--quiet", "-m", message]).stdout(std::io::stderr()).status();
    let is_committed = status.context("run git")?.success();
    let Some(commit) = git.head().filter(|_| is_committed) else {
        return Err(ErrorCode::CannotCommit
            .with("Git did not commit, for the reason above. If a hook has mended files, try again."));
    };

    let committed = draft.index()?;
    let by_hooks = committed.differences(&planned);
    let swept_in = swept_in(draft, &by_hooks, &persons)?;
    if !swept_in.is_empty() {
        match &parent {
            Some(parent) => git.run(["update-ref", "HEAD", parent, &commit], b"")?,
            None => git.run(["update-ref", "-d", "HEAD", &commit], b"")?,
        };
        let message = format!(
            "A hook added your own work in {}, so the commit was taken back. Commit or stash that work first.",
            named(&swept_in)
        );
        return Err(ErrorCode::CannotCommit.with(message));
    }

    let files = committed.differences(head);
    let mut updates = Updates::new();
    for path in &files {
        let entry = committed.entries.get(path).cloned();
        updates.push(match plan.staged.iter().find(|(staged, _)| staged == path) {
            Some((_, staged)) => (
                path.clone(),
                with_hooks_change(git, path, staged.clone(), planned.entries.get(path), entry.as_ref())?,
            ),
            None => (path.clone(), entry),
        });
    }
    git.update_index(&updates, index)?;
    Ok((commit, files))
}

/// The files that held work of the person's, and that a hook has staged whole.
fn swept_in(draft: &Git, by_hooks: &[PathBuf], persons: &HashSet<PathBuf>) -> Result<Vec<PathBuf>> {
    let still_unstaged = if by_hooks.is_empty() { HashSet::new() } else { draft.unstaged()? };
    Ok(by_hooks
        .iter()
        .filter(|path| persons.contains(*path) && !still_unstaged.contains(*path))
        .cloned()
        .collect())
}

/// Without what a hook did to the commit, the person's index would undo that.
fn with_hooks_change(
    git: &Git,
    path: &Path,
    staged: Option<Entry>,
    planned: Option<&Entry>,
    committed: Option<&Entry>,
) -> Result<Option<Entry>> {
    let Some((planned, committed)) = planned.zip(committed).filter(|_| planned != committed) else {
        return Ok(staged);
    };
    let version = |entry: &Entry| {
        git.checked_out(&entry.blob, path)
            .map(|bytes| Version::File { is_executable: false, bytes: Arc::new(bytes) })
    };
    let carrier = Carrier { git, contents: git.contents(&staged)? };
    match carrier.carry(path, staged.clone(), &[(version(planned)?, version(committed)?)])? {
        Carried::To(entry) => Ok(entry),
        Carried::Entangled => Ok(staged),
    }
}

fn nothing_to_commit() -> Error {
    ErrorCode::CannotCommit
        .with("There is nothing to commit: the task changed nothing, or is reverted or committed already.")
}

fn named(paths: &[PathBuf]) -> String {
    protocol::lists::first_few(&paths.iter().map(|path| shown(path)).collect::<Vec<_>>(), MAX_NAMED)
}
