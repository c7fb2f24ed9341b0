//! The socket of a live runner. Connecting proves that it lives, whatever has become of its pid; it
//! sends a line for each journal entry and closes when the task has ended; any byte sent cancels.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use protocol::calls::Caller;
use protocol::{ConfigDir, ErrorCode, Result, TaskId, TaskView, create_private_dir};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};

use crate::environment::network_vars;
use crate::journal::{Ending, Journal, State};
use crate::stop::Stop;
use crate::{Order, RunDir, Work, verdict};

/// A cancelled runner that misses its heartbeats for this long is killed.
const STUCK: Duration = Duration::from_secs(20);

/// Starts `PROGRAM runner`, detached. Its listening socket is made first and passed as its stdout,
/// so there is no moment at which it runs but cannot be reached.
pub async fn spawn_runner(program: &Path, order: &Order) -> io::Result<Link> {
    let run = RunDir::new(&order.config_dir, order.task_id);
    create_private_dir(run.path())?;
    create_private_dir(&order.config_dir.live())?;
    let address = order.config_dir.runner_socket(order.task_id)?;
    let _ = fs::remove_file(&address);
    let listener = std::os::unix::net::UnixListener::bind(&address)?;
    let link = Link::connect(&order.config_dir, order.task_id).await?;

    let nobody = Caller::default();
    let caller = if let Work::Run(job) = &order.work { &job.caller } else { &nobody };
    let mut command = std::process::Command::new(program);
    command
        .arg("runner")
        .arg(order.task_id.to_string())
        .current_dir("/")
        .env_clear()
        .envs(network_vars(caller));
    command.stdin(Stdio::piped()).stdout(OwnedFd::from(listener));
    command.stderr(OpenOptions::new().append(true).create(true).mode(0o600).open(run.stderr())?);
    protocol::platform::detach(&mut command);
    let mut child = tokio::process::Command::from(command).spawn()?;

    if let Some(mut stdin) = child.stdin.take() {
        // A runner without its whole order exits, which its link shows.
        let _ = stdin.write_all(&serde_json::to_vec(order)?).await;
    }
    tokio::spawn(async move { child.wait().await });
    Ok(link)
}

/// The follower's end.
pub struct Link {
    news: BufReader<OwnedReadHalf>,
    line: Vec<u8>,
    orders: OwnedWriteHalf,
    run: RunDir,
    cancelled: bool,
}

impl Link {
    /// Fails if the runner is dead.
    pub async fn connect(dir: &ConfigDir, task: TaskId) -> io::Result<Self> {
        let (news, orders) = UnixStream::connect(dir.runner_socket(task)?).await?.into_split();
        Ok(Self {
            news: BufReader::with_capacity(256, news),
            line: Vec::new(),
            orders,
            run: RunDir::new(dir, task),
            cancelled: false,
        })
    }

    pub async fn cancel(&mut self) {
        self.cancelled = true;
        let _ = self.orders.write_all(b"c").await;
    }

    /// Waits for the runner. A line that it could not write to its journal comes this way, and is
    /// otherwise empty; None once the task has ended or the runner has died. Cancel safe.
    pub async fn next(&mut self) -> Option<Vec<u8>> {
        let read = loop {
            tokio::select! {
                biased;
                read = self.news.read_until(b'\n', &mut self.line) => break read,
                () = tokio::time::sleep(STUCK), if self.cancelled => State::read(&self.run).end_runner(&self.run),
            }
        };
        read.is_ok_and(|bytes| bytes > 0).then(|| std::mem::take(&mut self.line))
    }
}

/// The tasks whose results are not in the database yet.
pub fn live_tasks(dir: &ConfigDir) -> Vec<TaskId> {
    let sockets = fs::read_dir(dir.live()).into_iter().flatten().flatten();
    sockets.filter_map(|socket| socket.file_name().to_str()?.parse().ok()).collect()
}

/// Whether `reference` is the id, or a prefix or suffix of it.
pub fn refers_to(reference: &str, task: TaskId) -> bool {
    let (id, reference) = (task.to_string(), reference.trim().to_ascii_lowercase());
    !reference.is_empty() && (id.starts_with(&reference) || id.ends_with(&reference))
}

/// Cancels with no help from the daemon or the database, and waits until the task has ended.
pub async fn cancel_directly(dir: &ConfigDir, reference: &str) -> Result<TaskView> {
    let matching: Vec<TaskId> =
        live_tasks(dir).into_iter().filter(|task| refers_to(reference, *task)).collect();
    let &[task] = &matching[..] else {
        let message = format!("{} running tasks match {reference:?}.", matching.len());
        return Err(ErrorCode::TaskNotFound.with(message));
    };
    let run = RunDir::new(dir, task);
    if let Ok(mut link) = Link::connect(dir, task).await {
        link.cancel().await;
        while link.next().await.is_some() {}
    }
    let state = State::read(&run);
    let finish = state.finish.clone().unwrap_or_else(|| {
        state.end_processes(&run);
        verdict::uncaptured(&state)
    });
    Ok(TaskView::new(task, None, finish.outcome))
}

/// The runner's end.
pub(crate) struct Switchboard {
    closing: oneshot::Sender<()>,
    server: JoinHandle<()>,
}

impl Switchboard {
    pub fn on_stdout(journal: &Journal, stop: Arc<Stop>) -> io::Result<Self> {
        let listener = std::os::unix::net::UnixListener::from(io::stdout().as_fd().try_clone_to_owned()?);
        listener.set_nonblocking(true)?;
        let listener = UnixListener::from_std(listener)?;
        let (bell, (closing, mut closed)) = (journal.bell(), oneshot::channel());
        let server = tokio::spawn(async move {
            let (mut followers, hang_up) = (JoinSet::new(), tokio::sync::watch::Sender::new(false));
            loop {
                tokio::select! {
                    biased;
                    Ok((stream, _)) = listener.accept() => {
                        followers.spawn(serve(stream, bell.clone(), Arc::clone(&stop), hang_up.subscribe()));
                    }
                    Some(_) = followers.join_next() => {}
                    _ = &mut closed => break,
                }
            }
            hang_up.send_replace(true);
            let _ = tokio::time::timeout(Duration::from_secs(5), followers.join_all()).await;
        });
        Ok(Self { closing, server })
    }

    /// Tells every follower that the task has ended.
    pub async fn close(self) {
        let _ = self.closing.send(());
        let _ = self.server.await;
    }
}

async fn serve(
    mut stream: UnixStream,
    mut bell: tokio::sync::watch::Receiver<Vec<u8>>,
    stop: Arc<Stop>,
    mut hang_up: tokio::sync::watch::Receiver<bool>,
) -> io::Result<()> {
    loop {
        tokio::select! {
            biased;
            Ok(()) = bell.changed() => {
                let line = bell.borrow_and_update().clone();
                stream.write_all(if line.is_empty() { b"\n" } else { &line }).await?;
            }
            _ = hang_up.changed() => return Ok(()),
            order = stream.read_u8() => order.map(|_| stop.request(Ending::Cancelled))?,
        }
    }
}
