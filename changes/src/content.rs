//! The identity of a file's content.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

/// Larger files are neither diffed nor merged, so never held in memory.
pub const MAX_TEXT_BYTES: u64 = 16 << 20;

/// The BLAKE3 hash of some content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Hash([u8; blake3::OUT_LEN]);

impl Hash {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }

    pub fn of_stream(source: impl Read) -> io::Result<Self> {
        Ok(Self(blake3::Hasher::new().update_reader(source)?.finalize().into()))
    }
}

/// Which end of a copy failed.
pub(crate) enum CopyError {
    Read(io::Error),
    Write(io::Error),
}

/// Copies a stream, and returns its hash and size.
pub(crate) fn copy(mut source: impl Read, mut sink: impl Write) -> Result<(Hash, u64), CopyError> {
    let mut hasher = blake3::Hasher::new();
    let mut buffer = vec![0; 128 << 10];
    loop {
        match source.read(&mut buffer) {
            Ok(0) => return Ok((Hash(hasher.finalize().into()), hasher.count())),
            Ok(count) => {
                hasher.update(&buffer[..count]);
                sink.write_all(&buffer[..count]).map_err(CopyError::Write)?;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(CopyError::Read(error)),
        }
    }
}
