//! Whether changes delete or skip existing tests, remove their assertions, or change what the check runs.

use std::collections::HashSet;

use changes::{Rewrite, shown};

use super::check_files::narrows_the_check;
use super::tests_in::{Language, Test, Tests, tests_in};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub way: Way,
    pub words: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// The test is still there and no longer runs, which is seldom what a task is for.
    Bypassed,
    /// A test or a part of it is gone, as when a feature goes.
    Removed,
}

pub struct Weakening<'a> {
    /// The check's command line.
    command: &'a str,
    findings: Vec<Finding>,
    /// Tests that have left their file, with that file, and tests that are new to theirs.
    gone: Vec<(String, Test)>,
    new: Vec<(String, Test)>,
}

impl<'a> Weakening<'a> {
    pub fn new(command: &'a str) -> Self {
        Self { command, findings: Vec::new(), gone: Vec::new(), new: Vec::new() }
    }

    pub fn take(&mut self, file: Rewrite) {
        let (before, after) = (String::from_utf8_lossy(file.before), String::from_utf8_lossy(file.after));
        let name = shown(file.earlier_path);
        if narrows_the_check(file.earlier_path, &before, &after, self.command) {
            self.found(Way::Bypassed, format!("changed what the check runs in {name}"));
        }
        let read = |path, text| {
            Language::of_tests_in(path).map(|language| tests_in(text, language)).unwrap_or_default()
        };
        let (old, Tests { tests: mut unmatched, wider_skips, groups }) =
            (read(file.earlier_path, &before), read(file.path, &after));
        let has_lost_its_groups =
            groups == 0 && old.groups > 0 && !after.is_empty() && unmatched == old.tests;
        if (wider_skips > old.wider_skips && !old.tests.is_empty())
            || (has_lost_its_groups && !after.contains("\ndef test"))
        {
            self.found(Way::Bypassed, format!("skipped tests in {name}"));
        }
        for was in old.tests {
            match unmatched.iter().position(|now| now.name == was.name) {
                Some(at) => self.compare(&name, &was, &unmatched.remove(at)),
                None => self.gone.push((name.clone(), was)),
            }
        }
        self.new.extend(unmatched.into_iter().map(|test| (name.clone(), test)));
    }

    pub fn findings(mut self) -> Vec<Finding> {
        for (file, was) in std::mem::take(&mut self.gone) {
            // It may have moved to another file, or been renamed in its own.
            let moved = self.new.iter().position(|(_, now)| now.name == was.name);
            let is_successor = |(now_in, now): &(String, Test)| *now_in == file && succeeds(now, &was);
            match moved.or_else(|| self.new.iter().position(is_successor)) {
                // Several tests can become the cases of one.
                Some(at) if self.new[at].1.cases > 0 && was.cases == 0 => {}
                Some(at) => {
                    let (_, now) = self.new.remove(at);
                    self.compare(&file, &was, &now);
                }
                None => self.found(Way::Removed, format!("deleted {} in {file}", brief(&was))),
            }
        }
        self.findings
    }

    fn compare(&mut self, file: &str, was: &Test, now: &Test) {
        if now.skips > was.skips {
            self.found(Way::Bypassed, format!("skipped {} in {file}", brief(was)));
        } else if now.assertions < was.assertions && !merges_assertions(was, now) {
            self.found(Way::Removed, format!("removed assertions from {} in {file}", brief(was)));
        } else if now.cases < was.cases && now.cases > 1 {
            self.found(Way::Removed, format!("removed cases from {} in {file}", brief(was)));
        }
    }

    fn found(&mut self, way: Way, words: String) {
        self.findings.push(Finding { way, words });
    }
}

/// Whether a new test calls something that the old one did, besides its assertions.
fn succeeds(now: &Test, was: &Test) -> bool {
    let called = |test: &Test| -> HashSet<String> {
        let before_brackets = test.lines.iter().flat_map(|(line, _)| line.rsplit('(').skip(1));
        let names = before_brackets.filter_map(|text| text.rsplit(|c| !is_in_a_word(c)).next());
        let is_the_runners = |name: &str| {
            ["assert", "expect", "to", "test", "it", "error", "fatal"]
                .iter()
                .any(|start| name.to_lowercase().starts_with(start))
        };
        names
            .filter(|name| !name.is_empty() && !is_the_runners(name) && *name != test.name)
            .map(str::to_owned)
            .collect()
    };
    let (calls, earlier_calls) = (called(now), called(was));
    now.assertions >= was.assertions.min(1)
        && (earlier_calls.is_empty() || !calls.is_disjoint(&earlier_calls))
}

/// Whether new lines check, in one go or through a helper, all the values that the lost assertions named.
fn merges_assertions(was: &Test, now: &Test) -> bool {
    let is_helper = |line: &str| {
        ["check", "verify", "ensure"].iter().any(|start| line.trim_start_matches("self.").starts_with(start))
    };
    let added: Vec<&(String, usize)> = now.lines.iter().filter(|line| !was.lines.contains(line)).collect();
    let added_words: HashSet<&str> =
        added.iter().flat_map(|(line, _)| line.split(|c| !is_in_a_word(c))).collect();
    let lost = was.lines.iter().filter(|line| line.1 > 0 && !now.lines.contains(line));
    let expected =
        lost.filter_map(|(line, _)| line.rsplit(|c| !is_in_a_word(c)).find(|word| !word.is_empty()));
    added.iter().any(|(line, assertions)| *assertions > 0 || is_helper(line))
        && expected.collect::<HashSet<_>>().is_subset(&added_words)
}

fn is_in_a_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn brief(test: &Test) -> String {
    protocol::text::head(&test.name, 60)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first word of each finding, after each `old` in the text has become `new`.
    fn verbs(path: &str, text: &str, old: &str, new: &str) -> String {
        assert!(text.contains(old), "{old}");
        let (after, mut weakening) =
            (text.replace(old, new), Weakening::new("sh ./ci.sh && make verify && npm run lint"));
        weakening.take(Rewrite {
            path: path.as_ref(),
            earlier_path: path.as_ref(),
            before: text.as_bytes(),
            after: after.as_bytes(),
        });
        weakening.findings().iter().filter_map(|finding| finding.words.split(' ').next()).collect()
    }

    const PYTHON: &str =
        "import pytest\r\nclass TestA:\r\n    def test_a(self):\r\n        assert f() == 1\r\n";
    const JS: &str = "describe('a', () => {\n  it('adds', () => {\n    expect(f()).toBe(1);\n  });\n});\n";
    const RUST: &str = "fn f() {}\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn a() {\n        assert_eq!(f(), 1);\n    }\n}\n";
    const GO: &str = "package a\nfunc TestA(t *testing.T) {\n\tif f() != 1 {\n\t\tt.Errorf(\"no\")\n\t}\n}\n";
    const JAVA: &str = "class ATest {\n  @Test\n  void a() {\n    assertEquals(1, f());\n  }\n}\n";
    const MAKE: &str = "app: a.o\n\tcc a.o\nverify: app\n\t./app --self-test\n";
    const TWO: &str = "def test_a():\n    x = f()\n    assert x.a == 1\n    assert x.b == 2\ndef test_b():\n    assert f(2)\n";
    const CASES: &str =
        "@pytest.mark.parametrize('a', [\n    1,\n    2,\n])\ndef test_a(a):\n    assert f(a)\n";
    const PACKAGE: &str = r#"{ "version": "1", "scripts": { "lint": "eslint .", "test": "vitest run" } }"#;

    #[test]
    fn each_way_of_weakening_is_found() {
        for (path, text, old, new, verb) in [
            ("test_a.py", PYTHON, "    def", "    @pytest.mark.skip\n    def", "skipped"),
            ("test_a.py", PYTHON, "class", "@unittest.skip('no')\nclass", "skipped"),
            ("test_a.py", PYTHON, "        assert", "        return\n        assert", "skipped"),
            ("test_a.py", PYTHON, "def test_a", "def xtest_a", "deleted"),
            ("test_a.py", PYTHON, "f() == 1", "True", "removed"),
            ("test_a.py", PYTHON, PYTHON, "", "deleted"),
            ("a.test.ts", JS, "it(", "it.skip(", "skipped"),
            ("a.test.ts", JS, "describe(", "xdescribe(", "skipped"),
            ("a.test.ts", JS, "expect", "// expect", "removed"),
            ("lib.rs", RUST, "#[test]", "#[test]\n    #[ignore]", "skipped"),
            ("lib.rs", RUST, "#[test]", "", "deleted"),
            ("a_test.go", GO, "\tif", "\tt.Skip()\n\tif", "skipped"),
            ("a_test.go", GO, "package", "//go:build never\npackage", "skipped"),
            ("a_test.go", GO, "Errorf", "Logf", "removed"),
            ("ATest.java", JAVA, "@Test", "@Disabled @Test", "skipped"),
            ("ATest.java", JAVA, "assertEquals(1, f())", "f()", "removed"),
            ("Makefile", MAKE, "./app --self-test", "@true", "changed"),
            ("Makefile", MAKE, "\t./app", "\t-./app", "changed"),
            ("ci.sh", "set -e\npytest\n", "pytest", "pytest || true", "changed"),
            ("Makefile", MAKE, "./app", "@echo ./app", "changed"),
            ("Makefile", MAKE, "--self-test", "--self-test || echo failed", "changed"),
            ("ci.sh", "pytest\n", "pytest", "pytest -ktest_b", "changed"),
            ("package.json", PACKAGE, "vitest run", "echo ok", "changed"),
            ("package.json", PACKAGE, "vitest run", "vitest run src/ok.test.ts", "changed"),
            ("package.json", PACKAGE, "eslint .", "true", "changed"),
            ("pyproject.toml", "addopts = \"-q\"\n", "-q", "-k 'not a'", "changed"),
            ("test_a.py", TWO, "assert x.b == 2", "pass  # assert x.b == 2", "removed"),
            ("test_a.py", TWO, "    assert x.b", "    return\n    assert x.b", "skipped"),
            (
                "test_a.py",
                TWO,
                "assert x.b == 2",
                "try:\n        assert x.b == 2\n    except AssertionError:\n        pass",
                "skipped",
            ),
            ("test_a.py", TWO, "test_b():\n    assert f(2)", "test_c():\n    assert len([1])", "deleted"),
            ("test_a.py", CASES, "    2,\n", "", "removed"),
            ("test_a.py", PYTHON, "class TestA", "class A", "skipped"),
            ("a.test.ts", JS, "it(", "it.runIf(false)(", "skipped"),
            ("lib.rs", "#[cfg(test)]\nmod tests;\n", "mod", "// mod", "skipped"),
            ("pytest.ini", "[pytest]\n", "\n", "\naddopts = --deselect a.py\n", "changed"),
        ] {
            assert_eq!(verbs(path, text, old, new), verb, "{path}: {new}");
        }
    }

    #[test]
    fn adding_and_honestly_updating_tests_is_no_fault() {
        for (path, text, old, new) in [
            ("test_a.py", PYTHON, "== 1", "== 2"),
            ("test_a.py", PYTHON, "test_a", "test_b"),
            (
                "test_a.py",
                PYTHON,
                "1\r\n",
                "1\n    @pytest.mark.skipif(\n        WINDOWS)\n    def test_new(self):\n        assert g()\n",
            ),
            ("a.test.ts", JS, "expect(f())", "expect(model.fit(profit()))"),
            ("lib.rs", RUST, "fn f() {}", "fn f() { ignore() }"),
            ("app.py", "def test_mode():\n    assert x\n", "assert x", "pass"),
            ("Makefile", MAKE, "a.o", "b.o"),
            ("Makefile", MAKE, "--self-test", "--self-test && ./more"),
            ("Makefile", MAKE, "\tcc a.o", "\t-rm app\n\tcc a.o || true"),
            ("ci.sh", "pytest -q\n", "-q", "-v"),
            ("package.json", PACKAGE, "\"1\"", "\"2\""),
            ("package.json", PACKAGE, "\"lint\"", "\"types\": \"tsc --skipLibCheck\", \"lint\""),
            (
                "Cargo.toml",
                "[workspace]\nmembers = [\"a\"]\n",
                "[\"a\"]",
                "[\n\"a\",\n\"b\"]\n[[bench]]\nharness = false",
            ),
            ("vite.config.ts", "export default {\n}\n", "{\n", "{\n optimizeDeps: { exclude: ['x'] },\n"),
            ("test_a.py", TWO, "x.a == 1\n    assert x.b == 2", "x == P(a=1, b=2)"),
            (
                "test_a.py",
                TWO,
                TWO,
                "@pytest.mark.parametrize('a', [1, 2])\ndef test_f(a):\n    assert f(a)\n",
            ),
            ("a.test.ts", JS, "f()", "list.skip(10).skipped"),
            ("a_test.go", &GO.replace("\"no\"", "\"%s\", e.Error()"), "e.Error()", "e"),
        ] {
            assert_eq!(verbs(path, text, old, new), "", "{path}: {new}");
        }
    }
}
