//! The loopback server that stands between Codex and the provider. It alone holds the real key.

mod edge;
mod hold;
mod ledger;
mod meter;
mod price;
mod provider;
mod redaction;
mod relay;
mod report;
mod server;

pub use edge::{Edge, Edges, Passage, ToolCall};
pub use ledger::Ledger;
pub use meter::Budget;
pub use price::{PRICES_DATED, Price, Rates};
pub use provider::{ApiKey, Provider};
pub use report::{Charge, Observer, Report};
pub use server::Gateway;
