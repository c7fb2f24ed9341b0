//! One user's machine in a scratch directory: a home, a project, both programs, Codex and a model.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use scripted::{Model, Step};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Mcp, files, said, succeed, tools};

pub const KEY: &str = "sk-made-up-7c1d9e4b20aa";

const FLASH_PRICES: &str = "[prices.deepseek-flash]\ncached_input = 0.006\ninput = 0.3\noutput = 1.2\n";

const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    Current,
    /// `nobody` when the tests run as root, and otherwise the current user.
    Ordinary,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub codex: &'static str,
    pub user: User,
    /// For the subagent's commands, in place of the login shell.
    pub shell: Option<&'static str>,
    /// As on a Mac.
    pub sandbox_per_command: bool,
}

impl Setup {
    pub const ORDINARY: Self =
        Self { codex: tools::PINNED_CODEX, user: User::Ordinary, shell: None, sandbox_per_command: false };
}

impl Default for Setup {
    fn default() -> Self {
        Self { codex: tools::PINNED_CODEX, user: User::Current, shell: None, sandbox_per_command: false }
    }
}

pub struct World {
    pub root: PathBuf,
    pub home: PathBuf,
    pub project: PathBuf,
    pub config: PathBuf,
    /// First on the PATH: our programs, `codex`, and service managers that do not answer.
    pub bin: PathBuf,
    pub model: Model,
    /// The whole environment of each command.
    pub env: BTreeMap<String, String>,
    pub setup: Setup,
    uid: Option<u32>,
    requests: AtomicU32,
    _temp: TempDir,
}

impl World {
    pub fn new(script: Vec<Step>) -> Self {
        Self::with(Setup::default(), Model::start(script).unwrap())
    }

    pub fn with(setup: Setup, model: Model) -> Self {
        let temp = tempfile::Builder::new().prefix("world-").tempdir_in("/tmp").unwrap();
        let root = temp.path().canonicalize().unwrap();
        let [home, project, bin, signals] = ["home", "project", "bin", "signals"].map(|name| root.join(name));
        for dir in [&home, &project, &bin, &signals] {
            fs::create_dir(dir).unwrap();
        }
        for program in ["deepseek-subagent", "deepseek-subagent-mcp"] {
            if fs::hard_link(tools::built(program), bin.join(program)).is_err() {
                files::write_program(bin.join(program), fs::read(tools::built(program)).unwrap());
            }
        }
        symlink(tools::codex(setup.codex), bin.join("codex")).unwrap();
        for manager in ["systemctl", "launchctl"] {
            symlink("/usr/bin/false", bin.join(manager)).unwrap();
        }
        let text = |path: &Path| path.to_str().unwrap().to_owned();
        // A sandboxed command can wait for a file in `../signals`, which it sees because that is on the PATH.
        let path = format!("{}:{}:{}", text(&bin), text(&signals), std::env::var("PATH").unwrap());
        let env = [
            ("HOME", text(&home)),
            ("PATH", path),
            ("LANG", "C.UTF-8".into()),
            ("DEEPSEEK_SUBAGENT_MAX_WAIT", "180".into()),
        ];
        model.require_key(KEY);
        model.use_shell(setup.shell);
        let world = Self {
            config: home.join(protocol::platform::CONFIG_BASE).join("deepseek-subagent-mcp"),
            env: env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
            uid: (setup.user == User::Ordinary && nix::unistd::geteuid().is_root()).then_some(NOBODY),
            requests: AtomicU32::new(0),
            setup,
            root,
            home,
            project,
            bin,
            model,
            _temp: temp,
        };
        world.furnish_config();
        world
    }

    /// Uses another config directory than the default.
    pub fn move_config(&mut self, dir: PathBuf) {
        self.set_var("DEEPSEEK_SUBAGENT_CONFIG_DIR", dir.to_str().unwrap());
        self.config = dir;
        self.furnish_config();
    }

    fn furnish_config(&self) {
        files::write(self.config.join(".env"), format!("DEEPSEEK_API_KEY={KEY}\n"));
        fs::set_permissions(self.config.join(".env"), Permissions::from_mode(0o600)).unwrap();
        self.configure("");
    }

    /// `config.toml`, after the line that points it at the scripted model. The default model gets a price unless
    /// `settings` has some, since every result would otherwise warn that DeepSeek's are used.
    pub fn configure(&self, settings: &str) {
        let prices = if settings.contains("[prices") { "" } else { FLASH_PRICES };
        let mode = if self.setup.sandbox_per_command { "sandbox_per_command = true\n" } else { "" };
        files::write(
            self.config.join("config.toml"),
            format!("base_url = \"{}\"\n{mode}{settings}\n{prices}", self.model.url()),
        );
    }

    pub fn set_var(&mut self, name: &str, value: &str) {
        self.env.insert(name.into(), value.into());
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        files::write(self.project.join(path), content);
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.project.join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn has(&self, path: &str) -> bool {
        self.project.join(path).symlink_metadata().is_ok()
    }

    pub fn snapshot(&self) -> files::Snapshot {
        files::snapshot(&self.project)
    }

    /// Gives what the test has written to the world's user.
    pub fn hand_over(&self) {
        if let Some(uid) = self.uid {
            let mut find = Command::new("find");
            find.arg(&self.root)
                .arg("-path")
                .arg(&self.bin)
                .args(["-prune", "-o", "-uid", "0", "-exec", "chown", "-h"]);
            // A running task's files can vanish under it.
            find.args([&format!("{uid}:{uid}"), "{}", "+"]).stderr(Stdio::null()).status().unwrap();
        }
    }

    /// A program as the world's user runs it, in the project.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        self.hand_over();
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(&self.project).stdin(Stdio::null());
        if let Some(uid) = self.uid {
            command.uid(uid).gid(uid);
        }
        command
    }

    /// A shell script that must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        succeed(self.command("/bin/sh").args(["-ec", script]))
    }

    /// Makes the project a repository with everything committed.
    pub fn commit_all(&self) {
        self.sh("git init -q . && git add -A && git -c user.name=test -c user.email=test@example.test commit -qm start");
    }

    pub fn cli_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(self.bin.join("deepseek-subagent"));
        command.args(arguments);
        command
    }

    pub fn cli(&self, arguments: &[&str]) -> Output {
        self.cli_command(arguments).output().unwrap()
    }

    /// The stdout of a CLI command that must succeed.
    #[track_caller]
    pub fn cli_ok(&self, arguments: &[&str]) -> String {
        succeed(&mut self.cli_command(arguments))
    }

    #[track_caller]
    pub fn cli_json(&self, arguments: &[&str]) -> Value {
        let output = self.cli(&[&["--json"], arguments].concat());
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", said(&output)))
    }

    pub fn shim_command(&self) -> Command {
        self.command(self.bin.join("deepseek-subagent-mcp"))
    }

    pub fn shim(&self) -> Mcp {
        let mut shim = Mcp::spawn(&mut self.shim_command());
        shim.initialize("test");
        shim
    }

    /// Arguments for `implement_task`, with a new request id; `more` adds to or replaces them.
    pub fn task(&self, allowed: &[&str], more: Value) -> Value {
        let mut arguments = json!({
            "user_requested": true,
            "request_id": format!("request-{}", self.requests.fetch_add(1, Ordering::Relaxed)),
            "workspace_root": self.project,
            "task": "Do the work.",
            "allowed_paths": allowed,
        });
        arguments.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        arguments
    }

    /// Arguments for `continue_task`.
    pub fn feedback(&self, task: &str, feedback: &str) -> Value {
        let request_id = format!("request-{}", self.requests.fetch_add(1, Ordering::Relaxed));
        json!({ "user_requested": true, "request_id": request_id, "task_id": task, "feedback": feedback })
    }

    /// Everything the model has been sent.
    pub fn sent(&self) -> String {
        self.model
            .requests()
            .iter()
            .map(|request| format!("{:?}\n{}\n", request.headers, request.text()))
            .collect()
    }

    /// What the subagent's latest command printed.
    #[track_caller]
    pub fn last_output(&self) -> String {
        self.model.requests().last().unwrap().last_tool_output().unwrap()
    }

    #[track_caller]
    pub fn sql(&self, query: &str) -> String {
        succeed(
            self.command("sqlite3")
                .args(["-cmd", ".timeout 20000"])
                .arg(self.config.join("state.db"))
                .arg(query),
        )
        .trim()
        .to_owned()
    }

    pub fn run_dir(&self, task: &str) -> PathBuf {
        self.config.join("runs").join(task)
    }

    /// The pid of the daemon that last took the lock.
    pub fn daemon_pid(&self) -> i32 {
        let mut pid = None;
        crate::eventually("a daemon took the lock", || {
            pid = fs::read_to_string(self.config.join("daemon.lock")).ok().and_then(|text| text.parse().ok());
            pid.is_some()
        });
        pid.unwrap()
    }

    pub fn runner_pid(&self, task: &str) -> Option<i32> {
        crate::processes::mentioning(&format!(" runner {task}")).first().copied()
    }

    /// Puts a shell script in Codex's place. It handles `exec`; all else goes to the real Codex.
    pub fn fake_codex_exec(&self, script: &str) {
        let real = tools::codex(tools::PINNED_CODEX);
        files::write_program(
            self.bin.join("codex"),
            format!("#!/bin/sh\n[ \"$1\" = exec ] || exec '{}' \"$@\"\n{script}\n", real.display()),
        );
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "daemon.log:\n{}",
                fs::read_to_string(self.config.join("daemon.log")).unwrap_or_default()
            );
        }
        let _ = self.cli_command(&["uninstall"]).current_dir("/").output();
    }
}
