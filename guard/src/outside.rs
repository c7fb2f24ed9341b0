//! What the sandbox may read and write outside the project.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::credentials::is_harmless_npmrc;
use crate::names::{self, CODEX_PROTECTED};
use crate::profile::{Access, Entries};

/// Unreadable, under the home directory. SECURITY.md lists the same.
const HOME_SECRETS: &[&str] = &[
    ".codex",
    ".ssh",
    ".aws",
    ".azure",
    ".gnupg",
    ".kube",
    ".docker",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".git-credentials",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".config/gcloud",
    ".config/gh",
    ".config/hub",
    ".config/git/credentials",
    ".config/fish",
    ".config/deepseek-subagent-mcp",
    ".local/share/fish",
    "Library/Application Support/deepseek-subagent-mcp",
    "Library/Keychains",
    ".profile",
    ".bash_profile",
    ".bash_login",
    ".bashrc",
    ".bash_history",
    ".bash_sessions",
    ".zshenv",
    ".zprofile",
    ".zshrc",
    ".zlogin",
    ".zsh_history",
    ".zsh_sessions",
    ".python_history",
    ".node_repl_history",
    ".psql_history",
    ".mysql_history",
];

/// Absolute paths, with their symlinks resolved.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    pub home: Option<PathBuf>,
    /// Our own directory: hidden whatever else is set.
    pub config_dir: PathBuf,
    /// Hidden besides the usual ones, such as the caller's `CODEX_HOME`.
    pub secrets: Vec<PathBuf>,
    /// Never hidden: the Codex binary, and what the user's settings open.
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
}

impl Surroundings {
    pub fn entries<'a>(&self, root: &Path, credentials: impl Iterator<Item = &'a PathBuf>) -> Entries {
        let mut entries = Entries::from([(":root".into(), Access::Read), (":tmpdir".into(), Access::Write)]);
        let open: Vec<&Path> = self.readable.iter().map(PathBuf::as_path).chain([root]).collect();
        let in_home = self.home.iter().flat_map(|home| HOME_SECRETS.iter().map(move |name| home.join(name)));
        let hidden: BTreeSet<PathBuf> = in_home
            .filter(|path| !is_harmless_npmrc(path))
            .chain(self.secrets.iter().cloned())
            .chain(credentials.cloned())
            .flat_map(|secret| hide_around(&secret, &open))
            .chain([self.config_dir.clone()])
            .collect();
        // A deny inside another breaks every command.
        for path in hidden.iter().filter(|path| !path.ancestors().skip(1).any(|above| hidden.contains(above)))
        {
            entries.insert(deny_entry(path), Access::Deny);
        }
        for path in self
            .writable
            .iter()
            .filter(|path| path.exists() && !path.ancestors().any(|part| hidden.contains(part)))
        {
            // Explicit entries keep Codex's placeholders out of the user's directories.
            let missing =
                CODEX_PROTECTED.map(|name| path.join(name)).into_iter().filter(|name| !name.exists());
            let literal =
                missing.chain([path.clone()]).filter_map(|path| names::literal(&path).map(str::to_owned));
            entries.extend(literal.map(|text| (text, Access::Write)));
        }
        entries
    }
}

/// The secret itself or, where something needed lies inside it (a Codex worktree or binary under
/// `~/.codex`), its other children.
fn hide_around(secret: &Path, needed: &[&Path]) -> Vec<PathBuf> {
    let leads_to_needed = |path: &Path| needed.iter().any(|needed| needed.starts_with(path));
    let candidates = match secret.canonicalize() {
        Ok(real) if leads_to_needed(&real) => {
            let children = real.read_dir().into_iter().flatten().flatten();
            children.filter_map(|child| child.path().canonicalize().ok()).collect()
        }
        Ok(real) => vec![real],
        Err(_) => Vec::new(),
    };
    let is_needed =
        |path: &Path| leads_to_needed(path) || needed.iter().any(|needed| path.starts_with(needed));
    candidates.into_iter().filter(|path| !is_needed(path) && (path.is_dir() || path.is_file())).collect()
}

/// Glob characters become wildcards that match them. The preflight checks that the deny holds.
fn deny_entry(path: &Path) -> String {
    names::literal(path).map_or_else(|| path.to_string_lossy().replace(['*', '[', ']'], "?"), str::to_owned)
}
