//! Finds the entries whose stat differs from what is known, and brings the known tree up to date with them.

use std::collections::{BTreeSet, HashSet};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::errno::Errno;
use nix::sys::stat::fstat;
use rayon::prelude::*;

use super::known::{Dir, Known, KnownTree};
use super::rules::{Coverage, Extent, Rules};
use crate::root::{OpenedDirs, Root, is_gone, lstat, names_in};
use crate::scan::{STAT_BATCH, scan};
use crate::stat::Stat;
use crate::tree::{bytes_of, path_of};
use crate::{Error, Kind};

/// A new directory that holds more than this is recorded as one entry.
const MAX_NEW_ENTRIES: usize = 100_000;

/// Further output directories are looked at in the end only.
const MAX_POLLED_OUTPUT_DIRS: usize = 1000;

/// An entry that may have changed. Its content has not been looked at.
pub(super) struct Finding {
    pub path: PathBuf,
    pub was: Option<Known>,
    pub now: Option<Known>,
    pub changed_at: SystemTime,
    pub is_oversized: bool,
    pub is_moved_from_unsaved: bool,
    pub has_known_inode: bool,
    /// It is seen for the first time because its path is newly followed, and is no change.
    pub is_discovery: bool,
}

pub(super) struct Walk<'a, 'r> {
    pub root: &'a Root,
    pub rules: &'a dyn Rules,
    pub tree: &'a mut KnownTree,
    pub extent: Extent,
    /// The followed paths and the directories that lead to them.
    pub followed: &'a BTreeSet<PathBuf>,
    pub newly_followed: &'a BTreeSet<PathBuf>,
    pub unseen: &'a mut BTreeSet<PathBuf>,
    pub opened: &'a mut OpenedDirs<'r>,
}

/// The state of one walk.
#[derive(Default)]
struct Progress {
    /// Directories to look at, parents first.
    queue: BTreeSet<Vec<u8>>,
    new_dirs: HashSet<Vec<u8>>,
    findings: Vec<Finding>,
}

/// What a directory holds now.
struct Listing {
    changed_at: SystemTime,
    /// Sorted by name.
    entries: Vec<(Vec<u8>, Stat)>,
    /// The names that were asked for, if not all were.
    only: Option<Vec<Vec<u8>>>,
}

impl Walk<'_, '_> {
    /// The findings, sorted by path.
    pub fn run(&mut self) -> Vec<Finding> {
        let mut progress = Progress { queue: self.changed_dirs(), ..Progress::default() };
        for dir in self.followed.iter().filter_map(|path| path.parent()) {
            progress.queue.insert(bytes_of(dir).to_vec());
        }
        while let Some(dir) = progress.queue.pop_first() {
            self.update_dir(path_of(&dir), &mut progress);
        }
        progress.findings.sort_by(|a, b| a.path.cmp(&b.path));
        progress.findings
    }

    /// The directories that fail the quick test, which runs on all cores.
    fn changed_dirs(&mut self) -> BTreeSet<Vec<u8>> {
        let (root, extent, started_at) = (self.root, self.extent, self.rules.started_at());
        let most = if extent == Extent::Output { MAX_POLLED_OUTPUT_DIRS } else { usize::MAX };
        let dirs: Vec<_> =
            self.tree.0.iter_mut().filter(|(_, dir)| extent.lists(dir.coverage)).take(most).collect();
        let changed = dirs.into_par_iter().filter_map(|(path, dir)| {
            let is_unchanged = (extent == Extent::Output && dir.has_same_names(root, path_of(path)))
                || dir.is_unchanged(root, path_of(path), started_at) == Ok(true);
            (!is_unchanged).then(|| path.clone())
        });
        let changed: BTreeSet<Vec<u8>> = changed.collect::<Vec<_>>().into_iter().collect();
        let tree = &self.tree;
        self.unseen.retain(|dir| tree.0.get(bytes_of(dir)).is_some_and(|dir| !extent.lists(dir.coverage)));
        changed
    }

    fn update_dir(&mut self, dir: &Path, progress: &mut Progress) {
        // It may have gone with its parent.
        let Some(coverage) = self.tree.0.get(bytes_of(dir)).map(|dir| dir.coverage) else { return };
        let mut listed = self.list(dir, coverage);
        if listed.as_ref().is_err_and(|errno| *errno == Errno::EACCES) && self.open_up(dir) {
            listed = self.list(dir, coverage);
        }
        let listing = match listed {
            Ok(listing) => listing,
            // The next look at its parent finds that.
            Err(errno) if is_gone(errno) => return,
            Err(errno) => {
                tracing::warn!("cannot list {}: {errno}", dir.display());
                self.unseen.insert(dir.to_owned());
                return;
            }
        };

        let Some(known) = self.tree.0.get_mut(bytes_of(dir)) else { return };
        known.listed = None;
        let mut earlier = std::mem::take(&mut known.entries).into_iter().peekable();
        let mut entries = Vec::with_capacity(listing.entries.len());
        for (name, stat) in &listing.entries {
            while let Some(unlisted) = earlier.next_if(|entry| *entry.name < **name) {
                entries.extend(self.not_listed(dir, unlisted, &listing, progress));
            }
            let mut was = earlier.next_if(|entry| *entry.name == **name);
            if let Some(was) = &mut was {
                was.fill_in(stat, self.rules.started_at());
            }
            match was {
                Some(was) if was.is_surely(stat) && self.followed.is_empty() => entries.push(was),
                was => {
                    entries.extend(self.update_entry(dir.join(path_of(name)), was, *stat, coverage, progress))
                }
            }
        }
        for unlisted in earlier {
            entries.extend(self.not_listed(dir, unlisted, &listing, progress));
        }
        if let Some(known) = self.tree.0.get_mut(bytes_of(dir)) {
            known.entries = entries;
        }
    }

    /// Opens the directory, and those above it, if their modes keep their owner out.
    fn open_up(&mut self, dir: &Path) -> bool {
        let mut way: Vec<&Path> = dir.ancestors().collect();
        let mut has_opened = false;
        while let Some(dir) = way.pop() {
            has_opened |= self.opened.open(dir);
        }
        has_opened
    }

    fn list(&self, dir: &Path, coverage: Coverage) -> nix::Result<Listing> {
        let mut handle = nix::dir::Dir::from_fd(self.root.descend(dir)?)?;
        let changed_at = Stat::from(fstat(handle.as_fd())?).changed_at();
        let only: Option<Vec<Vec<u8>>> = (!self.extent.lists(coverage)).then(|| {
            let children = self.followed.iter().filter(|path| path.parent() == Some(dir));
            children.filter_map(|path| Some(path.file_name()?.as_bytes().to_vec())).collect()
        });
        let mut buffer = Vec::new();
        let names = match &only {
            Some(names) => names.iter().map(Vec::as_slice).collect(),
            None => names_in(&mut handle, &mut buffer)?,
        };
        let fd = handle.as_fd();
        let stats: Vec<_> =
            names.par_iter().with_min_len(STAT_BATCH).map(|name| lstat(fd, path_of(name))).collect();
        let mut entries = Vec::with_capacity(names.len());
        for (name, stat) in names.iter().zip(stats) {
            match stat {
                Err(Errno::ENOENT) => {}
                stat => entries.push((name.to_vec(), stat?)),
            }
        }
        Ok(Listing { changed_at, entries, only })
    }

    /// Deals with a known entry that the listing lacks. Returns it if it was not asked for.
    fn not_listed(
        &mut self,
        dir: &Path,
        entry: Known,
        listing: &Listing,
        progress: &mut Progress,
    ) -> Option<Known> {
        if listing.only.as_ref().is_some_and(|names| !names.iter().any(|name| **name == *entry.name)) {
            return Some(entry);
        }
        let path = dir.join(path_of(&entry.name));
        self.lose_contents(&path, listing.changed_at, progress);
        progress.findings.push(Finding::deletion(path, entry, listing.changed_at));
        None
    }

    /// Everything below a directory goes with it.
    fn lose_contents(&mut self, dir: &Path, changed_at: SystemTime, progress: &mut Progress) {
        for (path, entry) in self.tree.below(dir) {
            progress.findings.push(Finding::deletion(path, entry, changed_at));
        }
        self.tree.forget(dir);
    }

    /// Returns what is known of the entry from now on; `None` for a placeholder.
    fn update_entry(
        &mut self,
        path: PathBuf,
        was: Option<Known>,
        mut stat: Stat,
        parent: Coverage,
        progress: &mut Progress,
    ) -> Option<Known> {
        if was.is_none() && self.rules.is_placeholder(&path) {
            return None;
        }
        let earlier_kind = was.as_ref().map(|was| was.stat.kind);
        let mut is_oversized = false;
        match earlier_kind.filter(|kind| kind.is_dir()) {
            Some(kind) if stat.kind == Kind::Dir => stat.kind = kind,
            Some(_) => self.lose_contents(&path, stat.changed_at(), progress),
            None if stat.kind == Kind::Dir => {
                (stat.kind, is_oversized) = self.enter_new_dir(&path, parent, progress)
            }
            None => {}
        }
        if stat.kind == Kind::ClosedDir && self.followed.contains(&path) {
            self.tree.0.entry(bytes_of(&path).to_vec()).or_insert_with(|| Dir::new(Coverage::Partial));
        }

        let is_newly_followed = self.newly_followed.contains(&path);
        let as_listed = Stat { kind: if stat.kind.is_dir() { Kind::Dir } else { stat.kind }, ..stat };
        let is_unchanged = was.as_ref().is_some_and(|was| was.is_surely(&as_listed));
        let wants_content = is_newly_followed && was.as_ref().is_some_and(|was| was.state().is_unread_file());
        if is_unchanged && !wants_content {
            return was;
        }
        let now = Known::unread(path.file_name()?.as_bytes(), stat);
        let is_discovery = is_unchanged || (is_newly_followed && parent == Coverage::Partial);
        let changed_at = stat.changed_at();
        progress.findings.push(Finding {
            path,
            was,
            now: Some(now.clone()),
            changed_at,
            is_oversized,
            is_moved_from_unsaved: false,
            has_known_inode: false,
            is_discovery,
        });
        Some(now)
    }

    /// Returns the kind that a new directory gets, and whether it is closed for its size.
    fn enter_new_dir(&mut self, dir: &Path, parent: Coverage, progress: &mut Progress) -> (Kind, bool) {
        let key = bytes_of(dir).to_vec();
        if parent == Coverage::Partial {
            self.tree.0.insert(key, Dir::new(Coverage::Partial));
            return (Kind::Dir, false);
        }
        let mut buffer = Vec::new();
        let handle = self.root.descend(dir).and_then(nix::dir::Dir::from_fd);
        // A directory that cannot be listed is dealt with when its turn in the queue comes.
        let names = handle.and_then(|mut handle| names_in(&mut handle, &mut buffer)).unwrap_or_default();
        if !self.rules.enters(dir, &names) {
            return (Kind::ClosedDir, false);
        }
        let is_counted = dir.parent().is_some_and(|parent| progress.new_dirs.contains(bytes_of(parent)));
        if !is_counted && self.is_oversized(dir) {
            return (Kind::ClosedDir, true);
        }
        self.tree.0.insert(key.clone(), Dir::new(self.rules.coverage(dir)));
        progress.queue.insert(key.clone());
        progress.new_dirs.insert(key);
        (Kind::Dir, false)
    }

    fn is_oversized(&self, dir: &Path) -> bool {
        let rules = self.rules;
        let scanned = scan(&self.root.path.join(dir), MAX_NEW_ENTRIES, &|below, names| {
            rules.enters(&dir.join(below), names)
        });
        matches!(scanned, Err(Error::TooManyEntries { .. }))
    }
}

impl Finding {
    fn deletion(path: PathBuf, was: Known, changed_at: SystemTime) -> Self {
        Self {
            path,
            was: Some(was),
            now: None,
            changed_at,
            is_oversized: false,
            is_moved_from_unsaved: false,
            has_known_inode: false,
            is_discovery: false,
        }
    }
}
