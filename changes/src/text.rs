//! Comparing and merging texts by line. Lines end at "\n" alone, as in Git.

use std::collections::HashSet;
use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput};
use memchr::{memchr, memchr_iter, memrchr};

use crate::few_edits;

/// How much equal text around the changes the diff gets to see, to place hunks as a reader would.
const MARGIN_BYTES: usize = 4096;

/// Past this many lines on both sides together, a table of them is slow to make, and is made only if many differ.
const LONG_LINES: usize = 50_000;

/// Past this many, it would take too much memory, and is never made.
const MAX_TABLE_LINES: usize = 2_000_000;

/// Whole lines of the old text, and the whole lines that replace them. The ranges count bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hunk {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

pub fn has_utf_16_mark(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff")
}

pub(crate) fn is_binary(bytes: &[u8]) -> bool {
    memchr(0, bytes).is_some()
}

pub(crate) fn lines(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
}

/// The start of the line that holds the byte at `at`.
fn line_start(text: &[u8], at: usize) -> usize {
    memrchr(b'\n', &text[..at]).map_or(0, |newline| newline + 1)
}

/// The end of the line that holds the byte at `at`.
fn line_end(text: &[u8], at: usize) -> usize {
    memchr(b'\n', &text[at..]).map_or(text.len(), |newline| at + newline + 1)
}

pub(crate) fn hunks(old: &[u8], new: &[u8]) -> Vec<Hunk> {
    // Only the middle is split into lines, so that a small change to a large file stays cheap.
    let same_start = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    let same_end = old[same_start..]
        .iter()
        .rev()
        .zip(new[same_start..].iter().rev())
        .take_while(|(a, b)| a == b)
        .count();
    let start = line_start(old, same_start.saturating_sub(MARGIN_BYTES));
    let end_bytes = old.len() - line_end(old, old.len() - same_end.saturating_sub(MARGIN_BYTES));
    let middles = [&old[start..old.len() - end_bytes], &new[start..new.len() - end_bytes]];
    let line_count: usize = middles.iter().map(|text| memchr_iter(b'\n', text).count()).sum();
    if line_count > LONG_LINES {
        let shifted = |range: Range<usize>| start + range.start..start + range.end;
        let found = if line_count > MAX_TABLE_LINES {
            Some(few_edits::hunks_in_rounds(middles[0], middles[1]))
        } else {
            few_edits::hunks(middles[0], middles[1])
        };
        if let Some(found) = found {
            return found
                .into_iter()
                .map(|hunk| Hunk { old: shifted(hunk.old), new: shifted(hunk.new) })
                .collect();
        }
    }

    let mut input = InternedInput::default();
    input.update_before(lines(middles[0]));
    input.update_after(lines(middles[1]));
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_lines(&input);

    let [mut old_lines, mut new_lines] = middles.map(|text| LineCursor { text, line: 0, offset: 0 });
    let in_bytes = |cursor: &mut LineCursor, lines: Range<u32>| {
        start + cursor.seek(lines.start)..start + cursor.seek(lines.end)
    };
    diff.hunks()
        .map(|hunk| Hunk {
            old: in_bytes(&mut old_lines, hunk.before),
            new: in_bytes(&mut new_lines, hunk.after),
        })
        .collect()
}

/// Turns ascending line numbers into offsets.
struct LineCursor<'a> {
    text: &'a [u8],
    line: u32,
    offset: usize,
}

impl LineCursor<'_> {
    fn seek(&mut self, line: u32) -> usize {
        while self.line < line {
            self.offset = line_end(self.text, self.offset);
            self.line += 1;
        }
        self.offset
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Ours,
    Theirs,
}

/// A hunk of one side of a merge.
struct Claim<'a> {
    side: Side,
    old: Range<usize>,
    new: &'a [u8],
    /// All of the base that it could stand for. Among repeated lines the place of a hunk is a guess.
    reach: Range<usize>,
}

fn claims<'a>(base: &[u8], text: &'a [u8], side: Side) -> Vec<Claim<'a>> {
    let hunks = hunks(base, text);
    let mut claims = Vec::new();
    for (at, Hunk { old, new }) in hunks.iter().enumerate() {
        let room_before = old.start - at.checked_sub(1).map_or(0, |previous| hunks[previous].old.end);
        let room_after = hunks.get(at + 1).map_or(base.len(), |next| next.old.start) - old.end;
        let (up, down) = match (old.is_empty(), new.is_empty()) {
            (true, _) => slack(text, new, room_before, room_after),
            (_, true) => slack(base, old, room_before, room_after),
            _ => (0, 0),
        };
        claims.push(Claim {
            side,
            old: old.clone(),
            new: &text[new.clone()],
            reach: old.start - up..old.end + down,
        });
    }
    claims
}

/// By how many bytes a block of added or removed lines could slide up, and down, to the same effect.
fn slack(text: &[u8], block: &Range<usize>, room_before: usize, room_after: usize) -> (usize, usize) {
    let above =
        lines(&text[block.start - room_before..block.start]).rev().zip(lines(&text[..block.end]).rev());
    let below = lines(&text[block.end..block.end + room_after]).zip(lines(&text[block.start..]));
    let up = above.take_while(|(a, b)| a == b).map(|(line, _)| line.len()).sum();
    let down = below.take_while(|(a, b)| a == b).map(|(line, _)| line.len()).sum();
    (up, down)
}

/// Claims that bear on the same lines of the base, or add lines at the same place.
struct Cluster<'a> {
    range: Range<usize>,
    claims: Vec<Claim<'a>>,
}

impl Cluster<'_> {
    fn takes(&self, claim: &Claim) -> bool {
        let adds_at_same_place = |other: &Claim| other.old.is_empty() && other.reach.end == claim.reach.start;
        claim.reach.start < self.range.end
            || (claim.old.is_empty() && self.claims.iter().any(adds_at_same_place))
    }

    /// What one side makes of these lines; `None` if it leaves them alone.
    fn version(&self, base: &[u8], side: Side) -> Option<Vec<u8>> {
        let mut claims: Vec<&Claim> = self.claims.iter().filter(|claim| claim.side == side).collect();
        if claims.is_empty() {
            return None;
        }
        claims.sort_by_key(|claim| claim.old.start);
        let mut text = Vec::new();
        let mut done = self.range.start;
        for claim in claims {
            text.extend_from_slice(&base[done..claim.old.start]);
            text.extend_from_slice(claim.new);
            done = claim.old.end;
        }
        text.extend_from_slice(&base[done..self.range.end]);
        Some(text)
    }
}

fn clusters<'a>(base: &[u8], ours: &'a [u8], theirs: &'a [u8]) -> Vec<Cluster<'a>> {
    let mut all = claims(base, ours, Side::Ours);
    all.extend(claims(base, theirs, Side::Theirs));
    all.sort_by_key(|claim| (claim.reach.start, !claim.old.is_empty(), claim.reach.end));
    let mut clusters: Vec<Cluster> = Vec::new();
    for claim in all {
        match clusters.last_mut().filter(|cluster| cluster.takes(&claim)) {
            Some(cluster) => {
                cluster.range.end = cluster.range.end.max(claim.reach.end);
                cluster.claims.push(claim);
            }
            None => clusters.push(Cluster { range: claim.reach.clone(), claims: vec![claim] }),
        }
    }
    clusters
}

/// Both sides' changes to `base` together; `None` if they overlap. Unlike in Git, changes to
/// neighbouring lines merge, since their order is not in doubt.
pub fn merge(base: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
    let mut merged = Vec::with_capacity(ours.len());
    let mut append = |piece: &[u8]| {
        // Nothing can follow a last line that has no line break.
        let joins_lines = !piece.is_empty() && merged.last().is_some_and(|last| *last != b'\n');
        merged.extend_from_slice(piece);
        (!joins_lines).then_some(())
    };
    let mut done = 0;
    for cluster in clusters(base, ours, theirs) {
        append(&base[done..cluster.range.start])?;
        match (cluster.version(base, Side::Ours), cluster.version(base, Side::Theirs)) {
            (Some(ours), Some(theirs)) if ours != theirs => return None,
            (ours, theirs) => append(&ours.or(theirs)?)?,
        }
        done = cluster.range.end;
    }
    append(&base[done..])?;
    Some(merged)
}

/// Whether `current` still has all of the change from `before` to `after`. Lines added in the midst of it do no harm.
pub fn keeps_change(before: &[u8], after: &[u8], current: &[u8]) -> bool {
    clusters(after, current, before).iter().all(|cluster| {
        let (Some(now), Some(undone)) =
            (cluster.version(after, Side::Ours), cluster.version(after, Side::Theirs))
        else {
            return true;
        };
        let stayed: HashSet<&[u8]> = lines(&after[cluster.range.clone()]).collect();
        let present: HashSet<&[u8]> = lines(&now).collect();
        let mut removed = lines(&undone).filter(|line| !stayed.contains(line)).peekable();
        let is_removal_back = removed.peek().is_some() && removed.all(|line| present.contains(line));
        let only_adds = cluster.claims.iter().all(|claim| claim.side == Side::Theirs || claim.old.is_empty());
        now != undone && only_adds && !is_removal_back
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One line for each character; a final `!` takes the last line break away.
    fn text(letters: &str) -> Vec<u8> {
        let lines: String = letters.chars().flat_map(|letter| [letter, '\n']).collect();
        lines.replace("\n!\n", "").into_bytes()
    }

    #[test]
    fn changes_merge_unless_they_overlap_or_their_order_is_in_doubt() {
        for (base, ours, theirs, merged) in [
            ("abc", "Abc", "abC", Some("AbC")),
            ("ab", "Ab", "aB", Some("AB")),
            ("a", "am", "A", Some("Am")),
            ("axb", "axyb", "ab", Some("ayb")),
            ("abc", "aBc", "aBcd", Some("aBcd")),
            ("abc", "aXc", "aYc", None),
            ("ab", "axb", "ayb", None),
            ("axyb", "axmyb", "ab", None),
            ("a", "am", "A!", None),
            // Either side may have meant the same `x`, so it is not taken out twice.
            ("axxxb", "axxbc", "axxb", Some("axxbc")),
            ("axxxb", "axXxb", "axxb", None),
        ] {
            assert_eq!(
                merge(&text(base), &text(ours), &text(theirs)),
                merged.map(text),
                "{base} {ours} {theirs}"
            );
        }
    }

    #[test]
    fn a_change_is_kept_until_one_of_its_lines_goes() {
        for (before, after, current, is_kept) in [
            ("abc", "aBc", "aBcd", true),
            ("", "xy", "xmy", true),
            ("abc", "ac", "amc", true),
            ("abc", "aBc", "abc", false),
            ("abc", "aBc", "aXc", false),
            ("abc", "ac", "abc", false),
            ("abc", "ac", "abmc", false),
            ("abcde", "AbcdE", "Abcde", false),
        ] {
            assert_eq!(
                keeps_change(&text(before), &text(after), &text(current)),
                is_kept,
                "{after} {current}"
            );
        }
    }

    #[test]
    fn a_small_change_to_a_long_text_is_one_small_hunk() {
        let long = |middle: &str| ["line\n".repeat(9000), middle.into(), "line\n".repeat(9000)].concat();
        assert_eq!(
            hunks(long("old\n").as_bytes(), long("newer\n").as_bytes()),
            [Hunk { old: 45_000..45_004, new: 45_000..45_006 }]
        );
    }
}
