//! Finds what has been moved to its path during a window, and was not made there.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::SystemTime;

use changes::{CLOCK_LAG, Seen};
use guard::{Guard, Move, Place, birth_time};

#[derive(Default)]
pub struct Moves<'a> {
    /// The subagent cannot rename a locked path, so someone else has.
    pub of_locks: Vec<Move>,
    /// What has come from where checkpoints do not look: a locked directory, output, or outside the project.
    pub from_unwatched: HashSet<&'a Path>,
}

/// `since` is when the checkpoint before was taken.
pub fn find<'a>(changes: &[Seen<'a>], guard: &Guard, since: SystemTime) -> Moves<'a> {
    let replaced = changes.iter().filter(|seen| seen.inode != seen.inode_before);
    let left: HashMap<u64, &Seen> =
        replaced.clone().filter_map(|seen| Some((seen.inode_before?, seen))).collect();
    // A new file is often given the inode of one that has just been deleted.
    let is_old = |path: &Path| {
        let born_at = guard.root().join(path).symlink_metadata().ok().as_ref().and_then(birth_time);
        born_at.is_some_and(|at| at + CLOCK_LAG < since)
    };

    let mut moves = Moves::default();
    for seen in replaced {
        let Some(inode) = seen.inode else { continue };
        match left.get(&inode) {
            Some(from) if guard.place(from) == Place::Locked && is_old(seen.path) => {
                moves.of_locks.push(Move { from: from.path.to_owned(), to: seen.path.to_owned() });
            }
            None if is_old(seen.path) => drop(moves.from_unwatched.insert(seen.path)),
            _ => {}
        }
    }
    moves
}
