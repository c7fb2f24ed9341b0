//! The logins that lie among the toolchains and programs that a task can read.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use protocol::calls::Caller;

use super::entries::is_in_codex_minimal;
use crate::credentials::has_credential_name;
use crate::names;

/// Where an installation or an environment keeps the variables and logins that its user has set.
const USERS_OWN: [&str; 5] =
    ["bin/postactivate", "conda-meta/state", "etc/conda/activate.d/env_vars.sh", "etc/npmrc", "vars"];

/// How many directories are searched in and below each one on the `PATH`.
const MAX_SEARCHED_DIRS: usize = 50;

fn children(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    dir.read_dir().into_iter().flatten().flatten().map(|child| child.path())
}

/// The readable files that are settings, whose secrets must be redacted.
pub fn settings_in(readable: &BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
    let mut settings = BTreeSet::new();
    for path in readable.iter().filter(|path| !is_in_codex_minimal(path) && !path.ends_with("bin")) {
        if path.is_file() {
            settings.insert(path.clone());
            continue;
        }
        let holds_environments = names::ends_with(path, &["envs"]).then(|| path.clone());
        let lists = [path.join("envs"), path.join("versions/node")].into_iter().chain(holds_environments);
        for installation in lists.flat_map(|list| children(&list)).chain([path.clone()]) {
            settings
                .extend(USERS_OWN.iter().map(|name| installation.join(name)).filter(|file| file.is_file()));
        }
    }
    settings
}

/// The logins at the top of a readable directory, and the credentials among the person's own scripts.
pub fn to_hide(readable: &BTreeSet<PathBuf>, caller: &Caller, home: Option<&Path>) -> Vec<PathBuf> {
    let is_login = |path: &PathBuf| {
        let name = names::lowercase_name(path);
        let stem = name.trim_start_matches('.').split('.').next().unwrap_or_default();
        has_credential_name(path) || ["credentials", "auth", "token", "secrets", "npmrc"].contains(&stem)
    };
    let tops = readable.iter().filter(|path| !is_in_codex_minimal(path) && !path.ends_with("bin"));
    let mut logins: Vec<PathBuf> = tops.flat_map(|dir| children(dir)).filter(is_login).collect();

    let on_the_path = std::env::split_paths(caller.var("PATH").unwrap_or_default())
        .filter_map(|dir| dir.canonicalize().ok());
    for dir in
        on_the_path.filter(|dir| readable.contains(dir) && home.is_some_and(|home| dir.starts_with(home)))
    {
        let mut dirs = vec![dir];
        for at in 0..MAX_SEARCHED_DIRS {
            let Some(dir) = dirs.get(at) else { break };
            for child in dir.read_dir().into_iter().flatten().flatten() {
                if child.file_type().is_ok_and(|kind| kind.is_dir()) {
                    dirs.push(child.path());
                } else if has_credential_name(child.file_name().as_ref()) {
                    logins.push(child.path());
                }
            }
        }
    }
    logins.iter().filter_map(|login| login.canonicalize().ok()).filter(|login| login.is_file()).collect()
}
