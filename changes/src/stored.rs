//! What all stored files share: the header, the checksum, private modes and durable replacement.
//!
//! Values are encoded with postcard, where the order of fields and variants is the format: changing
//! a type that derives `Serialize` takes a new version and a reader for the old one.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::error::{Context, if_present};

const VERSION: u32 = 2;
/// Below this, waking other threads costs more than hashing.
const PARALLEL_BYTES: usize = 1 << 20;
pub(crate) const HEADER_LEN: usize = 12;

/// The first bytes of a stored file, which say what it is.
#[derive(Clone, Copy)]
pub(crate) struct Tag(pub &'static [u8; 8]);

impl Tag {
    pub fn header(self) -> Vec<u8> {
        [&self.0[..], &VERSION.to_le_bytes()].concat()
    }

    /// Returns the version, and what follows the header.
    pub fn check<'a>(self, bytes: &'a [u8], path: &Path) -> Result<(u32, &'a [u8]), Error> {
        let (version, rest) = bytes
            .strip_prefix(self.0)
            .and_then(<[u8]>::split_first_chunk)
            .ok_or_else(|| Error::damaged(path, "its header is wrong"))?;
        match u32::from_le_bytes(*version) {
            version @ ..=VERSION => Ok((version, rest)),
            version => Err(Error::NewerFormat { path: path.to_owned(), version }),
        }
    }

    pub fn is_format_1(self, bytes: &[u8], path: &Path) -> Result<bool, Error> {
        Ok(self.check(bytes, path)?.0 == 1)
    }

    /// The header, the value and a checksum of both.
    pub fn seal(self, value: &impl Serialize, path: &Path) -> Result<Vec<u8>, Error> {
        let mut bytes = encode(value, self.header(), path)?;
        let checksum = checksum_of(&bytes);
        bytes.extend_from_slice(checksum.as_bytes());
        Ok(bytes)
    }

    pub fn unseal<'a, T: Deserialize<'a>>(self, bytes: &'a [u8], path: &Path) -> Result<T, Error> {
        self.check(bytes, path)?;
        match bytes.split_last_chunk::<{ blake3::OUT_LEN }>() {
            Some((body, checksum)) if checksum_of(body) == *checksum => {
                decode(self.check(body, path)?.1, path)
            }
            _ => Err(Error::damaged(path, "its checksum is wrong")),
        }
    }
}

fn checksum_of(bytes: &[u8]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    if bytes.len() > PARALLEL_BYTES { hasher.update_rayon(bytes) } else { hasher.update(bytes) }.finalize()
}

/// Appends `value` to `bytes`.
pub(crate) fn encode(value: &impl Serialize, bytes: Vec<u8>, path: &Path) -> Result<Vec<u8>, Error> {
    postcard::to_extend(value, bytes).map_err(io::Error::other).context("encode", path)
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8], path: &Path) -> Result<T, Error> {
    postcard::from_bytes(bytes).map_err(|error| Error::damaged(path, error))
}

/// Creates a private file. An earlier one is unlinked, not truncated, as it may have other links.
pub(crate) fn create(path: &Path) -> Result<File, Error> {
    remove(path)?;
    OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path).context("create", path)
}

pub(crate) fn remove(path: &Path) -> Result<(), Error> {
    if_present(fs::remove_file(path)).map(drop).context("remove", path)
}

/// Where a file is written before it is renamed to `path`.
pub(crate) fn draft_of(path: &Path) -> PathBuf {
    path.with_added_extension("draft")
}

pub(crate) fn publish(path: &Path) -> Result<(), Error> {
    fs::rename(draft_of(path), path).context("replace", path)
}

/// Replaces `path` atomically. The new name is durable after `commit`.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let mut file = create(&draft_of(path))?;
    file.write_all(bytes).context("write", path)?;
    sync(&file, path)?;
    publish(path)
}

/// Sends a file to the drive. On macOS that leaves it in the drive's cache until `commit`.
pub(crate) fn sync(file: &File, path: &Path) -> Result<(), Error> {
    nix::unistd::fsync(file).context("write", path)
}

/// Makes the names in `dir`, and every file synced before, survive a power cut.
pub(crate) fn commit(dir: &Path) -> Result<(), Error> {
    let handle = File::open(dir).context("open", dir)?;
    // Some volumes refuse macOS's full flush.
    handle.sync_all().or_else(|_| sync(&handle, dir))
}
