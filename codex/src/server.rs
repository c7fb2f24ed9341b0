//! Starts Codex's `exec-server` inside one sandbox.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use guard::Profile;
use protocol::text::tail;
use protocol::{OrLog, Result};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use crate::home::{Home, TASK_PROFILE};
use crate::preflight::{FIND_READABLE, PATIENCE, unavailable};

const MAX_COMPLAINT_BYTES: u64 = 16 << 10;

/// It says when the sandbox is up, and waits while its mounts are completed. Then it makes sure of the hidden files.
const START: &str = r#"server=$1 home=$2; shift 2; echo sandbox-up; read -r _ || exit; cd "$PWD""#;
const SERVE: &str =
    r#"echo files-hidden; CODEX_HOME=$home exec "$server" exec-server --listen stdio 2>/dev/null"#;

pub struct Pipes {
    pub(crate) stdin: ChildStdin,
    pub(crate) stdout: BufReader<ChildStdout>,
}

/// `program` is Codex's own. `empty_dir` becomes the server's home, and must be read-only, or commands could configure it.
pub fn command(home: &Home, profile: &Profile, program: &Path, empty_dir: &Path) -> Command {
    let mut command = home.sandbox(TASK_PROFILE);
    command.args(["/bin/sh", "-c", &[START, FIND_READABLE, SERVE].join("\n"), "server"]);
    command.arg(program).arg(empty_dir).args(&profile.hidden);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Waits for the child of [`command`] to become a server. `meanwhile` runs once its sandbox is up, with nothing else in it.
pub async fn connect(
    home: &Home,
    child: &mut Child,
    meanwhile: impl Future<Output = Result<()>>,
) -> Result<Pipes> {
    let (Some(mut stdin), Some(stdout)) = (child.stdin.take(), child.stdout.take()) else {
        return Err(unavailable(&home.codex, "it was started without its pipes"));
    };
    let mut stdout = BufReader::new(stdout);
    let mut said = Vec::new();
    let start = async {
        if skip_to("sandbox-up", &mut stdout, &mut said).await.is_none() {
            return Ok(None);
        }
        meanwhile.await?;
        stdin.write_all(b"\n").await.or_log("let the sandbox go on");
        Result::Ok(skip_to("files-hidden", &mut stdout, &mut said).await)
    };
    match timeout(PATIENCE, start).await {
        Ok(Err(error)) => Err(error),
        Ok(Ok(Some(()))) => Ok(Pipes { stdin, stdout }),
        Ok(Ok(None)) => Err(unavailable(&home.codex, &complaint_of(child, said).await)),
        Err(_) => Err(unavailable(&home.codex, "it did not start in time")),
    }
}

/// A wrapper may print other lines first, which go to `skipped`.
async fn skip_to(mark: &str, stdout: &mut BufReader<ChildStdout>, skipped: &mut Vec<u8>) -> Option<()> {
    let mut lines = stdout.take(MAX_COMPLAINT_BYTES).lines();
    loop {
        match lines.next_line().await.ok()?? {
            line if line == mark => return Some(()),
            line => skipped.extend(line.bytes().chain([b'\n'])),
        }
    }
}

async fn complaint_of(child: &mut Child, mut said: Vec<u8>) -> String {
    if let Some(stderr) = child.stderr.take() {
        // What has been read by then is enough.
        timeout(Duration::from_secs(2), stderr.take(MAX_COMPLAINT_BYTES).read_to_end(&mut said)).await.ok();
    }
    match String::from_utf8_lossy(&said).trim() {
        "" => "it ended without a word".into(),
        said => tail(said, 600),
    }
}
