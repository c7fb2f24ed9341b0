//! The policy of one checkpoint: what it saves, and the facts that attribution needs.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use changes::{Attribution, CLOCK_LAG, Coverage, Kind, MAX_TEXT_BYTES, Rules, Seen};
use guard::{Guard, LAPSE_COVER_BYTES, MAX_SAVED_BYTES, Place, Territory, birth_time, lag_of};

use crate::attribution::{Facts, attribute};
use crate::moves::Moves;
use crate::naming;
use crate::window::{Window, WindowKind};

/// A larger file that a command or the check writes is recorded without its content.
const MAX_WRITTEN_BYTES: u64 = 256 << 20;

pub struct Checkpoint<'a> {
    pub guard: &'a Guard,
    /// The window that ends.
    pub window: &'a Window,
    /// No window follows in which a writable file could be lost.
    pub is_last: bool,
    /// Paths in output that patches have named.
    pub followed: &'a BTreeSet<PathBuf>,
    /// Files with a credential's name that are just as the subagent wrote them.
    pub authored: &'a BTreeSet<PathBuf>,
    /// Credentials that anyone else has written.
    pub foreign: &'a BTreeSet<PathBuf>,
    /// The files that the tasks which this one continues have changed.
    pub inherited: &'a BTreeSet<PathBuf>,
    pub of_siblings: &'a [(Territory, SystemTime)],
}

impl Rules for Checkpoint<'_> {
    fn started_at(&self) -> SystemTime {
        self.guard.planned_at()
    }

    fn coverage(&self, dir: &Path) -> Coverage {
        let plan = self.guard.classification();
        if plan.is_locked(dir) {
            Coverage::Quiet
        } else if plan.is_in_output_dir(dir) {
            Coverage::Output
        } else {
            Coverage::Watched
        }
    }

    fn enters(&self, dir: &Path, names: &[&[u8]]) -> bool {
        // What a patch makes is source, whatever its name. So is a package that is written by hand.
        let is_hand_made_package =
            guard::is_dependency_dir(dir) && self.window.is_plainly_written(self.guard.root(), dir);
        self.window.patched().any(|path| path.starts_with(dir))
            || is_hand_made_package
            || self.guard.enters(dir, names)
    }

    fn is_placeholder(&self, path: &Path) -> bool {
        self.guard.is_placeholder(path)
    }

    fn may_save_when_moved(&self, path: &Path) -> bool {
        // Out of its locked directory, a file could be lost.
        self.guard.classification().is_locked(path) && !self.guard.is_credential(path)
    }

    fn max_saved_bytes(&self, path: &Path) -> Option<u64> {
        let plan = self.guard.classification();
        if self.guard.is_credential(path) && !self.is_written_by_subagent(path) {
            return None;
        }
        if path.parent().is_some_and(|dir| self.guard.is_quiet(dir)) && !self.followed.contains(path) {
            return None;
        }
        Some(match self.window.kind {
            _ if plan.is_locked(path) => LAPSE_COVER_BYTES,
            WindowKind::Command | WindowKind::Check => MAX_WRITTEN_BYTES,
            // After the last window, others' content is only worth saving if a merge can use it.
            WindowKind::Idle | WindowKind::Patch if self.is_last => MAX_TEXT_BYTES,
            WindowKind::Idle | WindowKind::Patch => MAX_SAVED_BYTES,
        })
    }
}

impl Checkpoint<'_> {
    /// Whether a file with a credential's name holds only what the subagent put in it.
    fn is_written_by_subagent(&self, path: &Path) -> bool {
        let Self { guard, window, .. } = *self;
        let is_someone_elses = self.foreign.contains(path)
            || guard.classification().is_credential(path)
            || guard.is_returned_credential(path);
        // The person may fill it in, or move their own into its place, while a command runs.
        let is_by_command = || {
            let is_target = window.is_plainly_written(guard.root(), path)
                || (self.authored.contains(path) && window.is_in_a_command(guard.root(), path));
            is_target && self.is_made_or_written_in_window(path)
        };
        !is_someone_elses
            && (window.is_patched(path) || (window.kind == WindowKind::Command && is_by_command()))
    }

    fn is_made_or_written_in_window(&self, path: &Path) -> bool {
        let Ok(found) = self.guard.root().join(path).symlink_metadata() else { return false };
        birth_time(&found)
            .max(found.modified().ok())
            .is_some_and(|at| at + lag_of(&found) >= self.window.opened_at)
    }

    /// `changes` are sorted by path, so parents come first.
    pub fn attribute(&self, changes: &[Seen], moves: &Moves) -> Vec<Attribution> {
        let Self { guard, window, .. } = *self;
        let root = guard.root();
        let heads = if changes.is_empty() || window.heads.is_empty() {
            Default::default()
        } else {
            guard.head_stamps()
        };
        let moved: Vec<&String> = heads
            .iter()
            .filter(|(top, stamp)| window.heads.get(*top) != Some(stamp))
            .map(|(top, _)| top)
            .collect();
        let patched_inodes: HashSet<u64> = changes
            .iter()
            .filter(|seen| window.is_patched(seen.path))
            .filter_map(|seen| seen.inode)
            .collect();
        let patched_dirs: HashSet<&Path> =
            window.patched().flat_map(|path| path.ancestors().skip(1)).collect();

        let moved_in: HashSet<&Path> = moves.of_locks.iter().map(|it| it.to.as_path()).collect();
        let mut named_dirs: HashSet<&Path> = HashSet::new();
        let mut attributions = Vec::with_capacity(changes.len());
        for seen in changes {
            let was_dir = seen.before.is_some_and(Kind::is_dir);
            let is_dir = seen.after.is_some_and(Kind::is_dir);
            let is_plainly_written = window.is_plainly_written(root, seen.path);
            // Many commands name `.env` only to read it.
            let is_named = is_plainly_written
                || (!guard.is_credential(seen.path)
                    && (seen.path.parent().is_some_and(|dir| named_dirs.contains(dir))
                        || window.is_in_a_command(root, seen.path)));
            if is_named && was_dir != is_dir {
                named_dirs.insert(seen.path);
            }
            // A patch writes through hard links, and makes the directories that it needs.
            let is_patched = window.is_patched(seen.path)
                || (seen.after == Some(Kind::File)
                    && seen.inode.is_some_and(|inode| patched_inodes.contains(&inode)))
                || (seen.after == Some(Kind::Dir) && !was_dir && patched_dirs.contains(seen.path));
            let place = match guard.place(seen) {
                Place::Lockfile if window.is_before_work() => Place::Scope,
                place => place,
            };
            let needs_ignore_rules =
                window.kind == WindowKind::Command && place != Place::Locked && !is_named;
            let facts = Facts {
                place,
                is_patched,
                is_named,
                is_plainly_written,
                is_moved_from_unsaved: seen.is_moved_from_unsaved
                    || (!is_named && !is_patched && moves.from_unwatched.contains(seen.path)),
                is_where_a_lock_was: !is_dir && guard.was_locked_until_removed(seen.path),
                was_own: seen.was_own
                    || (window.kind == WindowKind::Check
                        && !window.is_before_work()
                        && self.inherited.contains(seen.path)),
                is_ignored: needs_ignore_rules && guard.is_ignored(seen.path, was_dir || is_dir),
                head_moved: moved.iter().any(|top| root.join(seen.path).starts_with(top)),
                is_new_and_unsaved: seen.before.is_none()
                    && (seen.is_unsaved || seen.after == Some(Kind::ClosedDir)),
                is_credential_of_others: seen.is_unsaved
                    && guard.is_credential(seen.path)
                    && !self.is_written_by_subagent(seen.path),
                is_freshly_written: seen.written_at.is_some_and(|at| at + CLOCK_LAG >= window.opened_at),
            };
            let plan = guard.classification();
            // A directory's time moves with its neighbours, and a deletion has only that.
            let was_writing =
                |until: &SystemTime| seen.changed_at <= *until || is_dir || seen.after.is_none();
            let is_a_siblings =
                self.of_siblings.iter().any(|(paths, until)| was_writing(until) && paths.meets(seen.path))
                    && !(is_patched
                        || is_plainly_written
                        || plan.allows(seen.path)
                        || plan.scope().leads_through(seen.path));
            let is_in_moved_lock =
                !moved_in.is_empty() && seen.path.ancestors().any(|part| moved_in.contains(part));
            let was_moved_in = (is_in_moved_lock || guard.is_renamed_credential(seen.path))
                && !is_patched
                && !is_plainly_written;
            attributions.push(match &window.left_running {
                _ if is_a_siblings || was_moved_in => attribute(WindowKind::Idle, facts),
                Some(commands) => {
                    let is_target = naming::is_in_command(&commands.mentions.plain_writes, root, seen.path);
                    commands.attribute(facts, seen.after.map(|_| seen.changed_at), is_target)
                }
                None => attribute(window.kind, facts),
            });
        }
        attributions
    }
}
