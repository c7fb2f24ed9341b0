//! Finds stored contents by their hash, in whichever pack holds them.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Error;
use crate::content::Hash;
use crate::error::Context;
use crate::pack::{Blob, Pack, PackWriter, Spans};

/// A pack with the table of what is in it.
#[derive(Debug)]
pub(crate) struct Shelf {
    pub pack: Pack,
    pub spans: Spans,
}

#[derive(Debug, Default)]
pub(crate) struct Contents {
    shelves: Vec<Arc<Shelf>>,
    /// Results of merges, and the files that they started from.
    in_memory: Mutex<HashMap<Hash, Arc<Vec<u8>>>>,
}

impl Contents {
    pub fn add_shelf(&mut self, shelf: Arc<Shelf>) {
        self.shelves.push(shelf);
    }

    pub fn remember(&self, bytes: Vec<u8>) -> Hash {
        let hash = Hash::of(&bytes);
        self.in_memory().insert(hash, Arc::new(bytes));
        hash
    }

    pub fn holds(&self, hash: Hash) -> bool {
        self.find(hash).is_some() || self.in_memory().contains_key(&hash)
    }

    /// `None` if the content is not stored, or is too large to hold in memory.
    pub fn load(&self, hash: Hash) -> Result<Option<Arc<Vec<u8>>>, Error> {
        if let Some(bytes) = self.remembered(hash) {
            return Ok(Some(bytes));
        }
        let Some((pack, blob)) = self.find(hash) else { return Ok(None) };
        Ok(pack.load(blob)?.map(Arc::new))
    }

    /// The first bytes of a content in a pack; none if it is not there.
    pub fn head(&self, hash: Hash, length: u64) -> Result<Vec<u8>, Error> {
        self.find(hash).map_or(Ok(Vec::new()), |(pack, blob)| pack.head(blob, length))
    }

    /// Writes the content to `sink`, which is `destination`.
    pub fn extract(&self, hash: Hash, mut sink: impl Write, destination: &Path) -> Result<(), Error> {
        if let Some(bytes) = self.remembered(hash) {
            return sink.write_all(&bytes).context("write", destination);
        }
        let (pack, blob) =
            self.find(hash).ok_or_else(|| Error::damaged(destination, "its saved content is missing"))?;
        pack.extract(blob, sink, destination)
    }

    /// Copies the content into another pack. Returns whether there was one to copy.
    pub fn copy_to(&self, hash: Hash, writer: &PackWriter) -> Result<bool, Error> {
        if let Some((pack, blob)) = self.find(hash) {
            writer.adopt(pack, blob)?;
        } else if let Some(bytes) = self.remembered(hash) {
            writer.add_bytes(&bytes)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn find(&self, hash: Hash) -> Option<(&Pack, Blob)> {
        self.shelves
            .iter()
            .find_map(|shelf| Some((&shelf.pack, Blob { hash, span: *shelf.spans.get(&hash)? })))
    }

    fn remembered(&self, hash: Hash) -> Option<Arc<Vec<u8>>> {
        self.in_memory().get(&hash).cloned()
    }

    fn in_memory(&self) -> MutexGuard<'_, HashMap<Hash, Arc<Vec<u8>>>> {
        self.in_memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
