//! Pairs deleted files with the added files that they became.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::net::Net;
use crate::content::Hash;
use crate::contents::Contents;
use crate::manifest::Change;
use crate::{Error, text};

/// As in Git, at least half of the larger file must be in the other.
const MIN_SHARED_PERCENT: usize = 50;

/// Past this many pairs of files, only those with the same name are compared.
const MAX_COMPARISONS: usize = 10_000;

/// A deleted or an added file: its place among the changes, and its content.
#[derive(Clone, Copy)]
struct Candidate {
    at: usize,
    hash: Hash,
}

pub(super) fn pair<'a>(mut nets: Vec<Net<'a>>, contents: &Contents) -> Result<Vec<Net<'a>>, Error> {
    let mut deleted = candidates(&nets, Change::Deleted);
    let mut added = candidates(&nets, Change::Added);
    let mut pairs = Vec::new();
    let name = |file: &Candidate| nets[file.at].path.file_name();

    pairs.extend(pair_by(&mut deleted, &mut added, |file| (file.hash, name(file)), |_, _| Ok(true))?);
    pairs.extend(pair_by(&mut deleted, &mut added, |file| file.hash, |_, _| Ok(true))?);
    let is_similar = |old, new| {
        Ok(Lines::of(old, contents)?.shared_percent(&Lines::of(new, contents)?) >= MIN_SHARED_PERCENT)
    };
    pairs.extend(pair_by(&mut deleted, &mut added, name, is_similar)?);
    if (1..=MAX_COMPARISONS).contains(&deleted.len().saturating_mul(added.len())) {
        pairs.extend(pair_most_similar(&deleted, &added, contents)?);
    }

    for (old, new) in pairs {
        let Some((before, _)) = nets[old].pieces.pop() else { continue };
        nets[new].from = Some(nets[old].path);
        nets[new].change = Change::Renamed;
        nets[new].pieces[0].0 = before;
    }
    nets.retain(|net| !net.pieces.is_empty());
    Ok(nets)
}

/// Empty files are all alike, so they are left out.
fn candidates(nets: &[Net], change: Change) -> Vec<Candidate> {
    let empty = Hash::of(&[]);
    let mut found = Vec::new();
    for (at, net) in nets.iter().enumerate().filter(|(_, net)| net.change == change && !net.is_overwritten) {
        if let [(before, after)] = &net.pieces[..]
            && let Some(hash) = before.hash().or(after.hash()).filter(|hash| *hash != empty)
        {
            found.push(Candidate { at, hash });
        }
    }
    found
}

/// Takes out of both lists, in order, the files that have the same key and that `confirm` accepts.
fn pair_by<K: Eq + std::hash::Hash>(
    deleted: &mut Vec<Candidate>,
    added: &mut Vec<Candidate>,
    key: impl Fn(&Candidate) -> K,
    confirm: impl Fn(Hash, Hash) -> Result<bool, Error>,
) -> Result<Vec<(usize, usize)>, Error> {
    let mut waiting: HashMap<K, VecDeque<Candidate>> = HashMap::new();
    for old in deleted.drain(..) {
        waiting.entry(key(&old)).or_default().push_back(old);
    }
    let mut pairs = Vec::new();
    for new in std::mem::take(added) {
        let same_key = waiting.entry(key(&new)).or_default();
        match same_key.front().copied() {
            Some(old) if confirm(old.hash, new.hash)? => {
                same_key.pop_front();
                pairs.push((old.at, new.at));
            }
            _ => added.push(new),
        }
    }
    deleted.extend(waiting.into_values().flatten());
    deleted.sort_by_key(|old| old.at);
    Ok(pairs)
}

fn pair_most_similar(
    deleted: &[Candidate],
    added: &[Candidate],
    contents: &Contents,
) -> Result<Vec<(usize, usize)>, Error> {
    let mut unpaired = Vec::new();
    for old in deleted {
        unpaired.push((old.at, Lines::of(old.hash, contents)?));
    }
    let mut pairs = Vec::new();
    for new in added {
        let lines = Lines::of(new.hash, contents)?;
        let scores = unpaired.iter().map(|(_, old)| old.shared_percent(&lines)).enumerate();
        if let Some((best, _)) =
            scores.filter(|(_, percent)| *percent >= MIN_SHARED_PERCENT).max_by_key(|(_, percent)| *percent)
        {
            pairs.push((unpaired.remove(best).0, new.at));
        }
    }
    Ok(pairs)
}

/// How many bytes of a text are in lines of each wording.
#[derive(Default)]
struct Lines {
    bytes_by_line: HashMap<u64, usize>,
    bytes: usize,
}

impl Lines {
    /// A content that a diff cannot show has no lines.
    fn of(hash: Hash, contents: &Contents) -> Result<Self, Error> {
        let mut lines = Self::default();
        let Some(bytes) = contents.load(hash)? else { return Ok(lines) };
        if !text::is_binary(&bytes) && str::from_utf8(&bytes).is_ok() {
            lines.bytes = bytes.len();
            for line in text::lines(&bytes) {
                *lines
                    .bytes_by_line
                    .entry(BuildHasherDefault::<DefaultHasher>::default().hash_one(line))
                    .or_default() += line.len();
            }
        }
        Ok(lines)
    }

    fn shared_percent(&self, other: &Self) -> usize {
        let shared = self
            .bytes_by_line
            .iter()
            .filter_map(|(line, bytes)| other.bytes_by_line.get(line).map(|theirs| *theirs.min(bytes)));
        100 * shared.sum::<usize>() / self.bytes.max(other.bytes).max(1)
    }
}
