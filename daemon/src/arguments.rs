//! Checks what the text of a request alone can tell, and fills in the defaults.

use std::ops::RangeInclusive;

use guard::Scope;
use protocol::calls::{Continue, Implement};
use protocol::{Error, ErrorCode, Result};
use task::{Kind, Spec};

use crate::settings::is_model_name;

const MAX_TEXT_CHARS: usize = 30_000;
const MAX_REQUEST_ID_CHARS: usize = 200;
const MAX_COMMAND_BYTES: usize = 64 << 10;
const TIMEOUT_SECONDS: RangeInclusive<u64> = 60..=3600;
const REPAIR_ROUNDS: RangeInclusive<u8> = 0..=3;

/// The model is left empty where `config.toml` is to choose it.
pub fn new_task(call: Implement) -> Result<Spec> {
    requested(call.user_requested, &call.request_id)?;
    required_text("task", &call.task, MAX_TEXT_CHARS)?;
    for (name, text) in [("context", &call.context), ("acceptance_criteria", &call.acceptance_criteria)] {
        text.as_deref().map_or(Ok(()), |text| within_limit(name, text, MAX_TEXT_CHARS))?;
    }
    if call.model.as_deref().is_some_and(|model| !is_model_name(model)) {
        return Err(invalid("model must be a model's name, without spaces.".into()));
    }
    if call.max_cost_usd.is_some_and(|cap| !(cap > 0.0 && cap.is_finite())) {
        return Err(invalid("max_cost_usd must be more than 0.".into()));
    }
    Ok(Spec {
        workspace_root: call.workspace_root,
        task: call.task,
        context: call.context,
        acceptance_criteria: call.acceptance_criteria,
        feedback: None,
        kind: Kind::Edit {
            allowed_paths: Scope::parse(&call.allowed_paths)?,
            test_command: call.test_command.map(command).transpose()?,
            repair_rounds: in_range("repair_rounds", call.repair_rounds.unwrap_or(1), REPAIR_ROUNDS)?,
        },
        reasoning_effort: call.reasoning_effort.unwrap_or_default(),
        timeout_seconds: in_range("timeout_seconds", call.timeout_seconds.unwrap_or(1200), TIMEOUT_SECONDS)?,
        model: call.model.unwrap_or_default(),
        max_cost_usd: call.max_cost_usd,
    })
}

pub fn follow_up(call: Continue, parent: Spec) -> Result<Spec> {
    required_text("feedback", &call.feedback, MAX_TEXT_CHARS)?;
    let allowed_paths = match call.allowed_paths {
        Some(paths) => Scope::parse(&paths)?,
        None => parent.kind.scope().clone(),
    };
    let test_command = match call.test_command {
        Some(argv) => Some(command(argv)?),
        None => parent.kind.test_command().map(<[String]>::to_vec),
    };
    let kind = Kind::Edit { allowed_paths, test_command, repair_rounds: parent.kind.repair_rounds() };
    Ok(Spec { kind, feedback: Some(call.feedback), ..parent })
}

pub fn requested(user_requested: bool, request_id: &str) -> Result<()> {
    if !user_requested {
        return Err(ErrorCode::NotRequested
            .with("Delegate only when the user has explicitly asked for DeepSeek, and then pass user_requested: true."));
    }
    required_text("request_id", request_id, MAX_REQUEST_ID_CHARS)
}

fn required_text(name: &str, text: &str, max_chars: usize) -> Result<()> {
    if text.trim().is_empty() {
        return Err(invalid(format!("{name} is empty.")));
    }
    within_limit(name, text, max_chars)
}

fn within_limit(name: &str, text: &str, max_chars: usize) -> Result<()> {
    match text.chars().count() {
        chars if chars > max_chars => {
            Err(invalid(format!("{name} has {chars} characters; the limit is {max_chars}.")))
        }
        _ => Ok(()),
    }
}

fn command(argv: Vec<String>) -> Result<Vec<String>> {
    if argv.first().is_none_or(|program| program.trim().is_empty()) {
        Err(invalid(
            "test_command must start with a program, as in [\"npm\",\"test\"]. Leave it out for no check."
                .into(),
        ))
    } else if argv.iter().any(|word| word.contains('\0'))
        || argv.iter().map(|word| word.len() + 8).sum::<usize>() > MAX_COMMAND_BYTES
    {
        Err(invalid(format!("test_command holds a NUL or is over {MAX_COMMAND_BYTES} bytes.")))
    } else {
        Ok(argv)
    }
}

fn in_range<T: PartialOrd + std::fmt::Display>(name: &str, value: T, range: RangeInclusive<T>) -> Result<T> {
    if range.contains(&value) {
        return Ok(value);
    }
    Err(invalid(format!("{name} must be {} to {}, not {value}.", range.start(), range.end())))
}

fn invalid(message: String) -> Error {
    ErrorCode::InvalidArguments.with(message)
}
