//! `commit`: a chain's changes, and nothing of the person's.

use harness::{World, said};

use crate::{assert_has, runs};

fn after_a_task(before: &str, work: &str) -> World {
    let world = World::new(runs(work));
    world.sh("mkdir pkg; seq 30 > pkg/a; seq 5 > pkg/gone; echo old > other; printf 'x\\0' > pkg/binary; echo '*.log' > .gitignore");
    world.commit_all();
    world.sh(&format!("git config user.name Someone; git config user.email someone@example.com; {before}"));
    world.cli_ok(&["run", "Do the work\nin full", "-C", "pkg", "--allow", "."]);
    world
}

#[test]
fn the_persons_staged_and_unstaged_work_stays_as_it_is() {
    let before = "perl -pi -e 's/^2$/staged/' pkg/a; echo staged >> other; git add -A; perl -pi -e 's/^29$/unstaged/' pkg/a
        printf '#!/bin/sh\\necho Hooked >> $1' > .git/hooks/commit-msg; chmod +x .git/hooks/commit-msg";
    let world = after_a_task(
        before,
        "perl -pi -e 's/^15$/task/' a; rm gone; printf 'y\\0' > binary; echo x > 'new 文件'; chmod +x new*; ln -s a link; echo x > x.log",
    );
    world.model.set_script(runs("perl -pi -e 's/^20$/more/' a"));
    world.cli_ok(&["continue", "More."]);
    let files = world.sh("cat pkg/a other");
    assert_has(&world.cli_ok(&["commit"]), "Committed 5 files");

    assert_eq!(world.sh("git log -1 --format='%an %B'"), "Someone Do the work\nHooked\n\n");
    let added = |diff: &str| world.sh(&format!("git {diff} -- pkg/a other | grep '^+[a-z]' | xargs"));
    assert_eq!(
        [added("show"), added("diff --cached"), added("diff")],
        ["+task +more\n", "+staged +staged\n", "+unstaged\n"]
    );
    assert_eq!(
        world.sh("git status --short; git ls-tree -r HEAD | grep -c '^120000\\|^100755'"),
        "M  other\nMM pkg/a\n2\n"
    );
    assert_eq!(world.sh("cat pkg/a other"), files);
    assert_has(&said(&world.cli(&["commit"])), "nothing to commit");
}

#[test]
fn nothing_changes_if_the_lines_are_entangled_or_a_hook_refuses() {
    for (before, after, cause) in [
        ("perl -pi -e 's/^15$/15 mine/' pkg/a", "true", "cannot be separated"),
        (
            "perl -pi -e 's/^2$/mine/' pkg/a",
            "printf '#!/bin/sh\\ngit add pkg/a' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
            "taken back",
        ),
        (
            "echo mine > other",
            "printf '#!/bin/sh\\ngit add -u' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
            "taken back",
        ),
        ("true", "git checkout -q pkg/a", "no longer there"),
        (
            "printf '#!/bin/sh\\nexit 1' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
            "true",
            "Git did not commit",
        ),
    ] {
        let world = after_a_task(before, "perl -pi -e 's/^15/task/' a; echo x > new");
        let state = || world.sh("git rev-parse HEAD; git ls-files -s; git status --short");
        world.sh(after);
        let before = state();
        let output = world.cli(&["commit", "-m", "Mine"]);
        assert!(!output.status.success());
        assert_has(&said(&output), cause);
        assert_eq!(state(), before);
    }
}

#[test]
fn gits_line_ends_are_kept() {
    let world = after_a_task(
        "git config core.autocrlf true; rm pkg/a; git checkout -q pkg/a; printf 'mine\\r\\n' >> pkg/a",
        "perl -pi -e 's/^15/task/' a",
    );
    world.cli_ok(&["commit"]);
    assert_eq!(world.sh("git show HEAD:pkg/a"), world.sh("seq 30 | sed s/^15/task/"));
}

#[test]
fn a_file_that_git_holds_with_crlf_stays_so_and_keeps_its_flag() {
    let before = "perl -pi -e 's/$/\\r/' pkg/a; git commit -qam crlf; echo '* text=auto' > .gitattributes
        printf 'mine\\r\\n' >> pkg/a; git update-index --skip-worktree pkg/a";
    let world = after_a_task(before, "perl -pi -e 's/^15/task/' a");
    world.cli_ok(&["commit"]);
    assert_eq!(world.sh("git show --format= --numstat; git ls-files -v pkg/a"), "1\t1\tpkg/a\nS pkg/a\n");
}

#[test]
fn a_follow_up_is_committed_after_its_parent_and_what_a_hook_adds_is_no_longer_pending() {
    let hook = "printf '#!/bin/sh\\necho x >> version; git add version' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit";
    let world = after_a_task(hook, "perl -pi -e 's/^15/task/' a; echo x > new");
    world.sh("git add -N pkg/new");
    world.cli_ok(&["commit"]);
    world.model.set_script(runs("perl -pi -e 's/task/again/' a; echo y >> new"));
    world.cli_ok(&["continue", "Once more"]);
    world.cli_ok(&["commit"]);
    assert_eq!(world.sh("git status --short; git log -2 --format=%s"), "Once more\nDo the work\n");
}

#[test]
fn the_persons_untracked_file_is_not_committed_under_a_new_name() {
    let world = after_a_task("seq 100 200 > pkg/draft", "mv draft notes");
    assert_has(&said(&world.cli(&["commit"])), "pkg/notes");
}
