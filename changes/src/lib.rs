//! Scan, save, diff and revert a directory tree.
//!
//! A job goes [`scan`], [`save`], (the tree is edited), [`scan`], [`Baseline::compare`],
//! [`Baseline::capture`], [`release`]. What remains is a [`Record`], which can undo the edits.
//! Relative paths are byte-exact, the root is the empty path, and symlinks are never followed.
//!
//! | File | Holds |
//! |---|---|
//! | `cache_dir/pack` | compressed contents, append-only |
//! | `cache_dir/index` | the tree as last saved, and where in the pack each file's content is |
//! | `record_dir/start.pack`, `start.index` | hard links to those two, until `release` |
//! | `record_dir/record` | the contents before and after of what changed, then the manifest |
//! | `record_dir/diff.patch` | the diff |
//! | `record_dir/revert.pack`, `revert.log` | contents that reverts displaced or merged, and each path's last step |
//!
//! All but the diff start with a tag and a version number. Every release must read every earlier version.

mod baseline;
mod cache;
mod capture;
mod compare;
mod content;
mod error;
mod index;
mod pack;
mod patch;
mod record;
mod revert;
mod root;
mod save;
mod scan;
mod stat;
mod stored;
mod tree;

pub use baseline::{Baseline, release};
pub use cache::trim_caches;
pub use compare::Difference;
pub use error::Error;
pub use record::{Change, FileChange, Handling, Record};
pub use revert::{Direction, Revert, Reverted};
pub use save::save;
pub use scan::scan;
pub use tree::{Entry, Kind, Tree};
