//! What follows when the provider finds the conversation too long for the model. Nothing here does I/O.

use protocol::{Error, ErrorCode};

/// Each restart pays for reading the project again, and a task that needs more is unlikely ever to fit.
const MAX_RESTARTS: u32 = 3;

/// Follows the opening of the fresh conversation.
pub const RESTART_PROMPT: &str = "# Work so far\n\nYou began this task in a conversation that grew too long and was dropped. \
    Your edits are still in the files. See what is already done, then do the rest. Keep the output of your commands short.\n\n";

pub struct Overflow<'a> {
    pub model: &'a str,
    pub context_window: u32,
    /// The provider's words, which often give the real window.
    pub said: &'a str,
    /// It was the first request of a conversation, so a fresh one would be no shorter.
    pub is_opening: bool,
}

/// How often a task has started afresh.
#[derive(Default)]
pub struct Restarts(u32);

impl Restarts {
    /// The note for the result if the task may restart, or else the error that ends it.
    pub fn admit(&mut self, overflow: &Overflow) -> Result<String, Error> {
        let Overflow { model, context_window, said, is_opening } = overflow;
        let setting = format!("context_window under [models.{model:?}] in config.toml, now {context_window}");
        if *is_opening {
            return Err(ErrorCode::ProviderError.with(format!(
                "The task's first message alone does not fit the model's window. The provider said: {said}. Shorten the \
                 task, its context or AGENTS.md, or use a model with a larger window, and set {setting}."
            )));
        }
        if self.0 == MAX_RESTARTS {
            return Err(ErrorCode::ProviderError.with(format!(
                "The conversation outgrew the model's window again after {MAX_RESTARTS} fresh starts. The provider said: \
                 {said}. The changes so far are kept. Lower {setting}, then continue the task."
            )));
        }
        self.0 += 1;
        Ok(format!(
            "The conversation outgrew the model's window, so the work went on in a fresh one. The provider said: {said}. \
             To have it compacted in time, lower {setting}."
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restarts_are_bounded_and_an_opening_that_is_too_long_gets_none() {
        let overflow =
            |is_opening| Overflow { model: "m", context_window: 9000, said: "too long", is_opening };
        let mut restarts = Restarts::default();
        assert!(restarts.admit(&overflow(true)).unwrap_err().message.contains("first message"));
        for _ in 0..MAX_RESTARTS {
            let note = restarts.admit(&overflow(false)).unwrap();
            assert!(note.contains("context_window under [models.\"m\"] in config.toml, now 9000"), "{note}");
        }
        assert!(restarts.admit(&overflow(false)).unwrap_err().message.contains("Lower context_window"));
    }
}
