//! The append-only account of a task, one JSON object a line: how a runner tells any daemon, present
//! or future, what it did. A reader skips the entries that it does not know.

mod reader;
mod writer;

pub use crate::entry::{CallResult, Entry, FORMAT, Line};
pub use reader::{Reader, read_state};
pub use writer::Journal;
