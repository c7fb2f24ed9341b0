//! A task as a reply shows it.

use std::fs;

use changes::Record;
use protocol::calls::{Audience, Reply};
use protocol::{Result, TaskView};

use crate::brevity::{MAX_JSON_BYTES, MAX_REPLY_BYTES};
use crate::context::Daemon;
use crate::db::tasks::Reversion;
use crate::lookup::Found;
use crate::workspace::look_at;

/// A planner gets the diff too, if it fits.
pub async fn describe(daemon: &Daemon, found: Found, audience: Audience) -> Reply<TaskView> {
    let task = match found {
        Found::Running(live) => return live.view().into(),
        Found::Ended(task) => *task,
    };
    let mut view = TaskView::new(task.identity.id, task.identity.parent, task.outcome);
    view.reverted = task.reversion == Reversion::Wholly;
    view.expired = task.expired;
    if task.expired || view.outcome.changed_files.is_empty() {
        return view.into();
    }

    let (root, run) = (task.identity.root.clone(), daemon.dir.run(task.identity.id));
    let is_reverted = view.reverted;
    let stored = look_at(&task.identity.root, move || -> Result<_> {
        let record = Record::open(&root, &run).map_err(guard::explain)?.filter(|_| !is_reverted);
        let diff = Record::diff_path(&run);
        let diff_bytes = diff.metadata().map_or(0, |file| file.len());
        let is_short = audience == Audience::Planner && diff_bytes <= MAX_REPLY_BYTES as u64;
        let text = is_short.then(|| fs::read_to_string(&diff).ok()).flatten();
        Ok((record.map(|record| record.changed_since()).unwrap_or_default(), diff_bytes, text))
    });
    match stored.await {
        Ok((changed, diff_bytes, text)) => {
            view.workspace_changed_since_capture =
                changed.iter().map(|path| path.to_string_lossy().into_owned()).collect();
            let text = text.filter(|text| fits(&view, text));
            view.diff_bytes = text.is_none().then_some(diff_bytes);
            Reply { value: view, text }
        }
        Err(error) => {
            view.outcome.notes.push(format!("Whether the files have changed since is unknown. {error}"));
            view.into()
        }
    }
}

fn fits(view: &TaskView, diff: &str) -> bool {
    serde_json::to_vec(view)
        .is_ok_and(|json| json.len() <= MAX_JSON_BYTES && json.len() + diff.len() <= MAX_REPLY_BYTES)
}
