//! Carries the task's change of one file over to Git's version of it, which lacks the person's uncommitted work.

use std::fs;
use std::path::Path;

use changes::{Version, keeps_change, merge_texts};
use protocol::Result;

use super::git::{EXECUTABLE, Entry, FILE, Git, SYMLINK};

pub enum Carried {
    /// `None` if there is then no such file.
    To(Option<Entry>),
    /// The task's lines cannot be told from the person's.
    Entangled,
}

pub fn carry(
    git: &Git,
    path: &Path,
    mut entry: Option<Entry>,
    pieces: &[(Version, Version)],
) -> Result<Carried> {
    for (before, after) in pieces {
        match carry_piece(git, path, entry, before, after)? {
            Carried::To(next) => entry = next,
            Carried::Entangled => return Ok(Carried::Entangled),
        }
    }
    Ok(Carried::To(entry))
}

fn carry_piece(
    git: &Git,
    path: &Path,
    entry: Option<Entry>,
    before: &Version,
    after: &Version,
) -> Result<Carried> {
    if [before, after].contains(&&Version::Unknown) {
        return Ok(Carried::Entangled);
    }
    let blob = entry.as_ref().map(|entry| entry.blob.clone());
    let mode = mode_after(entry.as_ref(), before, after);
    let carried = |blob: Option<String>| Ok(Carried::To(blob.map(|blob| Entry { mode, blob })));
    if blob == hash(git, path, before, false)? {
        return carried(hash(git, path, after, true)?);
    }
    if blob == hash(git, path, after, false)? {
        return carried(blob);
    }
    let (Some(blob), Version::File { bytes: before, .. }, Version::File { bytes: after, .. }) =
        (blob, before, after)
    else {
        return Ok(Carried::Entangled);
    };
    let in_git = git.checked_out(&blob, path)?;
    let is_text = [&in_git, &**before, &**after].iter().all(|bytes| !bytes.contains(&0));
    match is_text.then(|| merge_texts(before, &in_git, after)).flatten() {
        Some(merged) => carried(Some(git.hash(&merged, Some(path), true)?)),
        None => Ok(Carried::Entangled),
    }
}

fn hash(git: &Git, path: &Path, version: &Version, is_kept: bool) -> Result<Option<String>> {
    match version {
        Version::File { bytes, .. } => git.hash(bytes, Some(path), is_kept).map(Some),
        Version::Symlink(target) => git.hash(target, None, is_kept).map(Some),
        Version::Absent | Version::Unknown => Ok(None),
    }
}

/// Git's mode stays unless the task has changed the file's.
fn mode_after(entry: Option<&Entry>, before: &Version, after: &Version) -> String {
    let mode_of = |version: &Version| match version {
        Version::Symlink(_) => SYMLINK,
        Version::File { is_executable: true, .. } => EXECUTABLE,
        _ => FILE,
    };
    entry.filter(|_| mode_of(before) == mode_of(after)).map_or(mode_of(after), |entry| &entry.mode).to_owned()
}

/// Whether the working file still has the change, whatever else has been done to it.
pub fn is_in_working_file(file: &Path, before: &Version, after: &Version) -> bool {
    match (before, after) {
        (_, Version::Absent) => file.symlink_metadata().is_err() || file.is_dir(),
        (_, Version::Symlink(target)) => {
            file.read_link().is_ok_and(|now| now.as_os_str().as_encoded_bytes() == target)
        }
        (Version::File { bytes: before, .. }, Version::File { bytes: after, .. }) => {
            fs::read(file).is_ok_and(|now| now == **after || keeps_change(before, after, &now))
        }
        (_, Version::File { bytes: after, .. }) => {
            fs::read(file).is_ok_and(|now| now == **after || keeps_change(b"", after, &now))
        }
        (_, Version::Unknown) => false,
    }
}
