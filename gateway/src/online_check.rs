//! Proves the key and the endpoint for `doctor --online`, as cheaply as the provider allows.

use std::time::Duration;

use protocol::{ErrorCode, Result};
use serde_json::{Value, json};
use url::Url;

use crate::address::is_deepseek;
use crate::model::PatchTool;
use crate::patch_call::PATCH_TOOL_NAME;
use crate::patch_function;
use crate::provider::{ApiKey, Provider, short_body};

/// The least that OpenAI's Responses API accepts.
const TRIAL_OUTPUT_TOKENS: u32 = 16;

/// A local server may have to load its model first.
const TRIAL_LIMIT: Duration = Duration::from_secs(120);

/// The account's balance, which is free to ask for, or else the outcome of one tiny request. In words.
pub async fn check_online(base_url: &Url, key: ApiKey, model: &str, patch_tool: PatchTool) -> Result<String> {
    let url = base_url.clone();
    let provider = protocol::blocking(move || Provider::new(&url, key)).await?;
    let response = provider.get_balance().await.map_err(|error| provider.unreachable(&error).into_error())?;
    if is_deepseek(base_url) && !response.status().is_success() {
        return Err(provider.refusal(response).await.into_error());
    }
    // Other providers answer this path with any status, or with a web page.
    let account: Value = serde_json::from_slice(&short_body(response).await).unwrap_or_default();
    if account["is_available"].is_boolean() {
        return describe_balance(&account);
    }
    let Ok(outcome) = tokio::time::timeout(TRIAL_LIMIT, try_request(&provider, model, patch_tool)).await
    else {
        let seconds = TRIAL_LIMIT.as_secs();
        return Err(ErrorCode::Stalled.with(format!("{model} did not answer a tiny request in {seconds} s.")));
    };
    outcome.map(|()| format!("{model} answered a tiny request; this provider shows no balance"))
}

fn describe_balance(account: &Value) -> Result<String> {
    let amounts = account["balance_infos"].as_array().into_iter().flatten().filter_map(|info| {
        Some(format!("{} {}", info["total_balance"].as_str()?, info["currency"].as_str()?))
    });
    let amounts = amounts.collect::<Vec<_>>().join(", ");
    if account["is_available"] == true {
        Ok(format!("the key is valid; balance {amounts}"))
    } else {
        Err(ErrorCode::InsufficientBalance
            .with(format!("The key is valid, but the balance is {amounts}. Top it up.")))
    }
}

/// The request offers the patch tool, so that a provider that refuses its kind does so now and not in a task.
async fn try_request(provider: &Provider, model: &str, patch_tool: PatchTool) -> Result<()> {
    let tool = match patch_tool {
        PatchTool::Custom => {
            json!({ "type": "custom", "name": PATCH_TOOL_NAME, "description": "Edits files." })
        }
        PatchTool::Function => patch_function::tool(),
    };
    let request = json!({
        "model": model,
        "input": [{ "type": "message", "role": "user", "content": [{ "type": "input_text", "text": "Say OK." }] }],
        "tools": [tool],
        "max_output_tokens": TRIAL_OUTPUT_TOKENS,
        "stream": true,
        "store": false,
    });
    let sent = provider.post(request.to_string().into()).await;
    let response = sent.map_err(|error| provider.unreachable(&error).into_error())?;
    if !response.status().is_success() {
        return Err(provider.refusal(response).await.into_error());
    }
    let stream = short_body(response).await;
    judge_stream(&String::from_utf8_lossy(&stream)).map_err(|why| {
        ErrorCode::ProviderError.with(format!(
            "A tiny request to {model} failed: {}. Check base_url and model in config.toml.",
            provider.quote(&why)
        ))
    })
}

/// Any output is an answer, and so is an incomplete reply: a model that thinks spends the few tokens on that.
fn judge_stream(stream: &str) -> Result<(), String> {
    let events = stream.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data:")?).ok());
    for event in events.collect::<Vec<Value>>() {
        let kind = event["type"].as_str().unwrap_or_default();
        if kind.ends_with(".delta") || matches!(kind, "response.completed" | "response.incomplete") {
            return Ok(());
        }
        let causes = [&event["response"]["error"]["message"], &event["error"]["message"], &event["message"]];
        if let Some(cause) = causes.into_iter().find_map(Value::as_str) {
            return Err(cause.to_owned());
        }
    }
    Err("the answer is not a Responses stream with output".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stream_with_output_or_an_end_is_an_answer() {
        let created = "event: response.created\r\ndata: {\"type\":\"response.created\"}\r\n\r\n";
        assert_eq!(judge_stream(&format!("{created}data:{{\"type\":\"response.incomplete\"}}\n\n")), Ok(()));
        assert_eq!(judge_stream("data: {\"error\":{\"message\":\"no model\"}}"), Err("no model".into()));
        for stream in [created, "<html>", "data: {\"choices\":[]}\n\ndata: [DONE]\n\n"] {
            assert!(judge_stream(stream).unwrap_err().contains("not a Responses stream"), "{stream}");
        }
    }
}
