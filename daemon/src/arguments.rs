//! Checks what the text of a request alone can tell, and fills in the defaults.

use std::ops::RangeInclusive;

use guard::Scope;
use protocol::calls::{Continue, Implement, TryCheck};
use protocol::{Error, ErrorCode, Result};
use task::{Kind, Spec};

use crate::check_command;
use crate::settings::is_model_name;

const MAX_TEXT_CHARS: usize = 30_000;
const MAX_REQUEST_ID_CHARS: usize = 200;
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
            test_command: call.test_command.map(check_command::parse).transpose()?,
            repair_rounds: in_range("repair_rounds", call.repair_rounds.unwrap_or(1), REPAIR_ROUNDS)?,
        },
        reasoning_effort: call.reasoning_effort.unwrap_or_default(),
        timeout_seconds: in_range("timeout_seconds", call.timeout_seconds.unwrap_or(1200), TIMEOUT_SECONDS)?,
        model: call.model.unwrap_or_default(),
        max_cost_usd: call.max_cost_usd,
    })
}

pub fn follow_up(call: Continue, parent: Spec) -> Result<Spec> {
    let allowed_paths = match call.allowed_paths {
        Some(paths) => Scope::parse(&paths)?,
        None => parent.kind.scope().clone(),
    };
    let test_command = match call.test_command {
        Some(argv) => Some(check_command::parse(argv)?),
        None => parent.kind.test_command().map(<[String]>::to_vec),
    };
    let repair_rounds = parent.kind.repair_rounds();
    if call.check_only != Some(true) {
        required_text("feedback", &call.feedback, MAX_TEXT_CHARS)?;
        if parent.model.is_empty() {
            return Err(invalid("That only tried a check, and has no conversation to continue.".into()));
        }
        let kind = Kind::Edit { allowed_paths, test_command, repair_rounds };
        return Ok(Spec { kind, feedback: Some(call.feedback), ..parent });
    }
    if !call.feedback.trim().is_empty() {
        return Err(invalid("check_only calls no model, so it takes no feedback.".into()));
    }
    let test_command =
        test_command.ok_or_else(|| invalid("The task has no check. Give a test_command.".into()))?;
    Ok(Spec {
        kind: Kind::CheckOnly { allowed_paths, test_command, repair_rounds },
        feedback: None,
        ..parent
    })
}

/// It has no model, which also keeps it from being a project's latest task.
pub fn trial(call: TryCheck) -> Result<Spec> {
    required_text("request_id", &call.request_id, MAX_REQUEST_ID_CHARS)?;
    let test_command = check_command::parse(call.test_command)?;
    Ok(Spec {
        workspace_root: call.workspace_root,
        task: format!("Try the check: {}", test_command.join(" ")),
        kind: Kind::CheckOnly { allowed_paths: Scope::EMPTY, test_command, repair_rounds: 0 },
        context: None,
        acceptance_criteria: None,
        feedback: None,
        reasoning_effort: Default::default(),
        timeout_seconds: *TIMEOUT_SECONDS.start(),
        model: String::new(),
        max_cost_usd: None,
    })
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

fn in_range<T: PartialOrd + std::fmt::Display>(name: &str, value: T, range: RangeInclusive<T>) -> Result<T> {
    if range.contains(&value) {
        return Ok(value);
    }
    Err(invalid(format!("{name} must be {} to {}, not {value}.", range.start(), range.end())))
}

fn invalid(message: String) -> Error {
    ErrorCode::InvalidArguments.with(message)
}
