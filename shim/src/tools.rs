//! Turns a tool call into a request to the daemon, and its reply into MCP content.

use std::time::{Duration, Instant};

use protocol::calls::{self, Audience, Call, Caller, Reply};
use protocol::{Client, ConfigDir, Context, ErrorCode, MAX_WAIT_VAR, Result, Status};
use rmcp::model::{CallToolRequestParams, CallToolResult, ContentBlock};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{careless, progress};

/// Declaring this capability makes Codex send its own sandbox with each call.
pub const SANDBOX_META: &str = "codex/sandbox-state-meta";

/// With it, a recent Codex also says where its own program is.
const LAUNCHER_META: &str = "codex/sandbox-launcher";

/// Below Codex's default tool timeout of 300 s, and the 60 s of many other clients.
const CODEX_MAX_WAIT: Duration = Duration::from_secs(protocol::DEFAULT_MAX_WAIT_SECONDS);
const OTHER_MAX_WAIT: Duration = Duration::from_secs(50);

type RawReply = Result<Reply<Box<RawValue>>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ResultArguments {
    task_id: Option<String>,
    task_ids: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Submitted {
    task_id: String,
    status: Status,
    #[serde(default)]
    replayed: bool,
}

pub struct Tools {
    /// A bad environment is reported by each call: Codex drops a server that exits, in silence.
    client: Result<Client>,
    dir: Result<ConfigDir>,
}

impl Tools {
    pub fn from_environment() -> Self {
        let dir = ConfigDir::locate();
        Self { client: dir.clone().map(|dir| Client::new(dir, Audience::Planner)), dir }
    }

    pub async fn call(
        &self,
        request: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResult, ErrorData> {
        let arguments = Value::Object(careless::tidy(&request.name, request.arguments.unwrap_or_default()));
        let reply = match &*request.name {
            "implement_task" => self.submit::<calls::Implement>(arguments, Duration::ZERO, context).await,
            "investigate" => self.submit::<calls::Investigate>(arguments, Duration::MAX, context).await,
            "continue_task" => self.submit::<calls::Continue>(arguments, Duration::ZERO, context).await,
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

    /// The wait is a request of its own, so it rides through a restart of the daemon like any other.
    async fn submit<C: Call>(
        &self,
        mut arguments: Value,
        default_wait: Duration,
        context: &RequestContext<RoleServer>,
    ) -> RawReply {
        let (started, wait) = (Instant::now(), take_wait(&mut arguments, default_wait, context)?);
        let reply = self.forward::<C>(arguments, context).await?;
        let Submitted { task_id, status, replayed } =
            serde_json::from_str(reply.value.get()).context("read the daemon's reply")?;
        if wait.is_zero() || status.has_ended() {
            return Ok(reply);
        }
        let result = self
            .wait(
                &calls::GetResult { task_id: task_id.clone() },
                &[task_id],
                wait.saturating_sub(started.elapsed()),
                context,
            )
            .await;
        // The planner must learn the task's id even if the wait fails.
        let Ok(mut result) = result else { return Ok(reply) };
        if replayed {
            let marked = result.value.get().replacen('{', r#"{"replayed":true,"#, 1);
            result.value = RawValue::from_string(marked).context("read the daemon's reply")?;
        }
        Ok(result)
    }

    async fn result(&self, mut arguments: Value, context: &RequestContext<RoleServer>) -> RawReply {
        let wait = take_wait(&mut arguments, Duration::MAX, context)?;
        match parse(arguments)? {
            ResultArguments { task_id: Some(task_id), task_ids: None } => {
                self.wait(&calls::GetResult { task_id: task_id.clone() }, &[task_id], wait, context).await
            }
            ResultArguments { task_id: None, task_ids: Some(task_ids) } => {
                self.wait(&calls::GetResults { task_ids: task_ids.clone() }, &task_ids, wait, context).await
            }
            _ => Err(ErrorCode::InvalidArguments.with("Give either task_id or task_ids.")),
        }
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
            thread: context.meta.get("threadId").and_then(Value::as_str).map(Into::into),
            ..Caller::from_process()
        });
        self.client.as_ref().map_err(Clone::clone)?.send(call, wait, caller).await
    }

    /// Waits for tasks, and tells a client that has asked for progress what they are doing.
    async fn wait<C: Call>(
        &self,
        call: &C,
        task_ids: &[String],
        wait: Duration,
        context: &RequestContext<RoleServer>,
    ) -> RawReply {
        let progress = async {
            if let (Ok(dir), Some(token)) = (&self.dir, context.meta.get_progress_token()) {
                progress::report(dir, task_ids, token, &context.peer).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            reply = self.send(call, wait, context) => reply,
            never = progress => never,
        }
    }
}

fn parse<T: DeserializeOwned>(arguments: Value) -> Result<T> {
    serde_path_to_error::deserialize(arguments).map_err(|error| {
        // The message quotes the bad value, which may be of any length.
        ErrorCode::InvalidArguments
            .with(format!("Bad arguments: {}.", protocol::text::head(&error.to_string(), 600)))
    })
}

/// Takes `wait_seconds` out of the arguments, and cuts it to the ceiling.
fn take_wait(
    arguments: &mut Value,
    default: Duration,
    context: &RequestContext<RoleServer>,
) -> Result<Duration> {
    let wait = match arguments.as_object_mut().and_then(|arguments| arguments.remove("wait_seconds")) {
        None => default,
        Some(given) => match given.as_f64() {
            Some(seconds) if seconds >= 0.0 => Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
            _ => {
                return Err(ErrorCode::InvalidArguments
                    .with("wait_seconds must be a number, and must not be negative."));
            }
        },
    };
    if wait.is_zero() { Ok(wait) } else { Ok(wait.min(max_wait(context)?)) }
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
