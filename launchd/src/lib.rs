//! The LaunchAgent and its systemd twin.
//!
//! Either one runs `<program> daemon --service` in the foreground, restarts it unless it exits 0,
//! and spares the runners it started. Both compile, and are tested, on every platform.

mod agent;
mod definition;
mod error;
mod launchctl;
mod manager;
mod service;
mod systemctl;
mod tool;
mod unit;

pub use definition::Definition;
pub use error::Error;
pub use manager::{Manager, State, render};
pub use service::{Installed, Service};
