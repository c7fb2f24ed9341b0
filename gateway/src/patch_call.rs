//! Turns a patch, however the model has wrapped it, into the one form of call that Codex applies.

use serde_json::{Value, json};

pub const PATCH_TOOL_NAME: &str = "apply_patch";

const BEGIN_PATCH: &str = "*** Begin Patch";

/// Makes a call of `apply_patch` a custom call whose input is the bare patch. Returns whether it has changed.
pub fn normalize(call: &mut Value) -> bool {
    if call["name"] != PATCH_TOOL_NAME {
        return false;
    }
    if call["type"] == "function_call" {
        let arguments = match &call["arguments"] {
            Value::String(text) => text.clone(),
            parsed => parsed.to_string(),
        };
        // Even without a patch in it: Codex then says what is wrong, where a function call only gets "aborted".
        let input = unwrapped(&arguments).unwrap_or(arguments);
        // The item's id is left out, since its prefix names the other kind of call.
        *call = json!({ "type": "custom_tool_call", "call_id": call["call_id"], "name": PATCH_TOOL_NAME, "input": input });
        return true;
    }
    let Some(patch) = call["input"].as_str().and_then(unwrapped) else { return false };
    call["input"] = patch.into();
    true
}

/// What is inside all the layers of JSON, heredocs and Markdown fences. `None` if there is no such layer.
fn unwrapped(text: &str) -> Option<String> {
    let mut inner = without_one_layer(text)?;
    while let Some(next) = without_one_layer(&inner) {
        inner = next;
    }
    Some(inner)
}

fn without_one_layer(text: &str) -> Option<String> {
    let text = text.trim();
    if text.starts_with(['{', '"']) {
        // A model may leave the line breaks in a string unescaped.
        let json = serde_json::from_str(text).or_else(|_| serde_json::from_str(&text.replace('\n', "\\n")));
        return string_in(&json.ok()?).map(str::to_owned);
    }
    if let Some(heredoc) =
        text.strip_prefix(PATCH_TOOL_NAME).filter(|rest| rest.trim_start().starts_with("<<"))
    {
        return Some(heredoc.split_once('\n')?.1.rsplit_once('\n')?.0.to_owned() + "\n");
    }
    let (_language, fenced) = text.strip_prefix("```")?.split_once('\n')?;
    Some(fenced.strip_suffix("```")?.trim_end_matches('`').to_owned())
}

/// The string that is meant as the patch. `None` if several could be, since a guess might apply half of the work.
fn string_in(json: &Value) -> Option<&str> {
    let Value::Object(fields) = json else { return json.as_str() };
    let mut named = ["input", "patch"].into_iter().filter_map(|name| fields.get(name)?.as_str());
    if let Some(patch) = named.find(|text| text.contains(BEGIN_PATCH)) {
        return Some(patch);
    }
    let values =
        fields.values().flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    let strings: Vec<&str> = values.filter_map(Value::as_str).collect();
    let patches: Vec<&str> = strings.iter().copied().filter(|text| text.contains(BEGIN_PATCH)).collect();
    match (&patches[..], &strings[..]) {
        ([only], _) | ([], [only]) => Some(only),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATCH: &str =
        "*** Begin Patch\n*** Add File: a.md\n+```json\n+{\"a\": \"\\n\"}\n+```\n*** End Patch\n";

    fn custom(input: &str) -> Value {
        json!({ "type": "custom_tool_call", "call_id": "c", "name": "apply_patch", "input": input })
    }

    fn function(arguments: Value) -> Value {
        json!({ "type": "function_call", "id": "fc_1", "call_id": "c", "name": "apply_patch", "arguments": arguments })
    }

    #[test]
    fn a_patch_is_found_in_an_argv_a_heredoc_and_a_string_with_bare_line_breaks() {
        let patch = "*** Begin Patch\n*** Add File: a\n+a\n*** End Patch\n";
        for arguments in [
            json!({ "command": ["apply_patch", patch] }).to_string(),
            json!({ "input": format!("apply_patch <<'E'\n{patch}E\n") }).to_string(),
            format!("{{\"input\":\"{patch}\"}}"),
        ] {
            assert_eq!(unwrapped(&arguments).as_deref(), Some(patch), "{arguments}");
        }
    }

    #[test]
    fn every_wrapping_gives_the_same_call() {
        let fenced = format!("```diff\n{PATCH}```\n");
        let wrappings = [
            json!({ "input": PATCH }).to_string(),
            json!({ "patch": PATCH, "why": "It starts with *** Begin Patch." }).to_string(),
            json!({ "text": PATCH, "timeout": 5 }).to_string(),
            json!(PATCH).to_string(),
            json!({ "input": fenced }).to_string(),
            json!({ "input": json!({ "patch": PATCH }).to_string() }).to_string(),
            format!(" ````json\r\n{}\n````", json!({ "input": PATCH })),
            fenced,
        ];
        let mut calls = vec![function(json!(PATCH)), function(json!({ "input": PATCH }))];
        calls.extend(wrappings.iter().flat_map(|text| [custom(text), function(json!(text))]));
        for mut call in calls {
            let written = call.to_string();
            assert!(normalize(&mut call), "{written}");
            assert_eq!(call, custom(PATCH), "{written}");
        }
    }

    #[test]
    fn a_bare_patch_an_unclear_one_and_other_tools_are_left_alone() {
        let two_patches = json!({ "a": PATCH, "b": PATCH }).to_string();
        let command =
            json!({ "type": "function_call", "name": "exec_command", "arguments": "{\"cmd\":\"ls\"}" });
        for call in [
            custom(PATCH),
            custom(&two_patches),
            custom("{\"input\": \"cut"),
            custom("```"),
            command,
            json!(7),
        ] {
            let mut after = call.clone();
            assert!(!normalize(&mut after) && after == call, "{call}");
        }
    }

    #[test]
    fn a_function_call_without_a_patch_still_becomes_one_that_codex_answers() {
        let mut call = function(json!("{}"));
        assert!(normalize(&mut call));
        assert_eq!(call, custom("{}"));
    }
}
