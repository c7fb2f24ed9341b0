//! Redacting a large request with many known secrets, and how often ordinary source is taken for a secret.

use std::fs;
use std::sync::Arc;

use redact::{Conversation, PlaceholderKey, Redactor, Secret};
use serde_json::json;

use crate::inputs::{LINE_BYTES, large_tree, source_text, sum_over_files};
use crate::report::{Amount, Target, figure, note};
use crate::timing::{medians, timed};

const SECRETS: usize = 1000;
const ITEMS: usize = 50;
const ITEM_BYTES: usize = 20_000;

/// One in five is too short to be found in part.
fn secret(number: usize) -> String {
    let mut random = fastrand::Rng::with_seed(number as u64);
    let length = if number.is_multiple_of(5) { 10 } else { 40 };
    (0..length).map(|_| random.alphanumeric()).collect()
}

pub fn knowing_secrets() -> Arc<Redactor> {
    let redactor = Redactor::new(PlaceholderKey::from_seed(b"benchmark"));
    redactor.learn((0..SECRETS).map(|number| Secret::new(&secret(number))).collect());
    Arc::new(redactor)
}

pub fn run() {
    let dir = tempfile::tempdir().unwrap();
    let (learning, redactor) = timed(knowing_secrets);
    let mut conversation = Conversation::open(redactor, dir.path().join("redactions")).unwrap();
    let [fresh, repeated] = medians(31, |round| {
        let item = |item: usize| {
            let text = source_text(round * ITEMS + item, ITEM_BYTES / LINE_BYTES) + &secret(item);
            json!({ "type": "function_call_output", "call_id": "call", "output": text })
        };
        let body = json!({ "input": (0..ITEMS).map(item).collect::<Vec<_>>() }).to_string();
        [(); 2].map(|()| {
            let (time, redacted) = timed(|| conversation.redact_request(body.as_bytes()).unwrap().unwrap());
            assert_eq!(redact::count_placeholders(redacted.as_bytes()), ITEMS);
            time
        })
    });
    figure(
        "A 1 MB request, all of it new, with 50 of 1,000 known secrets",
        fresh,
        Target::AtMost(Amount::millis(5)),
    );
    figure("The same request again", repeated, Target::AtMost(Amount::millis(5)));
    figure("Learning the 1,000 secrets", learning, Target::None);

    let tree = large_tree();
    let is_changed = |entry: &fs::DirEntry| {
        let text = fs::read_to_string(entry.path()).unwrap_or_default();
        u64::from(conversation.redactor().mask(&text) != text)
    };
    figure(
        "Files of the large tree that are changed",
        Amount::Count(sum_over_files(&tree.root, &is_changed)),
        Target::None,
    );
    note(&tree.description);
}
