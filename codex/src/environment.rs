//! Which of the caller's variables reach the runner and the sandbox. All others stay behind.

use std::collections::BTreeMap;
use std::path::Path;

use protocol::calls::Caller;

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
    ("NO_COLOR", "1"),
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("PYTHONDONTWRITEBYTECODE", "1"),
    // Fail at once rather than retry a network that isn't there.
    ("CARGO_NET_OFFLINE", "true"),
    ("GOPROXY", "off"),
    ("UV_NO_SYNC", "1"),
    ("UV_OFFLINE", "1"),
    ("npm_config_offline", "true"),
    ("npm_config_update_notifier", "false"),
];

pub type Environment = BTreeMap<String, String>;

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

/// The environment of the subagent's commands and of the check. `extra` comes from the user's settings.
pub fn sandbox_vars(caller: &Caller, extra: &[String], scratch: &Path, cache: &Path) -> Environment {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let mut vars = basic_vars(caller);
    vars.extend(FIXED_VARS.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
    vars.extend(REDIRECTED_CACHES.iter().map(|&(name, dir)| (name.to_owned(), text(&cache.join(dir)))));
    // Go takes Codex's empty `.git` placeholder for a broken repository.
    vars.entry("GOFLAGS".into()).or_default().push_str(" -buildvcs=false");
    vars.extend(pick(caller, extra.iter().map(String::as_str)));
    vars.insert("TMPDIR".into(), text(scratch));
    vars
}
