//! Reads a diff into files and numbered lines. The text may begin and end anywhere in a file.

use std::ops::Range;

#[derive(Debug, Default)]
pub struct File<'a> {
    /// As a reply spells it. Empty for the rest of a file that began earlier.
    pub path: String,
    pub lines: Vec<Line<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The start of a hunk, or a remark about the file.
    Remark,
    Same,
    Added,
    Removed,
}

#[derive(Debug)]
pub struct Line<'a> {
    pub kind: Kind,
    /// In the new file or, for a removed line, in the old.
    pub number: Option<u64>,
    pub text: &'a str,
    /// The bytes that differ from the line which it replaces, or is replaced by.
    pub differs: Range<usize>,
}

/// The numbers of the next line in the old and in the new file, if they are known.
pub type Numbers = [Option<u64>; 2];

/// `numbers` are those at the start of the text, and become those at its end.
pub fn parse<'a>(diff: &'a str, numbers: &mut Numbers) -> Vec<File<'a>> {
    let mut files = vec![File::default()];
    let mut is_in_header = false;
    for line in diff.split_terminator('\n') {
        let remark = |text| Line { kind: Kind::Remark, number: None, text, differs: 0..0 };
        if let Some((what, path)) = note(line) {
            files.push(File { path: path.into(), lines: vec![remark(what)] });
            continue;
        }
        // Text that is not UTF-8 has its diff behind this mark, after a note that has named the file.
        let escaped = line.strip_prefix("# ");
        let line = escaped.unwrap_or(line);
        if let Some(paths) = line.strip_prefix("diff --git ") {
            if escaped.is_none() {
                files.push(File { path: new_path(paths), lines: Vec::new() });
            }
            is_in_header = true;
            continue;
        }
        let Some(file) = files.last_mut() else { continue };
        if let Some(path) = line.strip_prefix("rename to ").filter(|_| is_in_header) {
            file.path = path.into();
        }
        let (kind, side) = match line.as_bytes().first() {
            Some(b'@') => {
                let start = |sign: char| line.split_once(sign)?.1.split([',', ' ']).next()?.parse().ok();
                (*numbers, is_in_header) = ([start('-'), start('+')], false);
                (Kind::Remark, 0)
            }
            _ if is_in_header && ["--- ", "+++ ", "index "].iter().any(|start| line.starts_with(start)) => {
                continue;
            }
            Some(b'+') => (Kind::Added, 1),
            Some(b'-') => (Kind::Removed, 0),
            Some(b' ') => (Kind::Same, 1),
            _ => (Kind::Remark, 0),
        };
        if kind == Kind::Remark {
            file.lines.push(remark(line));
            continue;
        }
        file.lines.push(Line { kind, number: numbers[side], text: &line[1..], differs: 0..0 });
        for (at, number) in numbers.iter_mut().enumerate() {
            *number = number.map(|number| number.saturating_add(u64::from(at == side || kind == Kind::Same)));
        }
    }
    files.retain(|file| !file.path.is_empty() || !file.lines.is_empty());
    files.iter_mut().for_each(|file| mark_differences(&mut file.lines));
    files
}

/// What is said of a file that has no plain text diff, and its path.
fn note(line: &str) -> Option<(&str, &str)> {
    let (what, path) = line.strip_prefix("# ")?.split_once(": ")?;
    ["added, ", "deleted, ", "modified, ", "not UTF-8, "]
        .iter()
        .any(|start| what.starts_with(start))
        .then_some((what, path))
}

/// The path in `a/PATH b/PATH`, which may be quoted. A renamed file gets its path from a later line.
fn new_path(paths: &str) -> String {
    let second = paths.get(paths.len() / 2 + 1..).unwrap_or_default();
    second.replacen("b/", "", 1)
}

/// Pairs each run of removed lines with the added ones after it, if they are as many.
fn mark_differences(lines: &mut [Line]) {
    let is_one_change =
        |a: &Line, b: &Line| a.kind == b.kind || (a.kind, b.kind) == (Kind::Removed, Kind::Added);
    for change in lines.chunk_by_mut(is_one_change) {
        let (removed, added) = change.split_at_mut(change.partition_point(|line| line.kind == Kind::Removed));
        if removed.len() != added.len() {
            continue;
        }
        for (old, new) in removed.iter_mut().zip(added) {
            let bytes_of_equal = |pairs: &mut dyn Iterator<Item = (char, char)>| -> usize {
                pairs.take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
            };
            let start = bytes_of_equal(&mut old.text.chars().zip(new.text.chars()));
            let end =
                bytes_of_equal(&mut old.text[start..].chars().rev().zip(new.text[start..].chars().rev()));
            (old.differs, new.differs) = (start..old.text.len() - end, start..new.text.len() - end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renamed_or_quoted_path_is_the_new_one() {
        let diff = "diff --git a/m b/plan b/k\nrename from m\nrename to plan b/k\ndiff --git \"a/q\\n\" \"b/q\\n\"\n";
        assert_eq!(
            parse(diff, &mut [None; 2]).into_iter().map(|file| file.path).collect::<Vec<_>>(),
            ["plan b/k", "\"q\\n\""]
        );
    }

    #[test]
    fn text_that_is_not_utf_8_is_a_file_of_its_own() {
        let diff = "diff --git a/a b/a\n@@ -0,0 +1 @@\n+x\n# not UTF-8, so shown with its bytes escaped: b\n\
            # diff --git a/b b/b\n# --- a/b\n# +++ b/b\n# @@ -0,0 +4 @@\n# +\\xd6, not shown (x): y\n";
        let files = parse(diff, &mut [None; 2]);
        assert_eq!(
            Vec::from_iter(files.iter().map(|file| (&*file.path, file.lines.len()))),
            [("a", 2), ("b", 3)]
        );
        let last = &files[1].lines[2];
        assert_eq!((last.kind, last.number, last.text), (Kind::Added, Some(4), "\\xd6, not shown (x): y"));
    }

    #[test]
    fn lines_get_their_numbers_and_what_differs_is_marked() {
        let diff = "+rest\ndiff --git a/x b/y b/x b/y\n--- a/x b/y\n+++ b/x b/y\n@@ -7,2 +9,2 @@\n same\n--- 旧 x\n+++ 新 x\n\
            # added, not shown (binary): a.png\n";
        let mut numbers = [Some(3), Some(5)];
        let files = parse(diff, &mut numbers);
        assert_eq!((files[0].lines[0].number, numbers), (Some(5), [Some(9), Some(11)]));
        assert_eq!(files.iter().map(|file| file.path.as_str()).collect::<Vec<_>>(), ["", "x b/y", "a.png"]);
        let lines: Vec<_> = files[1].lines[1..]
            .iter()
            .map(|line| (line.kind, line.number, &line.text[line.differs.clone()]))
            .collect();
        assert_eq!(
            lines,
            [(Kind::Same, Some(9), ""), (Kind::Removed, Some(8), "-- 旧"), (Kind::Added, Some(10), "++ 新")]
        );
        assert_eq!(files[2].lines[0].text, "added, not shown (binary)");
    }
}
