//! MCP's progress notifications, from the transcripts of the tasks that a call waits for.

use std::time::Duration;

use protocol::calls::Watch;
use protocol::text::head;
use protocol::transcript::Detail;
use protocol::{ConfigDir, Connection};
use rmcp::model::{ProgressNotificationParam, ProgressToken};
use rmcp::{Peer, RoleServer};

/// Codex asks for progress with every call and shows none, so it must cost next to nothing.
const PAUSE: Duration = Duration::from_millis(500);
const MAX_MESSAGE_BYTES: usize = 200;

/// Returns only if the client has gone. It starts no daemon: the wait itself sees to that.
pub async fn report(dir: &ConfigDir, task_ids: &[String], token: ProgressToken, client: &Peer<RoleServer>) {
    let mut watches: Vec<Watch> = task_ids.iter().map(|id| Watch { task_id: id.clone(), seen: 0 }).collect();
    let mut sent = 0_u32;
    loop {
        tokio::time::sleep(PAUSE).await;
        let Ok(mut connection) = Connection::open(dir).await else { continue };
        for watch in &mut watches {
            let Ok(news) = connection.call(watch).await else { continue };
            watch.seen = news.seen;
            let mut newest_first = news.events.iter().rev();
            let Some((step, line)) = newest_first
                .find_map(|event| Some((event.step, event.lines(Detail::Brief).into_iter().next()?)))
            else {
                continue;
            };
            sent += 1;
            let message = format!(
                "{} step {step}: {}",
                news.task.task_id.short(),
                head(line.trim_start(), MAX_MESSAGE_BYTES)
            );
            let notification =
                ProgressNotificationParam::new(token.clone(), sent.into()).with_message(message);
            if client.notify_progress(notification).await.is_err() {
                return;
            }
        }
    }
}
