//! Random edits by the subagent, a person and the check, interleaved on shared and separate files.
//!
//! A file is a row of slots, each of a few lines that occur nowhere else. Every edit is of one slot, so
//! what any undo must leave follows from the list of edits alone.
#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use changes::{Direction, Record, Reversion, Revert, Reverted, StepNumber};
use fastrand::Rng;
use guard::{Locks, Scope, Terms};
use protocol::calls::Caller;
use timeline::{Call, Occasion, Places, Start, Timeline};

const SHARED_FILES: [&str; 3] = ["src/a", "src/deep/b.rs", "src/订单 c"];
const SLOTS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Author {
    Subagent,
    Person,
    Check,
}

#[derive(Debug)]
struct Edit {
    file: String,
    slot: usize,
    /// Empty if the slot's file is deleted.
    lines: String,
    /// The step, if an undo must take the edit out.
    own_step: Option<u32>,
}

type Files = BTreeMap<String, String>;

struct Game {
    root: PathBuf,
    random: Rng,
    /// Whether authors may write each other's slots.
    may_overlap: bool,
    edits: Vec<Edit>,
}

impl Game {
    /// The files with only the chosen edits made.
    fn files(&self, is_made: impl Fn(&Edit) -> bool) -> Files {
        let mut slots = BTreeMap::new();
        for edit in self.edits.iter().filter(|edit| is_made(edit)) {
            slots.insert((&edit.file, edit.slot), &edit.lines);
        }
        let mut files = Files::new();
        for ((file, _), lines) in slots.into_iter().filter(|(_, lines)| !lines.is_empty()) {
            files.entry(file.clone()).or_default().push_str(lines);
        }
        files
    }

    fn choose_file(&mut self, author: Author) -> String {
        match self.random.usize(..5) {
            shared @ 0..3 => SHARED_FILES[shared].to_owned(),
            3 => format!("src/{author:?}"),
            _ => format!("src/only/{author:?}/file"),
        }
    }

    fn edit(&mut self, author: Author, file: &str, step: u32) {
        let is_shared = SHARED_FILES.contains(&file);
        let slot = match is_shared {
            false => 0,
            true if self.may_overlap => self.random.usize(..SLOTS),
            true => author as usize + 3 * self.random.usize(..SLOTS / 3),
        };
        let earlier = self.edits.iter().rev().find(|edit| edit.file == file && edit.slot == slot);
        let new_line = |number| format!("{author:?} {} {number}\n", self.edits.len());
        let lines = match self.random.usize(..4) {
            0 if !is_shared => String::new(),
            1 if !self.may_overlap && author != Author::Check => {
                earlier.map(|edit| edit.lines.clone()).unwrap_or_default() + &new_line(0)
            }
            _ => (0..self.random.usize(1..4)).map(new_line).collect(),
        };
        let is_subagents_file = self.edits.iter().any(|edit| edit.file == file && edit.own_step.is_some());
        let is_own = author == Author::Subagent || (author == Author::Check && is_subagents_file);
        self.edits.push(Edit { file: file.to_owned(), slot, lines, own_step: is_own.then_some(step) });
        self.save(file);
    }

    fn save(&mut self, file: &str) {
        let path = self.root.join(file);
        let Some(text) = self.files(|_| true).remove(file) else { return drop(fs::remove_file(path)) };
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        // As some editors do.
        if self.random.bool() {
            drop(fs::remove_file(&path));
        }
        fs::write(path, text).unwrap();
    }

    fn play_step(&mut self, timeline: &mut Timeline, step: u32) {
        let author = if self.random.usize(..4) == 0 { Author::Check } else { Author::Subagent };
        let files: Vec<String> = (0..self.random.usize(..3)).map(|_| self.choose_file(author)).collect();
        let patch = files.iter().map(|file| ["*** Update File: ", file, "\n"].concat()).collect();
        let call = match self.random.usize(..3) {
            0 => Call::Patch(patch),
            1 => Call::in_root(&format!("edit {files:?}")),
            _ => Call::in_root("make format"),
        };
        match author {
            Author::Check => timeline.begin_check(Occasion::AfterTurn).unwrap(),
            _ => timeline.begin_calls(&[call]).unwrap(),
        };
        files.iter().for_each(|file| self.edit(author, file, step));
        timeline.begin_idle().unwrap();

        for _ in 0..self.random.usize(..3) {
            let file = self.choose_file(Author::Person);
            self.edit(Author::Person, &file, step);
        }
    }

    /// The files in which someone else rewrote a slot that the subagent had written after `step`.
    fn overlaps_after(&self, step: u32) -> BTreeSet<PathBuf> {
        let is_overwritten = |(at, own): &(usize, &Edit)| {
            let overwrites =
                |later: &Edit| later.own_step.is_none() && (&later.file, later.slot) == (&own.file, own.slot);
            own.own_step.is_some_and(|own| own > step) && self.edits[*at..].iter().any(overwrites)
        };
        self.edits
            .iter()
            .enumerate()
            .filter(is_overwritten)
            .map(|(_, edit)| PathBuf::from(&edit.file))
            .collect()
    }

    /// What rewinding to `step` must leave: a file with an overlap stays as it is.
    fn rewound(&self, step: u32) -> Files {
        let overlaps = self.overlaps_after(step);
        self.files(|edit| {
            edit.own_step.is_none_or(|own| own <= step) || overlaps.contains(Path::new(&edit.file))
        })
    }
}

fn on_disk(root: &Path) -> Files {
    let tree = changes::scan(root, usize::MAX, &|_, _| true).unwrap();
    let files = tree.entries().filter(|entry| entry.kind == changes::Kind::File);
    files
        .map(|file| (file.path.display().to_string(), fs::read_to_string(root.join(file.path)).unwrap()))
        .collect()
}

fn git_apply(root: &Path, diff: &Path, flags: &[&str]) {
    let mut git = Command::new("git");
    git.args(["apply", "--allow-empty"]).args(flags).arg(diff).current_dir(root);
    let output = git.env("GIT_CEILING_DIRECTORIES", root.parent().unwrap()).output().unwrap();
    assert!(output.status.success(), "{output:?}\n{}", fs::read_to_string(diff).unwrap());
}

fn play(seed: u64, may_overlap: bool) -> usize {
    let temp = tempfile::tempdir().unwrap();
    let [root, record_dir] = ["project", "run"].map(|name| temp.path().canonicalize().unwrap().join(name));
    fs::create_dir(&record_dir).unwrap();
    let mut game = Game { root: root.clone(), random: Rng::with_seed(seed), may_overlap, edits: Vec::new() };
    for file in SHARED_FILES {
        let first =
            |slot| Edit { file: file.into(), slot, lines: format!("{file} {slot}\n"), own_step: None };
        game.edits.extend((0..SLOTS).map(first));
        game.save(file);
    }
    let places =
        Places { root: root.clone(), guard_file: record_dir.join("guard"), record_dir: record_dir.clone() };
    let start = Start {
        terms: Terms {
            scope: &Scope::parse(&["src"]).unwrap(),
            locks: Locks::Hold,
            caller: &Caller::default(),
            hidden: &[],
            is_read_only: false,
        },
        cache_dir: &temp.path().join("cache"),
        earlier: &[],
        hidden_files: Default::default(),
    };
    let mut timeline = Timeline::start(places, &start, |_| ()).unwrap().0;
    let steps = game.random.u32(1..9);
    (1..=steps).for_each(|step| game.play_step(&mut timeline, step));
    let records = [timeline.finish().unwrap().record];
    changes::release(&record_dir).unwrap();
    let (end, overlaps) = (game.files(|_| true), game.overlaps_after(0));
    let context = format!("seed {seed}: {:#?}", &game.edits[SHARED_FILES.len() * SLOTS..]);

    let overwritten = records[0].files().into_iter().filter(|file| file.is_overwritten);
    assert_eq!(overwritten.map(|file| file.path).collect::<BTreeSet<_>>(), overlaps, "{context}");
    if overlaps.is_empty() {
        git_apply(&root, &Record::diff_path(&record_dir), &["--reverse"]);
        assert_eq!(on_disk(&root), game.rewound(0), "{context}");
        git_apply(&root, &Record::diff_path(&record_dir), &[]);
    }

    let revert = |direction| -> Reverted {
        changes::revert(&root, &records, &Revert { direction, ..Revert::default() }).unwrap()
    };
    for step in (0..=steps).rev() {
        let undone = revert(Direction::Undo { to_step: StepNumber(step) });
        assert_eq!(on_disk(&root), game.rewound(step), "to step {step}, {context}");
        assert_eq!(BTreeSet::from_iter(undone.conflicts), game.overlaps_after(step), "{context}");
        if step == 0 {
            assert_eq!(undone.reversions == [Reversion::Wholly], overlaps.is_empty(), "{context}");
        }
        // Without overlaps, rewinding in stages must come to the same as rewinding at once.
        if step == 0 || may_overlap || game.random.bool() {
            assert_eq!(revert(Direction::Reapply).reversions, [Reversion::No], "{context}");
            assert_eq!(on_disk(&root), end, "{context}");
        }
    }
    overlaps.len()
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("PROPTEST_CASES").map_or(48, |cases| cases.parse().unwrap())
}

#[test]
fn the_diff_and_the_undo_hold_exactly_the_subagents_edits() {
    assert_eq!(seeds().map(|seed| play(seed, false)).sum::<usize>(), 0);
}

#[test]
fn overlaps_are_conflicts_and_never_wrong_merges() {
    assert!(seeds().map(|seed| play(seed, true)).sum::<usize>() > 0);
}
