//! Compares long texts that differ in few lines, in memory that does not grow with their length. It is Myers's greedy
//! search, run on the bytes themselves, where the usual way first makes a table of all lines.

use memchr::{memchr, memrchr};

use crate::text::Hunk;

/// The search takes up to twice this many passes over the texts.
const MAX_EDITS: usize = 400;

/// A way through both texts: one added or removed line, and then as many equal lines as there are.
#[derive(Clone, Copy)]
struct Step {
    /// Offsets in the old and the new text, after the edit and after the equal lines.
    edited: [usize; 2],
    reached: [usize; 2],
    /// Its place among the steps with one edit fewer.
    previous: usize,
}

/// Each round goes on from the furthest point that the last one reached.
const MAX_ROUNDS: usize = 50;

/// `None` if more than [`MAX_EDITS`] lines are added or removed.
pub(crate) fn hunks(old: &[u8], new: &[u8]) -> Option<Vec<Hunk>> {
    search(old, new).filter(|(_, reached)| *reached == [old.len(), new.len()]).map(|(hunks, _)| hunks)
}

/// For any number of edits, though not always the fewest. What is left after [`MAX_ROUNDS`] is one hunk.
pub(crate) fn hunks_in_rounds(old: &[u8], new: &[u8]) -> Vec<Hunk> {
    let mut all: Vec<Hunk> = Vec::new();
    let mut add = |hunk: Hunk| match all.last_mut() {
        Some(last) if [last.old.end, last.new.end] == [hunk.old.start, hunk.new.start] => {
            (last.old.end, last.new.end) = (hunk.old.end, hunk.new.end);
        }
        _ => all.push(hunk),
    };
    let [mut old_at, mut new_at] = [0, 0];
    for _ in 0..MAX_ROUNDS {
        let Some((hunks, reached)) = search(&old[old_at..], &new[new_at..]) else { break };
        for Hunk { old, new } in hunks {
            add(Hunk {
                old: old_at + old.start..old_at + old.end,
                new: new_at + new.start..new_at + new.end,
            });
        }
        [old_at, new_at] = [old_at + reached[0], new_at + reached[1]];
    }
    if [old_at, new_at] != [old.len(), new.len()] {
        add(Hunk { old: old_at..old.len(), new: new_at..new.len() });
    }
    all
}

/// The hunks up to the furthest offsets that [`MAX_EDITS`] edits reach, and those offsets.
fn search(old: &[u8], new: &[u8]) -> Option<(Vec<Hunk>, [usize; 2])> {
    let step = |edited: [usize; 2], previous| {
        let equal = equal_lines(&old[edited[0]..], &new[edited[1]..]);
        Step { edited, reached: edited.map(|offset| offset + equal), previous }
    };
    // In row `edits`, the step at `added` has added that many lines and removed the rest.
    let mut rows = vec![vec![Some(step([0, 0], 0))]];
    loop {
        let (edits, row) = (rows.len(), rows.last()?);
        let reached = row.iter().enumerate().filter_map(|(at, step)| Some((at, step.as_ref()?.reached)));
        let (at, reached) = reached.max_by_key(|(_, reached)| reached[0] + reached[1])?;
        if edits > MAX_EDITS || reached == [old.len(), new.len()] {
            return Some((trace_back(&rows, at)?, reached));
        }
        let after_edit = |previous: usize, side: usize| {
            let mut offsets = row.get(previous)?.as_ref()?.reached;
            offsets[side] += first_line([old, new][side].get(offsets[side]..)?)?;
            Some((offsets, previous))
        };
        let furthest = |added: usize| {
            let ways =
                [after_edit(added, 0), added.checked_sub(1).and_then(|previous| after_edit(previous, 1))];
            ways.into_iter().flatten().max().map(|(offsets, previous)| step(offsets, previous))
        };
        rows.push((0..=edits).map(furthest).collect());
    }
}

fn trace_back(rows: &[Vec<Option<Step>>], mut at: usize) -> Option<Vec<Hunk>> {
    let mut hunks: Vec<Hunk> = Vec::new();
    for pair in rows.windows(2).rev() {
        let Step { edited: to, previous, .. } = pair[1][at]?;
        let from = pair[0][previous]?.reached;
        match hunks.last_mut().filter(|next| [next.old.start, next.new.start] == to) {
            Some(next) => (next.old.start, next.new.start) = (from[0], from[1]),
            None => hunks.push(Hunk { old: from[0]..to[0], new: from[1]..to[1] }),
        }
        at = previous;
    }
    hunks.reverse();
    Some(hunks)
}

/// Its length; `None` if the text is empty.
fn first_line(text: &[u8]) -> Option<usize> {
    (!text.is_empty()).then(|| memchr(b'\n', text).map_or(text.len(), |newline| newline + 1))
}

/// The length of the whole lines with which both start.
fn equal_lines(a: &[u8], b: &[u8]) -> usize {
    const BLOCK: usize = 256;
    let blocks = a.chunks_exact(BLOCK).zip(b.chunks_exact(BLOCK)).take_while(|(a, b)| a == b).count() * BLOCK;
    let equal = blocks + a[blocks..].iter().zip(&b[blocks..]).take_while(|(a, b)| a == b).count();
    if equal == a.len() && equal == b.len() {
        equal
    } else {
        memrchr(b'\n', &a[..equal]).map_or(0, |newline| newline + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_rounds_it_finds_many_scattered_edits() {
        let text = |mark: &str| -> String {
            (0..30_000).map(|line| format!("{line}{}\n", if line % 20 == 7 { mark } else { "" })).collect()
        };
        let (old, new) = (text(""), text("x"));
        assert_eq!(hunks(old.as_bytes(), new.as_bytes()), None);
        let found = hunks_in_rounds(old.as_bytes(), new.as_bytes());
        assert_eq!(found.len(), 1500);
        assert!(found.into_iter().all(|hunk| new[hunk.new] == old[hunk.old].replace('\n', "x\n")));
    }

    #[test]
    fn its_hunks_turn_the_old_text_into_the_new_with_no_more_edits_than_were_made() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let mut lines: Vec<&str> =
                (0..random.usize(..30)).map(|_| ["\n", "a\n", "ab\n"][random.usize(..3)]).collect();
            let (old, edits) = (lines.concat(), random.usize(..6));
            for _ in 0..edits {
                match random.usize(..=lines.len()) {
                    at if at < lines.len() && random.bool() => drop(lines.remove(at)),
                    at => lines.insert(at, "a\n"),
                }
            }
            let unended = if random.bool() { "a" } else { "" };
            let new = lines.concat() + unended;
            let (mut patched, mut edited_lines) = (old.clone(), 0);
            for hunk in hunks(old.as_bytes(), new.as_bytes()).unwrap().into_iter().rev() {
                edited_lines += old[hunk.old.clone()].lines().count() + new[hunk.new.clone()].lines().count();
                patched.replace_range(hunk.old, &new[hunk.new]);
            }
            assert!(patched == new && edited_lines <= edits + unended.len(), "{old:?} {new:?}");
        }
    }
}
