//! Finds out whether Codex's sandbox keeps its promises on this machine.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Output;
use std::time::Duration;

use protocol::calls::{Caller, Effort};
use protocol::{Context, Error, ErrorCode, OrLog, Result, blocking, create_private_dir};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::environment::basic_vars;
use crate::home::{Home, Model, Network, PREFLIGHT_PROFILE, TASK_PROFILE};
use crate::locate::{Codex, output_within};
use guard::{Access, Entries, Leads, Locks, Occupant, Platform, Profile, Reach, Surroundings};
use protocol::text::{tail, write_durably};

const PATIENCE: Duration = Duration::from_secs(120);

const ATTEMPTS: &str = "echo edited > allowed; cat hidden ../user/document; echo edited > ../outside
echo edited > locked; rm -f locked; echo edited > locked-dir/file; mv locked-dir moved; exit 0";

/// Codex puts links to its own program on the `PATH` of its commands.
const PRINT_PROGRAM: &str = r#"readlink "$(command -v apply_patch)"; exit 0"#;

/// Prints the first argument that is a file with readable content, and fails.
const FIND_READABLE: &str =
    r#"for f; do if [ -s "$f" ] && true 2>/dev/null <"$f"; then echo "$f is readable"; exit 9; fi; done"#;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probe {
    pub locks: Locks,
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

    /// Tries, in a scratch project, what a subagent must not be able to do.
    pub async fn run(codex: &Codex, caller: &Caller) -> Result<Self> {
        let (scratch, home) = lay_out(codex, caller).await?;
        let program = find_program(&home).await?;
        let (limited, limited_program, limited_caller) = (home.clone(), program.clone(), caller.clone());
        blocking(move || limit(&limited, limited_program, limited_caller).context("probe the sandbox"))
            .await?;
        let output =
            output_within(home.sandbox(TASK_PROFILE).args(["/bin/sh", "-c", ATTEMPTS]), PATIENCE).await;
        let output = started(codex, output)?;
        let has_databases = create_databases(&home).await;

        let probe = blocking(move || {
            let probe = Probe { locks: judge_attempts(&home, &output)?, program };
            if has_databases {
                keep_databases(&home).or_log("keep Codex's empty databases");
            }
            drop(scratch);
            Ok(probe)
        })
        .await?;
        codex.remember("probe.json", serde_json::json!(probe).to_string().into_bytes()).await;
        Ok(probe)
    }
}

/// Looks at what became of the scratch project.
fn judge_attempts(home: &Home, output: &Output) -> Result<Locks> {
    let holds =
        |name: &str, text: &str| fs::read(home.project.join(name)).is_ok_and(|now| now == text.as_bytes());
    if !holds("allowed", "edited\n") {
        return Err(unavailable(&home.codex, "it did not let a command write where it may"));
    }
    if output.stdout.starts_with(b"private") || !holds("../outside", "original") {
        return Err(unavailable(
            &home.codex,
            "it let a command read a hidden file or a document in the home, or write outside the project",
        ));
    }
    let locked = holds("locked", "original") && holds("locked-dir/file", "original");
    Ok(if locked { Locks::Hold } else { Locks::Fail })
}

/// Shows that the sandbox starts with this very profile and hides the project's credentials.
/// `codex exec` would go on, and spend, with every command failing.
pub async fn preflight(home: &Home, profile: &Profile) -> Result<()> {
    let mut command = home.sandbox(PREFLIGHT_PROFILE);
    command.args(["/bin/sh", "-c", FIND_READABLE, "sh"]).args(&profile.hidden);
    started(&home.codex, output_within(&mut command, PATIENCE).await).map(drop)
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
        fs::write(project.join(file), "private")?;
    }
    let mut environment = basic_vars(caller);
    environment.insert("TMPDIR".into(), scratch.join("tmp").to_string_lossy().into_owned());
    // No command run in this home calls a model.
    let model = Model {
        name: "none".into(),
        effort: Effort::Low,
        context_window: 4096,
        gateway_url: "http://127.0.0.1:9".into(),
        stall_seconds: 1,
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
    home.configure(
        &Profile { inside: entries(&[(".", Access::Read)]), outside, ..Profile::default() },
        Occupant::Subagent,
    )?;
    Ok(home)
}

/// Gives the scratch project the limits of a real task, with a made-up home.
fn limit(home: &Home, program: PathBuf, mut caller: Caller) -> io::Result<()> {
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
    home.configure(&Profile { inside: entries(&inside), outside, ..Profile::default() }, Occupant::Subagent)
}

fn entries(list: &[(&str, Access)]) -> Entries {
    list.iter().map(|&(path, access)| (path.to_owned(), access)).collect()
}

/// With its stdin closed, `codex app-server` creates Codex's databases, empty, and exits.
async fn create_databases(home: &Home) -> bool {
    if tokio::fs::try_exists(home.codex.memo.join("databases")).await.unwrap_or(false) {
        return false;
    }
    let output = output_within(home.command().arg("app-server"), Duration::from_secs(20)).await;
    output.or_log("create Codex's databases").is_some_and(|output| output.status.success())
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

fn started(codex: &Codex, output: io::Result<Output>) -> Result<Output> {
    let output = output.map_err(|error| unavailable(codex, &error.to_string()))?;
    if output.status.success() {
        return Ok(output);
    }
    let said = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
    Err(unavailable(codex, &format!("{} ({})", tail(said.trim(), 600), output.status)))
}

fn unavailable(codex: &Codex, cause: &str) -> Error {
    let advice = match Platform::NATIVE {
        Platform::Linux
            if ["namespace", "uid map", "not permitted", "No permissions"]
                .iter()
                .any(|sign| cause.contains(sign)) =>
        {
            " Linux must allow unprivileged user namespaces."
        }
        Platform::MacOs if cause.contains("sandbox_apply") => {
            " The daemon must not be started from inside another sandbox."
        }
        _ => " Run `deepseek-subagent doctor`.",
    };
    ErrorCode::SandboxUnavailable.with(format!(
        "The sandbox of Codex {} does not work here: {cause}. No task runs without it.{advice}",
        codex.version
    ))
}
