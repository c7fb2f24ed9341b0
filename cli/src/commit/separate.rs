//! Carries the task's change of one file over to Git's version of it, which lacks the person's uncommitted work.

use std::fs;
use std::path::Path;

use changes::{Version, keeps_change, merge_texts};
use protocol::Result;

use super::git::{Contents, EXECUTABLE, Entry, FILE, Git, SYMLINK};

pub enum Carried {
    /// `None` if there is then no such file.
    To(Option<Entry>),
    /// The task's lines cannot be told from the person's.
    Entangled,
}

/// Git, and the stored contents of the files in question.
pub struct Carrier<'a> {
    pub git: &'a Git,
    pub contents: Contents,
}

impl Carrier<'_> {
    pub fn carry(
        &self,
        path: &Path,
        mut entry: Option<Entry>,
        pieces: &[(Version, Version)],
    ) -> Result<Carried> {
        for (before, after) in pieces {
            match self.carry_piece(path, entry, before, after)? {
                Carried::To(next) => entry = next,
                Carried::Entangled => return Ok(Carried::Entangled),
            }
        }
        Ok(Carried::To(entry))
    }

    /// Whether Git holds exactly that version, byte for byte.
    pub fn is_stored_as(&self, entry: Option<&Entry>, version: &Version) -> bool {
        match (entry, version) {
            (Some(entry), Version::File { bytes, .. }) => self.contents.get(&entry.blob) == Some(bytes),
            (entry, version) => entry.is_none() && *version == Version::Absent,
        }
    }

    fn carry_piece(
        &self,
        path: &Path,
        entry: Option<Entry>,
        before: &Version,
        after: &Version,
    ) -> Result<Carried> {
        if [before, after].contains(&&Version::Unknown) {
            return Ok(Carried::Entangled);
        }
        let blob = entry.as_ref().map(|entry| entry.blob.clone());
        // Git converts no line ends in a file that it holds with CRLF.
        let stored = blob.as_ref().and_then(|blob| self.contents.get(blob));
        let filters =
            Some(path).filter(|_| !stored.is_some_and(|bytes| bytes.windows(2).any(|pair| pair == b"\r\n")));
        let hash = |version: &Version, is_kept| match version {
            Version::File { bytes, .. } => self.git.hash(bytes, filters, is_kept).map(Some),
            Version::Symlink(target) => self.git.hash(target, None, is_kept).map(Some),
            Version::Absent | Version::Unknown => Ok(None),
        };
        let mode = mode_after(entry.as_ref(), before, after);
        let carried = |blob: Option<String>| Ok(Carried::To(blob.map(|blob| Entry { mode, blob })));

        if self.is_stored_as(entry.as_ref(), after) {
            return carried(blob);
        }
        if self.is_stored_as(entry.as_ref(), before) || blob == hash(before, false)? {
            return carried(hash(after, true)?);
        }
        if blob == hash(after, false)? {
            return carried(blob);
        }
        let (Some(blob), Version::File { bytes: before, .. }, Version::File { bytes: after, .. }) =
            (blob, before, after)
        else {
            return Ok(Carried::Entangled);
        };
        let in_git = self.git.checked_out(&blob, path)?;
        let is_text = [&in_git, &**before, &**after].iter().all(|bytes| !bytes.contains(&0));
        match is_text.then(|| merge_texts(before, &in_git, after)).flatten() {
            Some(merged) => carried(Some(self.git.hash(&merged, filters, true)?)),
            None => Ok(Carried::Entangled),
        }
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

/// How a working file stands to the task's change of it.
#[derive(PartialEq)]
pub enum Working {
    /// It is the task's version, but perhaps for the spacing that a formatter has mended.
    AsLeft,
    HasTheChange,
    LacksTheChange,
}

pub fn look_at(file: &Path, before: &Version, after: &Version) -> Working {
    let has_the_change = match after {
        Version::Absent => file.symlink_metadata().is_err() || file.is_dir(),
        Version::Symlink(target) => {
            file.read_link().is_ok_and(|now| now.as_os_str().as_encoded_bytes() == target)
        }
        Version::Unknown => false,
        Version::File { bytes: after, .. } => {
            let Ok(now) = fs::read(file) else { return Working::LacksTheChange };
            let before = if let Version::File { bytes, .. } = before { &bytes[..] } else { &[] };
            let unspaced = |text: &[u8]| {
                text.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect::<Vec<u8>>()
            };
            if now == **after {
                return Working::AsLeft;
            }
            let is_kept = keeps_change(before, after, &now);
            if !is_kept && now != before && unspaced(&now) == unspaced(after) {
                return Working::AsLeft;
            }
            is_kept
        }
    };
    if has_the_change { Working::HasTheChange } else { Working::LacksTheChange }
}
