//! Turns what the check printed into short, plain text that leads with what newly fails. Nothing here does I/O.

use std::collections::HashMap;

use protocol::text::{head, tail};

const MAX_LINE_BYTES: usize = 240;

/// Without colours and other control sequences, and with only the last state of a progress bar.
pub fn plain(printed: &[u8]) -> String {
    let mut text = String::new();
    for line in console::strip_ansi_codes(&String::from_utf8_lossy(printed)).lines() {
        let shown = line.rsplit('\r').find(|state| !state.is_empty()).unwrap_or_default();
        text.extend(shown.trim_end().chars().filter(|c| !c.is_control() || *c == '\t'));
        text.push('\n');
    }
    text.trim_end().to_owned()
}

/// Whether a line is one with which test runners and compilers name a failure. This only orders the output.
pub fn names_a_failure(line: &str) -> bool {
    const STARTS: [&str; 11] =
        ["FAIL", "ERROR", "--- FAIL", "not ok", "error", "[ERROR]", "●", "✕", "✗", "×", "✖"];
    let line = line.trim_start();
    STARTS.iter().any(|start| line.starts_with(start))
        || [" FAILED", "... FAIL", "... ERROR", "panicked at", ": error"]
            .iter()
            .any(|part| line.contains(part))
}

/// Without what differs from run to run: times, line numbers and addresses.
pub fn without_noise(line: &str) -> String {
    let mut kept = String::with_capacity(line.len());
    let mut rest = line;
    while let Some(start) = rest.find(|c: char| c.is_ascii_digit()) {
        let (before, from_number) = rest.split_at(start);
        let is_address = from_number.starts_with("0x");
        let is_part =
            |c: char| c.is_ascii_digit() || c == '.' || (is_address && (c.is_ascii_hexdigit() || c == 'x'));
        let (number, after) =
            from_number.split_at(from_number.find(|c| !is_part(c)).unwrap_or(from_number.len()));
        let unit = after.trim_start().split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
        let is_noise = is_address
            || ["s", "ms", "µs", "sec", "seconds"].contains(&unit)
            || [":", "line ", "session ID ", "_ms ", "_ms: "].iter().any(|lead| before.ends_with(lead));
        kept.extend([before, if is_noise { "#" } else { number }]);
        rest = after;
    }
    kept + rest
}

/// What stays the same of a failure's line when other tests or lines are added before it.
fn identity_of(failure: &str) -> String {
    let is_position = |c: char| c.is_ascii_digit() || c == ',' || c == ' ';
    let mut line = failure.trim().to_owned();
    // As in `not ok 2 - name`, `FAILED [ 50%]` and `a.ts(10,5): error`.
    for (start, end) in [("not ok ", "-"), ("[", "%]"), ("(", "):")] {
        if let Some((before, after)) = line.rsplit_once(start)
            && let Some(rest) = after.trim_start_matches(is_position).strip_prefix(end)
        {
            line = [before.trim_end(), rest].concat();
        }
    }
    without_noise(&line)
}

/// At most about `max_bytes` of a failed check's output. `earlier` is its output if it failed before the work too.
pub fn digest(output: &str, earlier: Option<&str>, max_bytes: usize) -> String {
    if earlier.is_none() && output.len() <= max_bytes {
        return output.to_owned();
    }
    let mut known: HashMap<String, usize> = HashMap::new();
    for line in earlier.unwrap_or_default().lines().filter(|line| names_a_failure(line)) {
        *known.entry(identity_of(line)).or_default() += 1;
    }
    let mut lead = String::new();
    for line in output.lines().filter(|line| names_a_failure(line)) {
        let shown = head(line.trim(), MAX_LINE_BYTES) + "\n";
        match known.get_mut(&identity_of(line)) {
            Some(left) if *left > 0 => *left -= 1,
            _ if lead.len() < max_bytes / 2 && !lead.contains(&shown) => lead.push_str(&shown),
            _ => {}
        }
    }
    let lead = match (earlier, lead.is_empty()) {
        (None, true) => return tail(output, max_bytes),
        (None, false) => format!("Failures:\n{lead}"),
        (Some(_), false) => format!("New since before the task:\n{lead}"),
        (Some(_), true) if output.lines().any(names_a_failure) => {
            "No failure is named that was not there before the task.\n".to_owned()
        }
        (Some(_), true) => return tail(output, max_bytes),
    };
    format!("{lead}\nThe output ends:\n{}", tail(output, max_bytes.saturating_sub(lead.len())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_links_and_progress_bars_become_plain_text() {
        let printed = b"\x1b[1;31mFAIL\x1b[0m \x1b]8;;file:///a\x1b\\a\x1b]8;;\x1b\\\r\n10%\r\x1b[2K100%\r\n\x07ok\xff\n";
        assert_eq!(plain(printed), "FAIL a\n100%\nok\u{fffd}");
    }

    #[test]
    fn a_new_failure_leads_and_an_old_one_that_only_moved_does_not() {
        let earlier = "FAILED a.py:10 test_1 (0.12s)\n--- FAIL: TestB (3 ms)";
        let output = format!(
            "FAILED a.py:14 test_2 (0.1s)\n{}FAILED a.py:12 test_1 (0.31s)\n--- FAIL: TestB (12 ms)",
            "ok\n".repeat(900)
        );
        let shown = digest(&output, Some(earlier), 500);
        assert!(
            shown.starts_with("New since before the task:\nFAILED a.py:14 test_2 (0.1s)\n\nThe output ends:"),
            "{shown}"
        );
        assert!(shown.len() < 540 && shown.ends_with("(12 ms)"));
        assert!(digest(earlier, Some(earlier), 500).starts_with("No failure is named"));
        assert_eq!(digest(earlier, None, 500), earlier);

        let earlier = "not ok 1 - old\na.ts(10,5): error TS1\nb FAILED [ 50%]\nc.py:3: error: same";
        let output = "not ok 2 - old\na.ts(12,5): error TS1\nb FAILED [100%]\nc.py:3: error: same\nc.py:9: error: same";
        assert!(
            digest(output, Some(earlier), 500)
                .starts_with("New since before the task:\nc.py:9: error: same\n\n")
        );
    }
}
