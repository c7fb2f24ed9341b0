//! Works out what the commit and the person's index are to hold.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use changes::{Attribution, Record, Recorded, Series, Version};
use protocol::{Context, Result};

use super::git::{Git, Index, Updates};
use super::separate::{Carried, Carrier, Working, look_at};

/// Paths are relative to the repository's top.
#[derive(Default)]
pub struct Plan {
    /// Files that hold nothing of the person's.
    pub as_they_are: Vec<PathBuf>,
    pub committed: Updates,
    /// Where the person has staged something in the same file.
    pub staged: Updates,
    pub ignored: Vec<PathBuf>,
    pub entangled: Vec<PathBuf>,
}

pub struct Repository<'a> {
    pub git: &'a Git,
    /// The project's place in it.
    pub prefix: &'a Path,
    pub head: &'a Index,
    pub index: &'a Index,
}

type Change = (PathBuf, Vec<(Version, Version)>);

impl Repository<'_> {
    /// Whether all that these tasks did has been committed.
    pub fn has(&self, records: &[Record]) -> Result<bool> {
        let (changes, _ignored, carrier) = self.read(records)?;
        for (path, pieces) in &changes {
            let head = self.head.entries.get(path).cloned();
            if !matches!(carrier.carry(path, head.clone(), pieces)?, Carried::To(entry) if entry == head) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn plan(&self, records: &[Record]) -> Result<Plan> {
        let (changes, ignored, carrier) = self.read(records)?;
        let (mut plan, doubtful) = (Plan { ignored, ..Plan::default() }, self.doubtful(records));
        for (path, pieces) in changes {
            let head = self.head.entries.get(&path).cloned();
            // `git add -N` leaves an empty entry.
            let is_intended =
                |blob: &String| head.is_none() && carrier.contents.get(blob).is_some_and(Vec::is_empty);
            let index = self.index.entries.get(&path).filter(|entry| !is_intended(&entry.blob)).cloned();
            let Some((before, after)) = pieces.last() else { continue };
            let working = look_at(&self.git.top.join(&path), before, after);
            if working == Working::LacksTheChange
                || doubtful.contains(&path)
                || self.is_in_another_repository(&path)
            {
                plan.entangled.push(path);
                continue;
            }
            if working == Working::AsLeft
                && pieces.len() == 1
                && index == head
                && carrier.is_stored_as(head.as_ref(), before)
            {
                plan.as_they_are.push(path);
                continue;
            }
            match carrier.carry(&path, head.clone(), &pieces)? {
                Carried::To(committed) if committed == head => {}
                Carried::To(committed) if index == head => plan.committed.push((path, committed)),
                Carried::To(committed) => match carrier.carry(&path, index, &pieces)? {
                    Carried::To(staged) => {
                        plan.committed.push((path.clone(), committed));
                        plan.staged.push((path, staged));
                    }
                    Carried::Entangled => plan.entangled.push(path),
                },
                Carried::Entangled => plan.entangled.push(path),
            }
        }
        Ok(plan)
    }

    /// The net changes, and apart from them the files that Git ignores.
    fn read(&self, records: &[Record]) -> Result<(Vec<Change>, Vec<PathBuf>, Carrier<'_>)> {
        let series = Series::join(records, None).context("read the task's changes")?;
        let changes =
            series.changes().map(|change| change.map(|(path, pieces)| (self.prefix.join(path), pieces)));
        let changes: Vec<Change> = changes.collect::<Result<_, _>>().context("read the task's changes")?;
        let paths = || changes.iter().map(|(path, _)| path);
        let ignored = self.git.ignored_among(paths().filter(|path| !self.head.entries.contains_key(*path)));
        let entries =
            paths().flat_map(|path| [self.head, self.index].map(|index| index.entries.get(path))).flatten();
        let carrier = Carrier { git: self.git, contents: self.git.contents(entries)? };
        let (ignored, changes): (Vec<Change>, _) =
            changes.into_iter().partition(|(path, _)| ignored.contains(path));
        Ok((changes, ignored.into_iter().map(|(path, _)| path).collect(), carrier))
    }

    /// Files whose change may not be the task's, and the person's uncommitted files that it has only renamed.
    fn doubtful(&self, records: &[Record]) -> HashSet<PathBuf> {
        let is_uncertain = |edit: &Recorded| matches!(edit.attribution, Attribution::Uncertain(_));
        let mut doubtful: HashSet<PathBuf> = records
            .iter()
            .flat_map(Record::recorded)
            .filter(is_uncertain)
            .map(|edit| self.prefix.join(edit.path))
            .collect();
        let mut written = HashSet::new();
        for file in records.iter().flat_map(Record::files) {
            let is_persons = |from: &PathBuf| {
                !written.contains(from) && !self.head.entries.contains_key(&self.prefix.join(from))
            };
            doubtful.extend(file.from.filter(is_persons).map(|_| self.prefix.join(&file.path)));
            written.insert(file.path);
        }
        doubtful
    }

    fn is_in_another_repository(&self, path: &Path) -> bool {
        path.ancestors()
            .skip(1)
            .any(|dir| dir != Path::new("") && self.git.top.join(dir).join(".git").exists())
    }
}
