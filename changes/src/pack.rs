//! A pack: a header, then one zstd frame for each distinct content. Its owner keeps the table of spans.

use std::cell::RefCell;
use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use zstd::bulk::Compressor;
use zstd::zstd_safe::{CParameter, ParamSwitch};

use crate::Error;
use crate::content::{self, CopyError, Hash};
use crate::error::Context;
use crate::stored::{self, HEADER_LEN, Tag};

const TAG: Tag = Tag(b"chg-pack");
const LEVEL: i32 = 1;
/// Long matches only, fewer places tried, and a table that fits the processor's first cache.
const TUNING: [CParameter; 3] =
    [CParameter::MinMatch(7), CParameter::TargetLength(3), CParameter::HashLog(12)];
/// For less than this, building a table of codes for the unmatched bytes takes much time and saves little.
const MIN_CODED_BYTES: usize = 8000;
/// Contents up to this size are read whole, and hashed before any work goes into compressing them.
const SMALL_BYTES: u64 = 1 << 20;
/// A frame that outgrows this is written straight to the pack, while other writers wait.
const FRAME_BUFFER_BYTES: usize = 4 << 20;

/// Frames are written once they come to this much.
const BATCH_BYTES: usize = 96 << 10;

/// The disk is set to work after each this many bytes, so that the final sync has little left to do.
const WRITEBACK_BYTES: u64 = 16 << 20;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Span {
    offset: u64,
    pub packed_size: u64,
    pub size: u64,
}

pub(crate) type Spans = HashMap<Hash, Span>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Blob {
    pub hash: Hash,
    pub span: Span,
}

#[derive(Debug)]
pub(crate) struct Pack {
    pub file: File,
    pub path: PathBuf,
}

impl Pack {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let mut file = File::open(path).context("open", path)?;
        let mut header = Vec::new();
        (&mut file).take(HEADER_LEN as u64).read_to_end(&mut header).context("read", path)?;
        TAG.check(&header, path)?;
        Ok(Self { file, path: path.to_owned() })
    }

    /// Writes the content to `sink`, which is `destination`, and fails if it does not match its hash.
    pub fn extract(&self, blob: Blob, sink: impl Write, destination: &Path) -> Result<(), Error> {
        let decoder = zstd::Decoder::new(self.frame(blob.span)).context("read", &self.path)?;
        match content::copy(decoder, sink) {
            Ok((hash, _)) if hash == blob.hash => Ok(()),
            Ok(_) => Err(Error::damaged(&self.path, "a saved content does not match its hash")),
            Err(CopyError::Read(error)) => Err(Error::damaged(&self.path, error)),
            Err(CopyError::Write(error)) => Err(error).context("write", destination),
        }
    }

    /// `None` if the content is too large to hold in memory.
    pub fn load(&self, blob: Blob) -> Result<Option<Vec<u8>>, Error> {
        if blob.span.size > content::MAX_TEXT_BYTES {
            return Ok(None);
        }
        let mut bytes = Vec::with_capacity(blob.span.size as usize);
        self.extract(blob, &mut bytes, &self.path)?;
        Ok(Some(bytes))
    }

    /// The first bytes of a content, unchecked.
    pub fn head(&self, blob: Blob, length: u64) -> Result<Vec<u8>, Error> {
        let mut head = Vec::new();
        let decoder = zstd::Decoder::new(self.frame(blob.span)).context("read", &self.path)?;
        decoder.take(length).read_to_end(&mut head).context("read", &self.path)?;
        Ok(head)
    }

    fn frame(&self, span: Span) -> impl Read {
        ReadAt { file: &self.file, offset: span.offset }.take(span.packed_size)
    }
}

/// Reads without the file's shared position, so that threads can read at once.
struct ReadAt<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for ReadAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

/// Appends to a pack from many threads, and stores no content twice.
pub(crate) struct PackWriter {
    path: PathBuf,
    file: File,
    tail: Mutex<Tail>,
}

struct Tail {
    /// The last bytes, which are not in the file yet.
    pending: Vec<u8>,
    end: u64,
    spans: Spans,
}

/// Bytes that have their place in a pack, so any thread can write them without holding up the others.
struct Batch {
    bytes: Vec<u8>,
    offset: u64,
}

impl PackWriter {
    pub fn create(path: &Path) -> Result<Self, Error> {
        let mut file = stored::create(path)?;
        file.write_all(&TAG.header()).context("write", path)?;
        Self::at_end_of(file, path, Spans::default())
    }

    /// Continues a pack that holds `spans`.
    pub fn append(path: &Path, spans: Spans) -> Result<Self, Error> {
        let file = OpenOptions::new().read(true).write(true).open(path).context("open", path)?;
        Self::at_end_of(file, path, spans)
    }

    /// The same, or starts anew if there are no spans.
    pub fn resume(path: &Path, spans: &Spans) -> Result<Self, Error> {
        if spans.is_empty() { Self::create(path) } else { Self::append(path, spans.clone()) }
    }

    fn at_end_of(mut file: File, path: &Path, spans: Spans) -> Result<Self, Error> {
        let end = file.seek(SeekFrom::End(0)).context("open", path)?;
        Ok(Self { path: path.to_owned(), file, tail: Mutex::new(Tail { pending: Vec::new(), end, spans }) })
    }

    /// Stores a stream of about `size` bytes, which comes from `origin`.
    pub fn add(&self, source: impl Read, size: u64, origin: &Path) -> Result<Blob, Error> {
        // Asking for one byte more shows, in a single read, that the size is right. A large stream is not read ahead.
        let read_ahead = if size <= SMALL_BYTES { size as usize + 1 } else { 0 };
        let mut source = BufReader::with_capacity(read_ahead, source);
        let head = source.fill_buf().context("read", origin)?;
        if head.len() as u64 == size {
            return self.add_bytes(head);
        }
        let mut encoder = zstd::Encoder::new(self.frame(), LEVEL).context("write", &self.path)?;
        match content::copy(source, &mut encoder) {
            Ok((hash, size)) => {
                encoder.finish().and_then(|frame| frame.finish(hash, size)).context("write", &self.path)
            }
            Err(CopyError::Read(error)) => Err(error).context("read", origin),
            Err(CopyError::Write(error)) => Err(error).context("write", &self.path),
        }
    }

    pub fn add_bytes(&self, bytes: &[u8]) -> Result<Blob, Error> {
        let hash = Hash::of(bytes);
        if let Some(blob) = self.find(hash) {
            return Ok(blob);
        }
        let compressed = COMPRESSOR.with_borrow_mut(|compressor| compress(compressor, bytes));
        compressed
            .and_then(|buffer| Frame { buffer, ..self.frame() }.finish(hash, bytes.len() as u64))
            .context("write", &self.path)
    }

    /// Copies a content from another pack without recompressing it.
    pub fn adopt(&self, from: &Pack, blob: Blob) -> Result<Blob, Error> {
        if let Some(blob) = self.find(blob.hash) {
            return Ok(blob);
        }
        let mut frame = self.frame();
        let copied = io::copy(&mut from.frame(blob.span), &mut frame).context("write", &self.path)?;
        if copied != blob.span.packed_size {
            return Err(Error::damaged(&from.path, "it is cut short"));
        }
        frame.finish(blob.hash, blob.span.size).context("write", &self.path)
    }

    /// Hands what has been added to the system, so that other readers of the file see it. Nothing may be being added.
    pub fn flush(&self) -> Result<(), Error> {
        self.write(self.lock().take_pending()).context("write", &self.path)
    }

    fn write(&self, Batch { bytes, offset }: Batch) -> io::Result<()> {
        if offset / WRITEBACK_BYTES != (offset + bytes.len() as u64) / WRITEBACK_BYTES {
            // A descriptor of its own, so that a write error is still reported to the final sync.
            let path = self.path.clone();
            let _ = std::thread::Builder::new().spawn(move || write_back(&path));
        }
        self.file.write_all_at(&bytes, offset)
    }

    /// Flushes, without syncing. The pack's file is positioned at its end.
    pub fn finish(mut self) -> Result<(Pack, Spans), Error> {
        self.flush()?;
        self.file.seek(SeekFrom::End(0)).context("write", &self.path)?;
        let tail = self.tail.into_inner().unwrap_or_else(PoisonError::into_inner);
        Ok((Pack { file: self.file, path: self.path }, tail.spans))
    }

    /// Says that the pack holds a content which was not among the spans that it was opened with.
    pub fn note_held(&self, blob: Blob) {
        self.lock().spans.insert(blob.hash, blob.span);
    }

    pub fn find(&self, hash: Hash) -> Option<Blob> {
        self.lock().spans.get(&hash).map(|&span| Blob { hash, span })
    }

    fn frame(&self) -> Frame<'_> {
        Frame { writer: self, buffer: Vec::new(), held: None }
    }

    fn lock(&self) -> MutexGuard<'_, Tail> {
        self.tail.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn compress(compressor: &mut Compressor, bytes: &[u8]) -> io::Result<Vec<u8>> {
    let coding = if bytes.len() < MIN_CODED_BYTES { ParamSwitch::Disable } else { ParamSwitch::Enable };
    for parameter in TUNING
        .into_iter()
        .chain([CParameter::CompressionLevel(LEVEL), CParameter::LiteralCompressionMode(coding)])
    {
        compressor.set_parameter(parameter)?;
    }
    compressor.compress(bytes)
}

/// Sends a pack to the disk, and gives back its pages. Little of it is ever read, and reused pages are the quickest to fill.
fn write_back(path: &Path) -> Result<(), Error> {
    let file = File::open(path).context("open", path)?;
    stored::sync(&file, path)?;
    #[cfg(target_os = "linux")]
    nix::fcntl::posix_fadvise(&file, 0, 0, nix::fcntl::PosixFadviseAdvice::POSIX_FADV_DONTNEED)
        .context("write", path)?;
    Ok(())
}

/// One frame on its way into a pack.
struct Frame<'a> {
    writer: &'a PackWriter,
    buffer: Vec<u8>,
    /// The lock and the frame's offset, once part of it is written.
    held: Option<(MutexGuard<'a, Tail>, u64)>,
}

impl<'a> Frame<'a> {
    fn hold(writer: &'a PackWriter) -> (MutexGuard<'a, Tail>, u64) {
        let tail = writer.lock();
        let offset = tail.end;
        (tail, offset)
    }

    fn finish(self, hash: Hash, size: u64) -> io::Result<Blob> {
        let (mut tail, offset) = self.held.unwrap_or_else(|| Self::hold(self.writer));
        if let Some(&span) = tail.spans.get(&hash) {
            if offset < tail.end {
                // Part of this frame has been written, and all before it.
                tail.end = offset;
                self.writer.file.set_len(offset)?;
            }
            return Ok(Blob { hash, span });
        }
        tail.push(&self.buffer);
        let span = Span { offset, packed_size: tail.end - offset, size };
        tail.spans.insert(hash, span);
        if tail.pending.len() >= BATCH_BYTES {
            let batch = tail.take_pending();
            drop(tail);
            self.writer.write(batch)?;
        }
        Ok(Blob { hash, span })
    }
}

impl Write for Frame<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() + bytes.len() > FRAME_BUFFER_BYTES {
            let (tail, _) = self.held.get_or_insert_with(|| Self::hold(self.writer));
            tail.push(&self.buffer);
            self.writer.write(tail.take_pending())?;
            self.buffer.clear();
        }
        self.buffer.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Tail {
    fn push(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
        self.end += bytes.len() as u64;
    }

    fn take_pending(&mut self) -> Batch {
        Batch {
            offset: self.end - self.pending.len() as u64,
            bytes: std::mem::replace(&mut self.pending, Vec::with_capacity(2 * BATCH_BYTES)),
        }
    }
}
