//! Which of the caller's variables reach the runner and the sandbox. All others stay behind.

use std::path::{Path, PathBuf};

use guard::Platform;
use protocol::calls::Caller;

pub use crate::Environment;
use crate::seatbelt;

pub const KEY_VAR: &str = "DEEPSEEK_API_KEY";

/// For the gateway alone: a proxy's URL may hold a password.
pub const NETWORK_VARS: &[&str] = &[
    "HTTPS_PROXY",
    "https_proxy",
    "ALL_PROXY",
    "all_proxy",
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

/// Codex passes these to every MCP server.
const BASIC_VARS: &[&str] =
    &["PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "TERM", "TZ", "__CF_USER_TEXT_ENCODING"];

/// How toolchains are set up, besides where they are.
const TOOLCHAIN_SETTING_VARS: &[&str] = &[
    "LC_CTYPE",
    "CARGO_HOME",
    "RUSTUP_TOOLCHAIN",
    "GOPATH",
    "GOFLAGS",
    "GOTOOLCHAIN",
    "PYENV_VERSION",
    "CC",
    "CXX",
    "CFLAGS",
    "CXXFLAGS",
    "CPPFLAGS",
    "LDFLAGS",
    "CPATH",
    "LIBRARY_PATH",
    "LD_LIBRARY_PATH",
    "CGO_ENABLED",
    "RUSTFLAGS",
    "PYTHONPATH",
    "NODE_PATH",
    "GRADLE_USER_HOME",
    "XDG_CACHE_HOME",
];

/// Codex passes these to an MCP server only if its `env_vars` name them.
pub fn toolchain_vars() -> impl Iterator<Item = &'static str> {
    TOOLCHAIN_SETTING_VARS.iter().chain(guard::TOOLCHAIN_HOME_VARS).copied()
}

/// Caches that can be rebuilt offline, and their names in the project's lasting cache directory.
const REDIRECTED_CACHES: &[(&str, &str)] = &[
    ("GOCACHE", "go-build"),
    ("npm_config_logs_dir", "npm-logs"),
    ("UV_CACHE_DIR", "uv"),
    ("CCACHE_DIR", "ccache"),
    ("CLANG_MODULE_CACHE_PATH", "clang"),
];

const FIXED_VARS: &[(&str, &str)] = &[
    // Without it bash reads `~/.bashrc`, which may export secrets.
    ("SHLVL", "1"),
    // A system proxy must not come between Codex and the gateway.
    ("NO_PROXY", "127.0.0.1,localhost,::1"),
    // Nobody is there to answer a prompt, or to end a test runner that watches for changes.
    ("CI", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    // Codex sets these for the subagent's commands, so the check gets them too.
    ("NO_COLOR", "1"),
    ("COLORTERM", ""),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GH_PAGER", "cat"),
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("PYTHONDONTWRITEBYTECODE", "1"),
    // Fail at once rather than retry a network that isn't there.
    ("CARGO_NET_OFFLINE", "true"),
    ("GOPROXY", "off"),
    ("UV_NO_SYNC", "1"),
    ("UV_OFFLINE", "1"),
    ("npm_config_offline", "true"),
    ("npm_config_update_notifier", "false"),
    ("COREPACK_ENABLE_NETWORK", "0"),
    ("MAVEN_ARGS", "--offline"),
    // Maven then uses a download whichever mirror it came from, since the person's settings are hidden.
    ("MAVEN_OPTS", "-Daether.enhancedLocalRepository.trackingFilename=_none"),
];

fn pick<'a>(caller: &'a Caller, names: impl IntoIterator<Item = &'a str>) -> Environment {
    let wanted = names.into_iter().filter(|name| *name != KEY_VAR);
    wanted.filter_map(|name| Some((name.to_owned(), caller.env.get(name)?.clone()))).collect()
}

pub fn network_vars(caller: &Caller) -> Environment {
    pick(caller, NETWORK_VARS.iter().copied())
}

/// Enough to find and run programs as the caller would.
pub fn basic_vars(caller: &Caller) -> Environment {
    pick(caller, BASIC_VARS.iter().copied().chain(toolchain_vars().map(|name| name as &str)))
}

/// What the environment of a task's sandbox depends on.
pub struct Setting<'a> {
    pub platform: Platform,
    pub caller: &'a Caller,
    /// The variables that the user's settings pass on.
    pub extra: &'a [String],
    pub tmp: &'a Path,
    /// The project's lasting cache directory.
    pub cache: &'a Path,
    /// Holds the programs that we put on the `PATH`.
    pub helpers: &'a Path,
    pub gradle_home: &'a Path,
    /// Absolute paths of the credentials that the subagent cannot read.
    pub hidden: &'a [PathBuf],
    pub uses_git_lfs: bool,
}

/// The environment of the subagent's commands and of the check. On macOS this reads the disk.
pub fn sandbox_vars(setting: &Setting) -> Environment {
    let Setting { caller, tmp, cache, .. } = *setting;
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let mut vars = basic_vars(caller);
    vars.extend(FIXED_VARS.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
    vars.extend(REDIRECTED_CACHES.iter().map(|&(name, dir)| (name.to_owned(), text(&cache.join(dir)))));
    vars.insert("XDG_CACHE_HOME".into(), text(cache));
    vars.insert("GRADLE_USER_HOME".into(), text(setting.gradle_home));
    if let Some(caches) = persons_gradle_home(caller)
        .map(|home| home.join("caches"))
        .filter(|dir| dir.join("modules-2").is_dir())
    {
        vars.insert("GRADLE_RO_DEP_CACHE".into(), text(&caches));
    }
    if setting.uses_git_lfs {
        // Even `git status` has LFS write to its store, which lies in the read-only `.git`.
        let store = text(&cache.join("git-lfs"));
        let config =
            [("GIT_CONFIG_COUNT", "1"), ("GIT_CONFIG_KEY_0", "lfs.storage"), ("GIT_CONFIG_VALUE_0", &store)];
        vars.extend(config.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }
    // Go takes Codex's empty `.git` placeholder for a broken repository.
    vars.entry("GOFLAGS".into()).or_default().push_str(" -buildvcs=false");
    vars.extend(pick(caller, setting.extra.iter().map(String::as_str)));
    vars.insert("TMPDIR".into(), text(tmp));
    // zsh writes heredocs there. Where it cannot, `cat > file <<EOF` empties the file.
    vars.insert("TMPPREFIX".into(), text(&tmp.join("zsh")));
    let path = caller.var("PATH").unwrap_or("/usr/bin:/bin");
    vars.insert("PATH".into(), format!("{}:{path}", text(setting.helpers)));
    if setting.platform == Platform::MacOs {
        seatbelt::adapt(&mut vars, setting.hidden, seatbelt::developer_dir(caller).as_deref());
    }
    vars
}

pub fn persons_gradle_home(caller: &Caller) -> Option<PathBuf> {
    let default = || Some(Path::new(caller.var("HOME")?).join(".gradle"));
    caller.var("GRADLE_USER_HOME").map(PathBuf::from).or_else(default)
}
