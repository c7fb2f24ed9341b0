//! Finds the `path:line` citations in an answer that do not exist.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

const MAX_PATH_BYTES: usize = 300;
const MAX_CITATIONS: usize = 2000;

/// `example.com:443` is no file.
const HOST_ENDINGS: [&str; 8] = ["com", "org", "net", "io", "dev", "local", "internal", "localhost"];

/// This blocks.
pub fn bad_in(answer: &str, root: &Path) -> Vec<String> {
    find_bad(answer, |path, line| {
        let path = root.join(path);
        let file = path.is_file().then(|| File::open(path).ok())??;
        Some(line > 0 && BufReader::new(file).split(b'\n').take(line).count() == line)
    })
}

/// `has_line` gives `None` if there is no such file.
fn find_bad(answer: &str, has_line: impl Fn(&str, usize) -> Option<bool>) -> Vec<String> {
    let mut bad = Vec::new();
    let citations = answer.match_indices(':').filter_map(|(at, _)| Some((at, lines_at(&answer[at + 1..])?)));
    for (at, (lines, last)) in citations.take(MAX_CITATIONS) {
        let before = &answer[answer.ceil_char_boundary(at.saturating_sub(MAX_PATH_BYTES))..at];
        let before = before.rsplit(['\n', '`']).next().unwrap_or(before);
        let word = before
            .rsplit(|c: char| c.is_whitespace() || "\"'*,;<，。：（、".contains(c))
            .next()
            .unwrap_or(before);
        let word = word.rsplit("](").next().unwrap_or(word).trim_start_matches(['(', '[']);
        let path = match starts(before).find_map(|path| Some((path, has_line(path, last)?))) {
            Some((_, true)) => continue,
            Some((path, false)) => path,
            None if looks_like_a_path(word) => word,
            None => continue,
        };
        let citation = format!("{path}:{lines}");
        if !bad.contains(&citation) {
            bad.push(citation);
        }
    }
    bad
}

/// The `12` or `12-30` with which a text starts, and its highest line.
fn lines_at(text: &str) -> Option<(&str, usize)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '-' && c != '–').unwrap_or(text.len());
    let lines = text[..end].trim_end_matches(['-', '–']);
    let numbers = lines.split(['-', '–']).map(|number| number.parse::<usize>().ok());
    Some((lines, numbers.collect::<Option<Vec<_>>>()?.into_iter().max()?))
}

/// The ends of a text that could be a path, longest first. A path may hold spaces, and Chinese puts none before it.
fn starts(text: &str) -> impl Iterator<Item = &str> {
    let is_inside_a_path = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c);
    let starts = text.char_indices().filter(move |(at, _)| !text[..*at].ends_with(is_inside_a_path));
    starts.map(|(at, _)| &text[at..])
}

fn looks_like_a_path(word: &str) -> bool {
    let ending = word.rsplit_once('.').map(|(_, ending)| ending);
    let is_a_files = |ending: &str| {
        ending.starts_with(|c: char| c.is_ascii_alphabetic())
            && ending.chars().all(|c| c.is_ascii_alphanumeric())
            && !HOST_ENDINGS.contains(&ending)
    };
    !word.contains(':')
        && (ending.is_some_and(is_a_files) || (word.contains('/') && word.ends_with(char::is_alphabetic)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_missing_file_or_line_is_bad() {
        let files = ["src/a.py", "Makefile", "my notes/b.md", "app/[id]/页面.tsx"];
        let bad = |answer| find_bad(answer, |path, line| files.contains(&path).then_some(line <= 10));
        for fine in [
            "See src/a.py:3, `src/a.py:2-10` and (Makefile:1). Also src/a.py:3:14.",
            "见src/a.py:3和my notes/b.md:4，app/[id]/页面.tsx:2",
            "At 10:30 it calls http://localhost:8000/x, example.com:443 and 127.0.0.1:80; ratio 1:2; key: 5",
        ] {
            assert_eq!(bad(fine), [""; 0]);
        }
        assert_eq!(
            bad("**src/a.py:11**, Makefile:5-12, [x](lib/src/a.py:1), (b.rs:2) and b.rs:2."),
            ["src/a.py:11", "Makefile:5-12", "lib/src/a.py:1", "b.rs:2"]
        );
    }
}
