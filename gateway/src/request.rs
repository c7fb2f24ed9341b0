//! Reads Codex's request, and reshapes it for the model.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::edge::ToolResult;

/// The model could use these only to ask for what is always refused.
const ESCALATIONS: [&str; 5] =
    ["sandbox_permissions", "justification", "prefix_rule", "additional_permissions", "login"];

/// What the model is shown in place of a call's result, by the call's id.
pub type Corrections = BTreeMap<String, String>;

#[derive(Deserialize)]
pub struct Input<'a> {
    #[serde(borrow)]
    pub input: Vec<&'a RawValue>,
    instructions: Option<&'a RawValue>,
    pub tools: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Output {
    call_id: String,
    output: Value,
}

#[derive(Deserialize)]
struct Message {
    role: String,
}

/// The results after the model's last words. Codex may add messages of its own, such as which commands are still running.
pub fn latest_results(body: &[u8]) -> io::Result<Vec<ToolResult>> {
    let request = parse(body)?;
    let is_for_the_model =
        |item: &RawValue| serde_json::from_str::<Message>(item.get()).is_ok_and(|it| it.role != "assistant");
    let latest = request.input.iter().rev().filter(|item| !is_for_the_model(item));
    let outputs = latest.map_while(|item| serde_json::from_str::<Output>(item.get()).ok());
    let mut results: Vec<ToolResult> =
        outputs.map(|Output { call_id, output }| ToolResult { call_id, output: text_of(&output) }).collect();
    results.reverse();
    Ok(results)
}

/// `None` if the request can go as it is.
pub fn reshape(body: &[u8], corrections: &Corrections) -> io::Result<Option<Vec<u8>>> {
    let request = parse(body)?;
    let range_of = |part: &RawValue| range_in(body, part);
    let mut edits = Vec::new();
    if let Some(tools) = request.tools {
        edits.push((range_of(tools), without_escalations(serde_json::from_str(tools.get())?).to_string()));
    }
    // `deepseek-v4-pro` takes a developer's message for a user's, and both models honour `instructions`.
    if let ([first, second, ..], None) = (&request.input[..], request.instructions) {
        let message: Value = serde_json::from_str(first.get())?;
        if message["role"] == "developer" {
            let after_brace = body.iter().position(|byte| *byte == b'{').unwrap_or(0) + 1;
            edits.push((
                after_brace..after_brace,
                format!("\"instructions\":{},", to_raw_value(&text_of(&message["content"]))?),
            ));
            edits.push((range_of(first).start..range_of(second).start, String::new()));
        }
    }
    for item in request.input.iter().filter(|item| corrections.keys().any(|id| item.get().contains(id))) {
        let mut result: Value = serde_json::from_str(item.get())?;
        let correction = result["call_id"].as_str().and_then(|id| corrections.get(id));
        if let Some(correction) = correction.filter(|_| result.get("output").is_some()) {
            result["output"] = correction.as_str().into();
            edits.push((range_of(item), result.to_string()));
        }
    }
    Ok((!edits.is_empty()).then(|| spliced(body, edits)))
}

/// Where a part that was parsed from `body` lies in it.
pub fn range_in(body: &[u8], part: &RawValue) -> Range<usize> {
    let start = part.get().as_ptr().addr() - body.as_ptr().addr();
    start..start + part.get().len()
}

/// The body with each range replaced, and every other byte as it was.
pub fn spliced(body: &[u8], mut edits: Vec<(Range<usize>, String)>) -> Vec<u8> {
    edits.sort_by_key(|(range, _)| range.start);
    let mut reshaped = Vec::with_capacity(body.len());
    let mut done = 0;
    for (range, replacement) in edits {
        reshaped.extend_from_slice(body.get(done..range.start).unwrap_or_default());
        reshaped.extend_from_slice(replacement.as_bytes());
        done = range.end;
    }
    reshaped.extend_from_slice(&body[done..]);
    reshaped
}

pub fn parse(body: &[u8]) -> io::Result<Input<'_>> {
    // The parser's message could quote a secret.
    serde_json::from_slice(body).map_err(|_| io::Error::other("it is not a Responses request"))
}

fn without_escalations(mut tools: Value) -> Value {
    for tool in tools.as_array_mut().into_iter().flatten() {
        if let Some(Value::Object(parameters)) = tool.pointer_mut("/parameters/properties") {
            parameters.retain(|name, _| !ESCALATIONS.contains(&name.as_str()));
        }
    }
    tools
}

/// Content is either a string or a list of parts.
pub fn text_of(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        parts => parts
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|part| part["text"].as_str())
            .collect::<Vec<_>>()
            .join("\n"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn results_are_found_among_the_messages_of_codex_but_not_before_the_models() {
        let result = |id| json!({ "call_id": id, "output": "" });
        let message = |role| json!({ "role": role });
        let input = [
            result("old"),
            message("assistant"),
            result("a"),
            message("user"),
            result("b"),
            message("developer"),
        ];
        let results = latest_results(json!({ "input": input }).to_string().as_bytes()).unwrap();
        assert_eq!(Vec::from_iter(results.iter().map(|result| &result.call_id)), ["a", "b"]);
    }

    #[test]
    fn the_base_prompt_moves_escalations_go_and_a_result_is_corrected() {
        let result = |output| json!({ "type": "custom_tool_call_output", "call_id": "c1", "output": output });
        let call = json!({ "type": "custom_tool_call", "call_id": "c1" });
        let tools = |properties| json!([{ "parameters": { "properties": properties } }]);
        let base = json!({ "role": "developer", "content": [{ "text": "Be \"good\"." }] });
        let body = json!({ "input": [base, call, result("rejected")], "tools": tools(json!({ "cmd": 1, "justification": 1 })) }).to_string();
        assert_eq!(
            latest_results(body.as_bytes()).unwrap(),
            [ToolResult { call_id: "c1".into(), output: "rejected".into() }]
        );

        let reshaped =
            reshape(body.as_bytes(), &[("c1".into(), "a is locked".into())].into()).unwrap().unwrap();
        let expected = json!({ "instructions": "Be \"good\".", "input": [call, result("a is locked")], "tools": tools(json!({ "cmd": 1 })) });
        assert_eq!(serde_json::from_slice::<Value>(&reshaped).unwrap(), expected);
    }
}
