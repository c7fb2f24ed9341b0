//! What stands in for a secret in the model's conversation, as in `[hidden:4f1c09a2be77]`.

use std::ops::Range;

pub const START: &str = "[hidden:";
const DIGITS: usize = 12;

/// Makes placeholders the same from task to task, without letting the provider test guesses against them.
#[derive(Clone, Copy)]
pub struct PlaceholderKey([u8; blake3::KEY_LEN]);

impl PlaceholderKey {
    pub fn from_seed(seed: &[u8]) -> Self {
        Self(blake3::derive_key("deepseek-subagent placeholders", seed))
    }

    pub(crate) fn placeholder_of(&self, secret: &str) -> String {
        format!("{START}{}]", &blake3::keyed_hash(&self.0, secret.as_bytes()).to_hex()[..DIGITS])
    }
}

pub fn placeholders_in(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    memchr::memmem::find_iter(text, START).filter_map(|start| {
        let range = start..start + START.len() + DIGITS + 1;
        let digits = text.get(start + START.len()..range.end)?.strip_suffix(b"]")?;
        digits.iter().all(u8::is_ascii_hexdigit).then_some(range)
    })
}

pub fn count_placeholders(text: &[u8]) -> usize {
    placeholders_in(text).count()
}
