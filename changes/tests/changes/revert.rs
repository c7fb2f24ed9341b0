//! Undo and reapply around the edits of others.

use changes::{Error, Reversion, Revert, Reverted};

use crate::fixture::{Project, as_ordinary_user, is_whole, naming, paths, reapply, snapshot, undo};

#[test]
fn later_edits_survive_undo_and_reapply_in_turn() {
    let project = Project::new("printf '%s\\n' 1 2 3 4 5 6 7 > f");
    let job = project.job("printf '%s\\n' job 2 3 4 5 6 7 > f");
    project.sh("echo later >> f; chmod 600 f");
    let edited = project.snapshot();
    assert_eq!(undo(&job, &[]).restored, paths(&["f"]));
    assert_eq!(project.read("f"), "1\n2\n3\n4\n5\n6\n7\nlater\n");
    assert_eq!(undo(&job, &[]), Reverted { reversions: vec![Reversion::Wholly], ..Reverted::default() });
    reapply(&job, &[]);
    assert_eq!(project.snapshot(), edited);

    undo(&job, &[]);
    project.sh("echo latest >> f");
    assert!(!is_whole(&reapply(&job, &[])));
    assert_eq!(project.read("f"), "job\n2\n3\n4\n5\n6\n7\nlater\nlatest\n");
}

#[test]
fn edits_that_cannot_be_merged_are_conflicts_and_stay() {
    let project = Project::new("for f in overlap deleted removed clean; do echo old > $f; done");
    let job = project.job("for f in overlap created removed clean; do echo job > $f; done; rm deleted");
    project.sh("echo mine > overlap; for f in created deleted; do echo mine >> $f; done; rm removed");
    let undone = undo(&job, &[]);
    assert_eq!(undone.conflicts, paths(&["created", "deleted", "overlap", "removed"]));
    assert_eq!((undone.restored, undone.reversions), (paths(&["clean"]), vec![Reversion::Partly]));
    assert_eq!(project.read("overlap") + &project.read("created"), "mine\njob\nmine\n");

    project.sh("echo mine > clean");
    assert_eq!(reapply(&job, &[]).conflicts, paths(&["clean"]));
}

#[test]
fn an_edit_that_is_not_in_the_file_is_no_conflict_and_still_stands() {
    let project = Project::new("echo old > f");
    let job = project.job("echo job > f; touch new");
    project.sh("echo old > f; rm new");
    let not_found = paths(&["f", "new"]);
    assert_eq!(
        undo(&job, &[]),
        Reverted { not_found, reversions: vec![Reversion::No], ..Reverted::default() }
    );
    project.sh("echo job > f; touch new");
    assert!(is_whole(&undo(&job, &[])));
    assert_eq!(project.read("f"), "old\n");
}

#[test]
fn a_dry_run_reports_the_same_and_writes_nothing() {
    let project = Project::new("mkdir empty; echo old > f");
    let job = project.job("rmdir empty; echo job > f; mkdir -p new/sub; touch new/sub/f");
    let everything = || snapshot(project.scratch.path());
    let before = everything();
    let rehearsed = job.revert(&Revert { dry_run: true, ..Revert::default() }).unwrap();
    assert_eq!(everything(), before);
    assert_eq!(rehearsed.restored, paths(&["empty", "f", "new/sub/f"]));
    assert_eq!(undo(&job, &[]), rehearsed);
}

#[test]
fn named_paths_bring_their_directories_and_add_up() {
    let project = Project::new("mkdir -m 700 old; touch old/a old/b");
    let start = project.snapshot();
    let job = project.job("rm -r old; mkdir new; touch new/a new/b");
    let first = undo(&job, &["old/a", "new/a"]);
    assert_eq!((first.restored, first.removed), (paths(&["new/a", "old/a"]), paths(&["new/a"])));
    assert_eq!(first.reversions, [Reversion::Partly]);
    assert!(is_whole(&undo(&job, &["old", "new/b"])));
    assert_eq!(project.snapshot(), start);

    let unknown = job.revert(&naming(&["ol"]));
    assert!(matches!(unknown, Err(Error::NoSuchChange(path)) if path.as_os_str() == "ol"));
}

#[test]
fn what_may_be_someone_elses_is_reverted_only_when_named() {
    let project = Project::new("echo old > aside.txt; echo old > doubtful.txt");
    let start = project.snapshot();
    let job = project.job("echo new | tee aside.txt aside.new doubtful.txt own");
    let end = project.snapshot();
    let undone = undo(&job, &[]);
    assert_eq!((undone.restored, undone.skipped), (paths(&["own"]), paths(&["doubtful.txt"])));
    assert_eq!(undone.reversions, [Reversion::Partly]);

    let named = ["aside.new", "aside.txt", "doubtful.txt"];
    assert_eq!(undo(&job, &named).restored, paths(&named));
    assert_eq!(project.snapshot(), start);
    reapply(&job, &[]);
    assert_eq!(project.snapshot(), end);

    assert_eq!(undo(&job, &[""]).skipped, paths(&named));
}

#[test]
fn a_created_directory_stays_for_what_others_put_in_it() {
    let project = Project::new("touch swap");
    let job = project.job("rm swap; mkdir new swap; touch new/job");
    project.sh("touch new/mine swap/mine");
    let undone = undo(&job, &[]);
    assert_eq!((undone.restored, undone.conflicts), (paths(&["new/job"]), paths(&["swap"])));
    project.sh("test -f new/mine; rm swap/mine");
    assert!(is_whole(&undo(&job, &[])));
}

#[test]
fn nothing_is_written_through_a_symlink_that_appeared_since() {
    let project = Project::new("mkdir -p a/b; echo old | tee a/b/edited a/b/deleted top");
    let job = project.job("echo job | tee a/b/edited a/b/created top; rm a/b/deleted");
    project.sh("mv a top ..; ln -s ../a a; ln -s ../top top");
    let outside = || (snapshot(&project.scratch.path().join("a")), project.read("../top"));
    let before = outside();
    assert_eq!(undo(&job, &[]).conflicts, paths(&["a/b/created", "a/b/deleted", "a/b/edited", "top"]));
    assert_eq!(outside(), before);
}

#[test]
fn read_only_directories_are_no_obstacle() {
    as_ordinary_user(|| {
        let project =
            Project::new("mkdir -p kept gone/sub; echo old | tee kept/f gone/sub/f; chmod -R a-w *");
        let start = project.snapshot();
        let job = project.job(
            "chmod -R u+w *; rm -r gone; mkdir -p new/sub; echo job | tee kept/f new/sub/f; chmod -R a-w .",
        );
        let end = project.snapshot();
        assert!(is_whole(&undo(&job, &[])));
        assert_eq!(project.snapshot(), start);
        reapply(&job, &[]);
        assert_eq!(project.snapshot(), end);
        project.sh("test ! -w .; chmod -R u+w .");
    });
}
