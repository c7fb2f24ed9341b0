//! How much of a task is reverted, for the time that the database will not take that.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use protocol::{Result, TaskId};

use crate::db::tasks::Reversion;
use crate::db::{self, Db};

#[derive(Default)]
pub struct UnrecordedReversions(Mutex<HashMap<TaskId, Reversion>>);

impl UnrecordedReversions {
    pub fn set(&self, task: TaskId, reversion: Reversion) {
        self.lock().insert(task, reversion);
    }

    /// It is newer than what the database says.
    pub fn get(&self, task: TaskId) -> Option<Reversion> {
        self.lock().get(&task).copied()
    }

    pub async fn record(&self, db: &Db) -> Result<()> {
        let unrecorded = self.lock().clone();
        for (task, reversion) in unrecorded {
            db::tasks::set_reversion(db, task, reversion).await?;
            // Another revert may have come meanwhile.
            self.lock().retain(|other, newest| *other != task || *newest != reversion);
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<TaskId, Reversion>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
