//! Opening the records of tasks, and naming paths in them.

use std::path::PathBuf;

use changes::Record;
use guard::explain;
use protocol::{ConfigDir, Result, TaskId};

/// The records of those tasks that have one; a task that ended before it could change anything has none. This blocks.
pub fn open_all(dir: &ConfigDir, tasks: &[TaskId]) -> Result<(Vec<TaskId>, Vec<Record>)> {
    let mut found = Vec::new();
    for task in tasks {
        found.extend(Record::open(&dir.run(*task)).map_err(explain)?.map(|record| (*task, record)));
    }
    Ok(found.into_iter().unzip())
}

/// A path as a reply shows it or a person types it, or why it names nothing in a project.
pub fn parse_path(text: &str) -> Result<PathBuf, String> {
    guard::relative_path(&changes::parse_shown(text))
        .map_err(|why| format!("{:?} {why}", protocol::text::head(text, 200)))
}
