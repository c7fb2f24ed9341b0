//! Rewrites a request for a provider without custom tools, so that `apply_patch` is a function throughout.
//!
//! Each item is rewritten from its own text alone, so earlier input stays a prefix of the next request's.

use std::io;

use serde_json::{Value, json};

use crate::patch_call::PATCH_TOOL_NAME;
use crate::request::{parse, range_in, spliced};

pub fn tool() -> Value {
    let input = json!({ "type": "string", "description": "The whole patch, from `*** Begin Patch` to `*** End Patch`." });
    json!({
        "type": "function",
        "name": PATCH_TOOL_NAME,
        "description": "Adds, edits, renames and deletes files, by a patch in the form that your instructions give.",
        "strict": false,
        "parameters": {
            "type": "object", "properties": { "input": input }, "required": ["input"], "additionalProperties": false,
        },
    })
}

pub fn translate(body: &[u8]) -> io::Result<Vec<u8>> {
    let request = parse(body)?;
    let mut edits = Vec::new();
    if let Some(offered) = request.tools {
        let mut tools: Vec<Value> = serde_json::from_str(offered.get())?;
        for custom in tools.iter_mut().filter(|tool| tool["name"] == PATCH_TOOL_NAME) {
            *custom = tool();
        }
        edits.push((range_in(body, offered), Value::from(tools).to_string()));
    }
    for item in request.input.iter().filter(|item| item.get().contains("\"custom_tool_call")) {
        if let Some(translated) = as_function_item(&serde_json::from_str(item.get())?) {
            edits.push((range_in(body, item), translated.to_string()));
        }
    }
    Ok(spliced(body, edits))
}

/// The item's id is left out, since its prefix names the other kind of call.
fn as_function_item(item: &Value) -> Option<Value> {
    match item["type"].as_str()? {
        "custom_tool_call" => Some(json!({
            "type": "function_call", "call_id": item["call_id"], "name": item["name"],
            "arguments": json!({ "input": item["input"] }).to_string(),
        })),
        "custom_tool_call_output" => Some(
            json!({ "type": "function_call_output", "call_id": item["call_id"], "output": item["output"] }),
        ),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tool_its_calls_and_their_results_become_a_functions() {
        let (shell, talk) =
            (json!({ "name": "exec_command" }), json!({ "role": "user", "content": "custom_tool_call" }));
        let body = json!({
            "input": [
                talk,
                { "type": "custom_tool_call", "id": "ctc_1", "call_id": "c", "name": "apply_patch", "input": "a\n\"b\"" },
                { "type": "custom_tool_call_output", "call_id": "c", "output": "Success." },
            ],
            "tools": [shell, { "type": "custom", "name": "apply_patch", "format": {} }],
        });
        let expected = json!({
            "input": [
                talk,
                { "type": "function_call", "call_id": "c", "name": "apply_patch", "arguments": r#"{"input":"a\n\"b\""}"# },
                { "type": "function_call_output", "call_id": "c", "output": "Success." },
            ],
            "tools": [shell, tool()],
        });
        assert_eq!(translate(body.to_string().as_bytes()).unwrap(), expected.to_string().as_bytes());
    }
}
