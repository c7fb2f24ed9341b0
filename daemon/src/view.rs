//! A task as a reply shows it.

use std::fs;

use changes::{Record, Series, shown};
use guard::explain;
use protocol::calls::{Audience, Reply};
use protocol::{Chain, OrLog, Result, TaskId, TaskView, blocking};
use task::{Identity, RunDir, WakeUp};

use crate::brevity::{MAX_JSON_BYTES, MAX_REPLY_BYTES};
use crate::context::Daemon;
use crate::db::tasks::Reversion;
use crate::lookup::Found;
use crate::workspace::look_at;
use crate::{db, records};

/// As JSON. It leaves room for the rest of the reply.
pub const MAX_ANSWER_BYTES: usize = 6000;

/// A planner gets the diff too, if it fits.
pub async fn describe(daemon: &Daemon, found: Found, audience: Audience) -> Reply<TaskView> {
    let task = match found {
        Found::Running(live) => return live.view().into(),
        Found::Ended(task) => *task,
    };
    let mut view = TaskView::new(task.identity.id, task.identity.parent, task.outcome);
    view.reverted = task.reversion == Reversion::Wholly;
    view.partly_reverted = task.reversion == Reversion::Partly;
    view.expired = task.expired;
    if view.parent_task_id.is_some() {
        view.chain = chain_of(daemon, &view).await.or_log("add up a chain");
    }

    let mut diff = None;
    if !task.expired && !view.outcome.changed_files.is_empty() {
        match look_at_changes(daemon, &task.identity, view.reverted, audience).await {
            Ok(changes) => {
                view.workspace_changed_since_capture = changes.changed_since;
                view.diff_bytes = Some(changes.diff_bytes);
                diff = changes.short_diff;
            }
            Err(error) => {
                view.outcome.notes.push(format!("Whether the files have changed since is unknown. {error}"))
            }
        }
    }
    if audience == Audience::Planner {
        collapse_lists(&mut view);
        cut_answer(&mut view, MAX_ANSWER_BYTES);
    }
    note_collected(daemon, view.task_id, audience);
    let text = diff.filter(|diff| fits(&view, diff));
    if text.is_some() {
        view.diff_bytes = None;
    }
    Reply { value: view, text }
}

/// A planner that has an ended task's result needs no waking.
pub fn note_collected(daemon: &Daemon, task: TaskId, audience: Audience) {
    if audience == Audience::Planner {
        let run = RunDir::new(&daemon.dir, task);
        tokio::task::spawn_blocking(move || WakeUp::take(&run));
    }
}

struct Changes {
    changed_since: Vec<String>,
    diff_bytes: u64,
    /// The diff, if a planner asks and it could fit in the reply.
    short_diff: Option<String>,
}

async fn look_at_changes(
    daemon: &Daemon,
    task: &Identity,
    is_reverted: bool,
    audience: Audience,
) -> Result<Changes> {
    let (root, run) = (task.root.clone(), daemon.dir.run(task.id));
    look_at(&task.root, move || {
        let record = if is_reverted { None } else { Record::open(&run).map_err(explain)? };
        let changed_since = record.map(|record| record.changed_since(&root)).unwrap_or_default();
        let diff = Record::diff_path(&run);
        let diff_bytes = diff.metadata().map_or(0, |file| file.len());
        let is_short = audience == Audience::Planner && diff_bytes <= MAX_REPLY_BYTES as u64;
        Ok(Changes {
            changed_since: changed_since.iter().map(|path| shown(path)).collect(),
            diff_bytes,
            short_diff: if is_short { fs::read_to_string(&diff).or_log("read a diff") } else { None },
        })
    })
    .await
}

async fn chain_of(daemon: &Daemon, view: &TaskView) -> Result<Chain> {
    let members = db::chains::up_to(daemon.tasks.db().await?, view.task_id).await?;
    let cost_usd = db::chains::cost(&members, view.task_id, view.outcome.cost_usd);

    let mut files_changed = None;
    if members.iter().all(|task| !task.expired) {
        let dir = daemon.dir.clone();
        let tasks: Vec<_> = members.iter().map(|task| task.id).collect();
        let count = move || {
            let (_, records) = records::open_all(&dir, &tasks)?;
            Series::join(&records, None).and_then(|series| series.count_files()).map_err(explain)
        };
        files_changed = blocking(count).await.or_log("count the files of a chain").map(|files| files as u64);
    }
    Ok(Chain { tasks: members.len() as u64, files_changed, cost_usd })
}

fn collapse_lists(view: &mut TaskView) {
    let TaskView { outcome, workspace_changed_since_capture, totals, .. } = view;
    totals.collapse("out_of_scope", &mut outcome.out_of_scope);
    totals.collapse("uncertain", &mut outcome.uncertain);
    totals.collapse("overwritten", &mut outcome.overwritten);
    totals.collapse("changed_by_others", &mut outcome.changed_by_others);
    totals.collapse("changed_by_check", &mut outcome.changed_by_check);
    totals.collapse("byproducts", &mut outcome.byproducts);
    totals.collapse("workspace_changed_since_capture", workspace_changed_since_capture);
}

pub fn cut_answer(view: &mut TaskView, max_json_bytes: usize) {
    let Some(answer) = &mut view.outcome.answer else { return };
    let mut json_bytes = 0;
    let is_past_the_limit = |(_, c): &(usize, char)| {
        json_bytes += serde_json::json!(c).to_string().len() - 2;
        json_bytes > max_json_bytes
    };
    if let Some((end, _)) = answer.char_indices().find(is_past_the_limit) {
        answer.truncate(end);
        view.answer_next_offset = Some(end as u64);
    }
}

fn fits(view: &TaskView, diff: &str) -> bool {
    serde_json::to_vec(view)
        .is_ok_and(|json| json.len() <= MAX_JSON_BYTES && json.len() + diff.len() <= MAX_REPLY_BYTES)
}
