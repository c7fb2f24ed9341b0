//! Pages of a text: valid UTF-8 each, and exactly the whole when joined.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use protocol::calls::{Audience, MAX_PAGE_BYTES, Page, Reply};
use protocol::{Context, ErrorCode, Result};

const PLANNER_PAGE_BYTES: u64 = 11_000;
const PERSON_PAGE_BYTES: u64 = 1 << 20;

/// The longest character, so that every page makes progress.
const MIN_PAGE_BYTES: u64 = 4;

pub struct PageRequest {
    offset: u64,
    limit: u64,
}

impl PageRequest {
    pub fn new(offset: Option<u64>, limit: Option<u64>, audience: Audience) -> Result<Self> {
        let (default, max) = match audience {
            Audience::Planner => (PLANNER_PAGE_BYTES, MAX_PAGE_BYTES),
            Audience::Person => (PERSON_PAGE_BYTES, PERSON_PAGE_BYTES),
        };
        match limit.unwrap_or(default) {
            limit if (MIN_PAGE_BYTES..=max).contains(&limit) => {
                Ok(Self { offset: offset.unwrap_or(0), limit })
            }
            limit => Err(ErrorCode::InvalidArguments
                .with(format!("limit must be {MIN_PAGE_BYTES} to {max} bytes, not {limit}."))),
        }
    }

    /// A page of the given parts of the file, or of all of it. A task that ended early has no file. This blocks.
    pub fn read(&self, path: &Path, parts: Option<Vec<Range<u64>>>) -> Result<Reply<Page>> {
        let (bytes, total_bytes) = match self.read_bytes(path, parts) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => (Vec::new(), 0),
            read => read.context(format_args!("read {}", path.display()))?,
        };
        self.page(&bytes, total_bytes)
    }

    pub fn is_first(&self) -> bool {
        self.offset == 0
    }

    pub fn of_text(&self, text: &str) -> Result<Reply<Page>> {
        let rest =
            text.as_bytes().get(usize::try_from(self.offset).unwrap_or(usize::MAX)..).unwrap_or_default();
        self.page(&rest[..rest.len().min(self.limit as usize)], text.len() as u64)
    }

    /// `bytes` start at the offset.
    fn page(&self, bytes: &[u8], total_bytes: u64) -> Result<Reply<Page>> {
        let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        if self.offset > total_bytes || (text.is_empty() && !bytes.is_empty()) {
            let message = format!(
                "offset {} is past the end ({total_bytes}) or inside a character. Pass a next_offset.",
                self.offset
            );
            return Err(ErrorCode::InvalidArguments.with(message));
        }
        let next_offset = Some(self.offset + text.len() as u64).filter(|next| *next < total_bytes);
        Ok(Reply { value: Page { total_bytes, next_offset }, text: Some(text.to_owned()) })
    }

    fn read_bytes(&self, path: &Path, parts: Option<Vec<Range<u64>>>) -> std::io::Result<(Vec<u8>, u64)> {
        let file = File::open(path)?;
        let whole = 0..file.metadata()?.len();
        let (mut bytes, mut total) = (Vec::new(), 0);
        for part in parts.unwrap_or_else(|| vec![whole]) {
            let length = part.end - part.start;
            let skipped = self.offset.saturating_sub(total).min(length);
            let filled = bytes.len();
            bytes.resize(filled + (length - skipped).min(self.limit - filled as u64) as usize, 0);
            file.read_exact_at(&mut bytes[filled..], part.start + skipped)?;
            total += length;
        }
        Ok((bytes, total))
    }
}
