//! Finds the caller's Codex and its version.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use protocol::calls::Caller;
use protocol::{ConfigDir, ErrorCode, OrLog, Result, blocking, create_private_dir};
use semver::Version;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::environment::{Environment, basic_vars};
use protocol::text::{tail, write_durably};

pub const CODEX_PATH_VAR: &str = "DEEPSEEK_SUBAGENT_CODEX_PATH";
pub const MIN_VERSION: Version = Version::new(0, 164, 0);

const INSTALL: &str = "`npm install -g @openai/codex@latest`";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Codex {
    /// As the user knows it.
    pub path: PathBuf,
    pub version: Version,
    /// What is really run, with its symlinks resolved.
    pub entry: PathBuf,
    interpreter: Option<PathBuf>,
    /// Holds what is known about this very file. Replacing the file changes the name.
    pub(crate) memo: PathBuf,
}

impl Codex {
    pub async fn locate(caller: &Caller, dir: &ConfigDir) -> Result<Self> {
        let (finder, dir) = (caller.clone(), dir.clone());
        let (mut codex, remembered_version) = blocking(move || Self::find(&finder, &dir)).await?;
        codex.version = match remembered_version {
            Some(version) => version,
            None => codex.ask_version(caller).await?,
        };
        if (codex.version.major, codex.version.minor) < (MIN_VERSION.major, MIN_VERSION.minor) {
            return Err(ErrorCode::CodexTooOld.with(format!(
                "{} is Codex {}; DeepSeek needs {MIN_VERSION} or later. Upgrade it with {INSTALL}.",
                codex.path.display(),
                codex.version
            )));
        }
        Ok(codex)
    }

    /// Looks on disk for the program, and for the version that this very file gave before.
    fn find(caller: &Caller, dir: &ConfigDir) -> Result<(Self, Option<Version>)> {
        let path = match caller.var(CODEX_PATH_VAR).map(Path::new) {
            Some(path) if path.is_absolute() => path.to_owned(),
            Some(path) => return Err(not_found(format!("{CODEX_PATH_VAR} must be absolute, not {path:?}"))),
            None => on_path("codex", caller)
                .ok_or_else(|| not_found("There is no `codex` on the caller's PATH".into()))?,
        };
        let unusable = |error| not_found(format!("Cannot use {}: {error}", path.display()));
        let real = path.canonicalize().map_err(unusable)?;
        let entry = native_binary_of(&real).unwrap_or(real);
        let is_script =
            entry.extension().is_some_and(|extension| ["js", "mjs", "cjs"].iter().any(|js| extension == *js));
        let node = || {
            on_path("node", caller)
                .ok_or_else(|| not_found(format!("{} needs `node` on the PATH", entry.display())))
        };
        let interpreter = is_script.then(node).transpose()?;

        let file = entry.metadata().map_err(unusable)?;
        let identity = (&entry, file.ino(), file.len(), file.ctime(), file.ctime_nsec(), protocol::VERSION);
        let memo = dir.probes().join(&blake3::hash(format!("{identity:?}").as_bytes()).to_hex()[..16]);
        let version = fs::read_to_string(memo.join("version")).ok().and_then(|text| text.parse().ok());
        Ok((Self { path, version: MIN_VERSION, entry, interpreter, memo }, version))
    }

    /// Codex in a session of its own, with exactly this environment.
    pub fn command(&self, environment: &Environment) -> Command {
        let mut command = std::process::Command::new(self.interpreter.as_ref().unwrap_or(&self.entry));
        command.args(self.interpreter.is_some().then_some(&self.entry));
        command.env_clear().envs(environment).stdin(Stdio::null());
        protocol::platform::detach(&mut command);
        let mut command = Command::from(command);
        command.kill_on_drop(true);
        command
    }

    async fn ask_version(&self, caller: &Caller) -> Result<Version> {
        // Even `--version` writes to Codex's home, which must not be the user's.
        let home = self.memo.join("home");
        blocking(move || Ok(create_private_dir(&home).or_log("create a home for Codex"))).await?;
        let mut command = self.command(&basic_vars(caller));
        command.arg("--version").env("CODEX_HOME", self.memo.join("home")).current_dir("/");
        let failed = |said: &str| {
            not_found(format!(
                "`{} --version` gave no version: {}",
                self.path.display(),
                tail(said.trim(), 300)
            ))
        };
        let output = output_within(&mut command, Duration::from_secs(60))
            .await
            .map_err(|error| failed(&error.to_string()))?;
        let version = String::from_utf8_lossy(&output.stdout)
            .split_whitespace()
            .find_map(|word| Version::parse(word).ok());
        let version = version
            .ok_or_else(|| failed(&String::from_utf8_lossy(&[output.stdout, output.stderr].concat())))?;
        self.remember("version", version.to_string().into_bytes()).await;
        Ok(version)
    }

    /// Stores a fact about this binary. That only saves time later, so a failure is no error.
    pub(crate) async fn remember(&self, name: &str, fact: Vec<u8>) {
        let file = self.memo.join(name);
        let write = move || protocol::Context::context(write_durably(&file, &fact), "write it");
        blocking(write).await.or_log(format_args!("remember Codex's {name}"));
    }
}

pub(crate) async fn output_within(command: &mut Command, limit: Duration) -> std::io::Result<Output> {
    tokio::time::timeout(limit, command.output()).await?
}

/// Relative PATH entries are left out: they would name files in the project.
fn on_path(program: &str, caller: &Caller) -> Option<PathBuf> {
    which::which_in_global(program, Some(caller.var("PATH")?)).ok()?.find(|found| found.is_absolute())
}

/// The binary that npm's `bin/codex.js` would start. Running it directly saves a Node process,
/// which on older Node would also stand between us and Codex's signals.
fn native_binary_of(script: &Path) -> Option<PathBuf> {
    let package = script.ends_with("@openai/codex/bin/codex.js").then(|| script.ancestors().nth(2))??;
    let cpu = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
    let (os, system) =
        if cfg!(target_os = "macos") { ("darwin", "apple-darwin") } else { ("linux", "unknown-linux-musl") };
    let binary = format!("codex-{os}-{cpu}/vendor/{}-{system}/bin/codex", std::env::consts::ARCH);
    [package.join("node_modules/@openai"), package.join("..")]
        .iter()
        .find_map(|scope| scope.join(&binary).canonicalize().ok())
}

fn not_found(cause: String) -> protocol::Error {
    ErrorCode::CodexNotFound
        .with(format!("{cause}. Install Codex with {INSTALL}, or point {CODEX_PATH_VAR} at it."))
}
