//! Keeps the task's redactor up to date with the project's secrets.

use std::fs;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

use guard::{Guard, Reach, SecretFiles};
use protocol::{ConfigDir, Context, Result};
use redact::{PlaceholderKey, Redactor, Secret};
use task::Job;

use crate::project::Project;

pub struct Secrets {
    pub redactor: Arc<Redactor>,
    files: Arc<Mutex<SecretFiles>>,
}

impl Secrets {
    /// This blocks.
    pub fn find(job: &Job, config_dir: &ConfigDir, guard: &Guard, reach: &Reach) -> Result<Self> {
        let redactor = Redactor::new(placeholder_key(config_dir).context("make placeholders for secrets")?);
        let mut files = SecretFiles::new(guard.root(), guard.leads(), reach, guard.planned_at());
        let mut secrets = files.news();
        secrets.extend(files.in_variables(&job.allowances.env));
        secrets.extend(job.secret_key().map(Secret::new));
        redactor.learn(secrets);
        Ok(Self { redactor: Arc::new(redactor), files: Arc::new(Mutex::new(files)) })
    }

    /// Learns from the files that have changed. It must come before any output of a step is passed on.
    pub async fn learn(&self, project: &Project) -> Result<()> {
        let (redactor, files) = (Arc::clone(&self.redactor), Arc::clone(&self.files));
        project
            .with(move |timeline| {
                let mut files = files.lock().unwrap_or_else(PoisonError::into_inner);
                timeline.guard_mut().hide_what_has_moved_in();
                timeline.take_touched().iter().for_each(|path| files.notice(path));
                redactor.learn(files.news());
                // Checkpoints do not say who has made one in a locked directory, or in output.
                let guard = timeline.guard_mut();
                for path in files.new_credentials.drain(..) {
                    let plan = guard.classification();
                    if plan.is_locked(&path) || plan.is_in_output_dir(&path) {
                        guard.hide_new_credential(&path);
                    }
                }
                timeline.follow_hidden_files()
            })
            .await
    }
}

fn placeholder_key(config_dir: &ConfigDir) -> io::Result<PlaceholderKey> {
    let file = config_dir.placeholder_seed();
    if !file.exists() {
        let mut draft = tempfile::NamedTempFile::new_in(config_dir.path())?;
        draft.write_all(uuid::Uuid::new_v4().as_bytes())?;
        draft.as_file().sync_all()?;
        // Of two runners that start together, both must use the same one.
        match draft.persist_noclobber(&file) {
            Err(refused) if refused.error.kind() != io::ErrorKind::AlreadyExists => return Err(refused.error),
            _ => {}
        }
    }
    Ok(PlaceholderKey::from_seed(&fs::read(file)?))
}
