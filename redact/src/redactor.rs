//! One task's knowledge of secrets, shared by its gateway and its runner.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};

use foldhash::HashSet;

use crate::placeholder::{PlaceholderKey, placeholders_in};
use crate::policy::Secret;
use crate::shapes;
use crate::values::Values;

/// What stands for a secret in text that the model never sees.
const MASK: &str = "[hidden]";

/// The same for every piece and form of one secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SecretId(u64);

impl SecretId {
    pub fn of(value: &str) -> Self {
        Self(u64::from_le_bytes(
            blake3::hash(value.as_bytes()).as_bytes().first_chunk().copied().unwrap_or_default(),
        ))
    }
}

#[derive(Clone, Debug)]
pub struct Found {
    pub range: Range<usize>,
    pub secret: SecretId,
    /// It is known from a file, and not only by its shape.
    pub is_learned: bool,
}

pub struct Redactor {
    pub(crate) key: PlaceholderKey,
    values: RwLock<Values>,
    /// The text of the model's tool calls.
    written_by_model: Mutex<String>,
    withheld: Mutex<HashSet<SecretId>>,
}

impl Redactor {
    pub fn new(key: PlaceholderKey) -> Self {
        Self {
            key,
            values: RwLock::default(),
            written_by_model: Mutex::default(),
            withheld: Mutex::default(),
        }
    }

    /// Nothing is ever forgotten. A value that the model itself made up is no secret from it.
    pub fn learn(&self, mut secrets: Vec<Secret>) {
        let written = lock(&self.written_by_model);
        secrets.retain(|secret| !written.contains(&secret.value));
        drop(written);
        if !secrets.is_empty() {
            self.values.write().unwrap_or_else(PoisonError::into_inner).learn(secrets);
        }
    }

    /// For text that is stored, or returned to the planner.
    pub fn mask(&self, text: &str) -> String {
        replace(text, self.find(text).into_iter().map(|found| (found.range, MASK)))
    }

    /// The same by shapes alone, where no project is at hand.
    pub fn mask_shapes(text: &str) -> String {
        Self::new(PlaceholderKey::from_seed(&[])).mask(text)
    }

    /// For text that goes to the model and that the subagent could not read by itself. Its placeholders are never turned back.
    pub fn redact(&self, text: &str) -> String {
        let placeholder = |found: Found| (found.range.clone(), self.key.placeholder_of(&text[found.range]));
        replace(text, self.find_and_count(text).into_iter().map(placeholder))
    }

    /// How many distinct secrets have been kept from the model.
    pub fn withheld(&self) -> usize {
        lock(&self.withheld).len()
    }

    pub(crate) fn note_written_by_model(&self, text: &str) {
        lock(&self.written_by_model).extend([text, "\0"]);
    }

    pub(crate) fn find_and_count(&self, text: &str) -> Vec<Found> {
        let found = self.find(text);
        lock(&self.withheld).extend(found.iter().map(|found| found.secret));
        found
    }

    /// In order and apart from one another. None spans a line break, so that a patch can name each line.
    fn find(&self, text: &str) -> Vec<Found> {
        let mut all = Vec::new();
        self.values.read().unwrap_or_else(PoisonError::into_inner).find(text, &mut all);
        shapes::find(text, &mut all);
        if all.is_empty() {
            return all;
        }
        let placeholders: Vec<Range<usize>> = placeholders_in(text.as_bytes()).collect();
        all.retain(|found| {
            let next = placeholders.partition_point(|placeholder| placeholder.end < found.range.end);
            placeholders.get(next).is_none_or(|placeholder| placeholder.start > found.range.start)
        });
        all.sort_by_key(|found| found.range.start);

        let mut joined: Vec<Found> = Vec::new();
        for found in all {
            match joined.last_mut().filter(|last| found.range.start < last.range.end) {
                Some(last) => {
                    last.range.end = last.range.end.max(found.range.end);
                    if !last.is_learned && found.is_learned {
                        (last.secret, last.is_learned) = (found.secret, true);
                    }
                }
                None => joined.push(found),
            }
        }
        joined.iter().flat_map(|found| line_by_line(text, found)).collect()
    }
}

fn line_by_line(text: &str, found: &Found) -> Vec<Found> {
    let mut lines = Vec::new();
    let mut start = found.range.start;
    for line in text[found.range.clone()].split(['\n', '\r']) {
        if !line.is_empty() {
            lines.push(Found { range: start..start + line.len(), ..found.clone() });
        }
        start += line.len() + 1;
    }
    lines
}

/// The ranges must be in order and apart from one another.
pub fn replace(text: &str, replacements: impl Iterator<Item = (Range<usize>, impl AsRef<str>)>) -> String {
    let mut replaced = String::with_capacity(text.len());
    let mut done = 0;
    for (range, replacement) in replacements {
        replaced.extend([text.get(done..range.start).unwrap_or_default(), replacement.as_ref()]);
        done = range.end;
    }
    replaced + text.get(done..).unwrap_or_default()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
