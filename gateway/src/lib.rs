//! The loopback server that stands between Codex and the provider. It alone holds the real key.

mod address;
mod edge;
mod hold;
mod ledger;
mod meter;
mod model;
mod online_check;
mod overflow;
mod patch_call;
mod patch_function;
mod price;
mod provider;
mod relay;
mod reply;
mod report;
mod request;
mod rewrite;
mod server;
mod shell_call;

pub use address::{is_deepseek, is_loopback};
pub use edge::{Decision, Edge, Edges, Passage, Tool, ToolCall, ToolResult};
pub use ledger::Ledger;
pub use meter::Budget;
pub use model::{ModelSettings, PatchTool};
pub use online_check::check_online;
pub use price::{PRICES_DATED, Price, Rates};
pub use provider::{ApiKey, Provider};
pub use report::{Charge, Observer, Report};
pub use rewrite::Rewriter;
pub use server::Gateway;
pub use shell_call::Shells;
