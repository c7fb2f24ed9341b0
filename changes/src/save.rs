//! Saving a starting point, reading only what the cache does not already hold.

use std::borrow::Cow;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

use nix::errno::Errno;
use nix::sys::stat::fstat;
use rayon::prelude::*;

use crate::error::Context;
use crate::index::{self, Content, Index, Item, Section};
use crate::pack::{Blob, Pack, PackWriter, Spans};
use crate::root::{Root, is_denied, is_gone, open_dir, open_file, read_link};
use crate::stat::Stat;
use crate::tree::{Listing, path_of};
use crate::{Baseline, Entry, Error, Kind, Tree, attributes, cache, stored};

/// A pack is compacted once it holds more dead bytes than live ones, and at least this many.
const MIN_DEAD_BYTES: u64 = 1 << 20;
/// How often a file that keeps changing is read before its latest reading is accepted.
const READ_ATTEMPTS: u32 = 3;
/// How many files, and how many directories, one thread takes at a time. With more, it is left alone with the last large ones.
const FILE_BATCH: usize = 8;
const DIR_BATCH: usize = 8;

/// Saves the contents of the `wanted` files, and all modes and symlink targets, durably in `record_dir`.
///
/// Other files are never opened, and none is if the wanted ones exceed `max_bytes`. One job at a time
/// may use `cache_dir`, which may be deleted at any moment and should share a volume with `record_dir`.
pub fn save(
    root: &Path,
    tree: Tree,
    wanted: &(dyn Fn(Entry<'_>) -> bool + Sync),
    max_bytes: u64,
    cache_dir: &Path,
    record_dir: &Path,
) -> Result<Baseline, Error> {
    let mut baseline = Baseline::at(root, record_dir);
    baseline.clear()?;
    let (choices, cached_index) = rayon::join(
        || choose(&tree, wanted, max_bytes),
        || cache::pin(cache_dir, &baseline).unwrap_or_default(),
    );
    let written =
        choices.and_then(|choices| write_start(&baseline, &tree, &choices, &cached_index, cache_dir));
    // Freeing a large tree takes milliseconds that the job need not wait for.
    rayon::spawn(move || drop((tree, cached_index)));
    match written {
        Ok(unreadable) => baseline.unreadable = unreadable,
        Err(error) => {
            // Gives the space back; the first failure is the one to report.
            if let Err(error) = baseline.clear() {
                tracing::warn!("{error}");
            }
            return Err(error);
        }
    }
    Ok(baseline)
}

/// For each entry of each listing, whether its content is to be saved.
fn choose(
    tree: &Tree,
    wanted: &(dyn Fn(Entry<'_>) -> bool + Sync),
    limit: u64,
) -> Result<Vec<Vec<bool>>, Error> {
    let choices: Vec<Vec<bool>> = (tree.listings.par_iter())
        .map(|listing| listing.entries().map(|entry| entry.kind == Kind::File && wanted(entry)).collect())
        .collect();
    let bytes_in = |(listing, choices): (&Listing, &Vec<bool>)| {
        let chosen = listing.entries().zip(choices).filter(|(_, chosen)| **chosen);
        chosen.fold(0, |bytes, (entry, _)| entry.size.saturating_add(bytes))
    };
    let bytes = tree.listings.par_iter().zip(&choices).map(bytes_in).reduce(|| 0, u64::saturating_add);
    if bytes > limit { Err(Error::TooManyBytes { bytes, limit }) } else { Ok(choices) }
}

/// Returns the wanted files that could not be read.
fn write_start(
    job: &Baseline,
    tree: &Tree,
    choices: &[Vec<bool>],
    cached_index: &[u8],
    cache_dir: &Path,
) -> Result<Vec<PathBuf>, Error> {
    let index_path = job.index_path();
    let mut saver = Saver {
        root: Root::open(&job.root)?,
        job,
        cache: Cache::check(cached_index, job),
        writer: OnceLock::new(),
        opening: Mutex::new(()),
        unreadable: Mutex::default(),
    };
    let encoded: Vec<Encoded> = (tree.listings.par_iter().zip(choices).with_max_len(DIR_BATCH))
        .map(|(listing, choices)| saver.save_listing(listing, choices))
        .collect::<Result<_, _>>()?;
    let sections: Vec<Section> = (tree.listings.iter().zip(&encoded))
        .map(|(listing, encoded)| Section { dir: &listing.dir, items: encoded.items.as_ref() })
        .collect();

    let reusable = saver.cache.as_ref().filter(|cache| !cache.compacting && saver.writer.get().is_none());
    let is_unchanged = encoded.iter().all(|encoded| matches!(encoded.items, Cow::Borrowed(_)));
    if reusable.is_some_and(|cache| is_unchanged && cache.index.sections.len() == sections.len()) {
        stored::publish(&index_path)?;
    } else {
        let pack = match reusable {
            Some(cache) => cache.index.pack,
            None => seal_pack(saver.writer.take().map_or_else(|| saver.open_writer(), Ok)?)?,
        };
        let live_bytes = encoded.iter().map(|encoded| encoded.live_bytes).sum();
        stored::replace(&index_path, &index::TAG.seal(&Index { pack, live_bytes, sections }, &index_path)?)?;
        // Without a cache the next job is slower, and no less safe.
        if let Err(error) = cache::update(cache_dir, job) {
            tracing::warn!("cannot update the cache: {error}");
        }
    }
    stored::commit(&job.record_dir)?;
    let mut unreadable = saver.unreadable.into_inner().unwrap_or_else(PoisonError::into_inner);
    unreadable.sort();
    Ok(unreadable)
}

fn seal_pack(writer: PackWriter) -> Result<Stat, Error> {
    let (pack, _) = writer.finish()?;
    stored::sync(&pack.file, &pack.path)?;
    Ok(fstat(&pack.file).context("inspect", &pack.path)?.into())
}

/// The previous job's index, with the pinned pack that it was checked against.
struct Cache<'a> {
    index: Index<'a>,
    pack: Pack,
    /// Whether the live contents move to a new pack.
    compacting: bool,
}

impl<'a> Cache<'a> {
    fn check(index: &'a [u8], job: &Baseline) -> Option<Self> {
        // Format 1 did not save extended attributes.
        if index::TAG.is_format_1(index, &job.index_path()).ok()? {
            return None;
        }
        let index: Index = index::TAG.unseal(index, &job.index_path()).ok()?;
        let pack = Pack::open(&job.pack_path()).ok()?;
        let intact = index.pack.same_data(&fstat(&pack.file).ok()?.into());
        let dead_bytes = index.pack.size.saturating_sub(index.live_bytes);
        intact.then_some(Self { compacting: dead_bytes > index.live_bytes.max(MIN_DEAD_BYTES), index, pack })
    }
}

struct Encoded<'a> {
    items: Cow<'a, [u8]>,
    live_bytes: u64,
}

fn live_bytes(items: &[Item]) -> u64 {
    items.iter().flat_map(Item::blobs).map(|blob| blob.span.packed_size).sum()
}

/// What is kept of a directory or a special file.
fn without_times(entry: Entry) -> Stat {
    Stat { mode: entry.stat.mode, inode: entry.stat.inode, ..Stat::bare(entry.kind) }
}

struct Saver<'a> {
    root: Root,
    job: &'a Baseline,
    cache: Option<Cache<'a>>,
    /// Opened on first use, as an unchanged tree needs none.
    writer: OnceLock<PackWriter>,
    opening: Mutex<()>,
    unreadable: Mutex<Vec<PathBuf>>,
}

impl<'a> Saver<'a> {
    fn save_listing(&self, listing: &Listing, choices: &[bool]) -> Result<Encoded<'a>, Error> {
        let index_path = self.job.index_path();
        let section = self.cache.as_ref().and_then(|cache| cache.index.section(&listing.dir));
        let cached: Vec<Item> = section.map_or(Ok(Vec::new()), |bytes| stored::decode(bytes, &index_path))?;
        if let Some(bytes) = section.filter(|_| self.is_as_cached(listing, choices, &cached)) {
            return Ok(Encoded { items: bytes.into(), live_bytes: live_bytes(&cached) });
        }
        let entries: Vec<Entry> = listing.entries().collect();
        let dir = open_dir(&self.root.fd, path_of(&listing.dir));
        let items: Vec<_> = (entries
            .par_iter()
            .zip(choices)
            .enumerate()
            .with_min_len(FILE_BATCH)
            .with_max_len(FILE_BATCH))
        .map(|(at, (entry, wanted))| {
            let in_place = cached.get(at).filter(|item| item.name == entry.name);
            self.save_entry(&dir, *entry, *wanted, in_place.or_else(|| index::find(&cached, entry.name)))
        })
        .collect();
        let items: Vec<Item> = items.into_iter().filter_map(Result::transpose).collect::<Result<_, _>>()?;
        Ok(Encoded {
            live_bytes: live_bytes(&items),
            items: match section {
                Some(bytes) if items == cached => bytes.into(),
                _ => stored::encode(&items, Vec::new(), &index_path)?.into(),
            },
        })
    }

    /// A quick test that most directories pass: nothing in this one needs reading or rewriting.
    fn is_as_cached(&self, listing: &Listing, choices: &[bool], cached: &[Item]) -> bool {
        let is_same = |((entry, wanted), item): ((Entry, &bool), &Item)| {
            entry.name == item.name
                && match item.content {
                    Content::Saved(_) => *wanted && item.stat == *entry.stat,
                    Content::Unsaved if entry.kind == Kind::Dir => item.stat == without_times(entry),
                    Content::Unsaved | Content::Spare(_) if entry.kind == Kind::File => {
                        !*wanted && item.stat == *entry.stat
                    }
                    Content::Unexamined(_) => !*wanted && entry.stat.is_unexamined(),
                    _ => false,
                }
        };
        self.cache.as_ref().is_some_and(|cache| !cache.compacting)
            && cached.len() == choices.len()
            && listing.entries().zip(choices).zip(cached).all(is_same)
    }

    /// `None` if the entry has vanished since the scan.
    fn save_entry<'e>(
        &self,
        dir: &nix::Result<OwnedFd>,
        entry: Entry<'e>,
        wanted: bool,
        cached: Option<&Item>,
    ) -> Result<Option<Item<'e>>, Error> {
        let mut stat = *entry.stat;
        let is_left_alone = stat.is_unexamined() && !wanted;
        let hit =
            cached.filter(|item| item.stat == stat || is_left_alone).and_then(|item| match item.content {
                Content::Saved(blob) | Content::Spare(blob) | Content::Unexamined(blob) => Some(blob),
                _ => None,
            });
        let content = match (entry.kind, hit) {
            (Kind::File, Some(blob)) if wanted => Content::Saved(self.keep(blob)?),
            (Kind::File, Some(blob)) if is_left_alone => {
                stat = cached.map_or(stat, |item| item.stat);
                Content::Unexamined(self.keep(blob)?)
            }
            (Kind::File, Some(blob)) => Content::Spare(self.keep(blob)?),
            (Kind::File, None) if wanted => return self.read_file(dir, entry, cached),
            (Kind::File, None) => Content::Unsaved,
            (Kind::Symlink, _) => match read_link(&self.root.fd, entry.path) {
                Err(Errno::ENOENT) => return Ok(None),
                Err(errno) if is_gone(errno) || is_denied(errno) => Content::Unsaved,
                target => Content::Target(self.root.context("read", entry.path, target)?),
            },
            _ => {
                stat = without_times(entry);
                Content::Unsaved
            }
        };
        let attributes = cached.filter(|_| hit.is_some()).and_then(|item| item.attributes);
        let attributes = attributes.map(|blob| self.keep(blob)).transpose()?;
        Ok(Some(Item { name: entry.name, stat, content, attributes }))
    }

    fn read_file<'e>(
        &self,
        dir: &nix::Result<OwnedFd>,
        entry: Entry<'e>,
        cached: Option<&Item>,
    ) -> Result<Option<Item<'e>>, Error> {
        let name = entry.name;
        let (file, stat) = match dir
            .as_ref()
            .map_err(|errno| *errno)
            .and_then(|dir| open_file(dir, path_of(name)))
        {
            Err(Errno::ENOENT) => return Ok(None),
            Err(errno) if is_gone(errno) || is_denied(errno) => {
                self.unreadable.lock().unwrap_or_else(PoisonError::into_inner).push(entry.path.to_owned());
                return Ok(Some(Item {
                    name,
                    stat: *entry.stat,
                    content: Content::Unsaved,
                    attributes: None,
                }));
            }
            opened => self.root.context("open", entry.path, opened)?,
        };
        let writer = self.writer()?;
        if self.cache.as_ref().is_some_and(|cache| !cache.compacting) {
            // A file that was only touched is not stored again.
            cached.into_iter().flat_map(Item::blobs).for_each(|blob| writer.note_held(blob));
        }
        let Stored { stat, content, attributes } = store_file(writer, file, stat, entry.path)?;
        Ok(Some(Item { name, stat, content, attributes }))
    }

    /// Where a cached content is in this job's pack.
    fn keep(&self, blob: Blob) -> Result<Blob, Error> {
        match &self.cache {
            Some(cache) if cache.compacting => self.writer()?.adopt(&cache.pack, blob),
            _ => Ok(blob),
        }
    }

    fn writer(&self) -> Result<&PackWriter, Error> {
        if let Some(writer) = self.writer.get() {
            return Ok(writer);
        }
        let _opening = self.opening.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(writer) = self.writer.get() {
            return Ok(writer);
        }
        let writer = self.open_writer()?;
        Ok(self.writer.get_or_init(|| writer))
    }

    fn open_writer(&self) -> Result<PackWriter, Error> {
        match &self.cache {
            Some(cache) if !cache.compacting => PackWriter::append(&self.job.pack_path(), Spans::default()),
            _ => PackWriter::create(&self.job.pack_path()),
        }
    }
}

/// A file as it was when it was stored.
pub(crate) struct Stored {
    pub stat: Stat,
    pub content: Content,
    pub attributes: Option<Blob>,
}

/// Stores an open file with its extended attributes, reading it again if it changes meanwhile.
pub(crate) fn store_file(
    writer: &PackWriter,
    mut file: File,
    mut stat: Stat,
    path: &Path,
) -> Result<Stored, Error> {
    let attributes = attributes::store(&file, writer, path)?;
    let mut attempts = 1;
    loop {
        let read_at = SystemTime::now();
        // A file that keeps growing must not keep us reading.
        let blob = writer.add((&file).take(stat.size.saturating_add(1)), stat.size, path)?;
        let after = Stat::from(fstat(&file).context("inspect", path)?);
        if after == stat && !stat.is_racy(read_at) {
            return Ok(Stored { stat, content: Content::Saved(blob), attributes });
        }
        if after == stat || attempts == READ_ATTEMPTS {
            return Ok(Stored { stat, content: Content::Racy(blob), attributes });
        }
        file.rewind().context("read", path)?;
        stat = after;
        attempts += 1;
    }
}
