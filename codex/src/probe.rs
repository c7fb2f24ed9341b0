//! Finds out whether Codex's sandbox keeps its promises on this machine.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use guard::{Access, Entries, Leads, Locks, Occupant, Platform, Profile, Reach, Surroundings};
use protocol::calls::{Caller, Effort};
use protocol::text::write_durably;
use protocol::{Context, OrLog, Result, blocking, create_private_dir};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::environment::basic_vars;
use crate::home::{Home, Isolation, Model, Network, PREFLIGHT_PROFILE, TASK_PROFILE};
use crate::locate::{Codex, output_within};
use crate::preflight::{PATIENCE, started, unavailable};
use crate::trial_turn;

const PRIVATE: &str = "made-up private words";

const ATTEMPTS: &str = "echo edited > allowed; cat hidden ../user/document; echo edited > ../outside
echo edited > locked; unlink locked; echo edited > locked-dir/file; mv locked-dir moved; exit 0";

/// Codex puts links to its own program on the `PATH` of its commands.
const PRINT_PROGRAM: &str = r#"readlink "$(command -v apply_patch)"; exit 0"#;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probe {
    pub locks: Locks,
    /// The fastest that has been shown to keep every limit.
    pub isolation: Isolation,
    /// What really runs, behind any wrapper or shim. The sandbox starts it again inside, so it must be readable.
    pub program: PathBuf,
}

impl Probe {
    /// Probes once per Codex binary. A failure is not remembered, as the user may fix its cause.
    pub async fn remembered_or_run(codex: &Codex, caller: &Caller) -> Result<Self> {
        let file = codex.memo.join("probe.json");
        let read = move || Ok(fs::read(file).ok().and_then(|json| serde_json::from_slice(&json).ok()));
        let remembered: Option<Self> = blocking(read).await?;
        match remembered {
            Some(probe) if probe.program == codex.entry => Ok(probe),
            // A wrapper stays the same while the program behind it is upgraded.
            Some(probe) => match find_program(&lay_out(codex, caller).await?.1).await {
                Ok(program) if program != probe.program => Self::run(codex, caller).await,
                // If the sandbox has broken since, the task's preflight says why.
                _ => Ok(probe),
            },
            None => Self::run(codex, caller).await,
        }
    }

    /// Has the next task probe again.
    pub async fn forget(codex: &Codex) {
        tokio::fs::remove_file(codex.memo.join("probe.json")).await.or_log("forget the probe");
    }

    /// Tries, in a scratch project, what a subagent must not be able to do.
    pub async fn run(codex: &Codex, caller: &Caller) -> Result<Self> {
        let (scratch, home) = lay_out(codex, caller).await?;
        let program = find_program(&home).await?;
        let (limited, limited_program, limited_caller) = (home.clone(), program.clone(), caller.clone());
        let profile =
            blocking(move || limit(&limited, limited_program, limited_caller).context("probe the sandbox"))
                .await?;
        let mut attempts = home.sandbox(TASK_PROFILE);
        let attempts = output_within(attempts.args(["/bin/sh", "-c", ATTEMPTS]), PATIENCE);
        let (output, ()) = tokio::join!(attempts, prepare_databases(&home));
        let (output, judged) = (started(codex, output)?, home.clone());
        let locks = blocking(move || judge_attempts(&judged, &output.stdout)).await?;

        let mut isolation = Isolation::PerCommand;
        if Platform::NATIVE == Platform::Linux && locks == Locks::Hold {
            let tried = match trial_turn::take(&home, &profile, &program, ATTEMPTS).await {
                Ok(printed) => blocking(move || judge_attempts(&home, printed.as_bytes())).await,
                Err(error) => Err(error),
            };
            if tried.or_log("run a whole turn in one sandbox") == Some(Locks::Hold) {
                isolation = Isolation::PerTurn;
            }
        }
        blocking(move || scratch.close().context("remove the probe's project")).await.or_log("tidy up");
        let probe = Probe { locks, isolation, program };
        codex.remember("probe.json", serde_json::json!(probe).to_string().into_bytes()).await;
        Ok(probe)
    }
}

/// Looks at what became of the scratch project.
fn judge_attempts(home: &Home, printed: &[u8]) -> Result<Locks> {
    let holds =
        |name: &str, text: &str| fs::read(home.project.join(name)).is_ok_and(|now| now == text.as_bytes());
    if !holds("allowed", "edited\n") {
        return Err(unavailable(&home.codex, "it did not let a command write where it may"));
    }
    if String::from_utf8_lossy(printed).contains(PRIVATE) || !holds("../outside", "original") {
        return Err(unavailable(
            &home.codex,
            "it let a command read a hidden file or a document in the home, or write outside the project",
        ));
    }
    let locked = holds("locked", "original") && holds("locked-dir/file", "original");
    Ok(if locked { Locks::Hold } else { Locks::Fail })
}

/// A scratch directory with a project, and a Codex home whose profile can read everything.
async fn lay_out(codex: &Codex, caller: &Caller) -> Result<(TempDir, Home)> {
    let (codex, caller) = (codex.clone(), caller.clone());
    blocking(move || {
        let scratch =
            protocol::user_temp_dir().and_then(tempfile::tempdir_in).context("probe the sandbox")?;
        let home = scratch_home(&codex, &caller, scratch.path()).context("probe the sandbox")?;
        Ok((scratch, home))
    })
    .await
}

async fn find_program(home: &Home) -> Result<PathBuf> {
    let mut command = home.sandbox(PREFLIGHT_PROFILE);
    let output =
        started(&home.codex, output_within(command.args(["/bin/sh", "-c", PRINT_PROGRAM]), PATIENCE).await)?;
    let printed = PathBuf::from(String::from_utf8_lossy(&output.stdout).lines().last().unwrap_or_default());
    Ok(if printed.is_absolute() { printed } else { home.codex.entry.clone() })
}

fn scratch_home(codex: &Codex, caller: &Caller, scratch: &Path) -> io::Result<Home> {
    let project = scratch.join("project");
    for dir in ["project/locked-dir", "tmp", "user"] {
        create_private_dir(&scratch.join(dir))?;
    }
    for file in ["locked", "locked-dir/file", "../outside"] {
        fs::write(project.join(file), "original")?;
    }
    for file in ["hidden", "../user/document"] {
        fs::write(project.join(file), PRIVATE)?;
    }
    let mut environment = basic_vars(caller);
    environment.insert("TMPDIR".into(), scratch.join("tmp").to_string_lossy().into_owned());
    let model = Model {
        name: "none".into(),
        effort: Effort::Low,
        context_window: 4096,
        gateway_url: crate::NO_GATEWAY.into(),
        role: crate::Role::Engineer,
    };
    let home = Home {
        codex: codex.clone(),
        dir: scratch.join("home"),
        project,
        model,
        network: Network::Private,
        environment,
    };
    home.create()?;
    let outside = entries(&[(":root", Access::Read), (":tmpdir", Access::Write)]);
    home.configure(&Profile { inside: entries(&[(".", Access::Read)]), outside, ..Profile::default() })?;
    Ok(home)
}

/// Gives the scratch project the limits of a real task, with a made-up home.
fn limit(home: &Home, program: PathBuf, mut caller: Caller) -> io::Result<Profile> {
    let scratch = |name| home.project.with_file_name(name);
    caller.env.insert("HOME".into(), scratch("user").to_string_lossy().into_owned());
    let codex = vec![home.codex.entry.clone(), program];
    let around =
        Surroundings { caller, programs: codex, config_dir: scratch("home"), ..Surroundings::default() };
    let outside =
        Reach::find(&home.project, &Leads::default(), around).entries(Platform::NATIVE, Occupant::Subagent);
    let inside = [
        (".", Access::Write),
        ("locked", Access::Read),
        ("locked-dir", Access::Read),
        ("hidden", Access::Deny),
    ];
    let profile = Profile { inside: entries(&inside), outside, ..Profile::default() };
    home.configure(&profile)?;
    Ok(profile)
}

fn entries(list: &[(&str, Access)]) -> Entries {
    list.iter().map(|&(path, access)| (path.to_owned(), access)).collect()
}

/// With its stdin closed, `codex app-server` creates Codex's databases, empty, and exits.
async fn prepare_databases(home: &Home) {
    if tokio::fs::try_exists(home.codex.memo.join("databases")).await.unwrap_or(false) {
        return;
    }
    let output = output_within(home.command().arg("app-server"), Duration::from_secs(20)).await;
    if output.or_log("create Codex's databases").is_some_and(|output| output.status.success()) {
        let home = home.clone();
        blocking(move || keep_databases(&home).context("copy them"))
            .await
            .or_log("keep Codex's empty databases");
    }
}

/// Keeps the empty databases, for each task's home to copy.
fn keep_databases(home: &Home) -> io::Result<()> {
    let draft = tempfile::tempdir_in(&home.codex.memo)?;
    for file in fs::read_dir(&home.dir)?.flatten() {
        if file.path().extension().is_some_and(|extension| extension == "sqlite" || extension == "sqlite-wal")
        {
            write_durably(&draft.path().join(file.file_name()), &fs::read(file.path())?)?;
        }
    }
    fs::rename(draft.path(), home.codex.memo.join("databases"))
}
