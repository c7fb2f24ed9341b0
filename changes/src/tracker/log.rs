//! The checkpoints of a running job, on disk for the diff so far and for recovery after a crash.
//!
//! After the header, each checkpoint is one frame: its length as eight bytes, its body, and the body's hash.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::known::Known;
use crate::edit::{Edit, StepNumber};
use crate::error::{Context, if_present};
use crate::pack::{Blob, Pack};
use crate::stored::{self, HEADER_LEN, Tag};
use crate::{Baseline, Error};

const TAG: Tag = Tag(b"chg-step");

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Frame {
    pub step: StepNumber,
    pub changes: Vec<Logged>,
    /// The contents that the changes refer to, in the pack of the start and in that of the steps.
    pub start_blobs: Vec<Blob>,
    pub step_blobs: Vec<Blob>,
    /// The caller's note of what was about to happen.
    pub marker: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Logged {
    pub path: Vec<u8>,
    pub edit: Edit,
    pub now: Option<Known>,
}

/// Each whole frame, with the offset at which it ends. A torn frame ends the list.
pub(super) fn read(path: &Path) -> Result<Vec<(Frame, u64)>, Error> {
    let bytes = if_present(fs::read(path)).context("read", path)?.unwrap_or_default();
    if bytes.len() < HEADER_LEN {
        return Ok(Vec::new());
    }
    let (_, mut rest) = TAG.check(&bytes, path)?;
    let mut frames = Vec::new();
    while let Some((body, after)) = split_frame(rest) {
        frames.push((stored::decode(body, path)?, (bytes.len() - after.len()) as u64));
        rest = after;
    }
    Ok(frames)
}

fn split_frame(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(usize::try_from(u64::from_le_bytes(*length)).ok()?)?;
    let (hash, rest) = rest.split_first_chunk::<{ blake3::OUT_LEN }>()?;
    (blake3::hash(body) == *hash).then_some((body, rest))
}

pub(super) struct Log {
    file: File,
    path: PathBuf,
}

impl Log {
    /// Opens the log for appending, and returns its frames. Checkpoints are not synced, so after a power
    /// cut a frame may lack its contents; the log is cut back to before that frame.
    pub fn open(baseline: &Baseline) -> Result<(Self, Vec<Frame>), Error> {
        let path = baseline.steps_log_path();
        let mut frames = read(&path)?;
        let pack = Pack::open(&baseline.steps_pack_path()).ok();
        let is_stored =
            |blob: &Blob| pack.as_ref().is_some_and(|pack| pack.extract(*blob, io::sink(), &path).is_ok());
        let intact = frames.iter().take_while(|(frame, _)| frame.step_blobs.iter().all(is_stored)).count();
        frames.truncate(intact);

        let file = match frames.last() {
            Some((_, end)) => {
                let file = OpenOptions::new().append(true).open(&path).context("open", &path)?;
                file.set_len(*end).context("write", &path)?;
                file
            }
            None => {
                let mut file = stored::create(&path)?;
                file.write_all(&TAG.header()).context("write", &path)?;
                file
            }
        };
        Ok((Self { file, path }, frames.into_iter().map(|(frame, _)| frame).collect()))
    }

    pub fn append(&mut self, frame: &Frame) -> Result<(), Error> {
        let mut bytes = stored::encode(frame, vec![0; 8], &self.path)?;
        let (length, body) = bytes.split_at_mut(8);
        length.copy_from_slice(&(body.len() as u64).to_le_bytes());
        let hash = blake3::hash(body);
        bytes.extend_from_slice(hash.as_bytes());
        self.file.write_all(&bytes).context("write", &self.path)
    }
}
