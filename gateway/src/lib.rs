//! The loopback server that stands between Codex and the provider. It alone holds the real key.

mod edge;
mod hold;
mod ledger;
mod meter;
mod price;
mod provider;
mod relay;
mod reply;
mod report;
mod request;
mod rewrite;
mod server;

pub use edge::{Decision, Edge, Edges, Passage, ToolCall, ToolResult};
pub use ledger::Ledger;
pub use meter::Budget;
pub use price::{PRICES_DATED, Price, Rates};
pub use provider::{ApiKey, Provider};
pub use report::{Charge, Observer, Report};
pub use rewrite::Rewriter;
pub use server::Gateway;
