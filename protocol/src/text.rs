//! Reading, writing and shortening text.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// The first `max_bytes` of a regular file, decoded as its byte-order mark says, or as UTF-8.
pub fn read_text(path: &Path, max_bytes: u64) -> io::Result<String> {
    // Opening a FIFO would block.
    let file = OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let mut bytes = Vec::new();
    file.take(max_bytes).read_to_end(&mut bytes)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Replaces a private file in one step that survives a power cut.
pub fn write_durably(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let dir = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut draft = tempfile::NamedTempFile::new_in(dir)?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(dir)?.sync_all()
}

/// Replaces a private file in one step, which a power cut may undo.
pub fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
    draft.write_all(bytes)?;
    draft.persist(path)?;
    Ok(())
}

/// The start of the text, with an ellipsis if there was more.
pub fn head(text: &str, max_bytes: usize) -> String {
    match text.floor_char_boundary(max_bytes) {
        end if end < text.len() => format!("{}…", &text[..end]),
        _ => text.to_owned(),
    }
}

/// The start of the text on one line, with a mark for each line break.
pub fn headline(text: &str, max_bytes: usize) -> String {
    head(&text.lines().collect::<Vec<_>>().join(" ↵ "), max_bytes)
}

/// The end of the text, with an ellipsis if there was more.
pub fn tail(text: &str, max_bytes: usize) -> String {
    match text.ceil_char_boundary(text.len().saturating_sub(max_bytes)) {
        0 => text.to_owned(),
        start => format!("…{}", &text[start..]),
    }
}

/// The line, counted from 1, that a byte offset falls on.
pub fn line_number(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
}

pub fn steers_terminal(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t')
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Shows control characters and bidirectional overrides instead of obeying them.
pub fn safe(text: &str) -> String {
    let picture = |c: char| char::from_u32(0x2400 + u32::from(c)).filter(|_| c < ' ').unwrap_or('\u{fffd}');
    text.chars().map(|c| if steers_terminal(c) { picture(c) } else { c }).collect()
}
