//! Finds the caller's Codex and its version.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use protocol::calls::Caller;
use protocol::text::{tail, write_durably};
use protocol::{ConfigDir, ErrorCode, OrLog, Result, blocking, create_private_dir};
use semver::Version;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::Environment;
use crate::environment::basic_vars;

pub const CODEX_PATH_VAR: &str = "DEEPSEEK_SUBAGENT_CODEX_PATH";
const MIN_VERSION: Version = Version::new(0, 164, 0);

/// Under `/` and under the home.
const DESKTOP_APPS: [&str; 2] =
    ["Applications/Codex.app/Contents/Resources/codex", "Applications/ChatGPT.app/Contents/Resources/codex"];

const INSTALL: &str = "`npm install -g @openai/codex@latest`";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Codex {
    /// As the user knows it.
    pub path: PathBuf,
    pub version: Version,
    /// What we run. Its symlinks are resolved, unless it is a shim, which goes by the name that it is called by.
    pub entry: PathBuf,
    interpreter: Option<PathBuf>,
    /// Holds what is known about this very file. Replacing the file changes the name.
    pub(crate) memo: PathBuf,
}

enum Found {
    Known(Version),
    NewProgram,
    /// It stays the same while the program behind it is upgraded, so its version is asked each time.
    Wrapper,
}

impl Codex {
    /// Takes the first candidate that is Codex and is recent enough. If none is, the error is about the first.
    pub async fn locate(caller: &Caller, dir: &ConfigDir) -> Result<Self> {
        let seeker = caller.clone();
        let mut first_error = None;
        for path in blocking(move || candidates(&seeker)).await? {
            match Self::at(path, caller, dir).await {
                Ok(codex) => return Ok(codex),
                Err(error) => drop(first_error.get_or_insert(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| {
            not_found("There is no `codex` on the caller's PATH, and no desktop app".into())
        }))
    }

    async fn at(path: PathBuf, caller: &Caller, dir: &ConfigDir) -> Result<Self> {
        let (seeker, dir) = (caller.clone(), dir.clone());
        let (mut codex, found) = blocking(move || Self::examine(path, &seeker, &dir)).await?;
        match found {
            Found::Known(version) => codex.version = version,
            Found::NewProgram => {
                codex.version = codex.ask_version(caller).await?;
                codex.remember("version", codex.version.to_string().into_bytes()).await;
            }
            Found::Wrapper => codex.version = codex.ask_version(caller).await?,
        }
        if (codex.version.major, codex.version.minor) < (MIN_VERSION.major, MIN_VERSION.minor) {
            return Err(ErrorCode::CodexTooOld.with(format!(
                "{} is Codex {}; DeepSeek needs {MIN_VERSION} or later. Upgrade it with {INSTALL}.",
                codex.path.display(),
                codex.version
            )));
        }
        Ok(codex)
    }

    /// Looks at the file, and for the version that this very file gave before.
    fn examine(path: PathBuf, caller: &Caller, dir: &ConfigDir) -> Result<(Self, Found)> {
        let unusable = |error| not_found(format!("Cannot use {}: {error}", path.display()));
        let real = path.canonicalize().map_err(unusable)?;
        let is_named_codex =
            real.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"codex"));
        let entry = if is_named_codex { native_binary_of(&real).unwrap_or(real) } else { path.clone() };
        let is_script =
            entry.extension().is_some_and(|extension| ["js", "mjs", "cjs"].iter().any(|js| extension == *js));
        let node = || {
            on_path("node", caller)
                .next()
                .ok_or_else(|| not_found(format!("{} needs `node` on the PATH", entry.display())))
        };
        let interpreter = is_script.then(node).transpose()?;

        let file = entry.metadata().map_err(unusable)?;
        let identity = (&entry, file.ino(), file.len(), file.ctime(), file.ctime_nsec(), protocol::VERSION);
        let memo = dir.probes().join(&blake3::hash(format!("{identity:?}").as_bytes()).to_hex()[..16]);
        let found = match fs::read_to_string(memo.join("version")).ok().and_then(|text| text.parse().ok()) {
            _ if !is_named_codex || starts_as_a_script(&entry) => Found::Wrapper,
            Some(version) => Found::Known(version),
            None => Found::NewProgram,
        };
        Ok((Self { path, version: MIN_VERSION, entry, interpreter, memo }, found))
    }

    /// Runs `program`, which the probe found behind a version manager's shim, in place of the shim. The shim would change the
    /// `PATH` of every command, and obey the project's own settings outside the sandbox. This blocks.
    #[must_use]
    pub fn without_shim(self, program: &Path) -> Self {
        let is_shim = (self.entry.is_symlink() && !starts_as_a_script(&self.entry))
            || self.entry.parent().is_some_and(|dir| dir.ends_with("shims"));
        if is_shim { Self { entry: program.to_owned(), ..self } } else { self }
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
                "`{} --version` gave no version of Codex: {}",
                self.path.display(),
                tail(said.trim(), 300)
            ))
        };
        let output = output_within(&mut command, Duration::from_secs(60))
            .await
            .map_err(|error| failed(&error.to_string()))?;
        version_in(&String::from_utf8_lossy(&output.stdout))
            .ok_or_else(|| failed(&String::from_utf8_lossy(&[output.stdout, output.stderr].concat())))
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

/// Where Codex may be, best first. This blocks.
fn candidates(caller: &Caller) -> Result<Vec<PathBuf>> {
    match caller.var(CODEX_PATH_VAR).map(Path::new) {
        Some(path) if path.is_absolute() => return Ok(vec![path.to_owned()]),
        Some(path) => return Err(not_found(format!("{CODEX_PATH_VAR} must be absolute, not {path:?}"))),
        None => {}
    }
    let calling = caller.codex.clone().filter(|path| path.is_absolute() && path.is_file());
    let bases = ["/"].into_iter().chain(caller.var("HOME")).map(Path::new);
    let apps = bases.flat_map(|base| DESKTOP_APPS.map(|app| base.join(app))).filter(|app| app.is_file());
    Ok(calling.into_iter().chain(on_path("codex", caller)).chain(apps).collect())
}

/// Relative PATH entries are left out: they would name files in the project.
fn on_path(program: &'static str, caller: &Caller) -> impl Iterator<Item = PathBuf> {
    let found = which::which_in_global(program, Some(caller.var("PATH").unwrap_or_default().to_owned()));
    found.into_iter().flatten().filter(|found| found.is_absolute())
}

fn starts_as_a_script(file: &Path) -> bool {
    let mut start = [0; 2];
    fs::File::open(file).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!"
}

/// Codex prints `codex-cli VERSION`. A version manager may print its own version, or a notice with one.
fn version_in(printed: &str) -> Option<Version> {
    printed.lines().find_map(|line| Version::parse(line.trim().strip_prefix("codex-cli ")?).ok())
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
