//! The files of the config directory.

use std::fs::{self, DirBuilder, Permissions};
use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::{Context, ErrorCode, Result, TaskId, platform};

pub const CONFIG_DIR_VAR: &str = "DEEPSEEK_SUBAGENT_CONFIG_DIR";

/// `sun_path` on macOS, the shorter of the two platforms, less the NUL.
const MAX_SOCKET_PATH: usize = 103;

/// The absolute path of the directory that holds settings and all stored state.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct ConfigDir(PathBuf);

impl ConfigDir {
    pub fn new(path: PathBuf) -> Result<Self> {
        if !path.is_absolute() || path.to_str().is_none() {
            let message = format!("{CONFIG_DIR_VAR} must be an absolute UTF-8 path, not {path:?}.");
            return Err(ErrorCode::InvalidConfig.with(message));
        }
        Ok(Self(path.components().collect()))
    }

    /// The directory that this process's environment selects.
    pub fn locate() -> Result<Self> {
        match std::env::var_os(CONFIG_DIR_VAR).filter(|value| !value.is_empty()) {
            Some(path) => Self::new(path.into()),
            None => Self::default_for_user(),
        }
    }

    pub fn default_for_user() -> Result<Self> {
        let home = std::env::home_dir().filter(|home| home.is_absolute()).ok_or_else(|| {
            ErrorCode::InvalidConfig
                .with(format!("There is no home directory. Set HOME or {CONFIG_DIR_VAR}."))
        })?;
        Self::new(home.join(platform::CONFIG_BASE).join("deepseek-subagent-mcp"))
    }

    /// Creates the directory if need be, makes it private, and resolves the symlinks in its path.
    pub fn create(&self) -> Result<Self> {
        let create = || {
            create_private_dir(&self.0)?;
            fs::set_permissions(&self.0, Permissions::from_mode(0o700))?;
            self.0.canonicalize()
        };
        Self::new(create().context(format_args!("create {}", self.0.display()))?)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Whether `path` is this directory, however it is spelled.
    pub fn is_at(&self, path: &Path) -> bool {
        path == self.0
            || path.canonicalize().is_ok_and(|real| self.0.canonicalize().is_ok_and(|ours| ours == real))
    }

    pub fn key_file(&self) -> PathBuf {
        self.0.join(".env")
    }

    pub fn settings_file(&self) -> PathBuf {
        self.0.join("config.toml")
    }

    pub fn database(&self) -> PathBuf {
        self.0.join("state.db")
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("daemon.log")
    }

    /// Held by the daemon for as long as it lives; holds its pid.
    pub fn daemon_lock(&self) -> PathBuf {
        self.0.join("daemon.lock")
    }

    /// Held by whoever is starting a daemon.
    pub fn start_lock(&self) -> PathBuf {
        self.0.join("start.lock")
    }

    /// One directory per task: journal, prompt, conversation, diff and saved contents.
    pub fn runs(&self) -> PathBuf {
        self.0.join("runs")
    }

    pub fn run(&self, task: TaskId) -> PathBuf {
        self.runs().join(task.to_string())
    }

    /// One socket per task whose result is not yet in the database.
    pub fn live(&self) -> PathBuf {
        self.0.join("live")
    }

    /// One directory of unchanged file contents per project.
    pub fn content_caches(&self) -> PathBuf {
        self.0.join("content")
    }

    /// One directory per project, of the locks by which its tasks take turns.
    pub fn turns(&self) -> PathBuf {
        self.0.join("turns")
    }

    /// One file per day, of the sizes of the replies to planners.
    pub fn reply_sizes(&self) -> PathBuf {
        self.0.join("replies")
    }

    /// One file of charges per day.
    pub fn ledgers(&self) -> PathBuf {
        self.0.join("ledger")
    }

    /// What is known about each Codex binary.
    pub fn probes(&self) -> PathBuf {
        self.0.join("probes")
    }

    /// Random bytes from which the placeholders of secrets are made.
    pub fn placeholder_seed(&self) -> PathBuf {
        self.path().join("placeholder.seed")
    }

    pub fn daemon_socket(&self) -> io::Result<PathBuf> {
        self.socket("daemon.sock")
    }

    pub fn runner_socket(&self, task: TaskId) -> io::Result<PathBuf> {
        self.socket(&format!("live/{task}"))
    }

    /// An address for a socket in this directory. A path too long for `sun_path` is reached through
    /// a short symlink, which any process can make again after the system sweeps `/tmp`.
    fn socket(&self, name: &str) -> io::Result<PathBuf> {
        let direct = self.0.join(name);
        if direct.as_os_str().len() <= MAX_SOCKET_PATH {
            return Ok(direct);
        }
        let digest = blake3::hash(self.0.as_os_str().as_bytes()).to_hex();
        let link = user_temp_dir()?.join(&digest[..16]);
        match symlink(&self.0, &link) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => Ok(link.join(name)),
        }
    }
}

/// Opens or creates a file that only its owner can read, to lock or to rewrite in place.
pub fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// The same, to read or to append to.
pub fn append_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)
}

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Removes a file or a whole directory, without following a symlink. A missing path is no error.
pub fn remove_all(path: &Path) -> io::Result<()> {
    let removed = match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        _ => fs::remove_file(path),
    };
    match removed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// A directory with a short path, outside the config directory, that only this user can enter.
pub fn user_temp_dir() -> io::Result<PathBuf> {
    let uid = nix::unistd::geteuid().as_raw();
    let dir = Path::new("/tmp").canonicalize()?.join(format!("deepseek-subagent-{uid}"));
    create_private_dir(&dir)?;
    let found = dir.symlink_metadata()?;
    if !found.is_dir() || found.uid() != uid || found.mode() & 0o077 != 0 {
        return Err(io::Error::other(format!("{} is not private to this user; remove it", dir.display())));
    }
    Ok(dir)
}

/// The `deepseek-subagent` program that was installed with the running one.
pub fn sibling_cli() -> io::Result<PathBuf> {
    let running = std::env::current_exe()?;
    // An upgrade unlinks the running file, which then no longer resolves.
    Ok(running.canonicalize().unwrap_or(running).with_file_name("deepseek-subagent"))
}
