//! The scope guard: every project file is locked, saved beforehand, or build output.

mod attribution;
mod credentials;
mod ignore_rules;
mod limits;
mod names;
mod outside;
mod plan;
mod profile;
mod scope;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use changes::{Difference, Kind, Tree};
use protocol::{Context, ErrorCode, Result};
use serde::{Deserialize, Serialize};

pub use attribution::Attribution;
pub use credentials::{is_credential, is_dotenv};
use ignore_rules::IgnoreRules;
pub use names::CODEX_PROTECTED;
pub use outside::Surroundings;
pub use plan::{Locks, Plan};
pub use profile::{Access, Entries, Occupant, Profile};
pub use scope::{Scope, relative_path};
use survey::Survey;

use limits::MAX_ENTRIES;
pub use limits::{MAX_SAVED_BYTES, explain};

const MAX_UNREADABLE_FILES: usize = 100;

/// The guard of one task. It is stored with the task, so that another process can capture after a crash.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Guard {
    root: PathBuf,
    plan: Plan,
    ignore_rules: IgnoreRules,
    /// Cache directories that we create in the project, and remove again if they stay empty.
    scaffolding: Vec<PathBuf>,
    /// Profile entries at which anything empty and read-only can only be Codex's placeholder.
    placeholder_sites: BTreeSet<PathBuf>,
    /// The writable directories of the start that a later scan could take for new build output.
    writable_dirs: BTreeSet<String>,
    #[serde(skip)]
    outside_credentials: BTreeSet<PathBuf>,
}

impl Guard {
    /// Classifies the project without writing to it. Returns the scan too, for saving.
    pub fn plan(root: &Path, scope: &Scope, locks: Locks) -> Result<(Self, Tree)> {
        let survey = Survey::take(root, scope)?;
        let plan = Plan::new(&survey, scope, locks)?;
        let Survey { tree, outside_credentials, .. } = survey;

        let mut ignore_rules = IgnoreRules::above(root);
        let rule_files = tree
            .select(|entry| entry.kind == Kind::File && names::is_named(entry.path, &[".gitignore"]))
            .into_iter();
        let dirs = rule_files.filter_map(|file| file.path.parent()).filter(|dir| !plan.is_locked(dir));
        ignore_rules.read_all(dirs.map(|dir| root.iter().chain(dir).collect()).collect());
        let scaffolding =
            plan.openings.iter().filter(|path| kind_at(root, path).is_none()).cloned().collect();

        let entries = plan.entries(Occupant::Subagent, &|_| false, &|path| kind_at(root, path))?;
        let writable = entries.iter().filter(|(_, access)| **access == Access::Write);
        let protected_names = writable
            .flat_map(|(dir, _)| names::CODEX_PROTECTED.map(|name| Path::new(dir).join(name)))
            .filter(|path| kind_at(root, path).is_none());
        // An entry that someone deletes during the task comes back as an empty file.
        let mounts = plan.locks.iter().chain(&plan.credentials).filter(|path| path.to_str().is_some());
        let mounts =
            mounts.filter(|path| tree.get(path).is_some_and(|was| was.kind != Kind::File || was.size > 0));
        let placeholder_sites = protected_names.chain(mounts.cloned()).collect();

        let could_be_mistaken =
            |dir: &Path| (!scope.contains(dir) || names::has_output_name(dir)) && !plan.is_locked(dir);
        let dirs = tree.select(|entry| entry.kind == Kind::Dir && could_be_mistaken(entry.path)).into_iter();
        let writable_dirs = dirs.map(|dir| dir.path.to_string_lossy().into_owned()).collect();

        let root = root.to_owned();
        Ok((
            Self {
                root,
                plan,
                ignore_rules,
                scaffolding,
                placeholder_sites,
                writable_dirs,
                outside_credentials,
            },
            tree,
        ))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn classification(&self) -> &Plan {
        &self.plan
    }

    /// Absolute paths of the credentials that the check may read.
    pub fn credentials(&self) -> impl Iterator<Item = PathBuf> {
        self.plan
            .credentials
            .union(&self.plan.late_credentials)
            .map(|path| self.root.join(path))
            .chain(self.outside_credentials.iter().cloned())
    }

    /// Hides the credentials that have appeared since the start.
    pub fn find_new_credentials(&mut self) -> Result<()> {
        let survey = Survey::take(&self.root, &self.plan.scope)?;
        self.plan.late_credentials.extend(survey.credentials);
        self.outside_credentials.extend(survey.outside_credentials);
        Ok(())
    }

    /// Locks files that should have been saved but could not be read.
    pub fn lock_unsaved(&mut self, files: &[PathBuf]) -> Result<()> {
        let writable: Vec<&PathBuf> = files.iter().filter(|file| !self.plan.is_locked(file)).collect();
        match writable.iter().enumerate().find(|(index, file)| *index >= MAX_UNREADABLE_FILES || names::literal(file).is_none()) {
            Some((_, file)) => Err(ErrorCode::WorkspaceUnreadable.with(format!(
                "{file:?} can be neither read nor locked. Fix its permissions, or leave it out of allowed_paths."
            ))),
            None => {
                self.plan.locks.extend(writable.into_iter().cloned());
                Ok(())
            }
        }
    }

    /// The first write to the project.
    pub fn put_up_scaffolding(&self) {
        for dir in &self.scaffolding {
            // A tool that misses its cache says so itself.
            let _ = fs::create_dir(self.root.join(dir));
        }
    }

    /// The profile for the project as it is now.
    pub fn profile(&self, occupant: Occupant, around: &Surroundings) -> Result<Profile> {
        let opened = |path: &Path| around.readable.iter().any(|readable| path.starts_with(readable));
        let inside = self
            .plan
            .entries(occupant, &|path| opened(&self.root.join(path)), &|path| kind_at(&self.root, path))?;
        let hidden_outside = self.outside_credentials.iter().filter(|_| occupant == Occupant::Subagent);
        let outside = around.entries(&self.root, hidden_outside);
        let hidden =
            self.credentials().filter(|path| occupant == Occupant::Subagent && !opened(path)).collect();
        Ok(Profile { inside, outside, hidden })
    }

    /// Removes Codex's placeholders, if still empty. No sandboxed process may be alive.
    pub fn remove_placeholders(&self) {
        for site in self.placeholder_sites.iter().filter(|site| !self.is_behind_symlink(site)) {
            let path = self.root.join(site);
            let Ok(found) = path.symlink_metadata() else { continue };
            if found.is_file() && found.len() == 0 && found.permissions().mode() & 0o222 == 0 {
                let _ = fs::remove_file(path);
            } else if found.is_dir() && !self.plan.locks.contains(site) {
                let _ = fs::remove_dir(path);
            }
        }
    }

    /// Takes down what the sandbox needed and scans the project as the task left it. What was
    /// scanned at the start is scanned again, whatever has been written into it since.
    pub fn rescan(&self) -> Result<Tree> {
        self.remove_placeholders();
        for dir in self.scaffolding.iter().filter(|dir| !self.is_behind_symlink(dir)) {
            let _ = fs::remove_dir(self.root.join(dir));
        }
        let (rules, scope) = (self.ignore_rules.matcher(), &self.plan.scope);
        let enter = |dir: &Path, has_child: &dyn Fn(&str) -> bool| {
            let ignored = || !self.plan.is_locked(dir) && rules.ignores(&self.root.join(dir), true);
            let by_name = names::is_dependency_dir(dir)
                || names::is_never_source_dir(dir)
                || (dir.ends_with("target") && self.root.join(dir).with_file_name("Cargo.toml").exists())
                || (names::is_usual_build_dir(dir, || survey::is_beside_build_file(&self.root, dir))
                    && ignored());
            let looks_like_output =
                by_name || (!scope.contains(dir) && (has_child("CACHEDIR.TAG") || ignored()));
            let was_closed = names::is_git(dir) || self.plan.closed.contains_key(dir);
            !was_closed
                && (!looks_like_output
                    || scope.leads_through(dir)
                    || self.writable_dirs.contains(&*dir.to_string_lossy()))
        };
        changes::scan(&self.root, MAX_ENTRIES, &enter).map_err(explain)
    }

    pub fn attribute(&self, differences: Vec<Difference>) -> Vec<(Difference, Attribution)> {
        let rules = self.ignore_rules.matcher();
        let attribute = |difference: Difference| {
            let ignored =
                || rules.ignores(&self.root.join(&difference.path), difference.after == Some(Kind::Dir));
            let attribution =
                self.plan.attribute(&difference.path, (difference.before, difference.after), &ignored);
            (difference, attribution)
        };
        differences.into_iter().map(attribute).collect()
    }

    pub fn store(&self, file: &Path) -> Result<()> {
        let json = serde_json::to_vec(self).context("record the scope guard")?;
        protocol::text::write_durably(file, &json).context("record the scope guard")
    }

    pub fn load(file: &Path) -> Result<Self> {
        let json = fs::read(file).context(format_args!("read {}", file.display()))?;
        serde_json::from_slice(&json).context(format_args!("read {}", file.display()))
    }

    fn is_behind_symlink(&self, path: &Path) -> bool {
        path.ancestors().skip(1).any(|dir| kind_at(&self.root, dir) == Some(Kind::Symlink))
    }
}

fn kind_at(root: &Path, path: &Path) -> Option<Kind> {
    let kind = root.join(path).symlink_metadata().ok()?.file_type();
    Some(match () {
        () if kind.is_symlink() => Kind::Symlink,
        () if kind.is_dir() => Kind::Dir,
        () if kind.is_file() => Kind::File,
        () => Kind::Special,
    })
}
