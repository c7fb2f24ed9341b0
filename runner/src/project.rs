//! The task's project. Everything that touches its files runs on a thread that may block.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use changes::Baseline;
use guard::{Guard, Locks, MAX_SAVED_BYTES, Scope, explain};
use protocol::{Result, blocking};
use task::RunDir;

pub struct Saved {
    pub guard: Guard,
    pub baseline: Baseline,
}

pub struct Project(Arc<Mutex<Saved>>);

impl Project {
    /// Classifies the project and saves what the subagent could change. It writes nothing there.
    pub async fn save(
        root: PathBuf,
        scope: Scope,
        locks: Locks,
        cache: PathBuf,
        run: RunDir,
    ) -> Result<Self> {
        blocking(move || {
            let (mut guard, tree) = Guard::plan(&root, &scope, locks)?;
            let saved = changes::save(
                &root,
                tree,
                &guard.classification().saves(),
                MAX_SAVED_BYTES,
                &cache,
                run.path(),
            );
            let baseline = saved.map_err(explain)?;
            guard.lock_unsaved(baseline.unreadable())?;
            guard.store(&run.guard())?;
            Ok(Self(Arc::new(Mutex::new(Saved { guard, baseline }))))
        })
        .await
    }

    /// Work that is given up halfway still runs to its end, before any later work begins.
    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Saved) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let saved = Arc::clone(&self.0);
        blocking(move || work(&mut saved.lock().unwrap_or_else(PoisonError::into_inner))).await
    }
}
