//! Answers questions about one task, and cancels.

use std::sync::Arc;

use changes::Record;
use protocol::calls::{Audience, Cancel, GetResult, Progress, Reply, Watch};
use protocol::{ErrorCode, Result, TaskView};
use runner::link::cancel_directly;
use tokio::time::Instant;

use crate::brevity::{MAX_JSON_BYTES, MAX_REPLY_BYTES};
use crate::db::Reversion;
use crate::server::Asking;
use crate::state::{Daemon, Found, SHORT_WAIT};
use crate::workspace::look_at;

impl Daemon {
    pub async fn result(self: Arc<Self>, call: GetResult, asking: Asking) -> Result<Reply<TaskView>> {
        let id = self.task_id(&call.task_id).await?;
        Ok(self.describe(self.find(id, asking.deadline).await?, asking.audience).await)
    }

    pub async fn watch(self: Arc<Self>, call: Watch, asking: Asking) -> Result<Reply<Progress>> {
        let id = self.task_id(&call.task_id).await?;
        let live = self.live_task(id);
        if let Some(live) = live.as_ref().filter(|live| !live.has_news_since(call.seen)) {
            live.news_by(asking.deadline).await;
        }
        let task = self.describe(self.find(id, Instant::now()).await?, asking.audience).await.value;
        Ok(Reply::from(match live {
            Some(live) => live.progress(task, call.seen),
            None => Progress { task, activities: Vec::new(), files_edited: 0, seen: call.seen },
        }))
    }

    pub async fn cancel(self: Arc<Self>, call: Cancel, asking: Asking) -> Result<Reply<TaskView>> {
        let id = match self.task_id(&call.task_id).await {
            Err(error) if error.code == ErrorCode::DatabaseUnavailable => {
                return cancel_directly(&self.dir, &call.task_id).await.map(Reply::from).map_err(|_| error);
            }
            id => id?,
        };
        if let Some(live) = self.live_task(id) {
            live.cancelled.send_replace(true);
        }
        Ok(self.describe(self.find(id, Instant::now() + SHORT_WAIT).await?, asking.audience).await)
    }

    /// A planner gets the diff too, if it fits.
    pub async fn describe(&self, found: Found, audience: Audience) -> Reply<TaskView> {
        let task = match found {
            Found::Running(live) => return live.view().into(),
            Found::Ended(task) => *task,
        };
        let (root, run) = (task.identity.root.clone(), self.dir.run(task.identity.id));
        let mut view = TaskView::new(task.identity.id, task.identity.parent, task.outcome);
        view.reverted = task.reversion == Reversion::Wholly;
        view.expired = task.expired;
        if task.expired || view.outcome.changed_files.is_empty() {
            return view.into();
        }
        let diff = Record::diff_path(&run);
        if !view.reverted {
            let changed = look_at(&task.identity.root, move || {
                Ok(Record::open(&root, &run).map_err(guard::explain)?.map(|record| record.changed_since()))
            });
            match changed.await {
                Ok(paths) => {
                    view.workspace_changed_since_capture =
                        paths.iter().flatten().map(|path| runner::shown(path)).collect()
                }
                Err(error) => view
                    .outcome
                    .notes
                    .push(format!("Whether the files have changed since is unknown. {error}")),
            }
        }
        let diff_bytes = diff.metadata().map_or(0, |file| file.len());
        let room = || {
            let json_bytes = serde_json::to_vec(&view).map_or(usize::MAX, |json| json.len());
            if json_bytes > MAX_JSON_BYTES { 0 } else { (MAX_REPLY_BYTES - json_bytes) as u64 }
        };
        let text = (audience == Audience::Planner && diff_bytes <= room())
            .then(|| std::fs::read_to_string(&diff).ok())
            .flatten();
        view.diff_bytes = text.is_none().then_some(diff_bytes);
        Reply { value: view, text }
    }
}
