//! Carries one task: saves the project, runs the subagent through the gateway, runs the check, and
//! captures the changes. It needs no daemon to finish, and never writes the database.

mod capture;
mod check;
pub mod codex;
pub mod environment;
pub mod gateway;
pub mod journal;
mod lifecycle;
pub mod link;
mod mask;
mod order;
mod process;
mod prompt;
mod run_dir;
mod session;
mod stop;
mod subagent;
mod supervise;
mod verdict;

pub use capture::shown;
pub use lifecycle::main;
pub use order::{Allowances, Job, Order, Parent, Spec, Work};
pub use run_dir::RunDir;
pub use session::{tool_cache, tool_caches};
pub use verdict::{never_started, uncaptured};
