//! Pages of a diff or a prompt: valid UTF-8 each, and exactly the whole when joined.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use changes::Record;
use protocol::calls::{Audience, GetDiff, GetPrompt, MAX_PAGE_BYTES, Page, Reply};
use protocol::{Context, ErrorCode, Result, blocking};
use task::RunDir;
use tokio::time::Instant;

use crate::context::{Daemon, RequestContext};
use crate::db;
use crate::lookup::{self, SHORT_WAIT, expired};

const PLANNER_PAGE_BYTES: u64 = 11_000;
const PERSON_PAGE_BYTES: u64 = 1 << 20;

/// The longest character, so that every page makes progress.
const MIN_PAGE_BYTES: u64 = 4;

pub async fn diff(daemon: Arc<Daemon>, call: GetDiff, request: RequestContext) -> Result<Reply<Page>> {
    let window = Window::new(call.offset, call.limit, request.audience)?;
    let id = lookup::task_id(&daemon.tasks, &call.task_id).await?;
    // Paging must not reread a long list of changed files for every page.
    if daemon.tasks.live.get(id).is_some() || !db::tasks::has_diff(daemon.tasks.db().await?, id).await? {
        lookup::find_captured(&daemon.tasks, id, "diff").await?;
    }
    let run = daemon.dir.run(id);
    let ranges = match call.path.as_deref().map(|text| (text, guard::relative_path(text))) {
        Some((text, Err(why))) => {
            return Err(ErrorCode::InvalidArguments
                .with(format!("path {:?} {why}.", protocol::text::head(text, 200))));
        }
        Some((text, Ok(path))) if !path.as_os_str().is_empty() => {
            let run = run.clone();
            let ranges = tokio::task::spawn_blocking(move || {
                Record::open(Path::new("/"), &run).map(|record| record.map(|record| record.diff_range(&path)))
            });
            let ranges = ranges
                .await
                .context("read the diff")?
                .map_err(guard::explain)?
                .filter(|ranges| !ranges.is_empty());
            Some(ranges.ok_or_else(|| {
                ErrorCode::InvalidArguments.with(format!("The task changed nothing at {text:?}."))
            })?)
        }
        _ => None,
    };
    blocking(move || window.read(&Record::diff_path(&run), ranges)).await
}

pub async fn prompt(daemon: Arc<Daemon>, call: GetPrompt, request: RequestContext) -> Result<Reply<Page>> {
    let window = Window::new(call.offset, call.limit, request.audience)?;
    let id = lookup::task_id(&daemon.tasks, &call.task_id).await?;
    if let Some(live) = daemon.tasks.live.get(id) {
        tokio::select! {
            () = live.prompt_written() => {}
            ended = live.verdict_by(Instant::now() + SHORT_WAIT) => if ended.is_none() {
                return Err(ErrorCode::TaskRunning.with("The project is still being saved; there is no prompt yet.").about(id));
            }
        }
    } else if db::tasks::get(daemon.tasks.db().await?, id).await?.expired {
        return Err(expired(id, "prompt"));
    }
    let prompt = RunDir::new(&daemon.dir, id).prompt();
    blocking(move || window.read(&prompt, None)).await
}

struct Window {
    offset: u64,
    limit: u64,
}

impl Window {
    fn new(offset: Option<u64>, limit: Option<u64>, audience: Audience) -> Result<Self> {
        let (default, max) = match audience {
            Audience::Planner => (PLANNER_PAGE_BYTES, MAX_PAGE_BYTES),
            Audience::Person => (PERSON_PAGE_BYTES, PERSON_PAGE_BYTES),
        };
        match limit.unwrap_or(default) {
            limit if (MIN_PAGE_BYTES..=max).contains(&limit) => {
                Ok(Self { offset: offset.unwrap_or(0), limit })
            }
            limit => Err(ErrorCode::InvalidArguments
                .with(format!("limit must be {MIN_PAGE_BYTES} to {max} bytes, not {limit}."))),
        }
    }

    /// A page of the given parts of the file, or of all of it. A task that ended early has no file.
    fn read(&self, path: &Path, parts: Option<Vec<Range<u64>>>) -> Result<Reply<Page>> {
        let (bytes, total_bytes) = match self.read_bytes(path, parts) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => (Vec::new(), 0),
            read => read.context(format_args!("read {}", path.display()))?,
        };
        let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        if self.offset > total_bytes || (text.is_empty() && !bytes.is_empty()) {
            let message = format!(
                "offset {} is past the end ({total_bytes}) or inside a character. Pass a next_offset.",
                self.offset
            );
            return Err(ErrorCode::InvalidArguments.with(message));
        }
        let next_offset = Some(self.offset + text.len() as u64).filter(|next| *next < total_bytes);
        Ok(Reply { value: Page { total_bytes, next_offset }, text: Some(text.to_owned()) })
    }

    fn read_bytes(&self, path: &Path, parts: Option<Vec<Range<u64>>>) -> std::io::Result<(Vec<u8>, u64)> {
        let file = File::open(path)?;
        let whole = 0..file.metadata()?.len();
        let (mut bytes, mut total) = (Vec::new(), 0);
        for part in parts.unwrap_or_else(|| vec![whole]) {
            let length = part.end - part.start;
            let skipped = self.offset.saturating_sub(total).min(length);
            let filled = bytes.len();
            bytes.resize(filled + (length - skipped).min(self.limit - filled as u64) as usize, 0);
            file.read_exact_at(&mut bytes[filled..], part.start + skipped)?;
            total += length;
        }
        Ok((bytes, total))
    }
}
