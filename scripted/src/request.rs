//! A request as the server received it.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    /// Names are in lower case. The values of a repeated header are joined with `, `.
    pub headers: BTreeMap<String, String>,
    pub body: Bytes,
    /// Why the server refused the request, in which case it took no step.
    pub refused: Option<String>,
}

impl Request {
    /// The body as JSON, or null if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// The whole body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The tools on offer: a built-in by its type, an MCP tool as `mcp__SERVER__TOOL`.
    pub fn tool_names(&self) -> Vec<String> {
        let body = self.json();
        // Code-mode models get their tools in an input item.
        let additional = list(&body["input"]).iter().filter(|item| item["type"] == "additional_tools");
        std::iter::once(&body).chain(additional).flat_map(|owner| names_in(&owner["tools"])).collect()
    }

    /// The text of every tool output in the conversation, oldest first. Parts are joined with newlines.
    pub fn tool_outputs(&self) -> Vec<String> {
        let body = self.json();
        list(&body["input"])
            .iter()
            .filter(|item| is_output(item))
            .map(|item| text_of(&item["output"]))
            .collect()
    }

    pub fn last_tool_output(&self) -> Option<String> {
        self.tool_outputs().pop()
    }
}

fn names_in(tools: &Value) -> Vec<String> {
    let mut names = Vec::new();
    for tool in list(tools) {
        let name = tool["name"].as_str().or(tool["type"].as_str()).unwrap_or_default();
        if tool["type"] != "namespace" {
            names.push(name.to_owned());
        } else if name == "functions" {
            // The default namespace, whose tools are called by their bare names.
            names.extend(names_in(&tool["tools"]));
        } else {
            names.extend(names_in(&tool["tools"]).iter().map(|inner| format!("{name}__{inner}")));
        }
    }
    names
}

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn is_output(item: &Value) -> bool {
    matches!(item["type"].as_str(), Some("function_call_output" | "custom_tool_call_output"))
}

/// Content is either a string or a list of parts.
pub(crate) fn text_of(content: &Value) -> String {
    match content.as_str() {
        Some(text) => text.to_owned(),
        None => list(content).iter().filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n"),
    }
}
