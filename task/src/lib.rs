//! The task model that the daemon, the runner and the command line share.
//!
//! A [`Spec`] says what was asked. The runner writes what happens to a [`journal`], which folds into
//! a [`State`]. The [`verdict`] is a pure function of that state.

mod caches;
mod entry;
mod evidence;
pub mod journal;
pub mod link;
mod order;
mod run_dir;
mod spec;
mod state;
pub mod transcript;
pub mod turns;
pub mod verdict;
mod wake;

pub use caches::{content_cache, tool_cache, tool_caches};
pub use evidence::{Capture, Ending, Evidence, Faults, Unfinished};
pub use order::{Allowances, Job, ModelAccess, Order, Parent, Work};
pub use run_dir::RunDir;
pub use spec::{Feedback, Identity, Kind, Spec};
pub use state::{Phase, Spending, Stage, State};
pub use wake::WakeUp;
