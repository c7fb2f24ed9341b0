//! The parallel walk: one job per directory.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use nix::dir::Dir;
use nix::errno::Errno;
use rayon::prelude::*;

use crate::root::{Root, is_denied, is_gone, lstat, open_dir, typed_names_in};
use crate::stat::Stat;
use crate::tree::{Listing, bytes_of, path_of};
use crate::{Error, Kind, Tree};

/// Directories with more than twice this many entries are shared between threads.
pub(crate) const STAT_BATCH: usize = 256;

type Enter<'a> = dyn Fn(&Path, &[&[u8]]) -> bool + Sync + 'a;

/// Takes the `lstat` of everything under `root`. An entry that vanishes meanwhile is absent.
///
/// `enter(dir, names)` is asked for each directory below the root, with the sorted names in it.
pub fn scan(root: &Path, max_entries: usize, enter: &Enter<'_>) -> Result<Tree, Error> {
    scan_partly(root, max_entries, enter, &|_| true)
}

/// Where `examines(dir)` is false this takes only the names of files, which is three times as quick. Their sizes read as 0,
/// and a tracker goes by their times of change. [`Tree::examine`] makes up for it.
pub fn scan_partly(
    root: &Path,
    max_entries: usize,
    enter: &Enter<'_>,
    examines: &(dyn Fn(&Path) -> bool + Sync),
) -> Result<Tree, Error> {
    let walk = Walk {
        root: Root::open(root)?,
        max_entries,
        enter,
        examines,
        entries: AtomicUsize::new(0),
        found: Mutex::default(),
        failure: OnceLock::new(),
    };
    rayon::scope(|scope| walk.visit(scope, PathBuf::new()));
    if let Some(error) = walk.failure.into_inner() {
        return Err(error);
    }
    let found = walk.found.into_inner().unwrap_or_else(PoisonError::into_inner);
    let mut tree = Tree::new(found.listings);
    for (dir, kind) in found.not_entered {
        tree.amend(&dir, kind);
    }
    Ok(tree)
}

struct Walk<'a> {
    root: Root,
    max_entries: usize,
    enter: &'a Enter<'a>,
    examines: &'a (dyn Fn(&Path) -> bool + Sync),
    entries: AtomicUsize,
    found: Mutex<Found>,
    failure: OnceLock<Error>,
}

#[derive(Default)]
struct Found {
    listings: Vec<Listing>,
    /// With no kind if the directory vanished.
    not_entered: Vec<(PathBuf, Option<Kind>)>,
}

impl Walk<'_> {
    fn visit<'s>(&'s self, scope: &rayon::Scope<'s>, dir: PathBuf) {
        if self.failure.get().is_some() {
            return;
        }
        let below_root = !dir.as_os_str().is_empty();
        let kind = match self.list(&dir) {
            Ok(Some(listing)) => return self.descend(scope, listing),
            Ok(None) => Some(Kind::ClosedDir),
            Err(errno) if below_root && is_gone(errno) => None,
            Err(errno) if below_root && is_denied(errno) => {
                Some(if (self.enter)(&dir, &[]) { Kind::UnreadableDir } else { Kind::ClosedDir })
            }
            Err(errno) => {
                if let Err(error) = self.root.context::<()>("list", &dir, Err(errno)) {
                    self.failure.get_or_init(|| error);
                }
                return;
            }
        };
        self.found.lock().unwrap_or_else(PoisonError::into_inner).not_entered.push((dir, kind));
    }

    fn descend<'s>(&'s self, scope: &rayon::Scope<'s>, listing: Listing) {
        for entry in listing.entries().filter(|entry| entry.kind == Kind::Dir) {
            let dir = entry.path.to_owned();
            scope.spawn(move |scope| self.visit(scope, dir));
        }
        self.found.lock().unwrap_or_else(PoisonError::into_inner).listings.push(listing);
    }

    /// `None` if the caller keeps the directory closed.
    fn list(&self, dir: &Path) -> nix::Result<Option<Listing>> {
        let mut handle = Dir::from_fd(open_dir(&self.root.fd, dir)?)?;
        let mut buffer = Vec::with_capacity(512);
        let (names, are_files): (Vec<&[u8]>, Vec<bool>) =
            typed_names_in(&mut handle, &mut buffer)?.into_iter().unzip();
        if !dir.as_os_str().is_empty() && !(self.enter)(dir, &names) {
            return Ok(None);
        }
        if self.entries.fetch_add(names.len(), Ordering::Relaxed) + names.len() > self.max_entries {
            self.failure.get_or_init(|| Error::TooManyEntries { limit: self.max_entries });
            return Ok(None);
        }
        let (fd, examines) = (handle.as_fd(), (self.examines)(dir));
        // The first one shows whether the directory can be entered at all.
        let stat_of = |at: usize| match are_files[at] && !examines && at > 0 {
            true => Ok(Stat::bare(Kind::File)),
            false => lstat(fd, path_of(names[at])),
        };
        let stats: Vec<_> = (0..names.len()).into_par_iter().with_min_len(STAT_BATCH).map(stat_of).collect();
        if let Some(errno) = stats.iter().filter_map(|stat| stat.err()).find(|errno| *errno != Errno::ENOENT)
        {
            return Err(errno);
        }
        let children = names.iter().zip(&stats).filter_map(|(name, stat)| Some((*name, stat.ok()?)));
        Ok(Some(Listing::new(bytes_of(dir).to_vec(), children)))
    }
}
