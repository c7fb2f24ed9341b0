//! What DeepSeek refuses.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::Value;

use crate::events::call_id;
use crate::request::{Request, is_output, list, text_of};
use crate::step::{Item, Step};

pub(crate) struct Refusal {
    pub status: u16,
    pub message: String,
}

#[derive(Default)]
pub(crate) struct Rules {
    pub policy: Policy,
    pub dialect: Dialect,
    /// The reasoning that was sent with each call, by call id.
    reasoning: HashMap<String, Vec<String>>,
}

#[derive(Default)]
pub(crate) enum Policy {
    #[default]
    AnyKey,
    Key(String),
    Lenient,
}

#[derive(Default, PartialEq, Eq)]
pub(crate) enum Dialect {
    #[default]
    DeepSeek,
    /// It has no custom tools and no balance endpoint.
    FunctionsOnly,
}

impl Rules {
    pub fn check_key(&self, request: &Request) -> Result<(), Refusal> {
        let header = request.headers.get("authorization");
        let key = header.and_then(|value| value.strip_prefix("Bearer ")).filter(|key| !key.is_empty());
        let message = match (&self.policy, key) {
            (Policy::Lenient, _) | (Policy::AnyKey, Some(_)) => return Ok(()),
            (Policy::Key(wanted), Some(key)) if key == wanted => return Ok(()),
            (Policy::Key(_), Some(key)) => {
                let tail: String = key.chars().skip(key.chars().count().saturating_sub(4)).collect();
                format!("Authentication Fails, Your api key: ****{tail} is invalid")
            }
            (_, None) => "Authentication Fails, no bearer key was sent".to_owned(),
        };
        Err(Refusal { status: 401, message })
    }

    pub fn check_conversation(&self, request: &Request) -> Result<(), Refusal> {
        if matches!(self.policy, Policy::Lenient) {
            return Ok(());
        }
        let check = || {
            let body: Value = serde_json::from_slice(&request.body)
                .map_err(|error| format!("Failed to parse the request body as JSON: {error}"))?;
            let (tools, input) = (list(&body["tools"]), list(&body["input"]));
            let is_custom =
                |part: &Value| part["type"].as_str().is_some_and(|kind| kind.starts_with("custom"));
            if self.dialect == Dialect::FunctionsOnly && tools.iter().chain(input).any(is_custom) {
                return Err("Unsupported type: custom".into());
            }
            check_tools(tools)?;
            check_calls(input)?;
            if tools.is_empty() { Ok(()) } else { self.check_reasoning(input) }
        };
        check().map_err(|message| Refusal { status: 400, message })
    }

    /// Notes the reasoning of a reply, which has to come back for as long as one of its calls does.
    pub fn remember(&mut self, step: &Step, response_id: &str) {
        let mut thoughts = Vec::new();
        for (position, item) in step.items.iter().enumerate() {
            match item {
                Item::Reasoning(text) => thoughts.push(text.clone()),
                Item::Function { .. } | Item::Custom { .. } if !thoughts.is_empty() => {
                    self.reasoning.insert(call_id(response_id, position), thoughts.clone());
                }
                _ => {}
            }
        }
    }

    fn check_reasoning(&self, input: &[Value]) -> Result<(), String> {
        let mut returned = HashSet::new();
        for item in input {
            if item["type"] == "reasoning" {
                returned.insert(text_of(&item["content"]));
            } else if let Some(sent) = item["call_id"].as_str().and_then(|id| self.reasoning.get(id))
                && !sent.iter().all(|text| returned.contains(text))
            {
                return Err(
                    "The `reasoning_text` in the thinking mode must be passed back to the API.".into()
                );
            }
        }
        Ok(())
    }
}

fn check_tools(tools: &[Value]) -> Result<(), String> {
    match tools.iter().find(|tool| tool["type"] == "custom" && tool["name"] != "apply_patch") {
        Some(tool) => {
            Err(format!("Unsupported custom tool: '{}'", tool["name"].as_str().unwrap_or_default()))
        }
        None => Ok(()),
    }
}

/// Every call needs an id of its own, and its output before the next developer message.
fn check_calls(input: &[Value]) -> Result<(), String> {
    let mut seen = HashSet::new();
    let mut unanswered = BTreeSet::new();
    for item in input {
        let id = item["call_id"].as_str().ok_or("missing field `call_id`");
        if matches!(item["type"].as_str(), Some("function_call" | "custom_tool_call")) {
            if !seen.insert(id?) {
                return Err(format!("Duplicate call_id: {}", id?));
            }
            unanswered.insert(id?);
        } else if is_output(item) {
            if !unanswered.remove(id?) && seen.contains(id?) {
                return Err(format!("Duplicate call_id: {}", id?));
            }
        } else if item["role"] == "developer" && !unanswered.is_empty() {
            break;
        }
    }
    unanswered.first().map_or(Ok(()), |id| Err(format!("No tool output found for tool call {id}.")))
}
