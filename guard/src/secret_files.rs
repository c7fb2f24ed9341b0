//! Finds the files whose values the redactor must know, and reads them again when they change.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;

use changes::CLOCK_LAG;
use protocol::calls::Caller;
use protocol::text::read_text;
use rayon::prelude::*;
use redact::{Format, Secrecy, Secret, Setting};

use crate::change_times::{BATCH, changed_among, has_changed};
use crate::credentials::{is_credential, is_dotenv, is_dotenv_example};
use crate::git::Git;
use crate::names;
use crate::outside::Reach;
use crate::settings_files::{
    MAX_SHARED_DEPTH, format_of, has_no_type, has_secret_name, is_generated, is_main_settings,
    may_be_settings,
};
use crate::survey::Leads;

/// A new file in a deeper locked directory is not noticed until the next turn.
pub const MAX_WATCHED_DIRS: usize = 1000;

/// Besides credentials. The most secret and the shallowest go first.
const MAX_WATCHED_FILES: usize = 1000;

const MAX_FILE_BYTES: u64 = 256 << 10;

/// A longer text with a name such as `passwords.txt` is documentation.
const MAX_BARE_SECRET_BYTES: u64 = 400;

pub struct SecretFiles {
    root: PathBuf,
    caller: Caller,
    git: Git,
    /// Both hold absolute paths.
    dirs: foldhash::HashSet<PathBuf>,
    files: BTreeMap<PathBuf, Secrecy>,
    unread: BTreeSet<PathBuf>,
    /// Relative paths of the credentials that have been noticed, for whoever takes them.
    pub new_credentials: Vec<PathBuf>,
    last_look: SystemTime,
    /// The project's paths and example files, in which nothing is secret.
    public: String,
}

impl SecretFiles {
    /// `scanned_at` is when the scan that gave the leads began.
    pub fn new(root: &Path, leads: &Leads, reach: &Reach, scanned_at: SystemTime) -> Self {
        let caller = reach.around.caller.clone();
        let mut watch = Self {
            root: root.to_owned(),
            git: Git::on_disk(root, &caller),
            caller,
            dirs: leads.dirs.iter().map(|dir| root.join(dir)).collect(),
            files: BTreeMap::new(),
            unread: BTreeSet::new(),
            new_credentials: Vec::new(),
            last_look: scanned_at,
            public: format!("{}\n{}", root.display(), leads.listing),
        };
        let mut candidates = Vec::new();
        let neighbours = reach.neighbours.iter().map(|(dir, leads)| (dir.as_path(), leads));
        for (dir, leads) in [(root, leads)].into_iter().chain(neighbours) {
            for credential in
                leads.credentials.iter().chain(&leads.outside_credentials).map(|file| dir.join(file))
            {
                let is_opened = reach.around.opens(&credential, root);
                watch.add(credential, if is_opened { Secrecy::Sensitive } else { Secrecy::Private });
            }
            let links = leads.links.iter().filter(|link| may_be_settings(link));
            let files: Vec<&PathBuf> =
                leads.settings_files.iter().chain(&leads.manifests).chain(links).collect();
            candidates.par_extend(files.into_par_iter().with_min_len(BATCH).filter_map(|file| {
                let (depth, file) = (file.iter().count(), dir.join(file));
                Some((watch.secrecy_of(&file, depth)?, depth, file))
            }));
        }
        candidates.sort_by_key(|(secrecy, depth, _)| (Reverse(*secrecy), *depth));
        for (secrecy, _, file) in candidates.into_iter().take(MAX_WATCHED_FILES) {
            if is_dotenv_example(&file) {
                watch.public.push_str(&read_text(&file, MAX_FILE_BYTES).unwrap_or_default());
            }
            watch.add(file, secrecy);
        }
        for path in &reach.settings_files {
            let is_hidden = reach.around.hidden.contains(path);
            // Git's own settings are full of the names of branches.
            let is_of_a_repository = path.with_file_name("HEAD").exists();
            let secrecy = if is_hidden {
                Secrecy::Private
            } else if is_of_a_repository {
                Secrecy::Local
            } else {
                Secrecy::Sensitive
            };
            for file in files_at(path) {
                watch.add(file, secrecy);
            }
        }
        watch.public = spelled_alike(&watch.public);
        watch
    }

    /// Has the next [`SecretFiles::news`] read a file of the project that has changed.
    pub fn notice(&mut self, path: &Path) {
        let file = self.root.join(path);
        if self.files.contains_key(&file) {
            self.unread.insert(file);
        } else if is_credential(&self.root, path) {
            self.new_credentials.push(path.to_owned());
            self.add(file, Secrecy::Private);
        } else if may_be_settings(path)
            && let Some(secrecy) = self.secrecy_of(&file, path.iter().count())
            && (secrecy >= Secrecy::Sensitive || self.files.len() < 2 * MAX_WATCHED_FILES)
        {
            self.add(file, secrecy);
        }
    }

    /// The secrets in the files that are new or have changed since the last call. This blocks.
    pub fn news(&mut self) -> Vec<Secret> {
        let since = std::mem::replace(&mut self.last_look, SystemTime::now()) - CLOCK_LAG;
        let mut changed_dirs = changed_among(&self.root, self.dirs.iter(), since);
        while let Some(dir) = changed_dirs.pop() {
            for child in dir.read_dir().into_iter().flatten().flatten() {
                let (path, Ok(kind)) = (child.path(), child.file_type()) else { continue };
                let Ok(relative) = path.strip_prefix(&self.root) else { continue };
                if !kind.is_dir() && !self.files.contains_key(&path) && has_changed(&path, since) {
                    self.notice(relative);
                } else if kind.is_dir() && self.is_worth_watching(&path) && self.dirs.insert(path.clone()) {
                    changed_dirs.push(path);
                }
            }
        }
        self.unread.extend(changed_among(&self.root, self.files.keys(), since));
        std::mem::take(&mut self.unread).iter().flat_map(|file| self.secrets_in(file)).collect()
    }

    /// The secrets among variables that the user passes on.
    pub fn in_variables(&self, names: &[String]) -> Vec<Secret> {
        let values = names.iter().filter_map(|name| Some(Setting::new(name, self.caller.var(name)?)));
        redact::secrets_in(&values.collect::<Vec<_>>(), Secrecy::Sensitive, &|_| false)
    }

    fn is_worth_watching(&self, dir: &Path) -> bool {
        let is_made_by_a_tool =
            || names::is_git(dir) || names::is_dependency_dir(dir) || names::has_tool_marker(dir);
        self.dirs.len() < 2 * MAX_WATCHED_DIRS && !self.dirs.contains(dir) && !is_made_by_a_tool()
    }

    fn add(&mut self, file: PathBuf, secrecy: Secrecy) {
        self.unread.insert(file.clone());
        self.files.entry(file).or_insert(secrecy);
    }

    /// Of a settings file that is no credential; `None` if it need not be read.
    fn secrecy_of(&self, file: &Path, depth: usize) -> Option<Secrecy> {
        let is_ignored = || self.git.ignores(file, false);
        let Some(format) = format_of(file) else {
            let secrecy = if file.ends_with(".bundle/config") { Secrecy::Sensitive } else { Secrecy::Local };
            return (has_no_type(file) && is_ignored()).then_some(secrecy);
        };
        if is_generated(file, depth) && !has_secret_name(file) {
            is_ignored().then_some(Secrecy::Shared)
        } else if names::lowercase_name(file).contains(".tfstate") {
            // Most of its values are those of the source.
            Some(Secrecy::Sensitive)
        } else if format == Format::Code {
            is_ignored().then(|| if has_secret_name(file) { Secrecy::Sensitive } else { Secrecy::Local })
        } else if Format::of(file).is_none()
            && !is_ignored()
            && file.metadata().ok()?.len() > MAX_BARE_SECRET_BYTES
        {
            None
        } else if has_secret_name(file) && !self.git.tracks(file) {
            Some(if is_ignored() || depth <= MAX_SHARED_DEPTH {
                Secrecy::Private
            } else {
                Secrecy::Sensitive
            })
        } else if has_secret_name(file) {
            Format::of(file).map(|_| Secrecy::Sensitive)
        } else if is_ignored() {
            Some(Secrecy::Local)
        } else {
            (depth <= MAX_SHARED_DEPTH || is_main_settings(file)).then_some(Secrecy::Shared)
        }
    }

    fn secrets_in(&self, file: &Path) -> Vec<Secret> {
        let Some(&secrecy) = self.files.get(file) else { return Vec::new() };
        let format = if is_dotenv(file) { Format::Dotenv } else { Format::of(file).unwrap_or(Format::Lines) };
        let is_small =
            secrecy == Secrecy::Private || file.metadata().is_ok_and(|found| found.len() <= MAX_FILE_BYTES);
        let mut versions: Vec<String> =
            Vec::from_iter(is_small.then(|| read_text(file, MAX_FILE_BYTES).ok()).flatten());
        if secrecy >= Secrecy::Sensitive && self.git.tracks(file) {
            versions.extend(self.in_git(file));
        }
        let is_public = |value: &str| self.public.contains(&spelled_alike(value));
        let texts = versions.iter().filter(|text| !text.contains('\0'));
        let mut secrets: Vec<Secret> =
            texts.flat_map(|text| redact::secrets_in_file(text, format, secrecy, &is_public)).collect();
        if !secrets.is_empty() && is_utf_16(file) {
            secrets.extend(secrets.iter().map(Secret::as_cat_shows_utf_16).collect::<Vec<_>>());
        }
        secrets
    }

    /// The staged and the committed version of a tracked file, which `git diff` shows.
    fn in_git(&self, file: &Path) -> Vec<String> {
        let (Some(dir), Some(name)) = (file.parent(), file.file_name()) else { return Vec::new() };
        let version = |revision: &str| {
            let mut git = Command::new("git");
            git.env_clear()
                .envs(["PATH", "HOME"].iter().filter_map(|name| Some((name, self.caller.var(name)?))));
            git.env("GIT_NO_LAZY_FETCH", "1").current_dir(dir).stdin(Stdio::null());
            let output = git.args(["cat-file", "blob"]).arg(Path::new(revision).join(name)).output().ok()?;
            output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
        };
        [":.", "HEAD:."].into_iter().filter_map(version).collect()
    }
}

fn is_utf_16(file: &Path) -> bool {
    let mut mark = [0; 2];
    // Opening a FIFO would block.
    file.is_file()
        && File::open(file).and_then(|mut file| file.read_exact(&mut mark)).is_ok()
        && changes::has_utf_16_mark(&mark)
}

/// So that `Order_Calculator` counts as part of the path `order-calculator`.
fn spelled_alike(text: &str) -> String {
    text.to_lowercase().replace(['-', ' '], "_")
}

/// The file itself or, of a directory, the settings files in its top two levels.
fn files_at(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.to_owned()];
    }
    let children = |dir: &Path| {
        dir.read_dir().into_iter().flatten().flatten().map(|child| child.path()).take(200).collect::<Vec<_>>()
    };
    let below = children(path)
        .into_iter()
        .flat_map(|child| if child.is_dir() { children(&child) } else { vec![child] });
    below
        .filter(|file| is_credential(path, file) || has_secret_name(file) || file.ends_with("config"))
        .collect()
}
