//! Save a directory tree, track its changes step by step, diff them and undo them.
//!
//! A job goes [`scan`], [`save`], [`Tracker::open`], any number of [`Tracker::checkpoint`]s,
//! [`Tracker::seal`] and [`release`]. The caller says who made each change. What remains is a [`Record`],
//! from which both the diff and [`revert`] follow. Relative paths are byte-exact, the root is the empty
//! path, and symlinks are never followed.
//!
//! | File | Holds |
//! |---|---|
//! | `cache_dir/pack` | compressed contents, append-only |
//! | `cache_dir/index` | the tree as last saved, and where in the pack each file's content is |
//! | `record_dir/start.pack`, `start.index` | hard links to those two, until `release` |
//! | `record_dir/steps.pack`, `steps.log` | the contents and edits that checkpoints found, until `release` |
//! | `record_dir/record` | the contents that the edits need, then the edits |
//! | `record_dir/diff.patch` | the diff |
//! | `record_dir/revert.pack`, `revert.log` | contents that reverts displaced or merged, and which edits are undone |
//!
//! All but the diff start with a tag and a version number. Every release must read every earlier version.

mod attributes;
mod attribution;
mod baseline;
mod cache;
mod content;
mod contents;
mod database;
mod diff;
mod edit;
mod error;
mod few_edits;
mod format1;
mod index;
mod manifest;
mod merge;
mod pack;
mod quoting;
mod record;
mod revert;
mod root;
mod save;
mod scan;
mod series;
mod stat;
mod stored;
mod text;
mod tracker;
mod tree;
mod undo_log;

pub use attribution::{Attribution, Doubt};
pub use baseline::{Baseline, holds_a_start, release};
pub use cache::trim_caches;
pub use content::MAX_TEXT_BYTES;
pub use edit::StepNumber;
pub use error::Error;
pub use manifest::{Change, FileChange};
pub use quoting::{parse_shown, shown};
pub use record::{Record, Recorded};
pub use revert::{Direction, Naming, Reversion, Revert, Reverted, revert};
pub use save::save;
pub use scan::{scan, scan_partly};
pub use series::{Rewrite, Series, Version};
pub use stat::{CLOCK_LAG, Kind};
pub use text::{has_utf_16_mark, keeps_change, merge as merge_texts};
pub use tracker::{Attributed, Coverage, Extent, Rules, Seen, Shape, Sharing, Tracker};
pub use tree::{Entry, Tree};
