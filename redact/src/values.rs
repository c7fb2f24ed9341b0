//! Finds known secrets in a text: short ones whole, and of long ones any run of twelve bytes.

use aho_corasick::{AhoCorasick, Anchored, Input, MatchKind, StartKind};
use foldhash::{HashMap, HashSet};

use crate::forms::forms_of;
use crate::policy::Secret;
use crate::redactor::{Found, SecretId};

const RUN_BYTES: usize = 12;

/// Every run holds a whole probe at one of any `STRIDE` offsets in a row, so only those offsets are looked at.
const PROBE_BYTES: usize = 8;
const STRIDE: usize = RUN_BYTES - PROBE_BYTES + 1;

/// A shorter secret is not looked for inside longer words.
const MIN_EMBEDDED_BYTES: usize = 8;

/// A secret that is looked for whole is first looked for by this much of its start.
const START_BYTES: usize = 3;

#[derive(Default)]
pub struct Values {
    known: HashSet<Secret>,
    runs: HashMap<[u8; RUN_BYTES], SecretId>,
    probes: Filter,
    wholes: Vec<(String, SecretId)>,
    starts: Filter,
    whole_finder: Option<AhoCorasick>,
}

impl Values {
    pub fn learn(&mut self, secrets: impl IntoIterator<Item = Secret>) {
        let (runs_before, wholes_before) = (self.runs.len(), self.wholes.len());
        for secret in secrets {
            if !self.known.contains(&secret) {
                self.add(&secret);
                self.known.insert(secret);
            }
        }
        if self.runs.len() > runs_before {
            self.probes =
                Filter::of(self.runs.keys().flat_map(|run| run.windows(PROBE_BYTES)), self.runs.len());
        }
        if self.wholes.len() > wholes_before {
            let patterns = self.wholes.iter().map(|(pattern, _)| pattern.as_bytes());
            // Ordinary text has few different starts, so a chance hit would recur. That calls for a sparse filter.
            self.starts = Filter::of(
                patterns.clone().filter_map(|pattern| pattern.get(..START_BYTES)),
                32 * self.wholes.len(),
            );
            match AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .start_kind(StartKind::Anchored)
                .build(patterns)
            {
                Ok(finder) => self.whole_finder = Some(finder),
                Err(error) => tracing::error!("cannot look for short secrets: {error}"),
            }
        }
    }

    fn add(&mut self, secret: &Secret) {
        let id = SecretId::of(&secret.value);
        for form in forms_of(&secret.value) {
            if form.len() < RUN_BYTES || !secret.is_secret_in_part {
                self.wholes.push((form, id));
                continue;
            }
            // A row of zeros or spaces is everywhere.
            let is_varied = |run: &&[u8; RUN_BYTES]| run.iter().any(|byte| *byte != run[0]);
            let runs = form.as_bytes().windows(RUN_BYTES).filter_map(|run| run.first_chunk());
            for run in runs.filter(is_varied) {
                self.runs.entry(*run).or_insert(id);
            }
        }
    }

    pub fn find(&self, text: &str, found: &mut Vec<Found>) {
        self.find_runs(text, found);
        self.find_wholes(text, found);
    }

    fn find_wholes(&self, text: &str, found: &mut Vec<Found>) {
        let Some(finder) = &self.whole_finder else { return };
        let starts =
            text.as_bytes().windows(START_BYTES).enumerate().filter(|(_, start)| self.starts.may_hold(start));
        for hit in
            starts.filter_map(|(at, _)| finder.find(Input::new(text).range(at..).anchored(Anchored::Yes)))
        {
            let is_inside_a_word = crate::shapes::follows_a_word(&text[..hit.start()])
                || text[hit.end()..].starts_with(|c: char| c.is_ascii_alphanumeric());
            if hit.len() >= MIN_EMBEDDED_BYTES || !is_inside_a_word {
                found.push(Found {
                    range: hit.range(),
                    secret: self.wholes[hit.pattern().as_usize()].1,
                    is_learned: true,
                });
            }
        }
    }

    fn find_runs(&self, text: &str, found: &mut Vec<Found>) {
        if self.runs.is_empty() {
            return;
        }
        let bytes = text.as_bytes();
        for (index, probe) in bytes.windows(PROBE_BYTES).step_by(STRIDE).enumerate() {
            if !self.probes.may_hold(probe) {
                continue;
            }
            let at = index * STRIDE;
            for start in at.saturating_sub(STRIDE - 1)..=at {
                let Some(&secret) = bytes[start..].first_chunk().and_then(|run| self.runs.get(run)) else {
                    continue;
                };
                let range = text.floor_char_boundary(start)..text.ceil_char_boundary(start + RUN_BYTES);
                match found.last_mut().filter(|last| last.is_learned && last.range.contains(&range.start)) {
                    Some(last) => last.range.end = last.range.end.max(range.end),
                    None => found.push(Found { range, secret, is_learned: true }),
                }
            }
        }
    }
}

/// A quick test that passes every member of a set of short byte strings, and few others. Unlike an automaton's, its
/// steps do not wait for one another, which makes it several times faster.
#[derive(Default)]
struct Filter {
    /// Their number is a power of two.
    words: Vec<u64>,
}

impl Filter {
    /// There are 32 bits for each unit of `size`.
    fn of<'a>(members: impl Iterator<Item = &'a [u8]>, size: usize) -> Self {
        let mut filter = Self { words: vec![0; (size / 2 + 1).next_power_of_two()] };
        for member in members {
            let (word, bit) = filter.position(member);
            filter.words[word] |= bit;
        }
        filter
    }

    #[inline]
    fn may_hold(&self, bytes: &[u8]) -> bool {
        let (word, bit) = self.position(bytes);
        self.words.get(word).is_some_and(|word| word & bit != 0)
    }

    /// A word, and the bit in it, for up to eight bytes.
    #[inline]
    fn position(&self, bytes: &[u8]) -> (usize, u64) {
        let mut padded = [0; 8];
        padded[..bytes.len()].copy_from_slice(bytes);
        // Fibonacci hashing: the high bits depend on all of the input.
        let hash = u64::from_le_bytes(padded).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        ((hash >> 36) as usize & self.words.len().wrapping_sub(1), 1 << (hash >> 58))
    }
}
