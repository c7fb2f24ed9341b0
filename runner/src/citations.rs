//! Finds the `path:line` citations in an answer that do not exist.

use std::cell::LazyCell;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

const MAX_PATH_BYTES: usize = 300;
const MAX_CITATIONS: usize = 2000;
const MAX_LISTED_FILES: usize = 1_000_000;

/// Besides the project's own, these make a bare name that of a file, and not a host's or a field's.
const COMMON_ENDINGS: &str =
    "c cc cpp cs css go h html java js json jsx kt md php py rb rs sh sql swift toml ts tsx txt vue yaml yml";

/// This blocks.
pub fn bad_in(answer: &str, root: &Path, hidden: &[PathBuf]) -> Vec<String> {
    let list = || {
        let enters = |dir: &Path, _: &[&[u8]]| !dir.ends_with(".git") && !guard::is_dependency_dir(dir);
        let tree = changes::scan(root, MAX_LISTED_FILES, &enters).ok();
        let files = tree.iter().flat_map(|tree| tree.entries()).filter(|entry| !entry.kind.is_dir());
        files.map(|file| file.path.to_owned()).collect()
    };
    find_bad(answer, list, |path, line| {
        let file = root.join(path).canonicalize().ok().filter(|file| file.is_file())?;
        // The length of a file that the subagent cannot read is not to be learnt this way.
        let is_hidden = hidden.iter().any(|hidden| file.starts_with(hidden));
        if is_hidden || !file.strip_prefix(root).is_ok_and(|path| !guard::is_credential(root, path)) {
            return Some(true);
        }
        Some(BufReader::new(File::open(file).ok()?).split(b'\n').take(line).count() == line)
    })
}

/// `has_line` gives `None` if there is no such file.
fn find_bad(
    answer: &str,
    list_files: impl FnOnce() -> Vec<PathBuf>,
    has_line: impl Fn(&Path, usize) -> Option<bool>,
) -> Vec<String> {
    let files = LazyCell::new(list_files);
    let mut bad = Vec::new();
    let citations =
        answer.match_indices([':', '#']).filter_map(|(at, _)| Some((at, lines_at(&answer[at..])?)));
    for (at, (written, lines)) in citations.take(MAX_CITATIONS) {
        let has_all = |path: &Path| Some(has_line(path, *lines.iter().max()?)? && !lines.contains(&0));
        let before = answer[answer.ceil_char_boundary(at.saturating_sub(MAX_PATH_BYTES))..at]
            .trim_end_matches(['`', '*']);
        let before = before.rsplit(['\n', '`']).next().unwrap_or(before);
        let word = before
            .rsplit(|c: char| c.is_whitespace() || "\"'*,;<，。：（、".contains(c))
            .next()
            .unwrap_or(before);
        let word = word.rsplit("](").next().unwrap_or(word).trim_start_matches(['(', '[']);
        // It may be a path's end, be in italics, or have a diff's prefix.
        let by_its_end = || {
            let ends = [Some(word), word.strip_prefix('_'), word.strip_prefix("a/"), word.strip_prefix("b/")];
            let is_meant =
                |file: &&PathBuf| ends.iter().flatten().any(|end| !end.is_empty() && file.ends_with(end));
            files.iter().filter(is_meant).filter_map(|file| has_all(file)).max().map(|exists| (word, exists))
        };
        let path =
            match starts(before).find_map(|path| Some((path, has_all(path.as_ref())?))).or_else(by_its_end) {
                Some((_, true)) => continue,
                Some((path, false)) => path,
                None if looks_like_a_path(word, &files) => word,
                None => continue,
            };
        let citation = format!("{path}{written}");
        if !bad.contains(&citation) {
            bad.push(citation);
        }
    }
    bad
}

/// The `:12`, `:12-30`, `:3,7` or `#L12` with which a text starts, and its numbers.
fn lines_at(text: &str) -> Option<(&str, Vec<usize>)> {
    const SEPARATORS: [char; 4] = ['-', '–', ',', 'L'];
    let numbers = text.strip_prefix("#L").or(text.strip_prefix(":L")).or(text.strip_prefix(':'))?;
    let end =
        numbers.find(|c: char| !c.is_ascii_digit() && !SEPARATORS.contains(&c)).unwrap_or(numbers.len());
    let written = numbers[..end].trim_end_matches(SEPARATORS);
    let lines = written.split(SEPARATORS).filter_map(|number| number.parse().ok()).collect();
    let whole = &text[..text.len() - numbers.len() + written.len()];
    written.starts_with(|c: char| c.is_ascii_digit()).then_some((whole, lines))
}

/// The ends of a text that could be a path, longest first. A path may hold spaces, and Chinese puts none before it.
fn starts(text: &str) -> impl Iterator<Item = &str> {
    let is_inside_a_path = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c);
    let starts = text.char_indices().filter(move |(at, _)| !text[..*at].ends_with(is_inside_a_path));
    starts.map(|(at, _)| &text[at..])
}

fn looks_like_a_path(word: &str, files: &[PathBuf]) -> bool {
    let path = Path::new(word);
    let ending = path
        .extension()
        .and_then(|ending| ending.to_str())
        .filter(|ending| ending.starts_with(char::is_alphabetic));
    let is_a_known_ending = |ending: &str| {
        COMMON_ENDINGS.split(' ').any(|common| common == ending)
            || files.iter().any(|file| file.extension().is_some_and(|it| it == ending))
    };
    match word.split_once('/') {
        _ if word.contains(':') => false,
        Some((top, _)) => {
            ending.is_some() || (!top.is_empty() && files.iter().any(|file| file.starts_with(top)))
        }
        None => ending.is_some_and(is_a_known_ending) || ["Makefile", "Dockerfile"].contains(&word),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_missing_file_or_line_is_bad() {
        let files = ["src/a.py", "Makefile", "my notes/b.md", "app/[id]/页面.tsx"].map(PathBuf::from);
        let bad = |answer| {
            find_bad(
                answer,
                || files.to_vec(),
                |path, line| files.iter().any(|file| file == path).then_some(line <= 10),
            )
        };
        for fine in [
            "See src/a.py:3, `src/a.py:2-10` and (Makefile:1). Also src/a.py:3:14, a.py:2, b/src/a.py:1 and _src/a.py:4_.",
            "见src/a.py:3和my notes/b.md:4，app/[id]/页面.tsx:2",
            "At 10:30 it calls http://localhost:8000/x, example.co.uk:443 and 127.0.0.1:80; ratio 1:2; key: 5",
            "items[self.pos:10] runs in redis/redis:7 or ghcr.io/foo/bar:1.2",
        ] {
            assert_eq!(bad(fine), [""; 0]);
        }
        assert_eq!(
            bad(
                "**src/a.py:11**, Makefile:5-12, [x](lib/src/a.py:1), (b.rs:2) and b.rs:2. `src/a.py`:1,99, a.py#L12, src/a.py:0-3, src/x:1"
            ),
            [
                "src/a.py:11",
                "Makefile:5-12",
                "lib/src/a.py:1",
                "b.rs:2",
                "src/a.py:1,99",
                "a.py#L12",
                "src/a.py:0-3",
                "src/x:1"
            ]
        );
    }
}
