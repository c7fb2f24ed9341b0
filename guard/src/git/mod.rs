//! Which paths Git ignores, going by the rules as they were before the subagent could edit them.

mod repository;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use foldhash::HashMap;
use gix_glob::pattern::Case;
use gix_ignore::Search;
use protocol::OrLog;
use protocol::calls::Caller;
use protocol::text::read_text;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

pub use self::repository::HeadStamp;
use self::repository::{MAX_RULES_BYTES, Repository, TrackedPaths};

/// The rules as they were at the start. Both maps are by absolute directory.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Frozen {
    /// The text of each `.gitignore`.
    ignore_rules: BTreeMap<String, String>,
    #[serde(default)]
    repositories: BTreeMap<String, Repository>,
}

impl Frozen {
    /// Adds the directories that are not here yet.
    pub fn complete_with(&mut self, mut more: Self) {
        more.ignore_rules.append(&mut self.ignore_rules);
        more.repositories.append(&mut self.repositories);
        *self = more;
    }
}

enum Source {
    /// The files as they are now, with the caller's own Git settings.
    Disk(Caller),
    Frozen(Frozen),
}

pub struct Git {
    root: PathBuf,
    source: Source,
    /// By absolute directory, filled as questions come.
    compiled: Mutex<HashMap<OsString, Arc<DirRules>>>,
}

/// What one directory adds, and what it inherits.
struct DirRules {
    dir: PathBuf,
    patterns: Search,
    /// Set at the top of a repository.
    top: Option<Top>,
    /// `None` at the top of a repository or, outside any, at the root.
    parent: Option<Arc<DirRules>>,
    /// Nothing below an ignored directory can be taken back in.
    is_ignored: bool,
}

impl DirRules {
    /// From this directory up.
    fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |rules| rules.parent.as_deref())
    }

    /// The repository that holds this directory, and an absolute path as that names it.
    fn in_repository<'a>(&self, path: &'a Path) -> Option<(&Top, &'a Path)> {
        let topmost = self.lineage().last()?;
        Some((topmost.top.as_ref()?, topmost.relative(path)))
    }

    /// `path` is absolute, and lies below this directory.
    fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        let rest = path.as_os_str().as_bytes().get(self.dir.as_os_str().len()..).unwrap_or_default();
        OsStr::from_bytes(rest.strip_prefix(b"/").unwrap_or(rest)).as_ref()
    }

    /// Whether the rules ignore an entry of this directory. The nearest list that matches decides.
    fn ignore(&self, path: &Path, is_dir: bool) -> bool {
        if self.is_ignored {
            return true;
        }
        let repository = self.in_repository(path);
        let ignores_case = repository.is_some_and(|(top, _)| top.repository.ignores_case);
        let case = if ignores_case { Case::Fold } else { Case::Sensitive };
        let lists = self.lineage().map(|rules| (&rules.patterns, rules.relative(path)));
        let mut lists = lists.chain(repository.map(|(top, path)| (&top.excludes, path)));
        lists.find_map(|(patterns, path)| verdict(patterns, path, is_dir, case)) == Some(true)
    }
}

struct Top {
    repository: Repository,
    excludes: Search,
    /// Read when first needed, as a large index takes milliseconds. `None` if it cannot be read.
    tracked: OnceLock<Option<TrackedPaths>>,
}

impl Git {
    pub fn on_disk(root: &Path, caller: &Caller) -> Self {
        Self { root: root.to_owned(), source: Source::Disk(caller.clone()), compiled: Mutex::default() }
    }

    pub fn frozen(root: &Path, rules: Frozen) -> Self {
        Self { root: root.to_owned(), source: Source::Frozen(rules), compiled: Mutex::default() }
    }

    /// Reads the rules of these directories of the project, and of those above the project, for good.
    pub fn freeze<'a>(self, dirs: impl Iterator<Item = &'a Path>) -> (Self, Frozen) {
        let mut dirs: Vec<PathBuf> = dirs.map(|dir| self.root.iter().chain(dir).collect()).collect();
        dirs.extend(self.rules_of(&self.root).lineage().map(|rules| rules.dir.clone()));
        let frozen = self.read_all(&dirs);
        (Self { source: Source::Frozen(frozen.clone()), ..self }, frozen)
    }

    /// The rules of these absolute directories.
    pub fn read_all(&self, dirs: &[PathBuf]) -> Frozen {
        let read: Vec<_> = dirs.par_iter().filter_map(|dir| Some((dir.to_str()?, self.read(dir)))).collect();
        let mut frozen = Frozen::default();
        for (dir, (text, repository)) in read {
            frozen.ignore_rules.extend(text.map(|text| (dir.to_owned(), text)));
            frozen.repositories.extend(repository.map(|repository| (dir.to_owned(), repository)));
        }
        frozen
    }

    /// Whether the rules ignore a path of the project, and nothing at or below it has been added to Git regardless.
    pub fn ignores(&self, path: &Path, is_dir: bool) -> bool {
        let path = self.root.join(path);
        let rules = self.rules_of(path.parent().unwrap_or(&path));
        // Outside the project, only a repository's rules count.
        (rules.dir.starts_with(&self.root) || rules.in_repository(&path).is_some())
            && rules.ignore(&path, is_dir)
            && !rules.in_repository(&path).is_some_and(|(top, path)| top.may_track(path))
    }

    /// Whether the file is in the index of its repository, for sure.
    pub fn tracks(&self, file: &Path) -> bool {
        let path = self.root.join(file);
        let rules = self.rules_of(path.parent().unwrap_or(&path));
        rules
            .in_repository(&path)
            .is_some_and(|(top, path)| top.tracked().is_some_and(|tracked| tracked.has_at_or_below(path)))
    }

    pub fn is_top(dir: &Path) -> bool {
        repository::dirs_of(dir).is_some()
    }

    /// Where the repository of `dir` keeps its data, which for a worktree or submodule is outside its top.
    /// A repository that is the home or above it is not the project's.
    pub fn data_dirs(dir: &Path, home: Option<&Path>) -> Vec<PathBuf> {
        let mut tops = dir.ancestors().take_while(|top| !home.is_some_and(|home| home.starts_with(top)));
        let Some((own, common)) = tops.find_map(repository::dirs_of) else { return Vec::new() };
        let borrowed =
            read_text(&common.join("objects/info/alternates"), MAX_RULES_BYTES).unwrap_or_default();
        let borrowed: Vec<PathBuf> = borrowed.lines().map(|line| common.join("objects").join(line)).collect();
        [own, common].into_iter().chain(borrowed).filter_map(|dir| dir.canonicalize().ok()).collect()
    }

    /// Where `HEAD` stands in each repository, by the absolute path of its top.
    pub fn head_stamps(&self) -> BTreeMap<String, HeadStamp> {
        let Source::Frozen(frozen) = &self.source else { return BTreeMap::new() };
        frozen.repositories.iter().map(|(top, repository)| (top.clone(), repository.head_stamp())).collect()
    }

    fn rules_of(&self, dir: &Path) -> Arc<DirRules> {
        let compiled = || self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(rules) = compiled().get(dir.as_os_str()) {
            return Arc::clone(rules);
        }
        let (text, repository) = self.read(dir);
        let top = repository.map(|repository| Top {
            excludes: compile(&repository.excludes),
            repository,
            tracked: OnceLock::new(),
        });
        let parent = dir.parent().filter(|_| top.is_none()).map(|above| self.rules_of(above));
        let parent =
            parent.filter(|above| above.dir.starts_with(&self.root) || above.in_repository(dir).is_some());
        let is_ignored = parent.as_ref().is_some_and(|above| above.ignore(dir, true));
        let patterns = compile(&text.unwrap_or_default());
        let rules = DirRules { dir: dir.to_owned(), patterns, top, parent, is_ignored };
        Arc::clone(compiled().entry(dir.into()).or_insert(Arc::new(rules)))
    }

    /// The directory's `.gitignore`, and the repository whose top it is.
    fn read(&self, dir: &Path) -> (Option<String>, Option<Repository>) {
        match &self.source {
            Source::Disk(caller) => {
                (read_text(&dir.join(".gitignore"), MAX_RULES_BYTES).ok(), Repository::at(dir, caller))
            }
            Source::Frozen(frozen) => {
                let dir = &*dir.to_string_lossy();
                (frozen.ignore_rules.get(dir).cloned(), frozen.repositories.get(dir).cloned())
            }
        }
    }
}

impl Top {
    fn tracked(&self) -> Option<&TrackedPaths> {
        self.tracked.get_or_init(|| self.repository.tracked_paths().or_log("read Git's index")).as_ref()
    }

    /// An index that cannot be read may track anything.
    fn may_track(&self, path: &Path) -> bool {
        self.tracked().is_none_or(|tracked| tracked.has_at_or_below(path))
    }
}

fn compile(text: &str) -> Search {
    let mut search = Search::default();
    search.add_patterns_buffer(text.as_bytes(), "", None, Default::default()).or_log("read ignore rules");
    search
}

/// Whether the last pattern that matches ignores the path; `None` if none matches.
fn verdict(patterns: &Search, path: &Path, is_dir: bool, case: Case) -> Option<bool> {
    let found =
        patterns.pattern_matching_relative_path(path.as_os_str().as_bytes().into(), Some(is_dir), case)?;
    Some(!found.pattern.is_negative())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// Sets up repositories with the script, then compares our answer with Git's for every file and directory in `ask`.
    fn agrees_with_git(script: &str, ask: &str) -> Vec<String> {
        let temp = tempfile::tempdir().unwrap();
        let home = temp.path().canonicalize().unwrap();
        let sh = |dir: &Path, script: &str| {
            let mut command = Command::new("sh");
            command
                .env_clear()
                .env("PATH", std::env::var("PATH").unwrap())
                .env("HOME", &home)
                .env("GIT_CONFIG_NOSYSTEM", "1");
            let output = command.current_dir(dir).args(["-ec", script]).output().unwrap();
            assert!(output.status.success(), "{script}: {output:?}");
            String::from_utf8(output.stdout).unwrap()
        };
        sh(
            &home,
            &format!(
                "git config --global user.name a; git config --global user.email a@example.test; {script}"
            ),
        );
        let root = home.join(ask);
        let caller =
            Caller { env: [("HOME".into(), home.to_str().unwrap().into())].into(), ..Caller::default() };
        let paths = sh(&root, "find . -mindepth 1 -name .git -prune -o -print | cut -c3- | LC_ALL=C sort");
        let dirs = paths.lines().map(Path::new).filter(|path| root.join(path).is_dir());
        let (git, _) = Git::on_disk(&root, &caller).freeze(dirs);
        let ours: Vec<String> = paths
            .lines()
            .filter(|path| git.ignores(path.as_ref(), root.join(path).is_dir()))
            .map(String::from)
            .collect();
        let theirs = sh(&root, &format!("printf '%s' '{paths}' | git check-ignore --stdin || true"));
        assert_eq!(ours, theirs.lines().collect::<Vec<_>>());
        ours
    }

    #[test]
    fn nested_rules_negations_and_forced_files() {
        for index in ["--index-version 2", "--index-version 4", "--split-index"] {
            let script = format!(
                r"git init -q p; cd p; mkdir -p build app/build app/logs kept; printf 'build/\r\n*.log\n!app/logs/keep.log\n/kept\n!kept/a\n' > .gitignore
                printf '!b.log\n[Tt]mp' > app/.gitignore; touch build/a app/build/a app/build/b a.log app/b.log app/Tmp app/logs/keep.log kept/a
                git add -f app/build/a; git update-index {index}"
            );
            assert!(agrees_with_git(&script, "p").contains(&"app/build/b".into()));
            assert_eq!(agrees_with_git(&script, "p/app"), ["Tmp", "build/b"]);
        }
    }

    #[test]
    fn global_excludes_case_folding_and_a_linked_worktree() {
        let script = "mkdir -p .config/git; echo '*.xdg' > .config/git/ignore; git init -q p; cd p; git commit -q --allow-empty -m a
            git worktree add -q ../w; mkdir -p .git/info; echo '*.info' > .git/info/exclude; cd ../w; touch a.xdg a.info B.INFO a.mine; git config core.ignoreCase false";
        assert_eq!(agrees_with_git(script, "w"), ["a.info", "a.xdg"]);
        let more = "git config core.ignoreCase true; printf '[core]\nexcludesFile = ~/mine' > ~/more; git config --global include.path more; echo '*.mine' > ~/mine";
        assert_eq!(agrees_with_git(&format!("{script}; {more}"), "w"), ["B.INFO", "a.info", "a.mine"]);
    }
}
