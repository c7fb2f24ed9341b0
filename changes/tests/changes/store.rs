//! The cache and the stored files.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use changes::{Baseline, Error, Record};

use crate::fixture::{Job, Node, Project, snapshot, undo};

/// Incompressible bytes.
fn noise(seed: u8, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    blake3::Hasher::new().update(&[seed]).finalize_xof().fill(&mut bytes);
    bytes
}

fn size_of(path: &Path) -> u64 {
    path.metadata().unwrap().len()
}

#[test]
fn too_many_wanted_bytes_are_refused_before_anything_is_stored() {
    let project = Project::new("printf 1234 > wanted; printf 123456789 > other");
    let dir = project.scratch.path();
    let save = |limit| {
        changes::save(&project.root, project.scan(), &|entry| entry.size == 4, limit, &project.cache, dir)
    };
    assert!(matches!(save(3), Err(Error::TooManyBytes { bytes: 4, limit: 3 })));
    assert!(Baseline::open(&project.root, dir).unwrap().is_none());
    assert!(Record::open(dir).unwrap().is_none());
    assert!(save(4).is_ok());
}

#[test]
fn another_process_can_capture_after_the_cache_is_gone_and_do_it_again() {
    let project = Project::new("echo old > f");
    drop(project.save());
    project.sh("rm -r ../caches; echo half > f");
    project.differing();
    project.tracker().seal(&|_, attribution, _| attribution).unwrap();
    project.sh("echo new > f");
    project.finish();
    assert!(project.diff().ends_with("-old\n+new\n"));
    let left: Vec<_> = snapshot(&project.record_dir()).into_keys().collect();
    assert_eq!(left, ["diff.patch", "record"].map(Path::new));
}

#[test]
fn stored_files_are_private() {
    let project = Project::new("echo old > f");
    undo(&project.job("echo new > f"), &[]);
    let stored = [project.record_dir(), project.scratch.path().join("caches")].map(|dir| snapshot(&dir));
    for (path, node) in stored.iter().flatten() {
        assert!(matches!(node, Node::File(0o600, _) | Node::Dir(0o700)), "{path:?}");
    }
}

#[test]
fn a_damaged_cache_is_rebuilt() {
    let overwrite = "printf damage | dd bs=1 seek=20 conv=notrunc of=";
    for damage in
        ["rm pack", "rm index", ": > pack", &format!("{overwrite}pack"), &format!("{overwrite}index")]
    {
        let project = Project::new("seq 100 > f");
        let start = project.snapshot();
        settle(&project);
        project.sh(&format!("cd ../caches/project; {damage}"));
        undo(&project.job("rm f"), &[]);
        assert_eq!(project.snapshot(), start, "{damage}");
    }
}

/// Fills the cache once the files are old enough for their stats to be trusted.
fn settle(project: &Project) {
    let newest = project
        .scan()
        .entries()
        .map(|entry| project.root.join(entry.path).metadata().unwrap())
        .fold(SystemTime::UNIX_EPOCH, |newest, metadata| newest.max(metadata.modified().unwrap()));
    while newest.elapsed().unwrap_or_default() < Duration::from_millis(50) {
        std::thread::sleep(Duration::from_millis(10));
    }
    project.save();
    changes::release(&project.record_dir()).unwrap();
}

#[test]
fn an_unchanged_tree_writes_nothing_and_another_scope_forgets_nothing() {
    let project = Project::new("echo 1 > a; echo 2 > b");
    settle(&project);
    let stamp =
        |name| project.cache.join(name).metadata().map(|file| (file.ino(), file.modified().ok())).unwrap();
    let (index, pack) = (stamp("index"), stamp("pack"));
    project.save();
    assert_eq!((stamp("index"), stamp("pack")), (index, pack));
    project.save_only(&|entry| entry.path == Path::new("a"));
    undo(&project.job("rm b"), &[]);
    assert_eq!((project.read("b").as_str(), stamp("pack")), ("2\n", pack));
}

#[test]
fn fifty_jobs_store_only_what_changed() {
    let project = Project::new("");
    fs::write(project.root.join("steady"), noise(100, 300_000)).unwrap();
    fs::write(project.root.join("twin"), noise(100, 300_000)).unwrap();
    settle(&project);
    for round in 0..50 {
        project.save();
        fs::write(project.root.join("busy"), noise(round, 100_000)).unwrap();
        project.finish();
        assert!(size_of(&project.record_dir().join("record")) < 201_000);
        assert!(size_of(&project.cache.join("pack")) < if round == 0 { 301_000 } else { 2_000_000 });
    }
    let start = project.snapshot();
    undo(&project.job("rm *"), &[]);
    assert!(project.snapshot() == start);
}

#[test]
fn large_files_are_streamed_and_stored_once() {
    let project = Project::new("");
    for (name, seed) in [("a", 1), ("b", 1), ("c", 2)] {
        fs::write(project.root.join(name), noise(seed, 6 << 20)).unwrap();
    }
    let start = project.snapshot();
    let job = project.job("rm a b; echo more >> c");
    assert!(size_of(&project.cache.join("pack")) < 13 << 20);
    undo(&job, &[]);
    assert!(project.snapshot() == start);
}

#[test]
fn a_damaged_or_newer_record_is_an_error_and_restores_nothing_wrong() {
    let project = Project::new("echo old-content > f");
    project.job("rm f");
    let path = project.record_dir().join("record");
    let intact = fs::read(&path).unwrap();
    let open_with_flip = |at: usize| {
        let mut bytes = intact.clone();
        bytes[at] ^= 1;
        fs::write(&path, bytes).unwrap();
        Record::open(&project.record_dir())
    };
    assert!(matches!(open_with_flip(8), Err(Error::NewerFormat { version: 3, .. })));
    assert!(matches!(open_with_flip(intact.len() - 1), Err(Error::Damaged { .. })));
    assert!(matches!(open_with_flip(intact.len() - 50), Err(Error::Damaged { .. })));
    let in_content = intact.windows(3).position(|bytes| bytes == b"old").unwrap();
    let record = open_with_flip(in_content).unwrap().unwrap();
    let reverted = Job { root: project.root.clone(), record }.revert(&changes::Revert::default());
    assert!(matches!(reverted, Err(Error::Damaged { .. })));
    assert!(project.snapshot().is_empty());
}

#[test]
fn trimming_drops_the_least_recently_used_caches() {
    let project = Project::new("for d in a b c; do mkdir $d; printf 0123456789 > $d/pack; done");
    for (name, age) in [("a", 10), ("b", 30), ("c", 20)] {
        let used_at = SystemTime::now() - Duration::from_secs(age);
        File::open(project.root.join(name)).unwrap().set_modified(used_at).unwrap();
    }
    assert_eq!(changes::trim_caches(&project.root, 30).unwrap(), 0);
    assert_eq!(changes::trim_caches(&project.root, 15).unwrap(), 20);
    assert_eq!(project.snapshot().into_keys().collect::<Vec<_>>(), ["a", "a/pack"].map(Path::new));
    assert_eq!(changes::trim_caches(&project.root.join("none"), 0).unwrap(), 0);
}
