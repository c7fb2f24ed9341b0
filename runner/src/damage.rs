//! Finds text that the subagent has damaged, going by the diff.

use changes::{Record, shown};
use protocol::OrLog;
use redact::count_placeholders;

/// The files to which more placeholders were added than removed. This reads the diff.
pub fn files_with_new_placeholders(record: &Record) -> Vec<String> {
    let mut damaged = Vec::new();
    let read = record.for_each_patch(|path, patch| {
        let count_on = |sign: u8| -> usize {
            patch
                .split(|byte| *byte == b'\n')
                .filter(|line| line.first() == Some(&sign))
                .map(count_placeholders)
                .sum()
        };
        if count_placeholders(patch) > 0 && count_on(b'+') > count_on(b'-') {
            damaged.push(shown(path));
        }
    });
    read.or_log("look for placeholders in the diff");
    damaged
}
