//! Follows a tree from its saved start, one checkpoint after another.

mod known;
mod log;
mod read;
mod rules;
mod seal;
mod steps;
mod walk;

use std::collections::{BTreeSet, HashSet};
use std::hash::{BuildHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rayon::prelude::*;

use self::known::{Known, KnownTree};
use self::log::{Frame, Log, Logged};
pub use self::rules::{Attributed, Coverage, Extent, Rules, Seen, Shape, Sharing};
use self::steps::Steps;
pub(crate) use self::steps::histories_so_far;
use self::walk::{Finding, Walk};
use crate::attribution::Attribution;
use crate::contents::Contents;
use crate::edit::{Edit, State, StepNumber};
use crate::manifest::Manifest;
use crate::pack::PackWriter;
use crate::root::{OpenedDirs, Root};
use crate::stat::Stat;
use crate::tree::{bytes_of, path_of};
use crate::{Baseline, Error, Kind, Record, scan};

/// Once others' versions of one file have taken this much, as those of a busy database do, no more are saved.
const MAX_BYTES_FOR_OTHERS: u64 = 64 << 20;
/// However large the file is, this many versions are.
const MIN_VERSIONS_FOR_OTHERS: usize = 3;

pub struct Tracker {
    baseline: Baseline,
    tree: KnownTree,
    steps: Steps,
    log: Log,
    writer: PackWriter,
    marker: Vec<u8>,
    followed: BTreeSet<PathBuf>,
    newly_followed: BTreeSet<PathBuf>,
    unseen: BTreeSet<PathBuf>,
}

impl Tracker {
    /// Takes up a job at its start or, if checkpoints have been logged, at the latest one.
    pub fn open(baseline: Baseline, rules: &dyn Rules) -> Result<Self, Error> {
        let coverage_of = |dir: &Path| rules.coverage(dir);
        let mut tree = KnownTree::at_start(&baseline, &coverage_of)?;
        let (log, frames) = Log::open(&baseline)?;
        let mut steps = Steps::default();
        let mut marker = Vec::new();
        for mut frame in frames {
            for logged in &mut frame.changes {
                tree.replay(path_of(&logged.path), logged.now.take(), &coverage_of);
            }
            marker = std::mem::take(&mut frame.marker);
            steps.add(frame);
        }
        let writer = PackWriter::resume(&baseline.steps_pack_path(), &steps.step_spans)?;
        let [followed, newly_followed, unseen] = Default::default();
        Ok(Self { baseline, tree, steps, log, writer, marker, followed, newly_followed, unseen })
    }

    /// Starts again from the log, under rules that cover other directories. It follows no path.
    pub fn reopen(self, rules: &dyn Rules) -> Result<Self, Error> {
        Self::open(self.baseline, rules)
    }

    /// What the latest checkpoint was given as its marker; empty if there has been none.
    pub fn marker(&self) -> &[u8] {
        &self.marker
    }

    /// Has every checkpoint from now on look at `path`, even in a quiet or closed directory. The next
    /// one only takes note of what is there.
    pub fn follow(&mut self, path: &Path) {
        for part in path.ancestors().filter(|part| !part.as_os_str().is_empty()) {
            if self.followed.insert(part.to_owned()) {
                self.newly_followed.insert(part.to_owned());
            }
        }
    }

    /// Follows paths that another process was following, so that the next checkpoint reports their changes.
    pub fn keep_following<'a>(&mut self, paths: impl Iterator<Item = &'a Path>) {
        paths.for_each(|path| self.follow(path));
        self.newly_followed.clear();
    }

    /// Finds what has changed since the last checkpoint, has it attributed, and logs it as part of `step`.
    /// Returns the paths that changed. After an error the tracker must be opened again.
    pub fn checkpoint(
        &mut self,
        extent: Extent,
        rules: &dyn Rules,
        step: StepNumber,
        attribute: impl FnOnce(&[Seen<'_>]) -> Vec<Attribution>,
        marker: Vec<u8>,
    ) -> Result<Vec<Attributed>, Error> {
        let findings = self.find(extent, rules)?;
        let seen: Vec<Seen> = findings.iter().map(|finding| self.describe(finding)).collect();
        let attributions = attribute(&seen);

        let seen_at = SystemTime::now();
        let mut frame = Frame { step, marker, ..Frame::default() };
        let mut changed = Vec::with_capacity(findings.len());
        for (finding, attribution) in findings.into_iter().zip(attributions) {
            let attribution = if finding.is_discovery { Attribution::Unreported } else { attribution };
            let (before, after) = states_of(&finding);
            let origin = finding.was.as_ref().and_then(Known::origin);
            let stamp = finding.now.as_ref().map(Known::stamp);
            for known in finding.was.iter().chain(&finding.now) {
                self.list_blobs(known, &mut frame);
            }
            let was_a_file = before.is_file_or_symlink();
            let is_file = was_a_file || after.is_file_or_symlink();
            let (is_gone, is_saved) = (after == State::Absent, after.is_restorable());
            let edit = Edit { step, attribution, before, after, origin, stamp, seen_at };
            frame.changes.push(Logged { path: bytes_of(&finding.path).to_vec(), edit, now: finding.now });
            changed.push(Attributed {
                path: finding.path,
                attribution,
                is_file,
                was_a_file,
                is_gone,
                is_saved,
            });
        }
        self.writer.flush()?;
        self.log.append(&frame)?;
        self.marker = std::mem::take(&mut frame.marker);
        self.steps.add(frame);
        Ok(changed)
    }

    /// The entries that have really changed.
    fn find(&mut self, extent: Extent, rules: &dyn Rules) -> Result<Vec<Finding>, Error> {
        let root = Root::open(&self.baseline.root)?;
        let mut opened = OpenedDirs::new(&root);
        let newly_followed = std::mem::take(&mut self.newly_followed);
        let mut walk = Walk {
            root: &root,
            rules,
            tree: &mut self.tree,
            extent,
            followed: &self.followed,
            newly_followed: &newly_followed,
            unseen: &mut self.unseen,
            opened: &mut opened,
        };
        let mut findings = walk.run();
        let steps = &self.steps;
        let never_saved = never_saved(&findings, rules);
        let max_bytes = |path: &Path, stat: &Stat| {
            let is_left_out =
                never_saved.contains(&(stat.inode, stat.mtime)) || is_churned_by_others(steps.of(path));
            rules.max_saved_bytes(path).filter(|_| !is_left_out)
        };
        read::read_all(&mut findings, &root, &self.writer, &self.baseline.record_dir, max_bytes)?;
        drop(opened);

        // A file that has been replaced by its like is no change, but its inode may have a new name.
        let earlier_inodes: HashSet<u64> =
            findings.iter().filter_map(|finding| Some(finding.was.as_ref()?.stat.inode)).collect();
        for finding in &mut findings {
            finding.has_known_inode =
                finding.now.as_ref().is_some_and(|now| earlier_inodes.contains(&now.stat.inode));
            if let Some((now, known)) = finding.now.as_ref().zip(self.tree.get_mut(&finding.path)) {
                known.clone_from(now);
            }
        }
        findings.retain(|finding| {
            let (before, after) = states_of(finding);
            !before.is_known_to_equal(&after)
        });
        if extent == Extent::Watched {
            self.mark_moves_from_unsaved(&mut findings, &root);
        }
        Ok(findings)
    }

    /// A move between mounts is a copy, so the inode says nothing.
    fn mark_moves_from_unsaved(&self, findings: &mut [Finding], root: &Root) {
        let key_of = |finding: &Finding| {
            let stat = finding.now.as_ref().filter(|_| finding.was.is_none())?.stat;
            (stat.kind == Kind::File && stat.size > 0 && stat.mtime < stat.ctime)
                .then_some((stat.size, stat.mtime))
        };
        let new_files: HashSet<(u64, i64)> = findings.iter().filter_map(key_of).collect();
        if !new_files.is_empty() {
            let gone = self.tree.gone_unsaved(root, &new_files);
            for finding in findings {
                finding.is_moved_from_unsaved = key_of(finding).is_some_and(|key| gone.contains(&key));
            }
        }
    }

    fn oldest_write_in(&self, dir: &Path) -> Option<SystemTime> {
        scan(&self.baseline.root.join(dir), usize::MAX, &|_, _| true).ok()?.oldest_write()
    }

    /// Of the names, sizes and mtimes of all files but output. The same tree gives the same number in every process,
    /// once all of its files have been examined.
    pub fn fingerprint(&self) -> u64 {
        let dirs = self
            .tree
            .0
            .par_iter()
            .filter(|(_, dir)| matches!(dir.coverage, Coverage::Watched | Coverage::Quiet));
        let hash_of = |(dir, known): (&Vec<u8>, &known::Dir)| {
            let mut hasher = foldhash::quality::FixedState::default().build_hasher();
            dir.hash(&mut hasher);
            let of_dir = hasher.finish();
            for file in known.entries.iter().filter(|entry| !entry.stat.kind.is_dir()) {
                (&file.name, file.stat.size, file.stat.mtime, file.stat.mode).hash(&mut hasher);
            }
            // A directory without files adds nothing.
            hasher.finish().wrapping_sub(of_dir)
        };
        dirs.map(hash_of).reduce(|| 0, u64::wrapping_add)
    }

    /// Each path that has been edited, and whether every edit of it was the subagent's own.
    pub fn edited(&self) -> impl Iterator<Item = (&Path, bool)> {
        let edited = self.steps.edits.iter();
        edited.map(|(path, edits)| (path.as_path(), edits.iter().all(|edit| edit.attribution.is_own())))
    }

    fn describe<'a>(&self, finding: &'a Finding) -> Seen<'a> {
        let now = finding.now.as_ref();
        let earlier = self.steps.of(&finding.path);
        Seen {
            path: &finding.path,
            before: finding.was.as_ref().map(|was| was.stat.kind),
            after: now.map(|now| now.stat.kind),
            inode: now.map(|now| now.stat.inode),
            inode_before: finding.was.as_ref().map(|was| was.stat.inode).filter(|inode| *inode != 0),
            written_at: match finding.is_oversized {
                true => self.oldest_write_in(&finding.path),
                false => now.map(|now| now.stat.written_at()),
            },
            is_moved_from_unsaved: finding.is_moved_from_unsaved,
            has_known_inode: finding.has_known_inode,
            changed_at: finding.changed_at,
            is_unsaved: now.is_some_and(|now| now.state().is_unread_file()),
            is_oversized: finding.is_oversized,
            existed_at_start: earlier
                .first()
                .map_or(finding.was.is_some(), |first| first.before != State::Absent),
            was_own: earlier.iter().any(|edit| edit.attribution.is_own()),
        }
    }

    /// Notes in the frame which pack holds the entry's content and attributes.
    fn list_blobs(&self, known: &Known, frame: &mut Frame) {
        for blob in known.blob().into_iter().chain(known.attributes.as_deref().copied()) {
            match self.writer.find(blob.hash) {
                Some(_) if self.steps.step_spans.contains_key(&blob.hash) => {}
                Some(stored) => frame.step_blobs.push(stored),
                None => frame.start_blobs.push(blob),
            }
        }
    }

    /// Durably writes the record and the diff. `reconsider` may change the attribution of an edit to a
    /// file that others or the check also wrote, before or after it.
    pub fn seal(
        mut self,
        reconsider: &dyn Fn(&Path, Attribution, Sharing) -> Attribution,
    ) -> Result<Record, Error> {
        let sealed_at = SystemTime::now();
        self.keep_unseen_files(sealed_at);
        let mut contents = Contents::default();
        self.steps.shelve(&self.baseline, &mut contents)?;
        let last_step = self.steps.last_step;
        let mut histories = self.steps.into_histories();
        for history in &mut histories {
            // A file that was only touched since its last edit has a newer stat.
            if let Some(known) = self.tree.get_mut(history.path()) {
                history.end_stamp = Some(known.stamp());
            }
        }
        // Freeing a large tree takes milliseconds that the job need not wait for.
        let tree = self.tree;
        rayon::spawn(move || drop(tree));

        histories.iter_mut().for_each(seal::claim_output_made_source);
        seal::reconsider_shared(&mut histories, &contents, reconsider)?;
        let manifest = Manifest {
            histories,
            diff: Vec::new(),
            last_step,
            unseen: self.unseen.iter().map(|dir| bytes_of(dir).to_vec()).collect(),
            root_inode: self.baseline.root.metadata().ok().map(|root| root.ino()),
            sealed_at,
        };
        seal::write(&self.baseline.record_dir, manifest, &contents)
    }

    /// Puts the saved files of unreadable directories in the record, so that releasing the start loses nothing.
    fn keep_unseen_files(&mut self, seen_at: SystemTime) {
        let step = self.steps.last_step;
        let mut frame = Frame { step, ..Frame::default() };
        let topmost = self
            .unseen
            .iter()
            .filter(|dir| !dir.ancestors().skip(1).any(|above| self.unseen.contains(above)));
        for (path, known) in topmost.flat_map(|dir| self.tree.below(dir)) {
            if known.blob().is_some() && self.steps.of(&path).is_empty() {
                self.list_blobs(&known, &mut frame);
                let (before, after) = (known.state(), State::File { mode: known.stat.mode, hash: None });
                let edit = Edit {
                    step,
                    attribution: Attribution::Unseen,
                    before,
                    after,
                    origin: known.origin(),
                    stamp: None,
                    seen_at,
                };
                frame.changes.push(Logged { path: bytes_of(&path).to_vec(), edit, now: None });
            }
        }
        self.steps.add(frame);
    }
}

fn states_of(finding: &Finding) -> (State, State) {
    match (&finding.was, &finding.now) {
        // The mode of a closed directory can be restored, though its contents cannot.
        (Some(was), Some(now)) if was.stat.kind.is_dir() && now.stat.kind.is_dir() => {
            (State::Dir { mode: was.stat.mode }, State::Dir { mode: now.stat.mode })
        }
        (was, now) => (
            was.as_ref().map_or(State::Absent, Known::state),
            now.as_ref().map_or(State::Absent, Known::state),
        ),
    }
}

/// The inode and mtime of each changed file that must not be saved, so that a new name does not get it saved.
fn never_saved(findings: &[Finding], rules: &dyn Rules) -> HashSet<(u64, i64)> {
    let unread = findings.iter().filter_map(|finding| {
        let was = finding.was.as_ref().filter(|was| was.state().is_unread_file())?;
        let is_barred =
            rules.max_saved_bytes(&finding.path).is_none() && !rules.may_save_when_moved(&finding.path);
        is_barred.then_some((was.stat.inode, was.stat.mtime))
    });
    unread.collect()
}

fn is_churned_by_others(edits: &[Edit]) -> bool {
    let by_others = edits.iter().filter(|edit| !edit.attribution.is_own() && edit.after.hash().is_some());
    let sizes: Vec<u64> = by_others.filter_map(|edit| Some(edit.stamp?.stat.size)).collect();
    sizes.len() >= MIN_VERSIONS_FOR_OTHERS && sizes.iter().sum::<u64>() > MAX_BYTES_FOR_OTHERS
}
