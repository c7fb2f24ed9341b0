//! One file's change in Git's unified format, or a note where that format cannot carry it.

use std::sync::Arc;

use super::net::Net;
use crate::Error;
use crate::contents::Contents;
use crate::edit::State;
use crate::manifest::{Change, LineCounts};
use crate::quoting::quote;
use crate::text::{self, Hunk};
use crate::tree::bytes_of;

const CONTEXT_LINES: usize = 3;
const SYMLINK_MODE: u32 = 0o120_000;

#[derive(Default)]
pub(super) struct Patch {
    /// Valid UTF-8.
    pub text: Vec<u8>,
    pub lines: Option<LineCounts>,
}

/// One side of a text diff.
#[derive(PartialEq)]
struct Version {
    git_mode: u32,
    text: Arc<Vec<u8>>,
}

/// A side that exists or not, or the reason why it cannot be shown.
type Side = Result<Option<Version>, &'static str>;

pub(super) fn render(net: &Net, contents: &Contents) -> Result<Patch, Error> {
    let path = bytes_of(net.path);
    let mut writer = Writer { from: net.from.map_or(path, bytes_of), path, patch: Patch::default() };
    for (before, after) in &net.pieces {
        if let (State::File { mode: old_mode, hash: Some(old) }, State::File { mode, hash: Some(new) }) =
            (before, after)
            && old == new
        {
            writer.same_content(*old_mode, *mode);
            continue;
        }
        match (
            side(before, "earlier content not saved", contents)?,
            side(after, "content not saved", contents)?,
        ) {
            (Err(reason), _) | (_, Err(reason)) => writer.note(Change::between(before, after), reason),
            (Ok(old), Ok(new))
                if old.iter().chain(&new).any(|version| str::from_utf8(&version.text).is_err()) =>
            {
                writer.escaped_section(old, new)
            }
            (Ok(Some(old)), Ok(Some(new)))
                if (old.git_mode == SYMLINK_MODE) != (new.git_mode == SYMLINK_MODE) =>
            {
                writer.section(Some(&old), None);
                writer.section(None, Some(&new));
            }
            (Ok(old), Ok(new)) => writer.section(old.as_ref(), new.as_ref()),
        }
    }
    Ok(writer.patch)
}

fn git_mode(mode: u32) -> u32 {
    if mode & 0o100 == 0 { 0o100_644 } else { 0o100_755 }
}

fn side(state: &State, if_unread: &'static str, contents: &Contents) -> Result<Side, Error> {
    let (git_mode, text) = match state {
        State::Absent | State::Dir { .. } | State::Other | State::Tree => return Ok(Ok(None)),
        State::Symlink { target } => (SYMLINK_MODE, Arc::new(target.clone())),
        State::File { hash: None, .. } => return Ok(Err(if_unread)),
        State::File { mode, hash: Some(hash) } => match contents.load(*hash)? {
            Some(text) => (git_mode(*mode), text),
            None => return Ok(Err("too large")),
        },
    };
    Ok(if text::is_binary(&text) && !text::has_utf_16_mark(&text) {
        Err("binary")
    } else {
        Ok(Some(Version { git_mode, text }))
    })
}

struct Writer<'a> {
    /// The same as `path`, unless the file was renamed.
    from: &'a [u8],
    path: &'a [u8],
    patch: Patch,
}

impl Writer<'_> {
    fn push(&mut self, text: &str) {
        self.patch.text.extend_from_slice(text.as_bytes());
    }

    fn note(&mut self, change: Option<Change>, reason: &str) {
        let verb = match change {
            Some(Change::Added) => "added",
            Some(Change::Deleted) => "deleted",
            _ => "modified",
        };
        self.push(&format!("# {verb}, not shown ({reason}): {}\n", quote("", self.path)));
    }

    /// Text in another encoding, which is not guessed. Every line starts with `#`, so `git apply` passes over it.
    fn escaped_section(&mut self, old: Option<Version>, new: Option<Version>) {
        self.push(&format!("# not UTF-8, so shown with its bytes escaped: {}\n", quote("", self.path)));
        let start = self.patch.text.len();
        self.section(old.as_ref(), new.as_ref());
        let [is_old_utf_8, is_new_utf_8] =
            [old, new].map(|side| side.is_none_or(|side| str::from_utf8(&side.text).is_ok()));
        let mut is_in_hunks = false;
        for line in text::lines(&self.patch.text.split_off(start)) {
            self.push("# ");
            is_in_hunks |= line.starts_with(b"@@");
            // A line can be valid UTF-8 by chance, so its file decides.
            let is_utf_8 = !is_in_hunks || if line.starts_with(b"-") { is_old_utf_8 } else { is_new_utf_8 };
            for byte in line {
                if is_utf_8 || (byte.is_ascii() && *byte != 0) {
                    self.patch.text.push(*byte)
                } else {
                    self.push(&format!("\\x{byte:02x}"))
                }
            }
        }
    }

    /// A rename or a change of mode, which needs no look at the content.
    fn same_content(&mut self, old_mode: u32, mode: u32) {
        if self.from == self.path && git_mode(old_mode) == git_mode(mode) {
            self.note(None, &format!("mode {old_mode:04o} to {mode:04o}"));
        } else {
            self.header(Some(git_mode(old_mode)), Some(git_mode(mode)));
        }
    }

    fn header(&mut self, old_mode: Option<u32>, new_mode: Option<u32>) {
        self.patch.lines.get_or_insert_default();
        self.push(&format!("diff --git {} {}\n", quote("a/", self.from), quote("b/", self.path)));
        match (old_mode, new_mode) {
            (None, Some(mode)) => self.push(&format!("new file mode {mode:o}\n")),
            (Some(mode), None) => self.push(&format!("deleted file mode {mode:o}\n")),
            (Some(old), Some(new)) if old != new => {
                self.push(&format!("old mode {old:o}\nnew mode {new:o}\n"))
            }
            _ => {}
        }
        if self.from != self.path {
            self.push(&format!("rename from {}\nrename to {}\n", quote("", self.from), quote("", self.path)));
        }
    }

    fn section(&mut self, old: Option<&Version>, new: Option<&Version>) {
        self.header(old.map(|old| old.git_mode), new.map(|new| new.git_mode));
        let old_text = old.map_or(&[][..], |old| &old.text);
        let new_text = new.map_or(&[][..], |new| &new.text);
        if old_text == new_text {
            return;
        }
        let label = |side: Option<&Version>, prefix: &str, path: &[u8]| match side {
            None => "/dev/null".to_owned(),
            // As in Git, a tab marks the end of a name that has spaces.
            Some(_) if path.contains(&b' ') => quote(prefix, path) + "\t",
            Some(_) => quote(prefix, path),
        };
        self.push(&format!("--- {}\n+++ {}\n", label(old, "a/", self.from), label(new, "b/", self.path)));

        let hunks = text::hunks(old_text, new_text);
        let are_close = |a: &Hunk, b: &Hunk| {
            text::lines(&old_text[a.old.end..b.old.start]).nth(2 * CONTEXT_LINES).is_none()
        };
        let mut old_numbers = LineNumbers { text: old_text, offset: 0, lines: 0 };
        let mut new_numbers = LineNumbers { text: new_text, offset: 0, lines: 0 };
        for group in hunks.chunk_by(are_close) {
            self.group(group, &mut old_numbers, &mut new_numbers);
        }
    }

    /// Hunks that share their context, under one `@@` line.
    fn group(&mut self, hunks: &[Hunk], old: &mut LineNumbers, new: &mut LineNumbers) {
        let (Some(first), Some(last)) = (hunks.first(), hunks.last()) else { return };
        let above: usize =
            text::lines(&old.text[..first.old.start]).rev().take(CONTEXT_LINES).map(<[u8]>::len).sum();
        let below: usize = text::lines(&old.text[last.old.end..]).take(CONTEXT_LINES).map(<[u8]>::len).sum();
        let old_range = old.range(first.old.start - above, last.old.end + below);
        let new_range = new.range(first.new.start - above, last.new.end + below);
        self.push(&format!("@@ -{old_range} +{new_range} @@\n"));

        let mut done = first.old.start - above;
        for hunk in hunks {
            self.lines(b' ', &old.text[done..hunk.old.start]);
            let removed = self.lines(b'-', &old.text[hunk.old.clone()]);
            let added = self.lines(b'+', &new.text[hunk.new.clone()]);
            let counts = self.patch.lines.get_or_insert_default();
            counts.removed += removed;
            counts.added += added;
            done = hunk.old.end;
        }
        self.lines(b' ', &old.text[done..done + below]);
    }

    /// Returns how many there were.
    fn lines(&mut self, sign: u8, lines: &[u8]) -> u64 {
        let mut count = 0;
        for line in text::lines(lines) {
            self.patch.text.push(sign);
            self.patch.text.extend_from_slice(line);
            if !line.ends_with(b"\n") {
                self.push("\n\\ No newline at end of file\n");
            }
            count += 1;
        }
        count
    }
}

/// Counts lines up to ascending offsets.
struct LineNumbers<'a> {
    text: &'a [u8],
    offset: usize,
    lines: usize,
}

impl LineNumbers<'_> {
    /// "FIRST,COUNT" for the lines between two offsets, as a hunk's header has it.
    fn range(&mut self, start: usize, end: usize) -> String {
        self.lines += memchr::memchr_iter(b'\n', &self.text[self.offset..start]).count();
        self.offset = start;
        match text::lines(&self.text[start..end]).count() {
            0 => format!("{},0", self.lines),
            1 => format!("{}", self.lines + 1),
            count => format!("{},{count}", self.lines + 1),
        }
    }
}
