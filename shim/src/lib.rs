//! The stdio MCP server. It holds no state: each tool call becomes one request to the daemon.

mod careless;
mod progress;
mod stdio;
mod tools;

use std::process::ExitCode;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult, PaginatedRequestParams,
    ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};

use tools::{SANDBOX_META, Tools};

const INSTRUCTIONS: &str = include_str!("instructions.txt");

/// Written out rather than derived: every byte is read by the planner, at its price.
const TOOL_LIST: &str = include_str!("tools.json");

/// Serves MCP on stdin and stdout until stdin closes.
pub fn main() -> ExitCode {
    if let Some(argument) = std::env::args_os().nth(1) {
        if argument == "--version" || argument == "-V" {
            println!("deepseek-subagent-mcp {}", protocol::VERSION);
            return ExitCode::SUCCESS;
        }
        eprintln!("This is an MCP server on stdio and takes no arguments. See `deepseek-subagent --help`.");
        return ExitCode::from(2);
    }
    match serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("deepseek-subagent-mcp: {error}");
            ExitCode::FAILURE
        }
    }
}

fn serve() -> Result<(), Box<dyn std::error::Error>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(async {
        match Server(Tools::from_environment()).serve(stdio::Stdio::open()).await {
            Ok(running) => Ok(running.waiting().await.map(drop)?),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    });
    // A read of stdin cannot be cancelled, so do not wait for it.
    runtime.shutdown_background();
    served
}

struct Server(Tools);

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let mut capabilities = ServerCapabilities::builder().enable_tools().build();
        capabilities.experimental = Some([(SANDBOX_META.to_owned(), Default::default())].into());
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("deepseek-subagent", protocol::VERSION))
            .with_instructions(INSTRUCTIONS.trim_end())
    }

    async fn list_tools(
        &self,
        _page: Option<PaginatedRequestParams>,
        _context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        serde_json::from_str(TOOL_LIST)
            .map(ListToolsResult::with_all_items)
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        // A cancelled call ends the wait, never the task.
        match context.ct.run_until_cancelled(self.0.call(request, &context)).await {
            Some(result) => result.map(Into::into),
            None => Err(ErrorData::internal_error("The call was cancelled.", None)),
        }
    }
}

#[cfg(test)]
mod tests {
    use protocol::calls::{Continue, GetDiff, GetPrompt, GetStatus, Implement, Investigate, Revert};
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn schemas_list_exactly_the_arguments_that_are_read() {
        let tools: Vec<Value> = serde_json::from_str(TOOL_LIST).unwrap();
        // The shim itself reads `wait_seconds`.
        let names = |object: &Value| {
            object
                .as_object()
                .unwrap()
                .keys()
                .filter(|name| *name != "wait_seconds")
                .cloned()
                .collect::<std::collections::BTreeSet<_>>()
        };
        for (name, call) in [
            ("implement_task", json!(Implement::default())),
            ("investigate", json!(Investigate::default())),
            ("continue_task", json!(Continue::default())),
            ("get_task_diff", json!(GetDiff::default())),
            ("get_task_prompt", json!(GetPrompt::default())),
            ("revert_task", json!(Revert::default())),
            ("status", json!(GetStatus::default())),
        ] {
            let tool = tools.iter().find(|tool| tool["name"] == name).unwrap();
            assert_eq!(names(&tool["inputSchema"]["properties"]), names(&call), "{name}");
        }
    }

    #[test]
    fn the_planner_reads_at_most_7000_bytes() {
        assert!(
            serde_json::from_str::<Value>(TOOL_LIST).unwrap().to_string().len() + INSTRUCTIONS.len() <= 7000
        );
    }

    #[test]
    fn codex_shows_all_of_the_instructions_up_front() {
        assert_eq!(INSTRUCTIONS.lines().count(), 1);
        assert!(INSTRUCTIONS.trim_end().chars().count() <= 250);
    }
}
