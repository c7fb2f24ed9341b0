//! Finds the project of an ended task, which may have been renamed since.

use std::path::{Path, PathBuf};

use changes::Record;
use protocol::calls::Caller;
use protocol::{ErrorCode, Result};
use task::{Identity, Work};
use tokio::time::Instant;

use crate::context::Daemon;
use crate::db::tasks::StoredTask;
use crate::lookup::SHORT_WAIT;
use crate::workspace::{Workspace, look_at};

/// `moved_to` is where the user says that it is now. A capture that is still due is made there.
pub async fn workspace_of(
    daemon: &Daemon,
    task: &StoredTask,
    moved_to: Option<PathBuf>,
    caller: &Caller,
) -> Result<Workspace> {
    let Identity { id, root, .. } = task.identity.clone();
    let Some(given) = moved_to else {
        return Workspace::reopen(&root).await.map_err(|error| match error.code {
            ErrorCode::InvalidArguments => error.code.with(format!(
                "The project is no longer at {}. If it has moved, run `deepseek-subagent revert {} -C NEW_PLACE`.",
                root.display(),
                id.short()
            )),
            _ => error,
        });
    };

    let (dir, home) = (daemon.dir.clone(), caller.var("HOME").map(PathBuf::from));
    let workspace = look_at(&given.clone(), move || {
        let record = Record::open(&dir.run(id)).map_err(guard::explain)?;
        let workspace = choose(&root, &Workspace::open(&given)?, record.as_ref())?;
        workspace.check_is_a_project(&dir, home.as_deref())?;
        Ok(workspace)
    })
    .await?;
    if !task.captured && workspace.root() != task.identity.root {
        let moved = Identity { root: workspace.root().to_owned(), ..task.identity.clone() };
        if let Some(live) = daemon.tasks.capture_late(&moved, Work::RecoverMoved(moved.root.clone())) {
            live.verdict_by(Instant::now() + SHORT_WAIT).await;
        }
    }
    Ok(workspace)
}

/// Decides between the recorded root and the directory given. This blocks.
fn choose(recorded: &Path, given: &Workspace, record: Option<&Record>) -> Result<Workspace> {
    if let Some(same) = given.root().ancestors().find(|dir| record.is_some_and(|record| record.is_of(dir))) {
        return Workspace::open(same);
    }
    match Workspace::open(recorded) {
        Ok(still_there) if still_there.overlaps(given) => Ok(still_there),
        Ok(_) => Err(ErrorCode::InvalidArguments.with(format!(
            "The task ran in {}, which is still there, and {} is another directory. Leave -C out.",
            recorded.display(),
            given.root().display()
        ))),
        // A move to another volume leaves nothing to know it by.
        Err(_) => Ok(given.clone()),
    }
}
