//! Running `launchctl` or `systemctl`.

use std::process::{Command, Output};

use crate::Error;

/// A command that has run, kept whole so that a failure can be reported.
pub(crate) struct Run {
    line: String,
    output: std::io::Result<Output>,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        Self { line, output: command.env_remove("DEEPSEEK_API_KEY").output() }
    }

    /// None if the tool is missing or was killed.
    pub fn code(&self) -> Option<i32> {
        self.output.as_ref().ok()?.status.code()
    }

    pub fn succeeded(&self) -> bool {
        self.code() == Some(0)
    }

    pub fn stdout(&self) -> &[u8] {
        self.output.as_ref().map_or(&[], |output| output.stdout.trim_ascii())
    }

    pub fn error(self, advice: &'static str) -> Error {
        let outcome = match self.output {
            Err(error) => error.to_string(),
            Ok(output) => match String::from_utf8_lossy(&output.stderr).trim() {
                "" => output.status.to_string(),
                complaint => format!("{}; {complaint}", output.status),
            },
        };
        Error::Command { command: self.line, outcome, advice }
    }
}
