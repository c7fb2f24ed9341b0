//! The index of a saved tree. One file is both a job's starting point and the next job's stat cache.

use serde::{Deserialize, Serialize, Serializer};

use crate::pack::Blob;
use crate::stat::Stat;
use crate::stored::Tag;

pub(crate) const TAG: Tag = Tag(b"chg-indx");

#[derive(Serialize, Deserialize)]
pub(crate) struct Index<'a> {
    /// The pack as this index left it. A pack that differs is not trusted as a cache.
    pub pack: Stat,
    /// How much of the pack the items refer to, counting a shared content once for each item.
    pub live_bytes: u64,
    /// Sorted by `dir`. Each is decoded only when needed, and on any thread.
    #[serde(borrow)]
    pub sections: Vec<Section<'a>>,
}

/// One directory's items, encoded and sorted by name.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Section<'a> {
    #[serde(serialize_with = "as_bytes")]
    pub dir: &'a [u8],
    #[serde(serialize_with = "as_bytes")]
    pub items: &'a [u8],
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Item<'a> {
    #[serde(serialize_with = "as_bytes")]
    pub name: &'a [u8],
    /// Of a directory, only the kind and mode.
    pub stat: Stat,
    pub content: Content,
    /// The extended attributes of a file whose content is in the pack.
    pub attributes: Option<Blob>,
}

impl Item<'_> {
    pub fn blobs(&self) -> impl Iterator<Item = Blob> + use<> {
        self.content.blob().into_iter().chain(self.attributes)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Content {
    Unsaved,
    Target(Vec<u8>),
    Saved(Blob),
    /// Saved so soon after its last write that an equal stat proves nothing.
    Racy(Blob),
    /// Unsaved as far as this job goes, but kept for a later one that wants it.
    Spare(Blob),
    /// The same, where this job has not examined the file. The item's stat is the one that goes with the content.
    Unexamined(Blob),
}

impl Content {
    pub fn blob(&self) -> Option<Blob> {
        match self {
            Self::Saved(blob) | Self::Racy(blob) | Self::Spare(blob) | Self::Unexamined(blob) => Some(*blob),
            Self::Unsaved | Self::Target(_) => None,
        }
    }
}

impl<'a> Index<'a> {
    /// The encoded items of `dir`, if it was entered.
    pub fn section(&self, dir: &[u8]) -> Option<&'a [u8]> {
        self.sections.binary_search_by(|section| section.dir.cmp(dir)).ok().map(|at| self.sections[at].items)
    }
}

pub(crate) fn find<'i, 'a>(items: &'i [Item<'a>], name: &[u8]) -> Option<&'i Item<'a>> {
    items.binary_search_by(|item| item.name.cmp(name)).ok().map(|at| &items[at])
}

fn as_bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}
