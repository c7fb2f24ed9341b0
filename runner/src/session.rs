//! Carries a task from its first scan to its last check.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use changes::Baseline;
use protocol::{ConfigDir, Context, Result, create_private_dir};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::check::Checked;
use crate::codex::{Home, Model, Network};
use crate::environment::{KEY_VAR, sandbox_vars};
use crate::gateway::{Gateway, Ledger, Observer, Provider, Report};
use crate::journal::{Ending, Entry, State};
use crate::mask::Mask;
use crate::process::MARKER_VAR;
use crate::supervise::Supervisor;
use crate::{Job, RunDir, prompt};
use guard::{Guard, Locks, Occupant, Profile, Surroundings};
use guard::{MAX_SAVED_BYTES, explain};

/// The name of a project's directory in each of the caches.
fn project_key(root: &Path) -> String {
    blake3::hash(root.as_os_str().as_encoded_bytes()).to_hex()[..24].to_owned()
}

/// Holds one directory per project for the build caches that sandboxed tools write.
pub fn tool_caches(user_home: &Path) -> PathBuf {
    user_home.join(protocol::platform::CACHE_BASE).join("deepseek-subagent-mcp")
}

pub fn tool_cache(user_home: &Path, root: &Path) -> PathBuf {
    tool_caches(user_home).join(project_key(root))
}

/// Classifies the project and saves what the subagent could change. It writes nothing there.
pub fn save_project(job: &Job, config_dir: &ConfigDir, run: &RunDir) -> Result<(Guard, Baseline)> {
    let root = &job.spec.workspace_root;
    let (mut guard, tree) = Guard::plan(root, &job.spec.allowed_paths, job.probe.locks)?;
    let cache = config_dir.content_caches().join(project_key(root));
    let saved =
        changes::save(root, tree, &guard.classification().saves(), MAX_SAVED_BYTES, &cache, run.path());
    let baseline = saved.map_err(explain)?;
    guard.lock_unsaved(baseline.unreadable())?;
    guard.store(&run.guard())?;
    Ok((guard, baseline))
}

pub struct Session<'a> {
    pub job: &'a Job,
    pub run: &'a RunDir,
    pub supervisor: &'a Supervisor,
    pub guard: &'a mut Guard,
    pub gateway: Gateway,
    pub home: Home,
    pub mask: Mask,
    /// For all of the subagent's turns together. Time spent in checks moves it back.
    pub deadline: Instant,
    /// Why the last request's stream broke, if it did.
    pub broken_stream: watch::Receiver<Option<String>>,
    surroundings: Surroundings,
}

impl<'a> Session<'a> {
    pub async fn open(
        job: &'a Job,
        config_dir: &ConfigDir,
        run: &'a RunDir,
        supervisor: &'a Supervisor,
        guard: &'a mut Guard,
    ) -> Result<Self> {
        let root = guard.root().to_owned();
        let (observer, broken_stream) = observe_gateway(supervisor);
        let provider = Provider::new(&job.base_url, job.key.clone())?;
        let stall = Duration::from_secs(job.stall_seconds);
        let gateway = Gateway::start(provider, job.budget, Ledger::of(config_dir), stall, observer).await?;

        let scratch =
            run.scratch().and_then(|dir| create_private_dir(&dir).map(|()| dir)).context("create TMPDIR")?;
        let user_home = job.caller.var("HOME").and_then(|home| Path::new(home).canonicalize().ok());
        // Tools rebuild these caches, so a home that cannot hold them only costs time.
        let lasting = user_home.as_ref().map(|home| tool_cache(home, &root));
        let lasting = lasting.and_then(|dir| create_private_dir(&dir).and_then(|()| dir.canonicalize()).ok());
        if let Some(dir) = &lasting {
            let _ = std::fs::File::open(dir).and_then(|dir| dir.set_modified(std::time::SystemTime::now()));
        }

        let mut environment =
            sandbox_vars(&job.caller, &job.allowances.env, &scratch, lasting.as_ref().unwrap_or(&scratch));
        environment.insert(MARKER_VAR.into(), run.task_id().to_string());
        let model = Model {
            name: job.spec.model.clone(),
            effort: job.spec.reasoning_effort,
            gateway_url: gateway.url().to_owned(),
            stall_seconds: job.stall_seconds,
        };
        let network = if job.allowances.allow_local_network { Network::Host } else { Network::Private };
        let home = Home {
            codex: job.codex.clone(),
            dir: run.codex_home(),
            project: root.clone(),
            model,
            network,
            environment,
        };
        home.create().context("create the subagent's Codex home")?;

        // Inside the project only allowed_paths can grant writes, since only what it names is saved.
        let writable = job.allowances.writable.iter().filter(|path| !path.starts_with(&root)).cloned();
        let surroundings = Surroundings {
            config_dir: config_dir.path().to_owned(),
            secrets: job.caller.var("CODEX_HOME").map(PathBuf::from).into_iter().collect(),
            readable: job.allowances.readable.iter().chain([&job.codex.entry]).cloned().collect(),
            writable: writable.chain(lasting).collect(),
            home: user_home,
        };
        let deadline = Instant::now() + Duration::from_secs(job.spec.timeout_seconds);
        let mask = Mask::default();
        Ok(Self { job, run, supervisor, guard, gateway, home, mask, deadline, broken_stream, surroundings })
    }

    /// The subagent's turn, the check, and as many repair rounds as are needed and allowed.
    pub async fn carry(mut self, config_dir: &ConfigDir) -> Result<Ending> {
        let ending = self.work(config_dir).await;
        self.gateway.close().await;
        ending
    }

    async fn work(&mut self, config_dir: &ConfigDir) -> Result<Ending> {
        let (job, journal) = (self.job, &self.supervisor.journal);
        if job.probe.locks == Locks::Fail {
            journal.note("Read-only paths do not hold in this Codex's sandbox, so the whole project was saved instead.");
        }
        if let Some(parent) = &job.parent {
            let earlier = RunDir::new(config_dir, parent.task_id);
            if let Some(thread) = State::read(&earlier).thread
                && self.home.inherit_conversations(&earlier.codex_home()).is_ok()
            {
                journal.append(Entry::Thread(thread));
            }
        }
        self.load_mask();
        self.guard.put_up_scaffolding();

        let opening = || prompt::opening(&job.spec, job.parent.as_ref());
        let feedback = job.parent.as_ref().map(|parent| prompt::follow_up(&job.spec, parent));
        let mut ending = self.converse(feedback.as_deref(), opening).await?;
        let mut rounds_left = job.spec.repair_rounds;
        while let (Ending::Completed, Some(argv)) = (&ending, &job.spec.test_command) {
            self.guard.find_new_credentials()?;
            self.load_mask();
            let began = Instant::now();
            let (verification, repairable) = match self.check(argv).await? {
                Checked::Done { verification, repairable } => (verification, repairable),
                Checked::Stopped(ending) => return Ok(ending),
            };
            self.deadline += began.elapsed();
            let repair = repairable.map(|output| prompt::repair(verification.exit_code, &output));
            journal.append(Entry::Checked(verification));
            let Some(repair) = repair.filter(|_| rounds_left > 0) else { break };
            rounds_left -= 1;
            journal.append(Entry::RepairRound);
            journal.phase("the check failed; the subagent is repairing");
            self.guard.find_new_credentials()?;
            ending = self.converse(Some(&repair), || opening() + &repair).await?;
        }
        Ok(ending)
    }

    /// Plans the profile for the project as it is now, and writes Codex's configuration.
    pub fn enter_sandbox_as(&self, occupant: Occupant) -> Result<Profile> {
        self.guard.remove_placeholders();
        let profile = self.guard.profile(occupant, &self.surroundings)?;
        self.home.configure(&profile).context("configure Codex")?;
        Ok(profile)
    }

    fn load_mask(&mut self) {
        let job = self.job;
        let passed = job
            .allowances
            .env
            .iter()
            .filter_map(|name| Some((name.clone(), job.caller.var(name)?.to_owned())));
        self.mask = Mask::new(
            self.guard.credentials(),
            passed.chain([(KEY_VAR.to_owned(), job.key.expose().to_owned())]),
        );
    }
}

fn observe_gateway(supervisor: &Supervisor) -> (Observer, watch::Receiver<Option<String>>) {
    let (journal, stop) = (Arc::clone(&supervisor.journal), Arc::clone(&supervisor.stop));
    let (broken, broken_stream) = watch::channel(None);
    let observer = move |report| match report {
        Report::Requested { estimate_usd } => {
            broken.send_replace(None);
            journal.append(Entry::Requested { estimate_usd });
        }
        Report::Charged(charge) => journal.append(Entry::Charged(charge)),
        Report::Waiting(why) => journal.phase(why),
        Report::Broken(cause) => drop(broken.send_replace(Some(cause))),
        Report::ConversationRejected => journal.append(Entry::ConversationRejected),
        Report::Fatal(error) => stop.request(Ending::Failed(error)),
    };
    (Arc::new(observer), broken_stream)
}
