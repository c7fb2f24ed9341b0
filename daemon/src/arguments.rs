//! Checks what the text of a request alone can tell, and fills in the defaults.

use std::ops::RangeInclusive;

use guard::Scope;
use protocol::calls::{Continue, Implement, Investigate, TryCheck};
use protocol::{Error, ErrorCode, Result};
use task::{Kind, Spec};

use crate::check_command;
use crate::settings::is_model_name;

const MAX_TEXT_CHARS: usize = 30_000;
const MAX_REQUEST_ID_CHARS: usize = 200;
const TIMEOUT_SECONDS: RangeInclusive<u64> = 60..=3600;
const DEFAULT_TIMEOUT_SECONDS: u64 = 1200;
const REPAIR_ROUNDS: RangeInclusive<u8> = 0..=3;

/// The model is left empty where `config.toml` is to choose it.
pub fn new_task(call: Implement) -> Result<Spec> {
    requested(call.user_requested, &call.request_id)?;
    required_text("task", &call.task, MAX_TEXT_CHARS)?;
    for (name, text) in [("context", &call.context), ("acceptance_criteria", &call.acceptance_criteria)] {
        text.as_deref().map_or(Ok(()), |text| within_limit(name, text, MAX_TEXT_CHARS))?;
    }
    check_model_and_cap(call.model.as_deref(), call.max_cost_usd)?;
    Ok(Spec {
        workspace_root: call.workspace_root,
        task: call.task,
        context: call.context,
        acceptance_criteria: call.acceptance_criteria,
        feedback: None,
        parents_steering: Vec::new(),
        kind: Kind::Edit {
            allowed_paths: Scope::parse(&call.allowed_paths)?,
            test_command: call.test_command.map(check_command::parse).transpose()?,
            repair_rounds: in_range("repair_rounds", call.repair_rounds.unwrap_or(1), REPAIR_ROUNDS)?,
        },
        reasoning_effort: call.reasoning_effort.unwrap_or_default(),
        timeout_seconds: in_range(
            "timeout_seconds",
            call.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS),
            TIMEOUT_SECONDS,
        )?,
        model: call.model.unwrap_or_default(),
        max_cost_usd: call.max_cost_usd,
    })
}

pub fn investigation(call: Investigate) -> Result<Spec> {
    requested(call.user_requested, &call.request_id)?;
    required_text("question", &call.question, MAX_TEXT_CHARS)?;
    within_limit("context", call.context.as_deref().unwrap_or_default(), MAX_TEXT_CHARS)?;
    check_model_and_cap(call.model.as_deref(), call.max_cost_usd)?;
    Ok(Spec {
        workspace_root: call.workspace_root,
        kind: Kind::Investigate,
        task: call.question,
        context: call.context,
        acceptance_criteria: None,
        feedback: None,
        parents_steering: Vec::new(),
        reasoning_effort: call.reasoning_effort.unwrap_or_default(),
        timeout_seconds: DEFAULT_TIMEOUT_SECONDS,
        model: call.model.unwrap_or_default(),
        max_cost_usd: call.max_cost_usd,
    })
}

/// Returns the paths that the feedback adds. Nothing else of a running task can change.
pub fn steering(call: &Continue, running: &Spec) -> Result<Scope> {
    let wanted = follow_up(call.clone(), running.clone())?;
    let (scope, wider) = (running.kind.scope(), wanted.kind.scope());
    let changes = [
        ("allowed_paths", !scope.paths().all(|path| wider.contains(path))),
        ("test_command", wanted.kind.test_command() != running.kind.test_command()),
        ("model", wanted.model != running.model),
        ("reasoning_effort", wanted.reasoning_effort != running.reasoning_effort),
        ("timeout_seconds", wanted.timeout_seconds != running.timeout_seconds),
        ("max_cost_usd", wanted.max_cost_usd != running.max_cost_usd),
    ];
    match changes.into_iter().find(|(_, is_changed)| *is_changed) {
        None => Ok(wider.without(scope)),
        Some((name, _)) => Err(ErrorCode::TaskRunning.with(format!(
            "A running task takes feedback and add_paths, but no other {name}. Leave that out, or cancel the task and then continue it."
        ))),
    }
}

pub fn follow_up(call: Continue, mut parent: Spec) -> Result<Spec> {
    if call.check_only != Some(true) {
        required_text("feedback", &call.feedback, MAX_TEXT_CHARS)?;
        if parent.model.is_empty() {
            return Err(invalid("That only tried a check, and has no conversation to continue.".into()));
        }
        check_model_and_cap(call.model.as_deref(), call.max_cost_usd)?;
        let timeout_seconds = call.timeout_seconds.unwrap_or(parent.timeout_seconds);
        parent.timeout_seconds = in_range("timeout_seconds", timeout_seconds, TIMEOUT_SECONDS)?;
        parent.model = call.model.unwrap_or(parent.model);
        parent.reasoning_effort = call.reasoning_effort.unwrap_or(parent.reasoning_effort);
        parent.max_cost_usd = call.max_cost_usd.or(parent.max_cost_usd);
    }
    if parent.kind == Kind::Investigate {
        let has_paths = call.allowed_paths.is_some() || call.add_paths.is_some();
        if has_paths || call.test_command.is_some() || call.check_only == Some(true) {
            return Err(invalid(
                "An investigation has no paths to change and no check. Start a new task to edit.".into(),
            ));
        }
        return Ok(Spec { feedback: Some(call.feedback), ..parent });
    }

    let mut allowed_paths = match call.allowed_paths {
        Some(paths) => Scope::parse(&paths)?,
        None => parent.kind.scope().clone(),
    };
    if let Some(paths) = call.add_paths {
        let renamed = |error: Error| invalid(error.message.replacen("allowed_paths", "add_paths", 1));
        allowed_paths = allowed_paths.joined(&Scope::parse(&paths).map_err(renamed)?)?;
    }
    let test_command = match call.test_command {
        Some(argv) => Some(check_command::parse(argv)?),
        None => parent.kind.test_command().map(<[String]>::to_vec),
    };
    let repair_rounds = parent.kind.repair_rounds();
    if call.check_only != Some(true) {
        let kind = Kind::Edit { allowed_paths, test_command, repair_rounds };
        return Ok(Spec { kind, feedback: Some(call.feedback), ..parent });
    }
    if !call.feedback.trim().is_empty() {
        return Err(invalid("check_only calls no model, so it takes no feedback.".into()));
    }
    let test_command =
        test_command.ok_or_else(|| invalid("The task has no check. Give one as test_command.".into()))?;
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
        parents_steering: Vec::new(),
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

fn check_model_and_cap(model: Option<&str>, max_cost_usd: Option<f64>) -> Result<()> {
    if model.is_some_and(|model| !is_model_name(model)) {
        return Err(invalid("model must be a model's name, without spaces.".into()));
    }
    if max_cost_usd.is_some_and(|cap| !(cap > 0.0 && cap.is_finite())) {
        return Err(invalid("max_cost_usd must be more than 0.".into()));
    }
    Ok(())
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
