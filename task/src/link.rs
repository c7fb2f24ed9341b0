//! The socket of a live runner. Connecting proves that it lives, whatever has become of its pid. It
//! sends a line when its journal grows, takes [`Command`]s, and closes when the task has ended.

use std::fs;
use std::io;
use std::time::Duration;

use protocol::{ConfigDir, ErrorCode, OrLog, Result, TaskId, TaskView, blocking};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

use crate::entry::Line;
use crate::journal::read_state;
use crate::run_dir::RunDir;
use crate::spec::Feedback;
use crate::verdict;

/// A cancelled runner that misses its heartbeats for this long is killed.
const STUCK: Duration = Duration::from_secs(20);

/// One JSON value a line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Ends the wait in the queue. Sending it again does nothing.
    Start,
    Cancel,
    /// The journal shows whether it came in time.
    Steer(Feedback),
}

impl Command {
    /// Whether a runner whose journal has this format would understand it. A format 1 runner takes
    /// any byte for a cancel, and one that has written no line yet may be such a runner.
    pub fn is_understood_by(&self, format: Option<u32>) -> bool {
        *self == Self::Cancel || format.is_some_and(|format| format >= 2)
    }
}

/// What a runner has to say.
pub enum News {
    JournalGrew,
    /// A line that the disk refused.
    Unwritten(Box<Line>),
}

/// The follower's end.
pub struct Link {
    news: BufReader<OwnedReadHalf>,
    line: Vec<u8>,
    commands: OwnedWriteHalf,
    run: RunDir,
    is_cancelled: bool,
}

impl Link {
    /// Fails if the runner is dead.
    pub async fn connect(dir: &ConfigDir, task: TaskId) -> io::Result<Self> {
        let config_dir = dir.clone();
        let address = tokio::task::spawn_blocking(move || config_dir.runner_socket(task)).await??;
        let (news, commands) = UnixStream::connect(address).await?.into_split();
        Ok(Self {
            news: BufReader::with_capacity(256, news),
            line: Vec::new(),
            commands,
            run: RunDir::new(dir, task),
            is_cancelled: false,
        })
    }

    /// The caller has asked [`Command::is_understood_by`].
    pub async fn send(&mut self, command: &Command) {
        self.is_cancelled |= *command == Command::Cancel;
        let line = format!("{}\n", serde_json::json!(command));
        self.commands.write_all(line.as_bytes()).await.or_log("send a command to the runner");
    }

    /// Waits for the runner; `None` once the task has ended or the runner has died. Cancel safe.
    pub async fn next(&mut self) -> Option<News> {
        loop {
            tokio::select! {
                biased;
                read = self.news.read_until(b'\n', &mut self.line) => {
                    read.ok().filter(|bytes| *bytes > 0)?;
                    let line = serde_json::from_slice(&std::mem::take(&mut self.line));
                    return Some(line.map_or(News::JournalGrew, News::Unwritten));
                }
                () = tokio::time::sleep(STUCK), if self.is_cancelled => {
                    let run = self.run.clone();
                    tokio::task::spawn_blocking(move || read_state(&run).processes.end_runner(run.task_id()));
                }
            }
        }
    }
}

/// The tasks whose results are not in the database yet. This blocks.
pub fn live_tasks(dir: &ConfigDir) -> Vec<TaskId> {
    let sockets = fs::read_dir(dir.live()).into_iter().flatten().flatten();
    sockets.filter_map(|socket| socket.file_name().to_str()?.parse().ok()).collect()
}

/// Cancels with no help from the daemon or the database, and waits until the task has ended.
pub async fn cancel_directly(dir: &ConfigDir, reference: &str) -> Result<TaskView> {
    let config_dir = dir.clone();
    let mut matching = blocking(move || Ok(live_tasks(&config_dir))).await?;
    matching.retain(|task| task.is_named_by(reference));
    let &[task] = &matching[..] else {
        let message = format!("{} running tasks match {reference:?}.", matching.len());
        return Err(ErrorCode::TaskNotFound.with(message));
    };
    if let Ok(mut link) = Link::connect(dir, task).await {
        link.send(&Command::Cancel).await;
        while link.next().await.is_some() {}
    }
    let run = RunDir::new(dir, task);
    blocking(move || {
        let state = read_state(&run);
        if !state.has_ended() {
            state.processes.end_members(task);
        }
        Ok(TaskView::new(task, None, verdict::judge(&state).outcome))
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runner_of_format_1_is_sent_nothing_but_a_cancel() {
        for format in [None, Some(1)] {
            assert!(Command::Cancel.is_understood_by(format));
            assert!(!Command::Start.is_understood_by(format));
            assert!(
                !Command::Steer(Feedback {
                    request_id: "r".into(),
                    digest: String::new(),
                    message: "Go on.".into(),
                    added_paths: guard::Scope::EMPTY,
                    territory: Default::default()
                })
                .is_understood_by(format)
            );
        }
        assert!(Command::Start.is_understood_by(Some(2)));
    }
}
