//! The text of the diff, and what a record says about it.

use std::fs;
use std::path::Path;

use changes::{Change, FileChange};

use crate::fixture::{Project, paths, undo};

#[test]
fn the_diff_is_in_gits_format() {
    let project = Project::new("printf 'a\\r\\nb' > 订单.txt; echo x > swap; touch empty run");
    let job = project.job("printf 'a\\r\\nc\\n' > 订单.txt; rm swap empty; ln -s run swap; chmod +x run");
    let expected = "\
diff --git a/empty b/empty
deleted file mode 100644
diff --git a/run b/run
old mode 100644
new mode 100755
diff --git a/swap b/swap
deleted file mode 100644
--- a/swap
+++ /dev/null
@@ -1 +0,0 @@
-x
diff --git a/swap b/swap
new file mode 120000
--- /dev/null
+++ b/swap
@@ -0,0 +1 @@
+run
\\ No newline at end of file
diff --git a/订单.txt b/订单.txt
--- a/订单.txt
+++ b/订单.txt
@@ -1,2 +1,2 @@
 a\r
-b
\\ No newline at end of file
+c
";
    assert_eq!(project.diff(), expected);
    let last = FileChange {
        path: "订单.txt".into(),
        change: Change::Modified,
        from: None,
        added: Some(1),
        removed: Some(1),
        is_overwritten: false,
    };
    assert_eq!(job.record.files().last(), Some(&last));
}

#[test]
fn what_a_diff_cannot_carry_gets_one_line_that_a_name_cannot_forge() {
    let project = Project::new("touch private");
    project.save();
    fs::write(project.root.join("bin\ndiff --git a b"), b"\0").unwrap();
    fs::write(project.root.join("huge"), vec![b'\n'; 17 << 20]).unwrap();
    project.sh("chmod 600 private");
    let job = project.finish();
    let expected = "\
# added, not shown (binary): \"bin\\ndiff --git a b\"
# added, not shown (too large): huge
# modified, not shown (mode 0644 to 0600): private
";
    assert_eq!(project.diff(), expected);
    assert!(job.record.files().iter().all(|file| file.added.is_none() && file.removed.is_none()));
}

#[test]
fn a_secret_is_named_but_never_stored_and_what_is_aside_is_not_shown() {
    let project = Project::new("echo old-password > secret.env");
    project.save_only(&|_| false);
    project.sh("echo new-password > secret.env; echo litter > aside.log");
    let job = project.finish();
    assert_eq!(project.diff(), "# modified, not shown (earlier content not saved): secret.env\n");
    assert_eq!(job.record.files().len(), 1);
    // Contents this short are stored uncompressed.
    let stored = fs::read(project.record_dir().join("record")).unwrap();
    assert!(!String::from_utf8_lossy(&stored).contains("password"));
    assert_eq!(undo(&job, &["secret.env"]).skipped, paths(&["secret.env"]));
    assert_eq!(project.read("secret.env"), "new-password\n");
}

#[test]
fn ranges_select_a_file_or_a_directory() {
    let project = Project::new("mkdir d");
    let job = project.job("echo 1 > d/a; echo 2 > d/b; echo 3 > d.txt");
    let diff = project.diff();
    let last_lines = |path: &str| -> Vec<&str> {
        let ranges = job.record.diff_range(Path::new(path)).into_iter();
        ranges.map(|range| diff[range.start as usize..range.end as usize].lines().last().unwrap()).collect()
    };
    assert_eq!(last_lines("./d/"), ["+1", "+2"]);
    assert_eq!(last_lines("d.txt"), ["+3"]);
    assert!(last_lines("other").is_empty());
}

#[test]
fn later_edits_are_told_from_later_touches() {
    let project = Project::new("touch back gone");
    let job = project.job("echo 1 > edited; echo 1 > touched; ln -s a link; rm back gone");
    project.sh("echo 2 > edited; touch touched back unrelated; rm link; ln -s b link");
    assert_eq!(job.record.changed_since(&project.root), paths(&["back", "edited", "link"]));
}

#[test]
fn text_that_is_not_utf_8_is_shown_escaped_where_git_does_not_read() {
    let project = Project::new("printf 'caf\\351\\nold\\n' > latin; touch plain");
    project.job("printf 'caf\\351\\nnew\\n' > latin; echo x > plain");
    assert!(
        project.diff().contains("# @@ -1,2 +1,2 @@\n#  caf\\xe9\n# -old\n# +new\ndiff --git a/plain"),
        "{}",
        project.diff()
    );
    project.sh("git apply -R ../job-1/diff.patch; test ! -s plain; grep -q new latin");
}
