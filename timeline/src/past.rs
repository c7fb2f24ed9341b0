//! What the tasks that a task continues have left in the project.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use changes::Record;

/// The files with a credential's name that are still just as the subagent of an earlier task wrote them.
pub fn authored_credentials(root: &Path, earlier: &[Record]) -> BTreeSet<PathBuf> {
    let mut authored = BTreeSet::new();
    for record in earlier {
        let recorded = record.recorded();
        for same_path in
            recorded.chunk_by(|a, b| a.path == b.path).filter(|same| guard::is_credential(root, same[0].path))
        {
            let path = same_path[0].path;
            let is_subagents = same_path.iter().all(|edit| edit.attribution.is_own() && !edit.is_unsaved);
            if is_subagents && record.is_as_left(root, path) {
                authored.insert(path.to_owned());
            }
        }
    }
    authored
}

/// The files that still hold a change of an earlier task.
pub fn changed_by_earlier(earlier: &[Record]) -> Result<BTreeSet<PathBuf>, changes::Error> {
    let mut changed = BTreeSet::new();
    for record in earlier {
        let paths: Vec<PathBuf> = record.files().into_iter().map(|file| file.path).collect();
        changed.extend(record.standing_among(&paths)?.into_iter().cloned());
    }
    Ok(changed)
}
