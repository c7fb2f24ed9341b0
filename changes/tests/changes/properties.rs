//! For random trees and edits: Git accepts the diff, and undo and reapply are exact.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use changes::Record;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::fixture::{Node, Project, Snapshot, is_whole, reapply, snapshot, succeed, undo};

const NAMES: &[&[u8]] = &[
    b"a",
    b"b",
    b"a.b",
    "订单".as_bytes(),
    b"two words ",
    b"\"q\\\t",
    b"x\ndiff --git a b",
    #[cfg(target_os = "linux")]
    b"\xff",
];
/// None can form a loop, below which Git cannot apply even its own diffs.
const TARGETS: &[&str] = &[".", "../missing", "目标", "no\nwhere"];
const LINES: &[&str] =
    &["a\n", "b\n", "c\n", "d\n", "\n", "crlf\r\n", "cr\r", "中文\n", "-- a\n", "++ b\n", "\\ x\n", "end"];

#[derive(Clone, Debug)]
enum Edit {
    Put(PathBuf, Node),
    Replace(Index, Node),
    Remove(Index),
    Splice(Index, Index, Vec<u8>),
    Chmod(Index, u32),
}

fn text(lines: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(select(LINES), 0..lines).prop_map(|lines| lines.concat().into_bytes())
}

fn edits(content: BoxedStrategy<Vec<u8>>) -> impl Strategy<Value = Vec<Edit>> {
    let path = vec(select(NAMES), 1..4).prop_map(|names| names.into_iter().map(OsStr::from_bytes).collect());
    let node = prop_oneof![
        4 => (select(&[0o644, 0o755, 0o600, 0o444][..]), content).prop_map(|(mode, bytes)| Node::File(mode, bytes)),
        1 => select(TARGETS).prop_map(|target| Node::Symlink(target.into())),
        1 => select(&[0o755, 0o700][..]).prop_map(Node::Dir),
    ]
    .boxed();
    let index = any::<Index>;
    let edit = prop_oneof![
        5 => (path, node.clone()).prop_map(|(path, node)| Edit::Put(path, node)),
        2 => (index(), node).prop_map(|(at, node)| Edit::Replace(at, node)),
        1 => index().prop_map(Edit::Remove),
        4 => (index(), index(), text(4)).prop_map(|(at, line, bytes)| Edit::Splice(at, line, bytes)),
        1 => (index(), select(&[0o755, 0o700][..])).prop_map(|(at, mode)| Edit::Chmod(at, mode)),
    ];
    vec(edit, 0..20)
}

fn remove(path: &Path) {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path).unwrap(),
        Ok(_) => fs::remove_file(path).unwrap(),
        Err(_) => {}
    }
}

fn put(root: &Path, path: &Path, node: &Node) {
    let mut at = root.to_owned();
    for name in path.parent().unwrap() {
        at.push(name);
        if !at.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            remove(&at);
            fs::create_dir(&at).unwrap();
        }
    }
    let path = root.join(path);
    remove(&path);
    let mode = match node {
        Node::Symlink(target) => return symlink(OsStr::from_bytes(target), path).unwrap(),
        Node::Dir(mode) => fs::create_dir(&path).map(|()| mode),
        Node::File(mode, bytes) => fs::write(&path, bytes).map(|()| mode),
    };
    fs::set_permissions(path, Permissions::from_mode(*mode.unwrap())).unwrap();
}

fn apply(root: &Path, edits: &[Edit]) {
    for edit in edits {
        let nodes: Vec<_> = snapshot(root).into_iter().collect();
        match edit {
            Edit::Put(path, node) => put(root, path, node),
            _ if nodes.is_empty() => {}
            Edit::Replace(at, node) => put(root, &at.get(&nodes).0, node),
            Edit::Remove(at) => remove(&root.join(&at.get(&nodes).0)),
            Edit::Splice(at, line, new) => {
                if let (path, Node::File(mode, bytes)) = at.get(&nodes) {
                    let mut lines: Vec<&[u8]> = bytes.split_inclusive(|byte| *byte == b'\n').collect();
                    lines.push(b"");
                    *line.get_mut(&mut lines) = new;
                    put(root, path, &Node::File(*mode, lines.concat()));
                }
            }
            Edit::Chmod(at, mode) => {
                if let (path, Node::File(..) | Node::Dir(_)) = at.get(&nodes) {
                    fs::set_permissions(root.join(path), Permissions::from_mode(*mode)).unwrap();
                }
            }
        }
    }
}

/// What Git can express: no directories, and of a mode only whether it is executable.
fn as_git_sees(snapshot: Snapshot) -> Snapshot {
    let nodes = snapshot.into_iter().filter_map(|(path, node)| match node {
        Node::Dir(_) => None,
        Node::File(mode, bytes) => Some((path, Node::File(mode & 0o100, bytes))),
        symlink => Some((path, symlink)),
    });
    nodes.collect()
}

fn any_content() -> BoxedStrategy<Vec<u8>> {
    prop_oneof![3 => text(30), 1 => vec(any::<u8>(), 0..200)].boxed()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: std::env::var("PROPTEST_CASES").map_or(64, |cases| cases.parse().unwrap()),
        ..ProptestConfig::default()
    })]

    #[test]
    fn git_apply_turns_before_into_after(start in edits(text(30).boxed()), job in edits(text(30).boxed())) {
        let (project, copy) = (Project::new(""), Project::new(""));
        apply(&project.root, &start);
        for (path, node) in project.snapshot().iter().filter(|(_, node)| !matches!(node, Node::Dir(_))) {
            put(&copy.root, path, node);
        }
        project.save();
        apply(&project.root, &job);
        project.finish();

        if project.diff().lines().any(|line| !line.starts_with('#')) {
            succeed(
                Command::new("git")
                    .args(["apply", "--whitespace=nowarn"])
                    .arg(Record::diff_path(&project.record_dir()))
                    .current_dir(&copy.root)
                    .env("GIT_CEILING_DIRECTORIES", copy.scratch.path())
                    .env("GIT_CONFIG_GLOBAL", "/dev/null")
                    .env_remove("GIT_DIR"),
            );
        }
        prop_assert_eq!(as_git_sees(copy.snapshot()), as_git_sees(project.snapshot()), "{}", project.diff());
    }

    #[test]
    fn undo_and_reapply_are_exact(start in edits(any_content()), job in edits(any_content())) {
        let project = Project::new("");
        apply(&project.root, &start);
        let before = project.snapshot();
        project.save();
        apply(&project.root, &job);
        let (after, job) = (project.snapshot(), project.finish());
        prop_assert!(job.record.changed_since(&project.root).is_empty());

        for _ in 0..2 {
            let undone = undo(&job, &[]);
            prop_assert_eq!(&project.snapshot(), &before);
            prop_assert!(is_whole(&undone) && undone.conflicts.is_empty() && undone.skipped.is_empty());
            let redone = reapply(&job, &[]);
            prop_assert_eq!(&project.snapshot(), &after);
            prop_assert_eq!(&redone.restored, &undone.restored);
            prop_assert!(!is_whole(&redone));
        }
    }
}
