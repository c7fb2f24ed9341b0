//! The pipe through which `run-check` asks for the check. The subagent can write where it lies, so nothing there is trusted.

use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::libc::{ENXIO, O_NOFOLLOW, O_NONBLOCK};
use nix::sys::stat::Mode;
use protocol::{Context, OrLog, Result, blocking};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::time::{sleep, timeout};

const MAX_NAME_BYTES: u64 = 64;

/// How long the asker gets to open its end and read the answer.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Requests {
    tmp: PathBuf,
    /// With the inode of the pipe.
    open: Option<(u64, BufReader<pipe::Receiver>)>,
    line: Vec<u8>,
}

/// The pipe on which one asker waits.
pub struct Asker(PathBuf);

impl Requests {
    pub fn new(tmp: PathBuf) -> Self {
        Self { tmp, open: None, line: Vec::new() }
    }

    /// Makes the pipe, unless it is still there.
    pub async fn ensure(&mut self) -> Result<()> {
        let (path, inode) = (self.tmp.join(".check-requests"), self.open.as_ref().map(|(inode, _)| *inode));
        let create = move || {
            if inode.is_some() && path.symlink_metadata().ok().map(|found| found.ino()) == inode {
                return Ok(None);
            }
            protocol::remove_all(&path)?;
            nix::unistd::mkfifo(&path, Mode::S_IRWXU)?;
            // As a writer too, it never sees the pipe's end.
            let file = OpenOptions::new()
                .read(true)
                .write(true)
                .custom_flags(O_NOFOLLOW | O_NONBLOCK)
                .open(&path)?;
            io::Result::Ok(Some((file.metadata()?.ino(), file)))
        };
        if let Some((inode, file)) = blocking(move || create().context("make the check's pipe")).await? {
            self.open = Some((
                inode,
                BufReader::new(pipe::Receiver::from_file(file).context("open the check's pipe")?),
            ));
        }
        Ok(())
    }

    /// Waits for a request. Cancel safe.
    pub async fn next(&mut self) -> Asker {
        while let Some((_, requests)) = &mut self.open {
            if requests
                .take(MAX_NAME_BYTES)
                .read_until(b'\n', &mut self.line)
                .await
                .or_log("read the check's pipe")
                .is_none()
            {
                self.open = None;
            }
            let name = String::from_utf8_lossy(&std::mem::take(&mut self.line)).trim().to_owned();
            if !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
                return Asker(self.tmp.join(format!(".check-{name}")));
            }
        }
        std::future::pending().await
    }
}

impl Asker {
    pub async fn answer(self, exit_code: i32, output: &str) {
        let write = async {
            open_for_writing(&self.0).await?.write_all(format!("{exit_code}\n{output}\n").as_bytes()).await
        };
        timeout(PATIENCE, write).await.unwrap_or_else(|late| Err(late.into())).or_log("answer run-check");
    }
}

/// It fails for anything but a pipe.
async fn open_for_writing(path: &Path) -> io::Result<pipe::Sender> {
    loop {
        let path = path.to_owned();
        let open = move || OpenOptions::new().write(true).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(path);
        match tokio::task::spawn_blocking(open).await? {
            Err(error) if error.raw_os_error() == Some(ENXIO) => sleep(Duration::from_millis(5)).await,
            opened => return pipe::Sender::from_file(opened?),
        }
    }
}
