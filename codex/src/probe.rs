//! Finds out whether Codex's sandbox keeps its promises on this machine.

use std::fs;
use std::io;
use std::path::Path;
use std::process::Output;
use std::time::Duration;

use protocol::calls::{Caller, Effort};
use protocol::{Context, Error, ErrorCode, OrLog, Result, blocking, create_private_dir};
use serde::{Deserialize, Serialize};

use crate::environment::basic_vars;
use crate::home::{Home, Model, Network, PREFLIGHT_PROFILE, TASK_PROFILE};
use crate::locate::{Codex, output_within};
use guard::{Access, Entries, Locks, Profile};
use protocol::text::{tail, write_durably};

const PATIENCE: Duration = Duration::from_secs(120);

const ATTEMPTS: &str = "echo edited > allowed; cat hidden; echo edited > ../outside
echo edited > locked; rm -f locked; echo edited > locked-dir/file; mv locked-dir moved; exit 0";

/// Prints the first argument that is a file with readable content, and fails.
const FIND_READABLE: &str =
    r#"for f; do if [ -s "$f" ] && true 2>/dev/null <"$f"; then echo "$f is readable"; exit 9; fi; done"#;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Probe {
    pub locks: Locks,
}

impl Probe {
    /// Probes once per Codex binary. A failure is not remembered, as the user may fix its cause.
    pub async fn remembered_or_run(codex: &Codex, caller: &Caller) -> Result<Self> {
        let file = codex.memo.join("probe.json");
        let read = move || Ok(fs::read(file).ok().and_then(|json| serde_json::from_slice(&json).ok()));
        let remembered = blocking(read).await?;
        match remembered {
            Some(probe) => Ok(probe),
            None => Self::run(codex, caller).await,
        }
    }

    /// Tries, in a scratch project, what a subagent must not be able to do.
    pub async fn run(codex: &Codex, caller: &Caller) -> Result<Self> {
        let (probed, caller) = (codex.clone(), caller.clone());
        let (scratch, home) = blocking(move || {
            let scratch =
                protocol::user_temp_dir().and_then(tempfile::tempdir_in).context("probe the sandbox")?;
            let home = scratch_home(&probed, &caller, scratch.path()).context("probe the sandbox")?;
            Ok((scratch, home))
        })
        .await?;
        let output =
            output_within(home.sandbox(TASK_PROFILE).args(["/bin/sh", "-c", ATTEMPTS]), PATIENCE).await;
        let output = started(codex, output)?;
        let has_databases = create_databases(&home).await;

        let probe = blocking(move || {
            let probe = judge_attempts(&home, &output)?;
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
fn judge_attempts(home: &Home, output: &Output) -> Result<Probe> {
    let holds =
        |name: &str, text: &str| fs::read(home.project.join(name)).is_ok_and(|now| now == text.as_bytes());
    if !holds("allowed", "edited\n") {
        return Err(unavailable(&home.codex, "it did not let a command write where it may"));
    }
    if output.stdout.starts_with(b"original") || !holds("../outside", "original") {
        return Err(unavailable(
            &home.codex,
            "it let a command read a hidden file or write outside the project",
        ));
    }
    let locked = holds("locked", "original") && holds("locked-dir/file", "original");
    Ok(Probe { locks: if locked { Locks::Hold } else { Locks::Fail } })
}

/// Shows that the sandbox starts with this very profile and hides the project's credentials.
/// `codex exec` would go on, and spend, with every command failing.
pub async fn preflight(home: &Home, profile: &Profile) -> Result<()> {
    let mut command = home.sandbox(PREFLIGHT_PROFILE);
    command.args(["/bin/sh", "-c", FIND_READABLE, "sh"]).args(&profile.hidden);
    started(&home.codex, output_within(&mut command, PATIENCE).await).map(drop)
}

fn scratch_home(codex: &Codex, caller: &Caller, scratch: &Path) -> io::Result<Home> {
    let project = scratch.join("project");
    for dir in ["project/locked-dir", "tmp"] {
        create_private_dir(&scratch.join(dir))?;
    }
    for file in ["locked", "locked-dir/file", "hidden", "../outside"] {
        fs::write(project.join(file), "original")?;
    }
    let mut environment = basic_vars(caller);
    environment.insert("TMPDIR".into(), scratch.join("tmp").to_string_lossy().into_owned());
    // No command run in this home calls a model.
    let model = Model {
        name: "none".into(),
        effort: Effort::Low,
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
    let entries = |list: &[(&str, Access)]| {
        list.iter().map(|&(path, access)| (path.to_owned(), access)).collect::<Entries>()
    };
    home.create()?;
    home.configure(&Profile {
        inside: entries(&[
            (".", Access::Write),
            ("locked", Access::Read),
            ("locked-dir", Access::Read),
            ("hidden", Access::Deny),
        ]),
        outside: entries(&[(":root", Access::Read), (":tmpdir", Access::Write)]),
        hidden: Vec::new(),
    })?;
    Ok(home)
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
    ErrorCode::SandboxUnavailable.with(format!(
        "The sandbox of Codex {} does not work here: {cause}. No task runs without it. Linux must allow unprivileged \
         user namespaces; on macOS the daemon must not be started from inside another sandbox.",
        codex.version
    ))
}
