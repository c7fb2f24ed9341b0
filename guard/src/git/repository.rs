//! What a repository's own files say: its settings, its index and where its `HEAD` stands.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_config::Source;
use gix_config::file::{Metadata, includes, init};
use protocol::OrLog;
use protocol::calls::Caller;
use protocol::text::read_text;
use serde::{Deserialize, Serialize};

pub const MAX_RULES_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Repository {
    git_dir: PathBuf,
    pub ignores_case: bool,
    uses_sha256: bool,
    /// The user's global excludes, then the repository's own.
    pub excludes: String,
}

/// Changes whenever a commit, pull, checkout, reset or stash moves `HEAD`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeadStamp {
    log_bytes: Option<u64>,
    head: Option<Vec<u8>>,
    /// With reftable storage, the list of tables takes the place of both.
    tables: Option<Vec<u8>>,
}

/// The Git directory of the work tree that starts at `top`, and the one that it shares with other work trees.
pub fn dirs_of(top: &Path) -> Option<(PathBuf, PathBuf)> {
    let dot_git = top.join(".git");
    // In a worktree or submodule `.git` is a file that names the real directory.
    let git_dir =
        if dot_git.is_file() { gix_discover::path::from_gitdir_file(&dot_git).ok()? } else { dot_git };
    if !git_dir.join("HEAD").exists() || git_dir.to_str().is_none() {
        return None;
    }
    let shared = gix_discover::path::from_plain_file(&git_dir.join("commondir")).and_then(Result::ok);
    let common_dir = git_dir.join(shared.unwrap_or_default());
    Some((git_dir, common_dir))
}

impl Repository {
    /// The repository whose work tree starts at `top`, if there is one.
    pub fn at(top: &Path, caller: &Caller) -> Option<Self> {
        let (git_dir, common_dir) = dirs_of(top)?;
        let mut var = |name: &str| caller.var(name).map(Into::into);
        let interpolation = gix_config::path::interpolate::Context {
            home_dir: caller.var("HOME").map(Path::new),
            ..Default::default()
        };
        let mut files: Vec<_> = [Source::System, Source::Git, Source::User]
            .map(|source| (source, source.storage_location(&mut var)))
            .into();
        files.push((Source::Local, Some(common_dir.join("config"))));
        files.push((Source::Worktree, Some(git_dir.join("config.worktree"))));
        let files = files.into_iter().filter_map(|(source, path)| {
            Some(Metadata::from(source).at(path.filter(|path| path.is_file())?))
        });
        let conditions = includes::conditional::Context { git_dir: Some(&git_dir), branch_name: None };
        let options = init::Options {
            includes: includes::Options::follow(interpolation, conditions),
            lossy: true,
            ..Default::default()
        };
        // The parser's message could quote a line with a token.
        let config = gix_config::File::from_paths_metadata(files, options).map_err(|_| "it is malformed");
        let config = config.or_log("read Git's configuration").flatten().unwrap_or_default();

        let global_excludes = match config.path("core.excludesFile") {
            Some(path) => path.interpolate(interpolation).ok().map(|path| top.join(path)),
            None => match caller.var("XDG_CONFIG_HOME") {
                Some(dir) => Some(Path::new(dir).join("git/ignore")),
                None => caller.var("HOME").map(|home| Path::new(home).join(".config/git/ignore")),
            },
        };
        let exclude_files = global_excludes.into_iter().chain([common_dir.join("info/exclude")]);
        let excludes: Vec<String> =
            exclude_files.filter_map(|file| read_text(&file, MAX_RULES_BYTES).ok()).collect();
        Some(Self {
            ignores_case: matches!(config.boolean("core.ignoreCase"), Ok(Some(true))),
            uses_sha256: config.string("extensions.objectFormat").is_some_and(|format| format == "sha256"),
            excludes: excludes.join("\n"),
            git_dir,
        })
    }

    pub fn tracked_paths(&self) -> Result<TrackedPaths, String> {
        let hash = if self.uses_sha256 { gix_hash::Kind::Sha256 } else { gix_hash::Kind::Sha1 };
        let index =
            gix_index::File::at_or_default(self.git_dir.join("index"), hash, true, Default::default());
        let index = index.map_err(|error| error.to_string())?;
        let mut tracked = TrackedPaths { paths: Vec::new(), ignores_case: self.ignores_case };
        tracked.paths = index.entries().iter().map(|entry| tracked.folded(entry.path(&index))).collect();
        tracked.paths.sort_unstable();
        Ok(tracked)
    }

    pub fn head_stamp(&self) -> HeadStamp {
        HeadStamp {
            log_bytes: self.git_dir.join("logs/HEAD").metadata().ok().map(|log| log.len()),
            head: fs::read(self.git_dir.join("HEAD")).ok(),
            tables: fs::read(self.git_dir.join("reftable/tables.list")).ok(),
        }
    }
}

/// The paths in the index, sorted.
pub struct TrackedPaths {
    paths: Vec<Vec<u8>>,
    ignores_case: bool,
}

impl TrackedPaths {
    pub fn has_at_or_below(&self, path: &Path) -> bool {
        let mut path = self.folded(path.as_os_str().as_bytes());
        if self.paths.binary_search(&path).is_ok() {
            return true;
        }
        path.push(b'/');
        self.paths
            .get(self.paths.partition_point(|tracked| *tracked < path))
            .is_some_and(|next| next.starts_with(&path))
    }

    fn folded(&self, path: &[u8]) -> Vec<u8> {
        if self.ignores_case { path.to_ascii_lowercase() } else { path.to_vec() }
    }
}
