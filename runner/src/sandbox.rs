//! The sandbox that the subagent's commands and the check run in.

use std::path::{Path, PathBuf};

use codex::environment::{Setting, sandbox_vars};
use codex::{Environment, Home, Model, Network, Role};
use guard::{Guard, Occupant, Platform, Profile, Reach, Surroundings};
use process::MARKER_VAR;
use protocol::{ConfigDir, Context, OrLog, Result};
use task::{Job, Kind, RunDir};

use crate::scratch::Scratch;
use crate::tool_homes;

pub struct Sandbox {
    pub home: Home,
    /// The check can run beside the subagent, so it has a configuration of its own.
    pub check_home: Home,
    /// That of the launcher of a whole turn's sandbox.
    pub server_home: Home,
    pub scratch: Scratch,
    pub reach: Reach,
}

impl Sandbox {
    /// Creates the task's `TMPDIR` and Codex home. This blocks.
    pub fn create(job: &Job, run: &RunDir, guard: &Guard, reach: Reach, gateway_url: String) -> Result<Self> {
        let root = &job.spec.workspace_root;
        let scratch = Scratch::new(run, &job.caller).context("create TMPDIR")?;
        scratch.ensure().context("create TMPDIR")?;
        let mut environment = prepare_tools(job, guard, &reach, &scratch);
        environment.insert(MARKER_VAR.into(), run.task_id().to_string());
        let home = Home {
            codex: job.codex.clone().without_shim(&job.probe.program),
            dir: run.codex_home(),
            project: root.clone(),
            model: Model {
                name: job.spec.model.clone(),
                effort: job.spec.reasoning_effort,
                context_window: job.context_window(),
                gateway_url,
                role: if job.spec.kind == Kind::Investigate { Role::Investigator } else { Role::Engineer },
            },
            network: if job.allowances.allow_local_network { Network::Host } else { Network::Private },
            environment,
        };
        home.create().context("create the subagent's Codex home")?;
        let check_home = Home { dir: home.dir.join("check"), ..home.clone() };
        let server_home = Home { dir: home.dir.join("server"), ..home.clone() };
        Ok(Self { home, check_home, server_home, scratch, reach })
    }

    /// Plans the profile for the project as it is now. `is_alone` if no other sandboxed process of the task is alive. This blocks.
    pub fn plan(&self, guard: &Guard, occupant: Occupant, is_alone: bool) -> Result<Profile> {
        if is_alone {
            guard.remove_placeholders();
        }
        self.scratch.ensure().context("create TMPDIR")?;
        guard.profile(Platform::NATIVE, occupant, &self.reach)
    }
}

/// Gives tools their writable places, and returns the environment that leads them there. This blocks.
fn prepare_tools(job: &Job, guard: &Guard, reach: &Reach, scratch: &Scratch) -> Environment {
    let (root, caller, tmp) = (guard.root(), &job.caller, scratch.tmp());
    let cache =
        caller.var("HOME").and_then(|home| task::tool_cache(Path::new(home), root).canonicalize().ok());
    let gradle_home = tmp.join(".gradle");
    tool_homes::make_gradle_home(caller, &gradle_home, cache.as_deref()).or_log("make a home for Gradle");
    let hidden: Vec<PathBuf> = guard.unreadable_credentials(reach).map(|path| root.join(path)).collect();
    let mut environment = sandbox_vars(&Setting {
        platform: Platform::NATIVE,
        caller,
        extra: &job.allowances.env,
        tmp: &tmp,
        cache: cache.as_ref().unwrap_or(&tmp),
        helpers: &scratch.bin(),
        gradle_home: &gradle_home,
        hidden: &hidden,
        uses_git_lfs: reach.uses_git_lfs(),
    });
    for (name, path) in [("BASH_ENV", scratch.shell_start()), ("ZDOTDIR", scratch.bin())] {
        environment.insert(name.into(), path.to_string_lossy().into_owned());
    }
    environment
}

/// Works out what the task can reach outside its project, and creates its build cache there. This blocks.
pub fn find_reach(job: &Job, config_dir: &ConfigDir, run: &RunDir, guard: &Guard) -> Result<Reach> {
    let scratch = Scratch::new(run, &job.caller).context("create TMPDIR")?;
    let root = guard.root();
    // Tools rebuild these caches, so a home that cannot hold them only costs time.
    let tool_cache = job.caller.var("HOME").and_then(|home| {
        tool_homes::open_cache(&job.caller, Path::new(home), root).or_log("create the build cache")
    });
    // Inside the project only allowed_paths can grant writes, since only what it names is saved.
    let writable = job.allowances.writable.iter().filter(|path| !path.starts_with(root)).cloned();
    let around = Surroundings {
        caller: job.caller.clone(),
        config_dir: config_dir.path().to_owned(),
        programs: [job.codex.entry.clone(), job.probe.program.clone()]
            .into_iter()
            .chain(interpreters_of_the_check(job))
            .collect(),
        readable: job.allowances.readable.clone(),
        writable: writable.chain(tool_cache).collect(),
        helpers: Some(scratch.bin()),
        hidden: job.allowances.hidden.clone(),
    };
    Ok(Reach::find(root, guard.leads(), around))
}

/// A check such as `../venv/bin/pytest` needs its virtual environment.
fn interpreters_of_the_check(job: &Job) -> impl Iterator<Item = PathBuf> {
    let words = job.spec.kind.test_command().unwrap_or_default().iter().flat_map(|word| word.split(' '));
    let bins = words
        .filter(|word| word.contains("/bin/"))
        .filter_map(|word| job.spec.workspace_root.join(word).parent()?.canonicalize().ok());
    bins.filter(|bin| bin.with_file_name("pyvenv.cfg").exists()).map(|bin| bin.join("python"))
}
