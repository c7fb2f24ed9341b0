//! Our entry in the user's Codex config. Everything else in that file stays as they wrote it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use codex::CODEX_PATH_VAR;
use codex::environment::{KEY_VAR, NETWORK_VARS, toolchain_vars};
use protocol::calls::Caller;
use protocol::{CONFIG_DIR_VAR, ConfigDir, Context, Error, ErrorCode, MAX_WAIT_VAR, Result};
use toml_edit::{Array, DocumentMut, Item, Table, TableLike, Value};

const SERVER: &str = "deepseek_subagent";

/// One wait covers the longest task, and ends before Codex gives up on the call.
const TOOL_TIMEOUT_SECONDS: i64 = 3700;
const WAIT_MARGIN_SECONDS: i64 = 100;

const MAX_LINKS: usize = 40;

pub struct CodexConfig {
    path: PathBuf,
    original: String,
    document: DocumentMut,
}

impl CodexConfig {
    pub fn open(caller: &Caller) -> Result<Self> {
        let home = caller
            .var("CODEX_HOME")
            .map_or_else(|| crate::app::user_home().map(|home| home.join(".codex")), |dir| Ok(dir.into()))?;
        // Dotfile managers make it a symlink, which must stay one, even if its target does not exist yet.
        let links = std::iter::successors(Some(home.join("config.toml")), |link| {
            Some(link.with_file_name(link.read_link().ok()?))
        });
        let path = links.take(MAX_LINKS).last().unwrap_or_default();
        let path = path.canonicalize().unwrap_or(path);
        let original = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            read => read.context(format_args!("read {}", path.display()))?,
        };
        let document = original.parse().map_err(|error: toml_edit::TomlError| {
            let line = protocol::text::line_number(&original, error.span().map_or(0, |span| span.start));
            malformed(&path, &format!("line {line}: {}", error.message().trim()))
        })?;
        Ok(Self { path, original, document })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn register(&mut self, shim: &Path, dir: &ConfigDir, caller: &Caller) -> Result<()> {
        let not_a_table = || malformed(&self.path, "mcp_servers, our entry in it and its env must be tables");
        let servers = table_in(self.document.as_table_mut(), "mcp_servers").ok_or_else(not_a_table)?;
        let server = table_in(servers, SERVER).ok_or_else(not_a_table)?;
        // An earlier server of this name may have left these, and ours would not start with them.
        for stale in ["args", "cwd", "url"] {
            server.remove(stale);
        }
        set(server, "command", shim.to_string_lossy().as_ref().into());
        let timeout = seconds(server.get("tool_timeout_sec")).unwrap_or(0).max(TOOL_TIMEOUT_SECONDS);
        if seconds(server.get("tool_timeout_sec")) != Some(timeout) {
            set(server, "tool_timeout_sec", timeout.into());
        }
        let names =
            server.entry("env_vars").or_insert(Array::new().into()).as_array_mut().ok_or_else(not_a_table)?;
        for name in forwarded_vars() {
            if !names.iter().any(|listed| listed.as_str() == Some(name)) {
                names.push(name);
            }
        }
        let env = table_in(server, "env").ok_or_else(not_a_table)?;
        set(env, MAX_WAIT_VAR, (timeout - WAIT_MARGIN_SECONDS).to_string().into());
        if ConfigDir::default_for_user().is_ok_and(|default| default == *dir) {
            env.remove(CONFIG_DIR_VAR);
        } else {
            set(env, CONFIG_DIR_VAR, dir.path().to_string_lossy().as_ref().into());
        }
        if let Some(codex) = caller.var(CODEX_PATH_VAR) {
            set(env, CODEX_PATH_VAR, codex.into());
        }
        Ok(())
    }

    /// An entry for another config directory is left alone.
    pub fn unregister(&mut self, dir: &ConfigDir) {
        if self.entry().is_some_and(|server| serves(server, dir))
            && let Some(servers) = self.document.get_mut("mcp_servers").and_then(Item::as_table_like_mut)
        {
            servers.remove(SERVER);
        }
    }

    fn entry(&self) -> Option<&Item> {
        self.document.get("mcp_servers")?.get(SERVER)
    }

    /// Whether our plugin is installed and switched on. It registers the server under our entry's name, so Codex runs only one.
    fn has_plugin(&self) -> bool {
        let plugins = self.document.get("plugins").and_then(Item::as_table_like);
        let mut plugins = plugins.into_iter().flat_map(TableLike::iter);
        plugins.any(|(name, plugin)| {
            name.starts_with("deepseek-subagent@")
                && plugin.get("enabled").and_then(Item::as_bool) != Some(false)
        })
    }

    /// What `doctor` says of the entry.
    pub fn check(&self, dir: &ConfigDir) -> Result<String> {
        let problem = |why: String| {
            Err(ErrorCode::InvalidConfig.with(format!("{why}. Run `deepseek-subagent setup`.")))
        };
        let Some(server) = self.entry() else {
            if self.has_plugin() {
                return Ok("Codex runs the server through our plugin".into());
            }
            return problem(format!("{} has no mcp_servers.{SERVER}", self.path.display()));
        };
        let command = server.get("command").and_then(Item::as_str).unwrap_or_default();
        let variable = |name| server.get("env")?.get(name)?.as_str();
        let timeout = seconds(server.get("tool_timeout_sec")).unwrap_or(300);
        let wait = variable(MAX_WAIT_VAR)
            .and_then(|wait| wait.trim().parse().ok())
            .unwrap_or(protocol::DEFAULT_MAX_WAIT_SECONDS.cast_signed());
        if which::which(command).is_err() {
            problem(format!("Codex is told to run {command:?}, which is not there"))
        } else if server.get("args").and_then(Item::as_array).is_some_and(|args| !args.is_empty()) {
            problem(format!(
                "Codex passes arguments to {command}, which is then not our server or will not start"
            ))
        } else if server.get("enabled").and_then(Item::as_bool) == Some(false) {
            Err(ErrorCode::InvalidConfig.with(format!(
                "The server is switched off. Remove `enabled = false` from {}.",
                self.path.display()
            )))
        } else if wait >= timeout {
            problem(format!("A wait of {wait} s would outlast Codex's tool_timeout_sec of {timeout}"))
        } else if !serves(server, dir) {
            problem("Codex uses another config directory than this one".into())
        } else {
            Ok(format!("Codex runs {command}, and waits up to {wait} s a call"))
        }
    }

    /// Returns whether there was anything to write.
    pub fn save(&self) -> Result<bool> {
        let mut text = self.document.to_string();
        if self.original.contains("\r\n") {
            text = text.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        if text == self.original {
            return Ok(false);
        }
        let write = || {
            let permissions = self.path.metadata().map(|file| file.permissions());
            self.path.parent().map_or(Ok(()), protocol::create_private_dir)?;
            protocol::text::write_durably(&self.path, text.as_bytes())?;
            permissions.map_or(Ok(()), |permissions| std::fs::set_permissions(&self.path, permissions))
        };
        write().context(format_args!("write {}", self.path.display())).map(|()| true)
    }
}

/// Codex passes a server only the variables that are listed for it.
fn forwarded_vars() -> impl Iterator<Item = &'static str> {
    [KEY_VAR, "CODEX_HOME"].iter().chain(NETWORK_VARS).copied().chain(toolchain_vars())
}

/// Whether the shim that this entry starts uses `dir`.
fn serves(server: &Item, dir: &ConfigDir) -> bool {
    let names = server.get("env_vars").and_then(Item::as_array);
    let is_forwarded =
        names.is_some_and(|names| names.iter().any(|name| name.as_str() == Some(CONFIG_DIR_VAR)));
    let set = server.get("env").and_then(|env| env.get(CONFIG_DIR_VAR)?.as_str());
    is_forwarded
        || set
            .map_or_else(ConfigDir::default_for_user, |path| ConfigDir::new(path.into()))
            .is_ok_and(|its| dir.is_at(its.path()))
}

fn table_in<'a>(parent: &'a mut dyn TableLike, name: &str) -> Option<&'a mut dyn TableLike> {
    if !parent.contains_key(name) {
        let mut table = Table::new();
        table.set_implicit(true);
        parent.insert(name, table.into());
    }
    parent.get_mut(name)?.as_table_like_mut()
}

/// Keeps the comments around the old value, and its spelling if it is the same string.
fn set(table: &mut dyn TableLike, name: &str, mut new: Value) {
    match table.get_mut(name).and_then(Item::as_value_mut) {
        Some(old) if old.is_str() && old.as_str() == new.as_str() => {}
        Some(old) => {
            *new.decor_mut() = old.decor().clone();
            *old = new;
        }
        None => drop(table.insert(name, new.into())),
    }
}

/// Codex itself writes timeouts as floats.
fn seconds(item: Option<&Item>) -> Option<i64> {
    item?.as_integer().or(item?.as_float().map(|seconds| seconds as i64))
}

fn malformed(path: &Path, why: &str) -> Error {
    ErrorCode::InvalidConfig.with(format!("Codex's {} is left as it is: {why}.", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plugin_forwards_the_same_variables_and_has_our_version() {
        let read = |name: &str| -> serde_json::Value {
            let plugin = Path::new(env!("CARGO_MANIFEST_DIR")).join("../plugins/deepseek-subagent");
            serde_json::from_slice(&std::fs::read(plugin.join(name)).unwrap()).unwrap()
        };
        let server = &read("codex.mcp.json")["mcpServers"][SERVER];
        let names: Vec<&str> = [CONFIG_DIR_VAR, CODEX_PATH_VAR].into_iter().chain(forwarded_vars()).collect();
        assert_eq!(server["env_vars"], serde_json::json!(names));
        assert_eq!(server["tool_timeout_sec"], TOOL_TIMEOUT_SECONDS);
        for manifest in [".codex-plugin/plugin.json", ".claude-plugin/plugin.json"] {
            assert_eq!(read(manifest)["version"], protocol::VERSION);
        }
    }

    #[test]
    fn an_earlier_servers_arguments_fail_the_check_and_are_dropped() {
        let original = "[mcp_servers.deepseek_subagent]\ncommand = '/bin/sh'\nargs = ['old.mjs']\n";
        let mut config = CodexConfig {
            path: PathBuf::new(),
            original: String::new(),
            document: original.parse().unwrap(),
        };
        let dir = ConfigDir::default_for_user().unwrap();
        assert!(config.check(&dir).unwrap_err().message.contains("passes arguments"));
        config.register(Path::new("/bin/sh"), &dir, &Caller::default()).unwrap();
        assert!(config.check(&dir).is_ok());
    }

    #[test]
    fn registering_keeps_the_users_text_and_unregistering_restores_it() {
        for original in [
            "",
            "# mine\nmodel = 'x'  # why\n\n[mcp_servers.other]\ncommand = \"a\" # keep\n\n[tui]\nx = 1\n# the end\n",
            "# 我的\r\nmodel = \"x\"\r\n",
            "mcp_servers = { other = { command = \"a\" } }\n",
        ] {
            let temp = tempfile::tempdir().unwrap();
            let path = temp.path().join("config.toml");
            std::fs::write(&path, original).unwrap();
            let caller = Caller {
                env: [("CODEX_HOME".into(), temp.path().to_str().unwrap().into())].into(),
                ..Caller::default()
            };
            let dir = ConfigDir::new("/a \"quoted\\ 目录".into()).unwrap();
            let register = || {
                let mut config = CodexConfig::open(&caller).unwrap();
                config.register(Path::new("/bin/sh"), &dir, &caller).unwrap();
                config.save().unwrap()
            };
            assert!(register() && !register(), "{original}");

            let mut config = CodexConfig::open(&caller).unwrap();
            assert!(config.check(&dir).unwrap().contains("3600 s"));
            config.unregister(&ConfigDir::new("/another".into()).unwrap());
            assert!(!config.save().unwrap());
            config.unregister(&dir);
            config.save().unwrap();
            assert_eq!(std::fs::read_to_string(&path).unwrap().replace(' ', ""), original.replace(' ', ""));
        }
    }
}
