//! `credentials set|status|path`. A key is never an argument and is never printed.

use std::io::{BufRead, IsTerminal, Read};

use codex::environment::KEY_VAR;
use gateway::ApiKey;
use protocol::calls::{Caller, KeySource};
use protocol::{Context, ErrorCode, Result};
use serde_json::json;

use crate::app::{App, Exit};
use crate::args::Credentials;

pub fn credentials(app: &App, action: &Credentials) -> Result<Exit> {
    let path = app.dir.key_file();
    let shown = path.display();
    match action {
        Credentials::Set { mistake } if !mistake.is_empty() => Err(ErrorCode::InvalidArguments
            .with("A key is never an argument, where other programs and your shell's history see it. Run the command bare.")),
        Credentials::Set { .. } => {
            let key = read_key()?.ok_or_else(|| ErrorCode::InvalidArguments.with("No key was given; nothing has changed."))?;
            daemon::credentials::store(&key, &app.dir)?;
            let overridden = if Caller::from_process().var(KEY_VAR).is_some() { format!(" {KEY_VAR} is set here, and wins.") } else { String::new() };
            app.format.report(&json!({ "path": path }), |_| format!("Stored in {shown}.{overridden}\n"))
        }
        Credentials::Status => {
            let (_, source) = daemon::credentials::find(&Caller::from_process(), &app.dir)?;
            app.format.report(&json!({ "key_source": source, "path": path }), |_| match source {
                KeySource::Environment => format!("A key is set by {KEY_VAR}.\n"),
                KeySource::File => format!("A key is stored in {shown}.\n"),
            })
        }
        Credentials::Path => app.format.report(&json!({ "path": path }), |_| format!("{shown}\n")),
    }
    .map(|()| Exit::Success)
}

/// From the terminal without echo, or the first line of a pipe. None for an empty answer.
pub fn read_key() -> Result<Option<ApiKey>> {
    let mut typed = String::new();
    if std::io::stdin().is_terminal() {
        typed = rpassword::prompt_password("DeepSeek API key (hidden): ").context("read the key")?;
    } else {
        std::io::stdin().lock().take(4096).read_line(&mut typed).context("read the key")?;
    }
    let typed = typed.trim().trim_start_matches('\u{feff}');
    let typed = typed.strip_prefix(KEY_VAR).and_then(|rest| rest.strip_prefix('=')).unwrap_or(typed);
    let refusal = || {
        ErrorCode::InvalidArguments
            .with("That holds a space, a quote or another character that no key has; nothing has changed.")
    };
    (!typed.is_empty()).then(|| ApiKey::parse(typed).ok_or_else(refusal)).transpose()
}
