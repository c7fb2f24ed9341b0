//! Reads arguments as careless clients send them. Whatever has no plain meaning is left as it is, to be refused.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};

use crate::TOOL_LIST;

static TOOLS: LazyLock<Vec<Value>> = LazyLock::new(|| serde_json::from_str(TOOL_LIST).unwrap_or_default());

/// Consent must be a real `true`.
const NEVER_GUESSED: &str = "user_requested";

/// To read an empty `paths` as none would revert the whole task.
const NEVER_DROPPED: &str = "paths";

/// For these 0 is no possible value, so it stands for none.
const NEVER_ZERO: [&str; 3] = ["timeout_seconds", "max_cost_usd", "limit"];

pub fn tidy(tool: &str, arguments: Map<String, Value>) -> Map<String, Value> {
    let Some(schema) = TOOLS.iter().find(|listed| listed["name"] == tool).map(|tool| &tool["inputSchema"])
    else {
        return arguments;
    };
    let mut tidied = Map::new();
    for (name, value) in arguments {
        let kind = schema["properties"][&name]["type"].as_str().filter(|_| name != NEVER_GUESSED);
        let Some(kind) = kind else {
            tidied.insert(name, value);
            continue;
        };
        let value = converted(&value, kind).unwrap_or(value);
        let is_required =
            schema["required"].as_array().is_some_and(|names| names.iter().any(|it| *it == *name));
        if is_required || !stands_for_none(&name, &value) {
            tidied.insert(name, value);
        }
    }
    tidied
}

/// `None` if the value is of that kind already, or cannot be.
fn converted(value: &Value, kind: &str) -> Option<Value> {
    match (kind, value) {
        ("integer" | "number" | "boolean", Value::String(text)) => {
            let parsed: Value = serde_json::from_str(&text.to_ascii_lowercase()).ok()?;
            (parsed.is_number() || parsed.is_boolean()).then(|| converted(&parsed, kind).unwrap_or(parsed))
        }
        ("boolean", Value::Number(number)) if number.as_f64() == Some(0.0) => Some(json!(false)),
        ("integer", Value::Number(number)) if number.is_f64() => {
            let whole = number.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < 1e15)?;
            Some(json!(whole as i64))
        }
        ("array", Value::String(text)) if text.trim_start().starts_with('[') => {
            serde_json::from_str(text).ok().filter(Value::is_array)
        }
        ("array", Value::String(text)) if !text.trim().is_empty() => Some(json!([text])),
        _ => None,
    }
}

fn stands_for_none(name: &str, value: &Value) -> bool {
    match value {
        Value::Null => true,
        _ if name == NEVER_DROPPED => false,
        Value::String(text) => text.trim().is_empty(),
        Value::Array(items) => items.iter().all(|item| item == ""),
        Value::Number(number) => number.as_f64() == Some(0.0) && NEVER_ZERO.contains(&name),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tidied(tool: &str, arguments: &Value) -> Value {
        tidy(tool, arguments.as_object().unwrap().clone()).into()
    }

    #[test]
    fn empty_options_go_and_numbers_and_arrays_are_read_from_text() {
        let sent = json!({
            "task": "", "allowed_paths": "[\"src\", \"a b\"]", "context": " ", "test_command": [], "reasoning_effort": "",
            "timeout_seconds": "600.0", "model": null, "max_cost_usd": 0, "repair_rounds": 0.0,
        });
        let meant = json!({ "task": "", "allowed_paths": ["src", "a b"], "timeout_seconds": 600, "repair_rounds": 0 });
        assert_eq!(tidied("implement_task", &sent), meant);
        let sent = json!({ "paths": "src/a", "dry_run": "True", "chain": "", "to_step": "0" });
        assert_eq!(
            tidied("revert_task", &sent),
            json!({ "paths": ["src/a"], "dry_run": true, "to_step": 0 })
        );
    }

    #[test]
    fn what_is_unclear_or_would_do_harm_is_left_to_be_refused() {
        for (tool, sent) in [
            ("implement_task", json!({ "user_requested": "true", "timeout_seconds": 600.5, "unknown": "" })),
            ("implement_task", json!({ "timeout_seconds": "ten", "allowed_paths": "['src']" })),
            ("revert_task", json!({ "paths": [], "dry_run": "yes" })),
            ("revert_task", json!({ "paths": "" })),
        ] {
            assert_eq!(tidied(tool, &sent), sent);
        }
    }
}
