//! The tree as the last checkpoint left it.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::sys::stat::fstat;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::rules::Coverage;
use crate::edit::{Origin, Stamp, State};
use crate::error::Context;
use crate::index::{self, Content, Index, Item};
use crate::pack::Blob;
use crate::root::{Root, lstat, names_in, open_dir};
use crate::scan::STAT_BATCH;
use crate::stat::Stat;
use crate::tree::{bytes_of, path_of, split};
use crate::{Baseline, Error, Kind, format1, stored};

/// One nanosecond after the epoch, which no real file has. Zero would mean unexamined.
const IMPOSSIBLE_CTIME: i64 = 1;

/// One entry of a directory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Known {
    pub name: Box<[u8]>,
    /// Of a directory, only the kind and mode count.
    pub stat: Stat,
    pub content: Content,
    pub attributes: Option<Box<Blob>>,
}

impl Known {
    pub fn unread(name: &[u8], stat: Stat) -> Self {
        Self { name: name.into(), stat, content: Content::Unsaved, attributes: None }
    }

    /// The file's content, if this job has saved it.
    pub fn blob(&self) -> Option<Blob> {
        match self.content {
            Content::Saved(blob) | Content::Racy(blob) => Some(blob),
            Content::Unsaved | Content::Target(_) | Content::Spare(_) | Content::Unexamined(_) => None,
        }
    }

    pub fn state(&self) -> State {
        let mode = self.stat.mode;
        match (self.stat.kind, &self.content) {
            (Kind::File, _) => State::File { mode, hash: self.blob().map(|blob| blob.hash) },
            (Kind::Symlink, Content::Target(target)) => State::Symlink { target: target.clone() },
            (Kind::Dir, _) => State::Dir { mode },
            (Kind::ClosedDir | Kind::UnreadableDir, _) => State::Tree,
            (Kind::Symlink | Kind::Special, _) => State::Other,
        }
    }

    pub fn origin(&self) -> Option<Origin> {
        let Stat { kind, inode, mtime, .. } = self.stat;
        (kind == Kind::File).then(|| Origin {
            inode,
            mtime,
            attributes: self.attributes.as_ref().map(|blob| blob.hash),
        })
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { stat: self.stat, racy: !matches!(self.content, Content::Saved(_)) }
    }

    /// Gives an unexamined file the stat that it has `now`, if that is the one that it had at the start.
    pub fn fill_in(&mut self, now: &Stat, started_at: SystemTime) {
        if self.stat.is_unexamined() && now.kind == Kind::File && !now.has_changed_since(started_at) {
            self.stat = *now;
        }
    }

    /// Whether the stat alone shows that nothing has happened to it.
    pub fn is_surely(&self, now: &Stat) -> bool {
        match self.stat.kind {
            Kind::Dir | Kind::ClosedDir | Kind::UnreadableDir => {
                now.kind == Kind::Dir && now.mode == self.stat.mode
            }
            Kind::Special => now.kind == Kind::Special,
            Kind::File | Kind::Symlink => *now == self.stat && !matches!(self.content, Content::Racy(_)),
        }
    }
}

#[derive(Debug)]
pub(super) struct Dir {
    /// Sorted by name.
    pub entries: Vec<Known>,
    pub coverage: Coverage,
    /// The directory's own stat, when its names were last found to be those of `entries`.
    pub listed: Option<Stat>,
    /// Its inode at the start, while it still has it. Moving another directory into its place does not touch the times of that one's files.
    pub start_inode: Option<u64>,
}

impl Dir {
    pub fn new(coverage: Coverage) -> Self {
        Self { entries: Vec::new(), coverage, listed: None, start_inode: None }
    }

    fn position(&self, name: &[u8]) -> Result<usize, usize> {
        self.entries.binary_search_by(|entry| (*entry.name).cmp(name))
    }

    /// Whether no name has come or gone since it was last listed. This looks at none of its files.
    pub fn has_same_names(&self, root: &Root, path: &Path) -> bool {
        self.listed.is_some_and(|listed| lstat(&root.fd, path) == Ok(listed))
    }

    /// Makes each unexamined file count as changed.
    fn distrust_unexamined(&mut self) {
        for entry in self.entries.iter_mut().filter(|entry| entry.stat.is_unexamined()) {
            entry.stat.ctime = IMPOSSIBLE_CTIME;
        }
    }

    /// The quick test that nearly every directory passes at nearly every checkpoint.
    pub fn is_unchanged(&mut self, root: &Root, path: &Path, started_at: SystemTime) -> nix::Result<bool> {
        let now = SystemTime::now();
        let handle = open_dir(&root.fd, path)?;
        let stat = Stat::from(fstat(&handle)?);
        if self.start_inode.take_if(|inode| *inode != stat.inode).is_some() {
            self.distrust_unexamined();
        }
        let is_same = |entry: &mut Known| {
            let Ok(now) = lstat(handle.as_fd(), path_of(&entry.name)) else { return false };
            entry.fill_in(&now, started_at);
            entry.is_surely(&now)
        };
        if !self.entries.par_iter_mut().with_min_len(STAT_BATCH).all(is_same) {
            return Ok(false);
        }
        // A name cannot come or go without a change to the directory's own stat.
        let is_as_at_start = self.coverage == Coverage::Quiet
            && self.start_inode.is_some()
            && !stat.is_coarse()
            && !stat.is_racy(started_at);
        if self.listed == Some(stat) || is_as_at_start {
            return Ok(true);
        }
        let mut buffer = Vec::new();
        let names = names_in(&mut nix::dir::Dir::from_fd(handle)?, &mut buffer)?;
        let has_same_names = names.iter().copied().eq(self.entries.iter().map(|entry| &*entry.name));
        // Volumes that keep whole seconds, such as FAT, may not keep a directory's times at all.
        self.listed = (has_same_names && !stat.is_coarse() && !stat.is_racy(now)).then_some(stat);
        Ok(has_same_names)
    }
}

/// The directories that are entered, by the bytes of their path, which puts parents first.
pub(super) struct KnownTree(pub BTreeMap<Vec<u8>, Dir>);

impl KnownTree {
    pub fn at_start(
        baseline: &Baseline,
        coverage_of: &(dyn Fn(&Path) -> Coverage + Sync),
    ) -> Result<Self, Error> {
        let path = baseline.index_path();
        let bytes = fs::read(&path).context("read", &path)?;
        let is_format_1 = index::TAG.is_format_1(&bytes, &path)?;
        let index: Index = index::TAG.unseal(&bytes, &path)?;
        let dirs = index.sections.par_iter().map(|section| {
            let items: Vec<Item> = if is_format_1 {
                stored::decode::<Vec<format1::Item>>(section.items, &path)?
                    .into_iter()
                    .map(Item::from)
                    .collect()
            } else {
                stored::decode(section.items, &path)?
            };
            let known = |item: Item| match item.content {
                Content::Unexamined(_) => Known::unread(item.name, Stat::bare(Kind::File)),
                content => Known {
                    name: item.name.into(),
                    stat: item.stat,
                    content,
                    attributes: item.attributes.map(Box::new),
                },
            };
            let entries = items.into_iter().map(known).collect();
            Ok((section.dir.to_vec(), Dir { entries, ..Dir::new(coverage_of(path_of(section.dir))) }))
        });
        let mut tree = Self(dirs.collect::<Result<Vec<_>, Error>>()?.into_iter().collect());
        let inodes: Vec<_> = tree.0.par_iter().map(|(dir, _)| tree.inode_of(path_of(dir))).collect();
        tree.0.values_mut().zip(inodes).for_each(|(dir, inode)| dir.start_inode = inode);
        Ok(tree)
    }

    fn inode_of(&self, path: &Path) -> Option<u64> {
        let (dir, name) = split(path)?;
        let dir = self.0.get(dir)?;
        Some(dir.entries[dir.position(name).ok()?].stat.inode)
    }

    pub fn get_mut(&mut self, path: &Path) -> Option<&mut Known> {
        let (dir, name) = split(path)?;
        let dir = self.0.get_mut(dir)?;
        dir.position(name).ok().map(|at| &mut dir.entries[at])
    }

    /// Every entry below `dir`, with its path.
    pub fn below(&self, dir: &Path) -> Vec<(PathBuf, Known)> {
        let dirs = self.dirs_from(dir);
        let entries = dirs.iter().flat_map(|dir| self.0[dir].entries.iter().map(move |entry| (dir, entry)));
        entries.map(|(dir, entry)| (path_of(dir).join(path_of(&entry.name)), entry.clone())).collect()
    }

    /// Those of the sizes and mtimes that belong to an unsaved output file which is no longer in its place.
    pub fn gone_unsaved(&self, root: &Root, wanted: &HashSet<(u64, i64)>) -> HashSet<(u64, i64)> {
        let mut gone = HashSet::new();
        for (dir, known) in self.0.iter().filter(|(_, dir)| dir.coverage == Coverage::Output) {
            for file in known.entries.iter().filter(|entry| entry.state().is_unread_file()) {
                let key = (file.stat.size, file.stat.mtime);
                if wanted.contains(&key) && lstat(&root.fd, &path_of(dir).join(path_of(&file.name))).is_err()
                {
                    gone.insert(key);
                }
            }
        }
        gone
    }

    /// Forgets `dir` and the directories below it.
    pub fn forget(&mut self, dir: &Path) {
        for dir in self.dirs_from(dir) {
            self.0.remove(&dir);
        }
    }

    fn dirs_from(&self, dir: &Path) -> Vec<Vec<u8>> {
        let itself = self.0.get_key_value(bytes_of(dir)).map(|(key, _)| key);
        let prefix = [bytes_of(dir), b"/"].concat();
        let below =
            self.0.range(prefix.clone()..).map(|(key, _)| key).take_while(|key| key.starts_with(&prefix));
        itself.into_iter().chain(below).cloned().collect()
    }

    /// Repeats what a checkpoint of another process found at `path`.
    pub fn replay(&mut self, path: &Path, now: Option<Known>, coverage_of: &dyn Fn(&Path) -> Coverage) {
        let Some((parent, name)) = split(path) else { return };
        let kind = now.as_ref().map(|now| now.stat.kind);
        if !kind.is_some_and(Kind::is_dir) {
            self.forget(path);
        }
        if now.is_none() && !self.0.contains_key(parent) {
            return;
        }
        let dir = self.0.entry(parent.to_vec()).or_insert_with(|| Dir::new(Coverage::Partial));
        match (dir.position(name), now) {
            (Ok(at), Some(now)) => dir.entries[at] = now,
            (Err(at), Some(now)) => dir.entries.insert(at, now),
            (Ok(at), None) => drop(dir.entries.remove(at)),
            (Err(_), None) => {}
        }
        if kind == Some(Kind::Dir) {
            let coverage =
                if dir.coverage == Coverage::Partial { Coverage::Partial } else { coverage_of(path) };
            self.0.entry(bytes_of(path).to_vec()).or_insert_with(|| Dir::new(coverage));
        }
    }
}
