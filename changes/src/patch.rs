//! One change in Git's unified format, or a note where that format cannot carry it.

use std::time::Duration;

use similar::udiff::UnifiedHunkHeader;
use similar::{ChangeTag, TextDiff};

use crate::pack::{Blob, Pack, Spans};
use crate::record::{LineCounts, PathChange, State};
use crate::{Change, Error, Handling};

const CONTEXT_LINES: usize = 3;
/// Past this the diff of a file is still right, but may not be the shortest.
const DIFF_TIME: Duration = Duration::from_millis(200);
const SYMLINK_MODE: u32 = 0o120_000;

#[derive(Default)]
pub(crate) struct Patch {
    pub text: String,
    pub lines: Option<LineCounts>,
}

/// One side of a text diff.
#[derive(PartialEq)]
struct Version {
    git_mode: u32,
    text: String,
}

/// A side that exists or not, or the reason why it cannot be shown.
type Side = Result<Option<Version>, &'static str>;

pub(crate) fn render(change: &PathChange, pack: &Pack, spans: &Spans) -> Result<Patch, Error> {
    let Some(kind) = change.as_file() else {
        return Ok(Patch::default());
    };
    let note = |reason: &str| {
        let verb = match kind {
            Change::Added => "added",
            Change::Modified => "modified",
            Change::Deleted => "deleted",
        };
        Ok(Patch {
            text: format!("# {verb}, not shown ({reason}): {}\n", quote("", &change.path)),
            lines: None,
        })
    };
    if change.handling == Handling::Secret {
        return note("secret");
    }
    let old = match side(&change.before, "earlier content not saved", pack, spans)? {
        Ok(old) => old,
        Err(reason) => return note(reason),
    };
    let new = match side(&change.after, "unreadable", pack, spans)? {
        Ok(new) => new,
        Err(reason) => return note(reason),
    };
    let mut sections = Sections { path: &change.path, text: String::new(), lines: LineCounts::default() };
    match (&old, &new, &change.before, &change.after) {
        (.., State::File { mode: was, .. }, State::File { mode, .. }) if old == new => {
            return note(&format!("mode {was:04o} to {mode:04o}"));
        }
        (Some(old), Some(new), ..) if (old.git_mode == SYMLINK_MODE) != (new.git_mode == SYMLINK_MODE) => {
            sections.push(Some(old), None);
            sections.push(None, Some(new));
        }
        _ if old == new => return note("changed back"),
        _ => sections.push(old.as_ref(), new.as_ref()),
    }
    Ok(Patch { text: sections.text, lines: Some(sections.lines) })
}

fn side(state: &State, if_unknown: &'static str, pack: &Pack, spans: &Spans) -> Result<Side, Error> {
    let (git_mode, bytes) = match state {
        State::Absent | State::Dir { .. } | State::Other => return Ok(Ok(None)),
        State::Symlink { target } => (SYMLINK_MODE, target.clone()),
        State::File { mode, hash } => {
            let Some(blob) = hash.and_then(|hash| Some(Blob { hash, span: *spans.get(&hash)? })) else {
                return Ok(Err(if_unknown));
            };
            let Some(bytes) = pack.load(blob)? else {
                return Ok(Err("too large"));
            };
            (if mode & 0o100 == 0 { 0o100_644 } else { 0o100_755 }, bytes)
        }
    };
    if bytes.contains(&0) {
        return Ok(Err("binary"));
    }
    Ok(String::from_utf8(bytes).map(|text| Some(Version { git_mode, text })).map_err(|_| "not UTF-8"))
}

struct Sections<'a> {
    path: &'a [u8],
    text: String,
    lines: LineCounts,
}

impl Sections<'_> {
    fn push(&mut self, old: Option<&Version>, new: Option<&Version>) {
        let (a, b) = (quote("a/", self.path), quote("b/", self.path));
        self.text += &format!("diff --git {a} {b}\n");
        self.text += &match (old.map(|old| old.git_mode), new.map(|new| new.git_mode)) {
            (None, Some(mode)) => format!("new file mode {mode:o}\n"),
            (Some(mode), None) => format!("deleted file mode {mode:o}\n"),
            (Some(old), Some(new)) if old != new => format!("old mode {old:o}\nnew mode {new:o}\n"),
            _ => String::new(),
        };
        let (old_text, new_text) = (old.map_or("", |old| &old.text), new.map_or("", |new| &new.text));
        if old_text != new_text {
            // As in Git, a tab marks the end of a name that has spaces.
            let end = if self.path.contains(&b' ') { "\t" } else { "" };
            let label = |side: Option<_>, name| side.map_or("/dev/null".into(), |_| format!("{name}{end}"));
            self.text += &format!("--- {}\n+++ {}\n", label(old, a), label(new, b));
            self.push_hunks(old_text, new_text);
        }
    }

    fn push_hunks(&mut self, old: &str, new: &str) {
        // Git ends lines at "\n" alone, where `similar` would also end them at "\r".
        let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
        let diff = TextDiff::configure().timeout(DIFF_TIME).diff_slices(&old, &new);
        for hunk in diff.grouped_ops(CONTEXT_LINES) {
            self.text += &format!("{}\n", UnifiedHunkHeader::new(&hunk));
            for line in hunk.iter().flat_map(|op| diff.iter_changes(op)) {
                self.lines.added += u64::from(line.tag() == ChangeTag::Insert);
                self.lines.removed += u64::from(line.tag() == ChangeTag::Delete);
                self.text.push(match line.tag() {
                    ChangeTag::Equal => ' ',
                    ChangeTag::Delete => '-',
                    ChangeTag::Insert => '+',
                });
                self.text += line.value();
                if !line.value().ends_with('\n') {
                    self.text += "\n\\ No newline at end of file\n";
                }
            }
        }
    }
}

/// Git's C-style quoting, as with `core.quotePath` off. The result is one line of valid UTF-8.
fn quote(prefix: &str, path: &[u8]) -> String {
    let octal = |bytes: &[u8]| bytes.iter().map(|byte| format!("\\{byte:03o}")).collect::<String>();
    let mut name = prefix.to_owned();
    for chunk in path.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\\' | '\n' | '\t' | '\r' => name.extend(character.escape_default()),
                _ if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') => {
                    name += &octal(character.encode_utf8(&mut [0; 4]).as_bytes());
                }
                _ => name.push(character),
            }
        }
        name += &octal(chunk.invalid());
    }
    if name.contains('\\') { format!("\"{name}\"") } else { name }
}
