//! Finds what changed by scanning the files, once no process of the task is alive.

use std::path::Path;

use changes::{Baseline, Difference, Handling, Kind};
use jiff::Timestamp;
use protocol::{Change, ChangedFile, Result};

use guard::explain;
use guard::{Attribution, Guard, is_credential};
use task::Evidence;

/// A larger new byproduct is listed but not kept, and so cannot be reverted by name.
const MAX_KEPT_BYPRODUCT_BYTES: u64 = 1 << 20;

/// A change made after `trusted_until` may be the user's.
pub fn capture(guard: &Guard, baseline: &Baseline, trusted_until: Option<Timestamp>) -> Result<Evidence> {
    let now = guard.rescan()?;
    let mut evidence = Evidence::default();
    let mut kept = Vec::new();
    for (difference, attribution) in guard.attribute(baseline.compare(&now).map_err(explain)?) {
        let Difference { path, before, after, changed_at, .. } = &difference;
        let late = trusted_until.is_some_and(|limit| {
            changed_at.and_then(|at| Timestamp::try_from(at).ok()).is_none_or(|at| at > limit)
        });
        let secret = before.is_none() && *after == Some(Kind::File) && is_credential(guard.root(), path);
        let opaque = [before, after].into_iter().flatten().all(|kind| *kind == Kind::ClosedDir);
        let small =
            before.is_some() || now.get(path).is_none_or(|entry| entry.size <= MAX_KEPT_BYPRODUCT_BYTES);
        let (list, handling) = match attribution {
            Attribution::Unreported => continue,
            Attribution::InScope if late => (Some(&mut evidence.uncertain), Some(Handling::Doubtful)),
            Attribution::InScope => (None, Some(Handling::Own)),
            Attribution::OutOfScope if late => (Some(&mut evidence.uncertain), Some(Handling::Doubtful)),
            Attribution::OutOfScope => (Some(&mut evidence.out_of_scope), Some(Handling::Doubtful)),
            Attribution::ByOthers => (Some(&mut evidence.changed_by_others), before.map(|_| Handling::Aside)),
            Attribution::Byproduct => (Some(&mut evidence.byproducts), small.then_some(Handling::Aside)),
        };
        // A directory that was scanned speaks through its files.
        if let Some(list) =
            list.filter(|_| [before, after].into_iter().flatten().any(|kind| *kind != Kind::Dir))
        {
            list.push(shown(path));
        }
        if *after == Some(Kind::UnreadableDir) && attribution != Attribution::ByOthers {
            evidence
                .doubts
                .push(format!("{} has become unreadable, so changes inside it are not listed.", shown(path)));
        }
        let handling = match handling {
            Some(Handling::Own | Handling::Doubtful) if secret => Some(Handling::Secret),
            handling => handling.filter(|_| !secret && !opaque),
        };
        kept.extend(handling.map(|handling| (difference, handling)));
    }
    let files = baseline.capture(kept).map_err(explain)?.files();
    evidence.did_work = files.iter().any(|file| guard.classification().is_in_scope(&file.path))
        || !evidence.out_of_scope.is_empty();
    evidence.changed_files = files
        .into_iter()
        .map(|file| ChangedFile {
            path: shown(&file.path),
            change: match file.change {
                changes::Change::Added => Change::Added,
                changes::Change::Modified => Change::Modified,
                changes::Change::Deleted => Change::Deleted,
            },
            added: file.added,
            removed: file.removed,
        })
        .collect();
    Ok(evidence)
}

fn shown(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
