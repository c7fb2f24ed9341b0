//! The runner's end of its link: it tells followers when the journal grows, and takes their commands.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use protocol::OrLog;
use task::journal::{Entry, Journal};
use task::link::Command;
use task::{Ending, Stage};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use crate::stop::Stop;

/// How long a follower that does not read may delay the runner's exit.
const HANG_UP_PATIENCE: Duration = Duration::from_secs(5);

pub struct LinkServer {
    closing: watch::Sender<bool>,
    server: JoinHandle<()>,
}

impl LinkServer {
    /// The daemon passes the listening socket as the runner's stdout.
    pub fn on_stdout(journal: Arc<Journal>, stop: Arc<Stop>) -> io::Result<Self> {
        let listener = std::os::unix::net::UnixListener::from(io::stdout().as_fd().try_clone_to_owned()?);
        listener.set_nonblocking(true)?;
        let listener = UnixListener::from_std(listener)?;
        let (closing, mut closed) = watch::channel(false);
        let server = tokio::spawn(async move {
            let mut followers = JoinSet::new();
            loop {
                tokio::select! {
                    biased;
                    Ok((stream, _)) = listener.accept() => {
                        followers.spawn(serve(stream, Arc::clone(&journal), Arc::clone(&stop), closed.clone()));
                    }
                    // An error here only means that a follower has hung up.
                    Some(_) = followers.join_next() => {}
                    _ = closed.changed() => break,
                }
            }
            tokio::time::timeout(HANG_UP_PATIENCE, followers.join_all())
                .await
                .or_log("hang up on a follower");
        });
        Ok(Self { closing, server })
    }

    /// Tells every follower that the task has ended.
    pub async fn close(self) {
        self.closing.send_replace(true);
        self.server.await.or_log("close the link");
    }
}

async fn serve(
    stream: UnixStream,
    journal: Arc<Journal>,
    stop: Arc<Stop>,
    mut closed: watch::Receiver<bool>,
) -> io::Result<()> {
    let (commands, mut news) = stream.into_split();
    let mut commands = BufReader::with_capacity(256, commands).lines();
    let mut written = journal.written();
    loop {
        tokio::select! {
            biased;
            // Commands come first, so that one sent by a follower that has since died is still obeyed.
            line = commands.next_line() => match line? {
                Some(line) => obey(&line, &journal, &stop),
                None => return Ok(()),
            },
            Ok(()) = written.changed() => {
                let unwritten = written.borrow_and_update().trim_ascii().to_vec();
                news.write_all(&[&unwritten[..], b"\n"].concat()).await?;
            }
            _ = closed.changed() => return Ok(()),
        }
    }
}

fn obey(line: &str, journal: &Journal, stop: &Stop) {
    let is_queued = journal.state().stage == Stage::Queued;
    match serde_json::from_str(line).or_log("read a command from the link") {
        Some(Command::Start) if is_queued => journal.append(Entry::Started),
        Some(Command::Cancel) => stop.request(Ending::Cancelled),
        Some(Command::Steer(feedback)) => {
            let is_new = journal.state().feedback_of(&feedback.request_id).is_none();
            if is_new && journal.state().takes_feedback() && stop.cause().is_none() {
                journal.append(Entry::Feedback(feedback));
            }
        }
        Some(Command::Start) | None => {}
    }
}
