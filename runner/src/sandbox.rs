//! The sandbox that the subagent's commands and the check run in.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use codex::environment::sandbox_vars;
use codex::{Home, Model, Network};
use guard::{Guard, Occupant, Profile, Reach, Surroundings};
use protocol::{ConfigDir, Context, OrLog, Result, create_private_dir};
use task::process::MARKER_VAR;
use task::{Job, RunDir};

use crate::project::Project;

pub struct Sandbox {
    pub home: Home,
    pub reach: Reach,
}

impl Sandbox {
    /// Creates the task's `TMPDIR` and Codex home. This blocks.
    pub fn create(job: &Job, run: &RunDir, reach: Reach, gateway_url: String) -> Result<Self> {
        let root = &job.spec.workspace_root;
        let scratch = run.scratch().context("create TMPDIR")?;
        create_private_dir(&scratch).context("create TMPDIR")?;
        let cache = job
            .caller
            .var("HOME")
            .and_then(|home| task::tool_cache(Path::new(home), root).canonicalize().ok());
        let mut environment =
            sandbox_vars(&job.caller, &job.allowances.env, &scratch, cache.as_ref().unwrap_or(&scratch));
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
        Ok(Self { home, reach })
    }

    /// Plans the profile for the project as it is now, and writes Codex's configuration.
    pub async fn enter(self: &Arc<Self>, project: &Project, occupant: Occupant) -> Result<Profile> {
        let sandbox = Arc::clone(self);
        let enter = project.with(move |timeline| {
            let guard = timeline.guard();
            guard.remove_placeholders();
            let profile = guard.profile(occupant, &sandbox.reach)?;
            sandbox.home.configure(&profile).context("configure Codex")?;
            Ok(profile)
        });
        enter.await
    }
}

/// Works out what the task can reach outside its project, and creates its build cache there. This blocks.
pub fn find_reach(job: &Job, config_dir: &ConfigDir, guard: &Guard) -> Reach {
    let root = guard.root();
    // Tools rebuild these caches, so a home that cannot hold them only costs time.
    let tool_cache = job
        .caller
        .var("HOME")
        .and_then(|home| open_tool_cache(Path::new(home), root).or_log("create the build cache"));
    // Inside the project only allowed_paths can grant writes, since only what it names is saved.
    let writable = job.allowances.writable.iter().filter(|path| !path.starts_with(root)).cloned();
    let around = Surroundings {
        caller: job.caller.clone(),
        config_dir: config_dir.path().to_owned(),
        codex: vec![job.codex.entry.clone(), job.probe.program.clone()],
        readable: job.allowances.readable.clone(),
        writable: writable.chain(tool_cache).collect(),
        hidden: job.allowances.hidden.clone(),
    };
    Reach::find(root, guard.leads(), around)
}

fn open_tool_cache(user_home: &Path, root: &Path) -> std::io::Result<PathBuf> {
    let dir = task::tool_cache(&user_home.canonicalize()?, root);
    create_private_dir(&dir)?;
    // Its age decides when it expires.
    File::open(&dir)?.set_modified(SystemTime::now())?;
    dir.canonicalize()
}
