//! The diff of an ended task, of a running one, or of a chain.

use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use changes::{Baseline, Record, Series, StepNumber, shown};
use guard::explain;
use protocol::calls::{GetDiff, Page, Reply};
use protocol::{ConfigDir, Context, Error, ErrorCode, Result, TaskId, blocking};

use crate::context::{Daemon, RequestContext};
use crate::paging::PageRequest;
use crate::{db, lookup, records};

pub async fn diff(daemon: Arc<Daemon>, call: GetDiff, request: RequestContext) -> Result<Reply<Page>> {
    let page = PageRequest::new(call.offset, call.limit, request.audience)?;
    let path = records::parse_path(call.path.as_deref().unwrap_or_default())
        .map_err(|why| ErrorCode::InvalidArguments.with(format!("path {why}.")))?;
    let id = lookup::task_id(&daemon.tasks, &call.task_id).await?;

    let running = daemon.tasks.live.get(id).filter(|live| live.verdict().is_none());
    if running.as_ref().is_some_and(|live| live.with_state(|state| state.format == Some(1))) {
        // Its runner is from before the upgrade, and takes no checkpoints.
        return Err(lookup::still_running(id));
    }
    // Paging must not reread a long list of changed files for every page.
    if running.is_none() && !db::tasks::has_diff(daemon.tasks.db().await?, id).await? {
        lookup::find_captured(&daemon.tasks, id, "diff").await?;
    }
    let mut tasks = vec![id];
    if call.chain == Some(true) {
        let chain = db::chains::up_to(daemon.tasks.db().await?, id).await?;
        if let Some(expired) = chain.iter().find(|task| task.expired) {
            return Err(lookup::expired(expired.id, "diff"));
        }
        tasks = chain.iter().map(|task| task.id).collect();
    }

    let dir = daemon.dir.clone();
    let is_stored = running.is_none() && call.chain != Some(true);
    if call.step.is_some() && running.is_some() {
        return Err(lookup::still_running(id));
    }
    blocking(move || {
        if let Some(step) = call.step {
            step_page(&dir.run(id), StepNumber(step), &path, &page)
        } else if is_stored {
            // Pages that began while the task ran go on in the same text.
            let begun = joined_file(&dir.run(id), 1, &path);
            if page.is_first() {
                protocol::remove_all(&begun).context("remove an earlier diff")?;
            } else if begun.exists() {
                return page.read(&begun, None);
            }
            stored_page(&dir.run(id), &path, &page)
        } else {
            joined_page(&dir, id, &tasks, &path, &page)
        }
    })
    .await
}

/// A page of the diff that the runner wrote.
fn stored_page(run: &Path, path: &Path, page: &PageRequest) -> Result<Reply<Page>> {
    if path.as_os_str().is_empty() {
        return page.read(&Record::diff_path(run), None);
    }
    let ranges = Record::open(run).map_err(explain)?.map(|record| record.diff_range(path));
    let ranges = ranges.filter(|ranges| !ranges.is_empty()).ok_or_else(|| nothing_at(path))?;
    page.read(&Record::diff_path(run), Some(ranges))
}

fn step_page(run: &Path, step: StepNumber, path: &Path, page: &PageRequest) -> Result<Reply<Page>> {
    let draft = tempfile::NamedTempFile::new_in(run).context("write the diff")?;
    if let Some(record) = Record::open(run).map_err(explain)? {
        Series::of_step(&record, step)
            .write_diff(path, BufWriter::new(draft.as_file()), draft.path())
            .map_err(explain)?;
    }
    page.read(draft.path(), None)
}

/// A page of the net diff of `tasks`, the last of which is `id` and may be running. The first page works
/// the diff out and the later ones read it back, so that the pages join though the task goes on.
fn joined_page(
    dir: &ConfigDir,
    id: TaskId,
    tasks: &[TaskId],
    path: &Path,
    page: &PageRequest,
) -> Result<Reply<Page>> {
    let file = joined_file(&dir.run(id), tasks.len(), path);
    if page.is_first() || !file.exists() {
        // If the task ends meanwhile, its checkpoints are released; its record is then there for a second try.
        let files = write_joined(dir, id, tasks, path, &file)
            .or_else(|_| write_joined(dir, id, tasks, path, &file))?;
        if files == 0 && !path.as_os_str().is_empty() {
            return Err(nothing_at(path));
        }
    }
    page.read(&file, None)
}

fn joined_file(run: &Path, tasks: usize, path: &Path) -> PathBuf {
    let digest = blake3::hash(path.as_os_str().as_encoded_bytes()).to_hex();
    run.join(format!("joined-{tasks}-{}.patch", &digest[..16]))
}

/// Returns the number of files in the diff.
fn write_joined(dir: &ConfigDir, id: TaskId, tasks: &[TaskId], path: &Path, file: &Path) -> Result<usize> {
    let run = dir.run(id);
    // The checkpoints are looked for first: a record appears before they go.
    let checkpoints = Baseline::open(Path::new(""), &run).map_err(explain)?;
    let (recorded, records) = records::open_all(dir, tasks)?;
    let checkpoints = checkpoints.filter(|_| !recorded.contains(&id));
    let series = Series::join(&records, checkpoints.as_ref()).map_err(explain)?;

    protocol::create_private_dir(&run).context("write the diff")?;
    let draft = tempfile::NamedTempFile::new_in(&run).context("write the diff")?;
    let files = series.write_diff(path, BufWriter::new(draft.as_file()), file).map_err(explain)?;
    draft.persist(file).context("write the diff")?;
    Ok(files)
}

fn nothing_at(path: &Path) -> Error {
    ErrorCode::InvalidArguments.with(format!("The task changed nothing at {:?}.", shown(path)))
}
