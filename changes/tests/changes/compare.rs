//! Scanning, and what counts as a difference.

use std::fs;
use std::path::{Path, PathBuf};

use changes::{Entry, Error, Kind, Tree};

use crate::fixture::{Project, as_ordinary_user, is_whole, paths, reapply, undo};

fn listed<'a>(entries: impl Iterator<Item = Entry<'a>>) -> Vec<(&'a str, Kind)> {
    entries.map(|entry| (entry.path.to_str().unwrap(), entry.kind)).collect()
}

#[test]
fn a_scan_lists_parents_first_and_follows_no_symlink() {
    let project =
        Project::new("mkdir -p d/e shut; echo hi > d/e/f; touch shut/CLOSED; ln -s d link; mkfifo pipe");
    let tree = project.scan();
    let top = [("d", Kind::Dir), ("link", Kind::Symlink), ("pipe", Kind::Special), ("shut", Kind::ClosedDir)];
    assert_eq!(listed(tree.children(Path::new(""))), top);
    assert_eq!(listed(tree.entries()), [&top[..], &[("d/e", Kind::Dir), ("d/e/f", Kind::File)]].concat());
    assert_eq!(tree.get(Path::new("d/e/f")).unwrap().size, 3);
    assert!(tree.get(Path::new("link/e")).is_none() && tree.get(Path::new("")).is_none());
    assert_eq!(tree.children(Path::new("shut")).count(), 0);

    let backwards = tree.entries().map(|entry| (entry.path.to_owned(), entry.kind, entry.size));
    let rebuilt = Tree::from_listing(backwards.collect::<Vec<_>>().into_iter().rev());
    assert_eq!(listed(rebuilt.entries()), listed(tree.entries()));
}

#[test]
fn a_scan_refuses_too_many_entries_and_a_missing_root() {
    let project = Project::new("mkdir d; touch d/a d/b");
    assert!(changes::scan(&project.root, 3, &|_, _| true).is_ok());
    assert!(matches!(changes::scan(&project.root, 2, &|_, _| true), Err(Error::TooManyEntries { limit: 2 })));
    let error = changes::scan(&project.root.join("nowhere"), 9, &|_, _| true).unwrap_err();
    assert!(error.to_string().contains("nowhere"), "{error}");
}

#[test]
fn a_same_size_edit_with_a_restored_mtime_is_found_and_a_touch_is_not() {
    let project = Project::new("echo old > edited; echo same > touched; touch -t 202001010000 edited");
    project.save();
    project.sh("echo new > edited; touch -t 202001010000 edited; cp touched t; mv t touched");
    assert_eq!(project.differing(), paths(&["edited"]));
}

#[test]
fn edits_within_one_clock_tick_are_found() {
    let project = Project::new("");
    let write = |round: u32| fs::write(project.root.join("file"), format!("{round:03}\n")).unwrap();
    write(0);
    for round in 1..=100 {
        project.save();
        write(round);
        project.finish();
        assert!(project.diff().ends_with(&format!("-{:03}\n+{round:03}\n", round - 1)), "round {round}");
    }
}

#[test]
fn directories_are_reported_with_their_contents_but_not_for_their_mtime() {
    let project = Project::new("mkdir -p gone/sub busy mode swap; touch gone/sub/f swap/f");
    project.save();
    project.sh("rm -r gone swap; touch busy/t; rm busy/t; chmod 700 mode; mkdir -p new/sub; ln -s busy swap");
    let expected = ["gone", "gone/sub", "gone/sub/f", "mode", "new", "new/sub", "swap", "swap/f"];
    assert_eq!(project.differing(), paths(&expected));
}

#[test]
fn a_closed_directory_is_one_entry_and_an_open_one_cannot_close_itself() {
    let project = Project::new("mkdir opens closes gone; touch opens/CLOSED opens/f closes/f gone/CLOSED");
    project.save();
    project.sh("rm -r opens/CLOSED closes/f gone; mkdir new; touch closes/CLOSED new/CLOSED");
    assert_eq!(project.differing(), paths(&["closes/CLOSED", "closes/f", "gone", "new"]));
    let undone = undo(&project.finish(), &[]);
    assert_eq!(undone.restored, paths(&["closes/CLOSED", "closes/f", "new"]));
    assert_eq!((is_whole(&undone), undone.skipped), (false, paths(&["gone"])));
}

#[test]
fn an_unsaved_file_is_judged_by_its_stat_even_if_the_cache_holds_it() {
    let project = Project::new("echo same > file");
    project.save();
    project.save_only(&|_| false);
    assert_eq!(project.differing(), Vec::<PathBuf>::new());
    project.sh("touch -t 202001010000 file");
    let job = project.finish();
    assert_eq!(project.diff(), "# modified, not shown (earlier content not saved): file\n");
    assert_eq!(undo(&job, &[]).skipped, paths(&["file"]));
}

#[test]
fn what_is_unreadable_is_reported_and_fails_nothing() {
    as_ordinary_user(|| {
        let project = Project::new(
            "mkdir shuts opens; touch shuts/f opens/f sealed; echo old > file; chmod 0 opens sealed",
        );
        let baseline = project.save();
        assert_eq!(baseline.unreadable(), paths(&["sealed"]));
        project.sh("echo new > file; chmod 0 shuts file; chmod 755 opens");
        let job = project.finish();
        assert!(project.diff().ends_with("-old\n+new\n"), "its owner can open it up to read it");
        assert_eq!(undo(&job, &[]).restored, paths(&["file", "opens", "shuts"]));
        assert_eq!(project.read("file") + &project.read("shuts/f"), "old\n");
        reapply(&job, &[]);
        project.sh("test ! -r file; chmod u+rwx *");
        assert_eq!(project.read("file"), "new\n");
    });
}
