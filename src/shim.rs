//! `deepseek-subagent-mcp`: the MCP server.

fn main() -> std::process::ExitCode {
    shim::main()
}
