//! Finds the protected paths that have been renamed. The subagent cannot rename them, so someone else has.

use std::collections::HashMap;
use std::path::Path;
use std::time::SystemTime;

use changes::{CLOCK_LAG, Kind, Seen};
use guard::{Guard, Move, Place};

/// `since` is when the checkpoint before was taken.
pub fn of_protected_paths(changes: &[Seen], guard: &Guard, since: SystemTime) -> Vec<Move> {
    let replaced = changes.iter().filter(|seen| seen.inode != seen.inode_before);
    let is_protected = |seen: &&Seen| guard.place(seen) == Place::Locked || guard.hides(seen.path);
    let left: HashMap<u64, &Path> = (replaced.clone().filter(|seen| seen.inode_before.is_some()))
        .filter(is_protected)
        .filter_map(|seen| Some((seen.inode_before?, seen.path)))
        .collect();

    let mut moves = Vec::new();
    for seen in replaced {
        let Some(from) = seen.inode.and_then(|inode| left.get(&inode)) else { continue };
        // A new file is often given the inode of one that has just been deleted.
        let is_old = seen.written_at.is_some_and(|at| at + CLOCK_LAG < since);
        let is_same_dir = seen.after.is_some_and(Kind::is_dir) && from.file_name() == seen.path.file_name();
        if is_old || is_same_dir {
            moves.push(Move { from: from.to_path_buf(), to: seen.path.to_owned() });
        }
    }
    moves
}
