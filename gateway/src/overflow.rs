//! Recognises a provider's complaint that a request does not fit the model's context window. No status or code is
//! common to all providers, so the words decide.

/// In lower case, with spaces for underscores, so that codes match as well as messages.
const PHRASES: [&str; 8] = [
    "context length",
    "context window",
    "context size",
    "maximum model length",
    "prompt is too long",
    "input is too long",
    "range of input length",
    "exceed max message tokens",
];

/// Ends a reply in the words that make Codex end its turn at once, where it retries any other failure.
pub const FAILED_EVENT: &str = r#"{"type":"response.failed","response":{"error":{"code":"context_length_exceeded","message":"The context window is full."}}}"#;

pub fn is_described_by(error: &str) -> bool {
    let error = error.to_lowercase().replace('_', " ");
    PHRASES.iter().any(|phrase| error.contains(phrase))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overflows_are_told_from_other_errors() {
        for (error, is_overflow) in [
            (
                "This model's maximum context length is 131072 tokens. However, you requested 140000 tokens",
                true,
            ),
            (
                "request (6010 tokens) exceeds the available context size (4096 tokens), try increasing it",
                true,
            ),
            (r#"{"code":"context_length_exceeded","message":"Too much."}"#, true),
            ("Range of input length should be [1, 129024]", true),
            ("Model Not Exist", false),
            ("Content Exists Risk", false),
            ("context deadline exceeded", false),
        ] {
            assert_eq!(is_described_by(error), is_overflow, "{error}");
        }
    }
}
