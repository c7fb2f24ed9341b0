//! What differs between the starting point and a later scan.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rayon::prelude::*;

use crate::content::Hash;
use crate::error::Context;
use crate::index::{self, Content, Index, Item};
use crate::root::{Root, open_file, read_link};
use crate::stat::Stat;
use crate::tree::{bytes_of, path_of};
use crate::{Baseline, Entry, Error, Kind, Tree, stored};

#[derive(Clone, Debug)]
pub struct Difference {
    pub path: PathBuf,
    pub before: Option<Kind>,
    pub after: Option<Kind>,
    /// The entry's ctime; for a deletion, that of the nearest surviving parent.
    pub changed_at: Option<SystemTime>,
    pub(crate) was: Option<(Stat, Content)>,
    pub(crate) now: Option<Stat>,
}

impl Baseline {
    /// What differs in `now`, sorted by path, so parents come before children.
    ///
    /// A saved file whose stat moved is confirmed by its hash. An unsaved file is judged by its stat and
    /// never read. Nothing is reported below a directory that is closed or unreadable on either side.
    pub fn compare(&self, now: &Tree) -> Result<Vec<Difference>, Error> {
        let index_path = self.index_path();
        let bytes = fs::read(&index_path).context("read", &index_path)?;
        let index = index::TAG.unseal(&bytes, &index_path)?;
        let comparison = Comparison { root: Root::open(&self.root)?, index, index_path, now };
        let mut differences = Vec::new();
        let mut level = vec![PathBuf::new()];
        while !level.is_empty() {
            let found: Vec<Findings> =
                level.par_iter().map(|dir| comparison.directory(dir)).collect::<Result<_, _>>()?;
            level.clear();
            for findings in found {
                differences.extend(findings.differences);
                level.extend(findings.subdirs);
            }
        }
        differences.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(differences)
    }
}

struct Comparison<'a> {
    root: Root,
    index: Index<'a>,
    index_path: PathBuf,
    now: &'a Tree,
}

#[derive(Default)]
struct Findings {
    differences: Vec<Difference>,
    subdirs: Vec<PathBuf>,
}

impl Comparison<'_> {
    fn directory(&self, dir: &Path) -> Result<Findings, Error> {
        let items: Vec<Item> = match self.index.section(bytes_of(dir)) {
            Some(bytes) => stored::decode(bytes, &self.index_path)?,
            None => Vec::new(),
        };
        let mut findings = Findings::default();
        let mut items = items.into_iter().peekable();
        for entry in self.now.children(dir) {
            while let Some(deleted) = items.next_if(|item| item.name < entry.name) {
                self.note(&dir.join(path_of(deleted.name)), Some(deleted), None, &mut findings);
            }
            self.note(entry.path, items.next_if(|item| item.name == entry.name), Some(entry), &mut findings);
        }
        for deleted in items {
            self.note(&dir.join(path_of(deleted.name)), Some(deleted), None, &mut findings);
        }
        Ok(findings)
    }

    fn note(&self, path: &Path, item: Option<Item>, entry: Option<Entry>, findings: &mut Findings) {
        let (before, after) = (item.as_ref().map(|item| item.stat.kind), entry.map(|entry| entry.kind));
        let opaque = |kind| matches!(kind, Some(Kind::ClosedDir | Kind::UnreadableDir));
        if [before, after].contains(&Some(Kind::Dir)) && !opaque(before) && !opaque(after) {
            findings.subdirs.push(path.to_owned());
        }
        if item.as_ref().zip(entry).is_some_and(|(item, entry)| self.is_same(item, entry)) {
            return;
        }
        let surviving = path.ancestors().find_map(|path| self.now.get(path));
        findings.differences.push(Difference {
            path: path.to_owned(),
            before,
            after,
            changed_at: Some(surviving.map_or(&self.now.root, |entry| entry.stat).changed_at()),
            was: item.map(|item| (item.stat, item.content)),
            now: entry.map(|entry| *entry.stat),
        });
    }

    /// An entry that cannot be read to confirm it counts as different.
    fn is_same(&self, item: &Item, entry: Entry) -> bool {
        let (was, now) = (&item.stat, entry.stat);
        if was.kind.is_dir() && now.kind.is_dir() {
            let closed = [was.kind, now.kind].contains(&Kind::ClosedDir);
            return was.mode == now.mode && (closed || was.kind == now.kind);
        }
        match &item.content {
            _ if was.kind != now.kind => false,
            _ if was.kind == Kind::Special => true,
            Content::Target(target) => read_link(&self.root.fd, entry.path).is_ok_and(|now| now == *target),
            Content::Unsaved | Content::Spare(_) => was == now,
            Content::Saved(_) if was == now => true,
            Content::Saved(blob) | Content::Racy(blob) => {
                let hash = || Hash::of_stream(open_file(&self.root.fd, entry.path).ok()?.0).ok();
                was.mode == now.mode && blob.span.size == now.size && hash() == Some(blob.hash)
            }
        }
    }
}
