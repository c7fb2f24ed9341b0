//! The Codex CLI, as the subagent and as the sandbox.

pub mod environment;
mod events;
mod home;
mod locate;
mod probe;
mod seatbelt;

pub use events::{Event, parse_event};
pub use home::{Home, Model, Network, PREFLIGHT_PROFILE, TASK_PROFILE, TOKEN_VAR, inherit_conversations};
pub use locate::{CODEX_PATH_VAR, Codex, MIN_VERSION};
pub use probe::{Probe, preflight};
pub use seatbelt::has_developer_tools;

pub type Environment = std::collections::BTreeMap<String, String>;
