//! A revert that is killed partway.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::fixture::{Job, Project, is_whole, reapply, this_test, undo};

/// Set, to a project's scratch directory, in the copy of the test that is to be killed.
const VICTIM: &str = "CHANGES_TEST_VICTIM";

fn each(script: &str) -> String {
    format!("for n in $(seq 10 39); do {script}; done")
}

#[test]
fn a_rerun_finishes_a_killed_undo() {
    if let Some(scratch) = std::env::var_os(VICTIM) {
        let scratch = Path::new(&scratch);
        undo(&Job::open(&scratch.join("project"), &scratch.join("job-1")), &[]);
        return;
    }
    let start = each("mkdir $n; printf '%s\\n' a x x b c > $n/text; echo old > $n/swap; chmod 555 $n");
    let script =
        each("chmod 755 $n; printf '%s\\n' a x x x b c > $n/text; rm $n/swap; mkdir $n/swap; chmod 555 $n");
    let later = each("echo later >> $n/text");
    let expected = Project::new(&format!("{start}; {later}"));

    // While logging, while removing, and early and late while writing.
    let moments: [fn(&Project) -> bool; 4] = [
        |project| project.record_dir().join("revert.log").exists(),
        |project| !project.root.join("30/swap").is_dir(),
        |project| project.root.join("12/swap").is_file(),
        |project| fs::read(project.root.join("35/text")).unwrap() == b"a\nx\nx\nb\nc\nlater\n",
    ];
    for has_come in moments {
        let project = Project::new(&start);
        let job = project.job(&script);
        project.sh(&later);
        let edited = project.snapshot();

        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(this_test()).env(VICTIM, project.scratch.path()).stdout(Stdio::null());
        let mut victim = command.spawn().unwrap();
        while !has_come(&project) && victim.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        victim.kill().unwrap();
        victim.wait().unwrap();
        assert!(has_come(&project));

        let rerun = undo(&job, &[]);
        assert!(is_whole(&rerun) && rerun.conflicts.is_empty(), "{rerun:?}");
        assert_eq!(project.snapshot(), expected.snapshot());
        reapply(&job, &[]);
        assert_eq!(project.snapshot(), edited);
        project.sh("chmod -R u+w .");
    }
    expected.sh("chmod -R u+w .");
}
