//! Starts a runner process.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::{Command, Stdio};

use codex::environment::network_vars;
use protocol::{OrLog, create_private_dir, remove_all};
use task::link::Link;
use task::{Order, RunDir, Work};
use tokio::io::AsyncWriteExt;
use tokio::process::Child;

/// Starts `PROGRAM runner`, detached. Its listening socket is made first and passed as its stdout,
/// so there is no moment at which it runs but cannot be reached.
pub async fn spawn_runner(program: &Path, order: Order) -> io::Result<Link> {
    let json = serde_json::to_vec(&order)?;
    let (config_dir, task_id) = (order.config_dir.clone(), order.task_id);
    let program = program.to_owned();
    let mut child = tokio::task::spawn_blocking(move || spawn(&program, &order)).await??;
    // The runner reads its whole order before it does anything, so it cannot have ended yet.
    let link = Link::connect(&config_dir, task_id).await;
    if let Some(mut stdin) = child.stdin.take()
        && link.is_ok()
    {
        // A runner without its whole order exits, which its link shows.
        stdin.write_all(&json).await.or_log("send a runner its order");
    }
    tokio::spawn(async move { child.wait().await.or_log("wait for a runner") });
    link
}

fn spawn(program: &Path, order: &Order) -> io::Result<Child> {
    let run = RunDir::new(&order.config_dir, order.task_id);
    create_private_dir(run.path())?;
    create_private_dir(&order.config_dir.live())?;
    let address = order.config_dir.runner_socket(order.task_id)?;
    remove_all(&address)?;

    let mut command = Command::new(program);
    command.arg("runner").arg(order.task_id.to_string()).current_dir("/").env_clear();
    if let Work::Run(job) = &order.work {
        command.envs(network_vars(&job.caller));
    }
    command.stdin(Stdio::piped()).stdout(OwnedFd::from(UnixListener::bind(&address)?));
    command.stderr(protocol::append_private(&run.log())?);
    protocol::platform::detach(&mut command);
    tokio::process::Command::from(command).spawn()
}
