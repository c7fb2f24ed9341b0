//! Turns a tool call into a request to the daemon, and its reply into MCP content.

use std::time::Duration;

use protocol::calls::{self, Audience, Call, Caller, Reply};
use protocol::{Client, ConfigDir, ErrorCode, MAX_WAIT_VAR, Result};
use rmcp::model::{CallToolRequestParams, CallToolResult, ContentBlock};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::careless;

/// Declaring this capability makes Codex send its own sandbox with each call.
pub const SANDBOX_META: &str = "codex/sandbox-state-meta";

/// With it, a recent Codex also says where its own program is.
const LAUNCHER_META: &str = "codex/sandbox-launcher";

/// Below Codex's default tool timeout of 300 s, and the 60 s of many other clients.
const CODEX_MAX_WAIT: Duration = Duration::from_secs(240);
const OTHER_MAX_WAIT: Duration = Duration::from_secs(50);

type RawReply = Result<Reply<Box<RawValue>>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ResultArguments {
    task_id: String,
    wait_seconds: Option<f64>,
}

pub struct Tools {
    /// A bad environment is reported by each call: Codex drops a server that exits, in silence.
    client: Result<Client>,
}

impl Tools {
    pub fn from_environment() -> Self {
        Self { client: ConfigDir::locate().map(|dir| Client::new(dir, Audience::Planner)) }
    }

    pub async fn call(
        &self,
        request: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResult, ErrorData> {
        let arguments = Value::Object(careless::tidy(&request.name, request.arguments.unwrap_or_default()));
        let reply = match &*request.name {
            "implement_task" => self.forward::<calls::Implement>(arguments, context).await,
            "continue_task" => self.forward::<calls::Continue>(arguments, context).await,
            "get_task_result" => self.result(arguments, context).await,
            "get_task_diff" => self.forward::<calls::GetDiff>(arguments, context).await,
            "get_task_prompt" => self.forward::<calls::GetPrompt>(arguments, context).await,
            "cancel_task" => self.forward::<calls::Cancel>(arguments, context).await,
            "revert_task" => self.forward::<calls::Revert>(arguments, context).await,
            "status" => self.forward::<calls::GetStatus>(arguments, context).await,
            other => return Err(ErrorData::invalid_params(format!("There is no tool {other:?}."), None)),
        };
        Ok(match reply {
            Ok(Reply { value, text }) => {
                let items = std::iter::once(value.get().to_owned()).chain(text);
                CallToolResult::success(items.map(ContentBlock::text).collect())
            }
            Err(error) => CallToolResult::error(vec![ContentBlock::text(error.to_json())]),
        })
    }

    async fn forward<C: Call>(&self, arguments: Value, context: &RequestContext<RoleServer>) -> RawReply {
        self.send(&parse::<C>(arguments)?, Duration::ZERO, context).await
    }

    async fn result(&self, arguments: Value, context: &RequestContext<RoleServer>) -> RawReply {
        let ResultArguments { task_id, wait_seconds } = parse(arguments)?;
        let ceiling = max_wait(context)?;
        let wait = match wait_seconds {
            Some(seconds) if seconds < 0.0 => {
                return Err(ErrorCode::InvalidArguments.with("wait_seconds must not be negative."));
            }
            Some(seconds) => Duration::try_from_secs_f64(seconds).map_or(ceiling, |wait| wait.min(ceiling)),
            None => ceiling,
        };
        self.send(&calls::GetResult { task_id }, wait, context).await
    }

    async fn send<C: Call>(
        &self,
        call: &C,
        wait: Duration,
        context: &RequestContext<RoleServer>,
    ) -> RawReply {
        let caller = C::NEEDS_CALLER.then(|| Caller {
            sandbox: context.meta.get(SANDBOX_META).cloned(),
            codex: context
                .meta
                .get(LAUNCHER_META)
                .and_then(|meta| meta["codexExecutable"].as_str())
                .map(Into::into),
            ..Caller::from_process()
        });
        self.client.as_ref().map_err(Clone::clone)?.send(call, wait, caller).await
    }
}

fn parse<T: DeserializeOwned>(arguments: Value) -> Result<T> {
    serde_path_to_error::deserialize(arguments).map_err(|error| {
        // The message quotes the bad value, which may be of any length.
        ErrorCode::InvalidArguments
            .with(format!("Bad arguments: {}.", protocol::text::head(&error.to_string(), 600)))
    })
}

fn max_wait(context: &RequestContext<RoleServer>) -> Result<Duration> {
    let Some(setting) = std::env::var_os(MAX_WAIT_VAR).filter(|value| !value.is_empty()) else {
        let is_codex = context.client_info().is_some_and(|client| client.name.starts_with("codex"));
        return Ok(if is_codex { CODEX_MAX_WAIT } else { OTHER_MAX_WAIT });
    };
    let seconds = setting.to_str().and_then(|text| text.trim().parse().ok());
    seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).ok_or_else(|| {
        ErrorCode::InvalidConfig.with(format!("{MAX_WAIT_VAR} must be a number of seconds, not {setting:?}."))
    })
}
