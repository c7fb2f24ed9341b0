//! The result of a scan, held as one sorted listing per directory.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::Error;
use crate::root::{Root, lstat};
use crate::stat::{Kind, Stat};

#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub path: &'a Path,
    pub kind: Kind,
    pub size: u64,
    pub(crate) name: &'a [u8],
    pub(crate) stat: &'a Stat,
}

impl Entry<'_> {
    /// Zero for a file of which a partial scan has taken only the name.
    pub fn inode(&self) -> u64 {
        self.stat.inode
    }
}

/// The `lstat` of everything under a root. The root itself is no entry.
#[derive(Clone, Debug)]
pub struct Tree {
    /// Sorted by the bytes of `dir`, which puts parents first.
    pub(crate) listings: Vec<Listing>,
}

impl Tree {
    pub(crate) fn new(mut listings: Vec<Listing>) -> Self {
        listings.par_sort_unstable_by(|a, b| a.dir.cmp(&b.dir));
        Self { listings }
    }

    /// Builds a tree in memory. Every entry's parent must be in the listing.
    pub fn from_listing(entries: impl IntoIterator<Item = (PathBuf, Kind, u64)>) -> Self {
        let mut dirs: BTreeMap<Vec<u8>, BTreeMap<Vec<u8>, Stat>> = BTreeMap::new();
        for (path, kind, size) in entries {
            if let Some((dir, name)) = split(&path) {
                dirs.entry(dir.to_vec())
                    .or_default()
                    .insert(name.to_vec(), Stat { size, ..Stat::bare(kind) });
            }
        }
        let listings = dirs.into_iter().map(|(dir, children)| {
            Listing::new(dir, children.iter().map(|(name, stat)| (name.as_slice(), *stat)))
        });
        Self::new(listings.collect())
    }

    /// Every entry, parents before children, in an order that depends on the names alone.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.listings.iter().flat_map(Listing::entries)
    }

    /// The entries that pass `test`, in the order of [`Tree::entries`]. It is asked on all cores.
    pub fn select(&self, test: impl Fn(&Entry<'_>) -> bool + Sync) -> Vec<Entry<'_>> {
        self.listings.par_iter().flat_map_iter(|listing| listing.entries().filter(&test)).collect()
    }

    /// The entries directly in `dir`, by name; none if there is no such directory.
    pub fn children<'a>(&'a self, dir: &Path) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        let listing = self.position(bytes_of(dir.components().as_path())).map(|at| &self.listings[at]);
        listing.into_iter().flat_map(Listing::entries)
    }

    pub fn get(&self, path: &Path) -> Option<Entry<'_>> {
        let (dir, name) = split(path)?;
        let listing = &self.listings[self.position(dir)?];
        Some(listing.entry(&listing.nodes[listing.position(name)?]))
    }

    /// Takes the `lstat` of the files that a partial scan has left out, in the `wanted` directories.
    pub fn examine(&mut self, root: &Path, wanted: &(dyn Fn(&Path) -> bool + Sync)) -> Result<(), Error> {
        let root = Root::open(root)?;
        self.listings.par_iter_mut().for_each(|Listing { dir, paths, nodes }| {
            if nodes.iter().any(|node| node.stat.is_unexamined()) && wanted(path_of(dir)) {
                for node in nodes.iter_mut().filter(|node| node.stat.is_unexamined()) {
                    // What has gone or been replaced since is left for the first checkpoint to find.
                    let now = lstat(&root.fd, path_of(&paths[node.path.clone()])).ok();
                    node.stat = now.filter(|now| now.kind == Kind::File).unwrap_or(node.stat);
                }
            }
        });
        Ok(())
    }

    /// The time of the latest change to any entry.
    pub(crate) fn last_change(&self) -> Option<std::time::SystemTime> {
        self.entries().map(|entry| entry.stat.changed_at()).max()
    }

    /// The earliest mtime of any file.
    pub(crate) fn oldest_write(&self) -> Option<std::time::SystemTime> {
        self.entries().filter(|entry| entry.kind == Kind::File).map(|entry| entry.stat.written_at()).min()
    }

    /// Corrects the kind of a directory that the scan did not enter, or drops one that vanished.
    pub(crate) fn amend(&mut self, path: &Path, kind: Option<Kind>) -> Option<()> {
        let (dir, name) = split(path)?;
        let at = self.position(dir)?;
        let listing = &mut self.listings[at];
        let at = listing.position(name)?;
        match kind {
            Some(kind) => listing.nodes[at].stat.kind = kind,
            None => drop(listing.nodes.remove(at)),
        }
        Some(())
    }

    fn position(&self, dir: &[u8]) -> Option<usize> {
        self.listings.binary_search_by(|listing| listing.dir.as_slice().cmp(dir)).ok()
    }
}

/// One directory's entries. Their paths share a buffer, to keep a million of them small.
#[derive(Clone, Debug)]
pub(crate) struct Listing {
    pub dir: Vec<u8>,
    paths: Vec<u8>,
    nodes: Vec<Node>,
}

#[derive(Clone, Debug)]
struct Node {
    path: Range<usize>,
    stat: Stat,
}

impl Listing {
    /// `children` are sorted by name.
    pub fn new<'a>(dir: Vec<u8>, children: impl Iterator<Item = (&'a [u8], Stat)> + Clone) -> Self {
        let (count, name_bytes) =
            children.clone().fold((0, 0), |(count, bytes), (name, _)| (count + 1, bytes + name.len()));
        let mut paths = Vec::with_capacity(count * (dir.len() + 1) + name_bytes);
        let mut nodes = Vec::with_capacity(count);
        for (name, stat) in children {
            let start = paths.len();
            if !dir.is_empty() {
                paths.extend_from_slice(&dir);
                paths.push(b'/');
            }
            paths.extend_from_slice(name);
            nodes.push(Node { path: start..paths.len(), stat });
        }
        Self { dir, paths, nodes }
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.nodes.iter().map(|node| self.entry(node))
    }

    #[inline]
    fn entry<'a>(&'a self, node: &'a Node) -> Entry<'a> {
        let path = &self.paths[node.path.clone()];
        let name = if self.dir.is_empty() { path } else { &path[self.dir.len() + 1..] };
        Entry { path: path_of(path), kind: node.stat.kind, size: node.stat.size, name, stat: &node.stat }
    }

    fn position(&self, name: &[u8]) -> Option<usize> {
        self.nodes.binary_search_by(|node| self.entry(node).name.cmp(name)).ok()
    }
}

pub(crate) fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub(crate) fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

pub(crate) fn split(path: &Path) -> Option<(&[u8], &[u8])> {
    Some((bytes_of(path.parent()?), path.file_name()?.as_bytes()))
}
