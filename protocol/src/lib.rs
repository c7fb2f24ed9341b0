//! What the shim, the CLI and the daemon agree on: wire types, the socket client and the layout of
//! the config directory.

pub mod calls;
mod client;
mod error;
mod layout;
pub mod lists;
pub mod platform;
mod submit;
mod task;
mod task_id;
pub mod text;
pub mod transcript;

pub use client::{Client, Connection};
pub use error::{Context, Error, ErrorCode, OrLog, Result, blocking};
pub use layout::{
    CONFIG_DIR_VAR, ConfigDir, append_private, create_private_dir, open_private, remove_all, sibling_cli,
    user_temp_dir,
};
pub use task::*;
pub use task_id::TaskId;

/// The release of this build. A daemon hands over to a client of a later one.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The longest wait that Codex gets by default.
pub const DEFAULT_MAX_WAIT_SECONDS: u64 = 240;

/// The ceiling of one wait, in seconds. The shim reads it, and `setup` sets it.
pub const MAX_WAIT_VAR: &str = "DEEPSEEK_SUBAGENT_MAX_WAIT";

/// The snake_case name under which a unit enum variant travels and is stored.
pub fn wire_name(value: &impl serde::Serialize) -> String {
    match serde_json::to_value(value) {
        Ok(serde_json::Value::String(name)) => name,
        _ => String::new(),
    }
}
