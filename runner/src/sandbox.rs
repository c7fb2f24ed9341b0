//! The sandbox that the subagent's commands and the check run in.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use codex::environment::{KEY_VAR, sandbox_vars};
use codex::{Home, Model, Network};
use guard::{Occupant, Profile, Surroundings};
use protocol::{ConfigDir, Context, OrLog, Result, create_private_dir};
use task::process::MARKER_VAR;
use task::{Job, RunDir};

use crate::mask::Mask;
use crate::project::Project;

pub struct Sandbox {
    pub home: Home,
    surroundings: Surroundings,
    /// The variables whose values must not show in any output.
    secret_vars: Vec<(String, String)>,
}

/// The sandbox as it is set up for one turn or one check.
pub struct Entered {
    pub profile: Profile,
    pub mask: Mask,
}

impl Sandbox {
    /// Creates the task's `TMPDIR` and Codex home. This blocks.
    pub fn create(job: &Job, config_dir: &ConfigDir, run: &RunDir, gateway_url: String) -> Result<Self> {
        let root = &job.spec.workspace_root;
        let scratch = run.scratch().context("create TMPDIR")?;
        create_private_dir(&scratch).context("create TMPDIR")?;
        let user_home = job.caller.var("HOME").and_then(|home| Path::new(home).canonicalize().ok());
        // Tools rebuild these caches, so a home that cannot hold them only costs time.
        let tool_cache =
            user_home.as_ref().and_then(|home| open_tool_cache(home, root).or_log("create the build cache"));

        let mut environment =
            sandbox_vars(&job.caller, &job.allowances.env, &scratch, tool_cache.as_ref().unwrap_or(&scratch));
        environment.insert(MARKER_VAR.into(), run.task_id().to_string());
        let home = Home {
            codex: job.codex.clone(),
            dir: run.codex_home(),
            project: root.clone(),
            model: Model {
                name: job.spec.model.clone(),
                effort: job.spec.reasoning_effort,
                gateway_url,
                stall_seconds: job.stall_seconds,
            },
            network: if job.allowances.allow_local_network { Network::Host } else { Network::Private },
            environment,
        };
        home.create().context("create the subagent's Codex home")?;

        // Inside the project only allowed_paths can grant writes, since only what it names is saved.
        let writable = job.allowances.writable.iter().filter(|path| !path.starts_with(root)).cloned();
        let surroundings = Surroundings {
            config_dir: config_dir.path().to_owned(),
            secrets: job.caller.var("CODEX_HOME").map(PathBuf::from).into_iter().collect(),
            readable: job.allowances.readable.iter().chain([&job.codex.entry]).cloned().collect(),
            writable: writable.chain(tool_cache).collect(),
            home: user_home,
        };

        let mut secret_vars = vec![(KEY_VAR.to_owned(), job.key.expose().to_owned())];
        for name in &job.allowances.env {
            secret_vars.extend(job.caller.var(name).map(|value| (name.clone(), value.to_owned())));
        }
        Ok(Self { home, surroundings, secret_vars })
    }

    /// Plans the profile for the project as it is now, and writes Codex's configuration.
    pub async fn enter(self: &Arc<Self>, project: &Project, occupant: Occupant) -> Result<Entered> {
        let sandbox = Arc::clone(self);
        let enter = project.with(move |timeline| {
            let guard = timeline.guard();
            guard.remove_placeholders();
            let profile = guard.profile(occupant, &sandbox.surroundings)?;
            sandbox.home.configure(&profile).context("configure Codex")?;
            Ok(Entered { profile, mask: Mask::new(guard.credentials(), sandbox.secret_vars.iter().cloned()) })
        });
        enter.await
    }
}

fn open_tool_cache(user_home: &Path, root: &Path) -> std::io::Result<PathBuf> {
    let dir = task::tool_cache(user_home, root);
    create_private_dir(&dir)?;
    // Its age decides when it expires.
    File::open(&dir)?.set_modified(SystemTime::now())?;
    dir.canonicalize()
}
