//! The Codex CLI, as the subagent and as the sandbox.

pub mod environment;
mod events;
mod home;
mod locate;
pub mod mounts;
mod preflight;
mod probe;
mod relay;
mod seatbelt;
pub mod server;
mod trial_turn;

pub use events::{Event, parse_event};
pub use home::{
    Home, Isolation, Model, NO_GATEWAY, Network, PREFLIGHT_PROFILE, Role, TASK_PROFILE, TOKEN_VAR,
};
pub use locate::{CODEX_PATH_VAR, Codex};
pub use preflight::preflight;
pub use probe::Probe;
pub use relay::{Relay, ServerId};
pub use seatbelt::has_developer_tools;

pub type Environment = std::collections::BTreeMap<String, String>;
