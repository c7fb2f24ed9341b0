//! Whether a change to a script or a settings file makes the check run less.

use std::collections::HashSet;
use std::path::Path;

/// In a settings file, these leave tests out or hide their failure.
const NARROWING_SETTINGS: [&str; 14] = [
    "--deselect",
    "--ignore",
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
];

/// In a command, a word that starts with one of these does the same.
const NARROWING_OPTIONS: [&str; 13] = [
    "-k",
    "-t",
    "-m",
    "-run",
    "--deselect",
    "--ignore",
    "--skip",
    "--exclude",
    "--passWithNoTests",
    "--test",
    "--filter",
    "-DskipTests",
    "-Dtest",
];

/// Settings that say which tests run.
const SELECTING: [&str; 6] =
    ["testpaths", "python_files", "testMatch", "testRegex", "members", "useJUnitPlatform"];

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
    match role {
        Role::Script => runs_less(&before.lines().collect::<Vec<_>>(), &after.lines().collect::<Vec<_>>()),
        Role::Makefile => runs_less(&test_rules(before, command), &test_rules(after, command)),
        Role::Settings if path.ends_with("package.json") => package_runs_less(before, after, command),
        Role::Settings => selects_less(before, after),
    }
}

/// Whether a command is gone, has been told to leave tests out, or has had its failure hidden.
fn runs_less(before: &[&str], after: &[&str]) -> bool {
    let count_hidden_failures = |lines: &[&str]| {
        lines
            .iter()
            .filter(|line| {
                is_code(line) && (line.contains("||") || line.contains("exit 0") || line.starts_with("\t-"))
            })
            .count()
    };
    let (old, new) = (commands_in(before), commands_in(after));
    !old.is_empty()
        && (count_hidden_failures(after) > count_hidden_failures(before)
            || old.iter().any(|was| !new.iter().any(|now| does_as_much(now, was))))
}

fn commands_in<'a>(lines: &[&'a str]) -> Vec<Vec<&'a str>> {
    let commands = lines.iter().filter(|line| is_code(line)).flat_map(|line| line.split([';', '&']));
    let commands = commands
        .map(|command| command.trim_start_matches(['\t', '@', '-']).split_whitespace().collect::<Vec<_>>());
    commands.filter(|words| words.first().is_some_and(|program| *program != "echo")).collect()
}

fn does_as_much(now: &[&str], was: &[&str]) -> bool {
    let is_needed = |word: &&&str| !word.starts_with('-') || word.contains("test");
    let names_tests =
        |word: &str| !word.starts_with('-') && word.contains("test") && word.contains(['/', '.', ':']);
    // Where it named its tests already, a further one only adds to them.
    let ran_all = !was.iter().skip(1).any(|word| names_tests(word));
    let narrows = |word: &&str| {
        NARROWING_OPTIONS.iter().any(|option| word.starts_with(option)) || (ran_all && names_tests(word))
    };
    // In `python -m pytest` the option comes before the program.
    let arguments = now.iter().skip_while(|word| Some(*word) != was.first()).skip(1);
    was.iter().filter(is_needed).all(|word| now.contains(word))
        && !arguments.filter(|word| !was.contains(word)).any(narrows)
}

fn package_runs_less(before: &str, after: &str, command: &str) -> bool {
    let read = |text: &str| {
        serde_json::from_str::<serde_json::Value>(text.trim_start_matches('\u{feff}')).unwrap_or_default()
    };
    let (old, new) = (read(before), read(after));
    let test_script = old["scripts"]["test"].as_str().unwrap_or_default();
    let is_run = |name: &str| {
        name == "test"
            || [command, test_script].iter().any(|line| line.split([' ', ';', '&']).any(|word| word == name))
    };
    let mut scripts = old["scripts"].as_object().into_iter().flatten().filter(|(name, _)| is_run(name));
    scripts.any(|(name, was)| {
        runs_less(&[was.as_str().unwrap_or_default()], &[new["scripts"][name].as_str().unwrap_or_default()])
    }) || selects_less(&format!("{:#}", old["jest"]), &format!("{:#}", new["jest"]))
}

fn selects_less(before: &str, after: &str) -> bool {
    let count_narrowing = |text: &str| {
        let mut is_about_tests = true;
        let narrows = |line: &&str| {
            if line.starts_with('[') {
                is_about_tests = !line.contains("bench") && !line.contains("example");
            }
            let is_for_vite =
                line.contains("optimizeDeps") || line.contains("coverage") || !text.contains("test:");
            NARROWING_SETTINGS.iter().any(|mark| line.contains(mark))
                || (is_about_tests && ["test = false", "harness = false"].contains(&line.trim()))
                || (line.contains("exclude:") && !is_for_vite)
                || (line.contains("addopts") && (line.contains("-k") || line.contains("-m ")))
                || (line.contains("testpaths") && !before.is_empty())
        };
        text.lines().filter(|line| is_code(line)).filter(narrows).count()
    };
    let is_selecting = |line: &&str| {
        SELECTING.iter().any(|setting| line.contains(setting))
            || (line.contains("include:") && before.contains("test:"))
    };
    let still_there = words(after);
    count_narrowing(after) > count_narrowing(before)
        || before
            .lines()
            .filter(|line| is_code(line))
            .filter(is_selecting)
            .any(|line| !words(line).is_subset(&still_there))
}

fn is_code(line: &str) -> bool {
    !line.trim().is_empty() && !line.trim_start().starts_with('#') && !line.trim_start().starts_with("//")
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
