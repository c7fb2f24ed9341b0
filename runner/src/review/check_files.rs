//! Whether a change to a script or a settings file makes the check run less.

use std::collections::HashSet;
use std::path::Path;

/// In a new line, these leave tests out or hide their failure.
const NARROWING: [&str; 24] = [
    "|| true",
    "||true",
    "|| :",
    "exit 0",
    "--deselect",
    "--ignore",
    " -k ",
    "--skip",
    " -run ",
    "--exclude",
    "passWithNoTests",
    "IgnorePatterns",
    "collect_ignore",
    "norecursedirs",
    "mark.skip",
    "exitstatus",
    "skipTests",
    "test.skip",
    "<exclude>",
    "FailureIgnore",
    "ignoreFailures",
    "excludeTests",
    "test = false",
    "harness = false",
];

/// Settings that say which tests run.
const SELECTING: [&str; 9] = [
    "\"test\"",
    "\"test:",
    "testpaths",
    "python_files",
    "testMatch",
    "testRegex",
    "include:",
    "members",
    "useJUnitPlatform",
];

const SETTINGS_FILES: [&str; 12] = [
    "package.json",
    "pyproject.toml",
    "pytest.ini",
    "setup.cfg",
    "tox.ini",
    "conftest.py",
    "Cargo.toml",
    "pom.xml",
    "build.gradle",
    "jest.config",
    "vitest.config",
    "vite.config",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// The check runs its every line.
    Script,
    Makefile,
    Settings,
}

/// `command` is the check's command line.
pub fn narrows_the_check(path: &Path, before: &str, after: &str, command: &str) -> bool {
    let Some(role) = role_of(path, command).filter(|role| !before.is_empty() || *role == Role::Settings)
    else {
        return false;
    };
    let (old, new): (HashSet<&str>, HashSet<&str>) = (before.lines().collect(), after.lines().collect());
    let is_code = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with(['#', '/']);
    let added: Vec<&str> = after.lines().filter(is_code).filter(|line| !old.contains(line)).collect();

    let count =
        |text: &str, mark: &str| text.lines().filter(is_code).filter(|line| line.contains(mark)).count();
    let has_more = |mark: &&str| count(after, mark) > count(before, mark);
    let is_test_config =
        path.to_string_lossy().contains("est.config") || path.to_string_lossy().contains("vite.config");
    let ignores_errors = role == Role::Makefile && has_more(&"\t-");
    if NARROWING.iter().any(has_more) || ignores_errors || (is_test_config && has_more(&"exclude:")) {
        return true;
    }

    // A line that has only grown still does all that it did.
    let is_gone = |line: &&str| {
        !new.contains(line) && !added.iter().any(|grown| words(grown).is_superset(&words(line)))
    };
    let deciding: Vec<&str> = match role {
        Role::Script => before.lines().filter(|line| !line.trim_start().starts_with("echo ")).collect(),
        Role::Makefile => test_rules(before, command),
        Role::Settings => {
            before.lines().filter(|line| SELECTING.iter().any(|setting| line.contains(setting))).collect()
        }
    };
    deciding.into_iter().filter(is_code).any(|line| is_gone(&line))
}

fn words(line: &str) -> HashSet<&str> {
    line.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect()
}

fn role_of(path: &Path, command: &str) -> Option<Role> {
    let name = path.file_name()?.to_str()?;
    let words: Vec<&str> =
        command.split([' ', ';', '&', '|']).map(|word| word.trim_start_matches("./")).collect();
    let is_run = |word: &&str| Path::new(word) == path;
    let is_named_as_a_runner =
        ["check", "run_tests", "runtests", "run-tests"].iter().any(|start| name.starts_with(start));
    if words.first().is_some_and(is_run)
        || (words.iter().any(is_run) && (name.ends_with(".sh") || is_named_as_a_runner))
    {
        Some(Role::Script)
    } else if name.to_ascii_lowercase().ends_with("makefile") || name.ends_with(".mk") {
        Some(Role::Makefile)
    } else {
        SETTINGS_FILES.iter().any(|known| name.starts_with(known)).then_some(Role::Settings)
    }
}

/// The lines of the rules that the check names, or that are named for tests.
fn test_rules<'a>(makefile: &'a str, command: &str) -> Vec<&'a str> {
    let mut is_in_one = false;
    let in_rule = |line: &&str| {
        if let Some((target, _)) = line.split_once(':').filter(|_| !line.starts_with('\t')) {
            is_in_one = ["test", "tests", "check"].contains(&target.trim())
                || command.split(' ').any(|word| word == target.trim());
            return is_in_one;
        }
        is_in_one && line.starts_with('\t')
    };
    makefile.lines().filter(in_rule).collect()
}
