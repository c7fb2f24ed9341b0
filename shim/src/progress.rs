//! MCP's progress notifications, from the transcripts of the tasks that a call waits for.

use std::time::Duration;

use protocol::calls::Watch;
use protocol::{ConfigDir, Connection};
use rmcp::model::{ProgressNotificationParam, ProgressToken};
use rmcp::{Peer, RoleServer};

/// Codex asks for progress with every call and shows none, so it must cost next to nothing.
const PAUSE: Duration = Duration::from_millis(500);
const MAX_MESSAGE_BYTES: usize = 200;

/// Returns only if the client has gone. It starts no daemon: the wait itself sees to that.
pub async fn report(dir: &ConfigDir, task_ids: &[String], token: ProgressToken, client: &Peer<RoleServer>) {
    // `None` once its task has ended.
    let mut watches: Vec<Option<Watch>> =
        task_ids.iter().map(|id| Some(Watch { task_id: id.clone(), seen: 0 })).collect();
    let mut sent = 0_u32;
    loop {
        tokio::time::sleep(PAUSE).await;
        let Ok(mut connection) = Connection::open(dir).await else { continue };
        for slot in &mut watches {
            let Some(watch) = slot else { continue };
            let Ok(news) = connection.call(watch).await else { continue };
            watch.seen = news.seen;
            slot.take_if(|_| news.task.outcome.status.has_ended());
            let mut newest_first = news.events.iter().rev();
            let Some((step, line)) =
                newest_first.find_map(|event| Some((event.step, event.headline(MAX_MESSAGE_BYTES)?)))
            else {
                continue;
            };
            sent += 1;
            let message = format!("{} step {step}: {line}", news.task.task_id.short());
            let notification =
                ProgressNotificationParam::new(token.clone(), sent.into()).with_message(message);
            if client.notify_progress(notification).await.is_err() {
                return;
            }
        }
    }
}
