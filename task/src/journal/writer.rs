//! The runner's end of a journal. A thread does the writing, so appending never blocks.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, mpsc};

use jiff::Timestamp;
use protocol::OrLog;
use tokio::sync::{oneshot, watch};

use super::reader::read_state;
use crate::entry::{Entry, Line};
use crate::run_dir::RunDir;
use crate::state::State;

enum Request {
    Append(Box<Line>),
    /// Answered once the earlier lines are in the file.
    Flush(oneshot::Sender<()>),
    /// Answered with whether the task's end is safely on disk.
    Sync(oneshot::Sender<bool>),
}

type Mask = Box<dyn Fn(&str) -> String + Send + Sync>;

pub struct Journal {
    mask: OnceLock<Mask>,
    state: Mutex<State>,
    requests: mpsc::Sender<Request>,
    written: watch::Receiver<Vec<u8>>,
}

impl Journal {
    /// Reads the journal so far and opens it for appending. This blocks.
    pub fn open(run: &RunDir) -> io::Result<Self> {
        let state = read_state(run);
        let file = open_file(run)?;
        // The last runner may have died in the middle of a line.
        let may_be_torn = file.metadata()?.len() > 0;
        let (announce, written) = watch::channel(Vec::new());
        let (requests, inbox) = mpsc::channel();
        let writer = Writer { run: run.clone(), file, may_be_torn, announce };
        std::thread::Builder::new().name("journal".into()).spawn(move || writer.serve(inbox))?;
        Ok(Self { mask: OnceLock::new(), state: Mutex::new(state), requests, written })
    }

    /// From now on, this masks the secrets in feedback and in the names of changed files.
    pub fn mask_with(&self, mask: impl Fn(&str) -> String + Send + Sync + 'static) {
        self.mask.get_or_init(|| Box::new(mask));
    }

    /// A full disk must not stop a task from ending, so a failed write is only logged.
    pub fn append(&self, mut entry: Entry) {
        match (&mut entry, self.mask.get()) {
            (Entry::Feedback(feedback), Some(mask)) => feedback.message = mask(&feedback.message),
            (Entry::Changed { paths, .. }, Some(mask)) => {
                paths.iter_mut().for_each(|path| *path = mask(path))
            }
            _ => {}
        }
        let line = Line { at: Timestamp::now(), entry };
        let mut state = self.state();
        self.send(Request::Append(Box::new(line.clone())));
        state.apply(line);
    }

    pub fn note(&self, note: impl Into<String>) {
        self.append(Entry::Note(note.into()));
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes after each write. It holds the line that ends the task, if the disk refused that one.
    pub fn written(&self) -> watch::Receiver<Vec<u8>> {
        self.written.clone()
    }

    /// Waits until every entry so far is in the file.
    pub async fn flush(&self) {
        let (answer, flushed) = oneshot::channel();
        self.send(Request::Flush(answer));
        flushed.await.or_log("flush the journal");
    }

    /// Sends the file to the disk. Returns whether the task's end would now survive a power cut.
    pub async fn sync(&self) -> bool {
        let (answer, synced) = oneshot::channel();
        self.send(Request::Sync(answer));
        synced.await.or_log("sync the journal") == Some(true)
    }

    fn send(&self, request: Request) {
        self.requests.send(request).or_log("reach the journal's thread");
    }
}

fn open_file(run: &RunDir) -> io::Result<File> {
    protocol::append_private(&run.journal())
}

struct Writer {
    run: RunDir,
    file: File,
    may_be_torn: bool,
    announce: watch::Sender<Vec<u8>>,
}

impl Writer {
    fn serve(mut self, inbox: mpsc::Receiver<Request>) {
        // An answer is refused only if the runner is exiting.
        for request in inbox {
            match request {
                Request::Append(line) => self.append(&line),
                Request::Flush(answer) => drop(answer.send(())),
                Request::Sync(answer) => {
                    let is_whole = self.announce.borrow().is_empty();
                    answer.send(is_whole && self.file.sync_data().or_log("sync the journal").is_some()).ok();
                }
            }
        }
    }

    /// Puts the journal back if someone has deleted it, so that the result can still say what happened.
    fn restore_if_deleted(&mut self) -> io::Result<()> {
        if self.file.metadata()?.nlink() > 0 {
            return Ok(());
        }
        protocol::create_private_dir(self.run.path())?;
        let mut restored = open_file(&self.run)?;
        self.file.rewind()?;
        io::copy(&mut self.file, &mut restored)?;
        self.file = restored;
        Ok(())
    }

    fn append(&mut self, line: &Line) {
        self.restore_if_deleted().or_log("restore the deleted journal");
        let Some(json) = serde_json::to_string(line).or_log("encode a journal entry") else { return };
        let text = format!("{}{json}\n", if self.may_be_torn { "\n" } else { "" });
        let is_written = self.file.write_all(text.as_bytes()).or_log("write the journal").is_some();
        self.may_be_torn = !is_written;
        self.announce.send_modify(|unwritten| {
            if !is_written && matches!(line.entry, Entry::Ended { .. }) {
                *unwritten = text.into_bytes();
            }
        });
    }
}
