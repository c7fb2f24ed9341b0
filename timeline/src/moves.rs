//! Finds what has been moved to its path during a window, and was not made there.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use changes::{Kind, Seen};
use guard::{Guard, Move, Place, birth_time, lag_of};

#[derive(Default)]
pub struct Moves<'a> {
    /// The subagent cannot rename a locked path, so someone else has.
    pub of_locks: Vec<Move>,
    /// The files that have come from where checkpoints do not look: a locked directory, output, or outside the project.
    pub from_unwatched: HashSet<&'a Path>,
}

/// `since` is when the checkpoint before was taken.
pub fn find<'a>(changes: &[Seen<'a>], guard: &Guard, since: SystemTime) -> Moves<'a> {
    let replaced = changes.iter().filter(|seen| seen.inode != seen.inode_before);
    let left: HashMap<u64, &Seen> =
        replaced.clone().filter_map(|seen| Some((seen.inode_before?, seen))).collect();
    // A new file is often given the inode of one that has just been deleted, so its age decides.
    let if_old = |path: &Path| {
        let is_old = |found: &Metadata| birth_time(found).is_some_and(|at| at + lag_of(found) < since);
        guard.root().join(path).symlink_metadata().ok().filter(is_old)
    };

    let mut moves = Moves::default();
    for seen in replaced {
        let from = seen.inode.and_then(|inode| left.get(&inode));
        if let Some(from) = from.filter(|from| guard.place(from) == Place::Locked) {
            let to = if_old(seen.path).map(|_| seen.path.to_owned());
            moves.of_locks.extend(to.map(|to| Move { from: from.path.to_owned(), to }));
        } else if matches!(seen.after, Some(Kind::File | Kind::Symlink)) && !seen.has_known_inode {
            // A new hard link is old too, but is not the only copy.
            let is_only_copy = if_old(seen.path).is_some_and(|found| found.nlink() == 1);
            moves.from_unwatched.extend(is_only_copy.then_some(seen.path));
        }
    }
    moves
}
