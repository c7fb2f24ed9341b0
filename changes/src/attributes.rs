//! A file's extended attributes: Finder tags, access control lists and the like.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use xattr::FileExt;

use crate::pack::{Blob, PackWriter};
use crate::{Error, stored};

/// Values by name.
pub(crate) type Attributes = BTreeMap<Vec<u8>, Vec<u8>>;

/// The attributes that can be read. A volume that has no such thing gives none.
pub(crate) fn read(file: &File) -> Attributes {
    let mut attributes = Attributes::new();
    for name in file.list_xattr().into_iter().flatten() {
        if let Ok(Some(value)) = file.get_xattr(&name) {
            attributes.insert(name.into_vec(), value);
        }
    }
    attributes
}

/// `None` if the file has no attributes.
pub(crate) fn store(file: &File, writer: &PackWriter, path: &Path) -> Result<Option<Blob>, Error> {
    let attributes = read(file);
    if attributes.is_empty() {
        return Ok(None);
    }
    writer.add_bytes(&stored::encode(&attributes, Vec::new(), path)?).map(Some)
}

/// The system keeps some attributes to itself, and those must not fail a revert.
pub(crate) fn write(file: &File, attributes: &Attributes, path: &Path) {
    for (name, value) in attributes {
        let name = OsStr::from_bytes(name);
        if let Err(error) = file.set_xattr(name, value) {
            tracing::warn!("cannot set {name:?} on {}: {error}", path.display());
        }
    }
}
