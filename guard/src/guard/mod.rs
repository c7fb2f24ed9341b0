//! The guard of one task: its plan, and the answers that need a look at the project as it is now.

mod credentials;
mod hidden_files;
mod lapses;
mod mount_points;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use changes::{Kind, Seen, Tree};
use protocol::calls::Caller;
use protocol::{Context, ErrorCode, Result};
use serde::{Deserialize, Serialize};

pub use self::hidden_files::HiddenFiles;
use self::lapses::Lapses;
pub use self::lapses::Move;
use crate::git::{Frozen, Git, HeadStamp};
use crate::limits::{MAX_ENTRIES, explain};
use crate::names;
use crate::output::{self, Circumstances, Classifier, DirKind};
use crate::outside::Reach;
use crate::placeholders::{self, Held};
use crate::plan::{Locks, Plan, Treatment};
use crate::platform::Platform;
use crate::profile::{self, Conditions, Occupant, Profile};
use crate::scope::Scope;
use crate::survey::{Closed, Leads, Survey, kind_at};
use crate::survey_age::SurveyAge;
use crate::{sockets, widening};

const MAX_UNREADABLE_FILES: usize = 100;

/// What a changed path is to the task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The sandbox cannot write there.
    Locked,
    /// A cache that was there at the start.
    Cache,
    /// In an output directory.
    Output,
    /// A new cache or output directory, a tool's state, or compiler output.
    ToolFile,
    /// What appears merely because someone looks at a folder or has a file open.
    ViewerLitter,
    Scope,
    /// The lockfile of an allowed manifest.
    Lockfile,
    /// A new lockfile or editor's backup outside the scope.
    Litter,
    Outside,
}

/// What is stored with the task, so that another process can capture after a crash.
#[derive(Debug, Serialize, Deserialize)]
struct Stored {
    root: PathBuf,
    plan: Plan,
    #[serde(flatten)]
    git: Frozen,
    /// The paths of the project that the user's settings hide, and the new names of renamed credentials.
    #[serde(default)]
    hidden: BTreeSet<PathBuf>,
    #[serde(default)]
    hidden_files: HiddenFiles,
    /// Cache directories that we create in the project, and remove again if they stay empty.
    scaffolding: Vec<PathBuf>,
    /// Profile entries at which anything empty and read-only can only be Codex's placeholder.
    placeholder_sites: BTreeSet<PathBuf>,
    #[serde(default)]
    lapses: Lapses,
    /// When the first scan began. Format 1 did not need it.
    #[serde(default = "SystemTime::now")]
    planned_at: SystemTime,
}

impl Stored {
    fn read(file: &Path) -> Result<Self> {
        let json = fs::read(file).context(format_args!("read {}", file.display()))?;
        serde_json::from_slice(&json).context(format_args!("read {}", file.display()))
    }
}

/// What a task may do in its project.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub scope: &'a Scope,
    pub locks: Locks,
    pub caller: &'a Caller,
    /// Absolute paths that the user's settings hide.
    pub hidden: &'a [PathBuf],
    /// Not even output may be written.
    pub is_read_only: bool,
}

/// What the tasks that this one continues have left in the project.
#[derive(Debug, Default)]
pub struct Past {
    pub is_follow_up: bool,
    /// Files that the subagent wrote itself, which are no credentials whatever their names.
    pub authored: BTreeSet<PathBuf>,
    pub changed: BTreeSet<PathBuf>,
    pub hidden_files: HiddenFiles,
}

pub struct Guard {
    stored: Stored,
    git: Git,
    leads: Leads,
    held: Held,
    /// `None` in a process that has not surveyed the project.
    survey_age: Option<SurveyAge>,
    has_siblings: bool,
}

impl Guard {
    /// Classifies the project without writing to it. Returns the scan too, for saving.
    pub fn plan(root: &Path, terms: &Terms, past: &Past) -> Result<(Self, Tree)> {
        let Terms { scope, locks, caller, .. } = *terms;
        let (git, began) = (Git::on_disk(root, caller), SystemTime::now());
        let hidden = terms.hidden.iter().filter_map(|path| path.strip_prefix(root).ok());
        let mut hidden: BTreeSet<PathBuf> =
            hidden.filter(|path| !path.as_os_str().is_empty()).map(Path::to_owned).collect();
        let hidden_files = past.hidden_files.inherited(root)?;
        hidden.extend(hidden_files.new_names.iter().cloned());
        // A follow-up compares the whole project with what its parent's check saw.
        let examines = |dir: &Path| past.is_follow_up || scope.contains(dir) || scope.leads_through(dir);
        let survey =
            Survey::take(&Classifier { root, scope, git: &git }, &past.authored, &hidden, &examines)?;
        let plan = Plan::new(&survey, scope, locks, terms.is_read_only)?;
        let Survey { mut tree, outside_credentials, .. } = survey;
        let is_out_of_play = plan.is_out_of_play();
        tree.examine(root, &move |dir| !is_out_of_play(dir)).map_err(explain)?;

        // A link or a manifest that the subagent wrote must not open anything to its follow-up.
        let is_persons = |path: &Path| !past.changed.contains(path.strip_prefix(root).unwrap_or(path));
        let (mut leads, survey_age) =
            rayon::join(|| Leads::of(&tree), || Some(SurveyAge::of(root, &tree, began)));
        leads.links.retain(|link| is_persons(link));
        leads.manifests.retain(|manifest| is_persons(manifest));
        leads.dependency_dirs.retain(|dir| plan.closed.get(dir) == Some(&Closed::Dependencies));
        leads.settings_files.retain(|file| !past.authored.contains(file));
        leads.credentials = plan.credentials.iter().cloned().collect();
        leads.outside_credentials = outside_credentials
            .into_iter()
            .filter(|(_, way)| is_persons(way))
            .map(|(file, _)| file)
            .collect();

        let (git, frozen) = git.freeze(dirs_with_git_rules(&tree).filter(|dir| !plan.is_locked(dir)));
        let scaffolding =
            plan.openings.iter().filter(|path| kind_at(root, path).is_none()).cloned().collect();
        let placeholder_sites =
            if terms.is_read_only { BTreeSet::new() } else { placeholders::sites(root, &plan, &tree)? };
        let stored = Stored {
            root: root.to_owned(),
            plan,
            git: frozen,
            hidden,
            hidden_files,
            scaffolding,
            placeholder_sites,
            lapses: Lapses::default(),
            planned_at: began,
        };
        let mut guard = Self { stored, git, leads, held: Held::default(), survey_age, has_siblings: false };
        guard.remember_hidden_files();
        Ok((guard, tree))
    }

    pub fn store(&self, file: &Path) -> Result<()> {
        let json = serde_json::to_vec(&self.stored).context("record the scope guard")?;
        protocol::text::write_durably(file, &json).context("record the scope guard")
    }

    /// `moved_to` is where the project is now, if it has been renamed.
    pub fn load(file: &Path, moved_to: Option<&Path>) -> Result<Self> {
        let mut stored = Stored::read(file)?;
        // The frozen rules go by the old path, and are never read from disk again.
        let git = Git::frozen(&stored.root, stored.git.clone());
        if let Some(root) = moved_to {
            root.clone_into(&mut stored.root);
        }
        Ok(Self {
            stored,
            git,
            leads: Leads::default(),
            held: Held::default(),
            survey_age: None,
            has_siblings: false,
        })
    }

    pub fn root(&self) -> &Path {
        &self.stored.root
    }

    pub fn classification(&self) -> &Plan {
        &self.stored.plan
    }

    pub fn planned_at(&self) -> SystemTime {
        self.stored.planned_at
    }

    pub fn leads(&self) -> &Leads {
        &self.leads
    }

    /// Makes the scope wider. Returns the files that were locked and must now be saved.
    pub fn widen(
        &mut self,
        more: &Scope,
        locks: Locks,
        caller: &Caller,
        authored: &BTreeSet<PathBuf>,
    ) -> Result<Vec<PathBuf>> {
        let scope = self.stored.plan.scope.joined(more)?;
        // The rules of locked directories were not frozen at the start. The subagent cannot have edited them.
        let Stored { root, plan, git: frozen, .. } = &mut self.stored;
        let names = changes::scan_partly(
            root,
            MAX_ENTRIES,
            &|dir, _| !plan.closed.contains_key(dir) && !names::is_git(dir),
            &|_| false,
        );
        let names = names.map_err(explain)?;
        let locked: Vec<PathBuf> =
            dirs_with_git_rules(&names).filter(|dir| plan.is_locked(dir)).map(|dir| root.join(dir)).collect();
        frozen.complete_with(Git::on_disk(root, caller).read_all(&locked));
        self.git = Git::frozen(root, frozen.clone());

        let classifier = Classifier { scope: &scope, ..self.classifier() };
        let survey = Survey::take(&classifier, authored, &self.stored.hidden, &|_| true)?;
        let (plan, unsaved) = widening::widen(&self.stored.plan, &survey, &scope, locks)?;
        self.stored.plan = plan;
        Ok(unsaved)
    }

    /// Says that other tasks are running in the project, whose sandboxes need the same placeholders and cache directories.
    pub fn note_siblings(&mut self) {
        self.has_siblings = true;
    }

    /// Locks files that should have been saved but could not be read.
    pub fn lock_unsaved(&mut self, files: &[PathBuf]) -> Result<()> {
        let plan = &mut self.stored.plan;
        let writable: Vec<PathBuf> = files.iter().filter(|file| !plan.is_locked(file)).cloned().collect();
        let unlockable = writable.iter().find(|file| names::literal(file).is_none());
        if let Some(file) = unlockable.or(writable.get(MAX_UNREADABLE_FILES)) {
            return Err(ErrorCode::WorkspaceUnreadable.with(format!(
                "{file:?} can be neither read nor locked. Fix its permissions, or leave it out of allowed_paths."
            )));
        }
        plan.locks.extend(writable);
        Ok(())
    }

    /// The profile for the project as it is now.
    pub fn profile(&self, platform: Platform, occupant: Occupant, reach: &Reach) -> Result<Profile> {
        let Stored { root, plan, .. } = &self.stored;
        let is_opened = |path: &Path| reach.around.opens(&root.join(path), root);
        let kind_now = |path: &Path| kind_at(root, path);
        let inside = profile::entries(
            plan,
            Conditions { platform, occupant, readable: &is_opened, kind_now: &kind_now },
        )?;
        let hidden = self.hidden_credentials().chain(&self.leads.outside_credentials);
        let hidden = hidden.filter(|path| occupant == Occupant::Subagent && !is_opened(path));
        let hidden = hidden.filter(|path| kind_now(path) != Some(Kind::Symlink));
        let hidden = hidden.map(|path| root.join(path)).collect();
        let outside = reach.entries(platform, occupant);
        let host_socket = match platform {
            Platform::Linux => sockets::one_in_sight(root, &self.leads.sockets, &outside),
            Platform::MacOs => profile::check_for_seatbelt(root, &outside).map(|()| None)?,
        };
        Ok(Profile { inside, outside, hidden, host_socket })
    }

    /// Whether a checkpoint passes over a directory's files as a rule: they are locked, or are output.
    pub fn is_quiet(&self, dir: &Path) -> bool {
        let plan = &self.stored.plan;
        plan.is_locked(dir) || plan.is_in_output_dir(dir)
    }

    /// Whether a writable path lies in a directory that checkpoints leave out, now or once it exists.
    pub fn may_be_unwatched(&self, path: &Path) -> bool {
        let is_unwatched = |dir: &Path| {
            let is_tagged = self.root().join(dir).join("CACHEDIR.TAG").exists();
            let names: &[&[u8]] = if is_tagged { &[b"CACHEDIR.TAG"] } else { &[] };
            self.is_quiet(dir) || !self.enters(dir, names)
        };
        let mut dirs = path.ancestors().skip(1).filter(|dir| !dir.as_os_str().is_empty());
        !self.stored.plan.is_locked(path) && dirs.any(is_unwatched)
    }

    /// Whether a directory that has appeared is scanned. `names` are those in it, sorted.
    pub fn enters(&self, dir: &Path, names: &[&[u8]]) -> bool {
        let plan = &self.stored.plan;
        let found = Circumstances { is_new: true, is_inside_output: plan.is_in_output_dir(dir) };
        !names::is_git(dir)
            && !plan.closed.contains_key(dir)
            && self.classifier().dir_kind(dir, names, found) == DirKind::Source
    }

    pub fn place(&self, seen: &Seen) -> Place {
        let Seen { path, before, after, existed_at_start, .. } = *seen;
        let plan = &self.stored.plan;
        let is_closed_by_rule =
            [before, after].contains(&Some(Kind::ClosedDir)) && !seen.is_oversized && !seen.was_own;
        match plan.treatment(path) {
            Treatment::Git if !plan.is_locked(path) => Place::Outside,
            // Builds copy dotenv files into their output.
            Treatment::Credential if plan.is_in_output_dir(path) => Place::ToolFile,
            Treatment::Credential | Treatment::Git | Treatment::Dependencies | Treatment::Locked => {
                Place::Locked
            }
            Treatment::Cache if plan.is_in_output_dir(path) && !output::is_never_source_dir(path) => {
                Place::Output
            }
            Treatment::Cache if after.is_none_or(Kind::is_dir) => Place::Cache,
            Treatment::Output => Place::Output,
            _ if plan.scope.leads_through(path) && (!existed_at_start || plan.scope.contains(path)) => {
                Place::Scope
            }
            _ if names::is_viewer_litter(path) => Place::ViewerLitter,
            _ if is_closed_by_rule || output::is_tool_state(path) || plan.compiler_output.contains(path) => {
                Place::ToolFile
            }
            _ if before.or(after) == Some(Kind::File) && self.classifier().is_compiler_output(path) => {
                Place::ToolFile
            }
            _ if plan.lockfiles.contains(path) => Place::Lockfile,
            _ if plan.scope.contains(path) => Place::Scope,
            _ if !existed_at_start && (names::is_lockfile(path) || names::is_litter(path)) => Place::Litter,
            _ => Place::Outside,
        }
    }

    /// By the ignore rules of the start.
    pub fn is_ignored(&self, path: &Path, is_dir: bool) -> bool {
        self.git.ignores(path, is_dir)
    }

    /// Where `HEAD` stands in each repository that has writable files, by the absolute path of its top.
    pub fn head_stamps(&self) -> BTreeMap<String, HeadStamp> {
        self.git.head_stamps()
    }

    fn classifier(&self) -> Classifier<'_> {
        Classifier { root: &self.stored.root, scope: &self.stored.plan.scope, git: &self.git }
    }
}

fn dirs_with_git_rules(tree: &Tree) -> impl Iterator<Item = &Path> {
    let files = tree.select(|entry| names::is_named(entry.path, &[".gitignore", ".git"]));
    files.into_iter().filter_map(|file| file.path.parent())
}
