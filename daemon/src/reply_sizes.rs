//! Counts the bytes that go back to planners, which pay for each of them.

use std::fs::{self};
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::Timestamp;
use protocol::calls::{GetReplyBytes, Reply};
use protocol::{Context, OrLog, Result, blocking, create_private_dir};

use crate::context::{Daemon, RequestContext};
use crate::overview::{day_of, first_day};

/// Writing each size at once would slow the quickest replies. A daemon that stops leaves out this much time.
const GATHERING: Duration = Duration::from_secs(1);

pub fn record(daemon: &Arc<Daemon>, bytes: usize) {
    if daemon.unrecorded_reply_bytes.fetch_add(bytes as u64, Ordering::Relaxed) > 0 {
        return;
    }
    let daemon = Arc::clone(daemon);
    tokio::spawn(async move {
        tokio::time::sleep(GATHERING).await;
        let (dir, bytes) =
            (daemon.dir.reply_sizes(), daemon.unrecorded_reply_bytes.swap(0, Ordering::Relaxed));
        let append = move || {
            create_private_dir(&dir)?;
            let mut file = protocol::append_private(&dir.join(day_of(Timestamp::now())))?;
            file.write_all(format!("{bytes}\n").as_bytes())
        };
        blocking(move || append().context("append")).await.or_log("record the size of replies")
    });
}

pub async fn total(daemon: Arc<Daemon>, call: GetReplyBytes, _: RequestContext) -> Result<Reply<u64>> {
    let (dir, first) = (daemon.dir.reply_sizes(), first_day(call.days));
    let unrecorded = daemon.unrecorded_reply_bytes.load(Ordering::Relaxed);
    blocking(move || {
        let days = fs::read_dir(dir)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|day| day.file_name() >= *first.as_str());
        let texts = days.filter_map(|day| fs::read_to_string(day.path()).or_log("read the sizes of replies"));
        let sum = |text: String| text.lines().filter_map(|line| line.parse::<u64>().ok()).sum::<u64>();
        Ok((unrecorded + texts.map(sum).sum::<u64>()).into())
    })
    .await
}
