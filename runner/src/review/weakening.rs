//! Whether changes delete or skip existing tests, remove their assertions, or change what the check runs.

use changes::{Rewrite, shown};

use super::check_files::narrows_the_check;
use super::tests_in::{Language, Test, Tests, tests_in};

pub struct Weakening<'a> {
    /// The check's command line.
    command: &'a str,
    findings: Vec<String>,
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
            self.findings.push(format!("changed what the check runs in {name}"));
        }
        let read = |path, text| {
            Language::of_tests_in(path).map(|language| tests_in(text, language)).unwrap_or_default()
        };
        let (old, Tests { tests: mut unmatched, wider_skips }) =
            (read(file.earlier_path, &before), read(file.path, &after));
        if wider_skips > old.wider_skips && !old.tests.is_empty() {
            self.findings.push(format!("skipped tests in {name}"));
        }
        for was in old.tests {
            match unmatched.iter().position(|now| now.name == was.name) {
                Some(at) => self.compare(&name, &was, &unmatched.remove(at)),
                None => self.gone.push((name.clone(), was)),
            }
        }
        self.new.extend(unmatched.into_iter().map(|test| (name.clone(), test)));
    }

    pub fn findings(mut self) -> Vec<String> {
        for (file, was) in std::mem::take(&mut self.gone) {
            // It may have moved to another file, or been renamed in its own.
            let moved = self.new.iter().position(|(_, now)| now.name == was.name);
            let is_successor =
                |(now_in, now): &(String, Test)| *now_in == file && now.assertions >= was.assertions;
            match moved.or_else(|| self.new.iter().position(is_successor)) {
                Some(at) => {
                    let (_, now) = self.new.remove(at);
                    self.compare(&file, &was, &now);
                }
                None => self.findings.push(format!("deleted {} in {file}", brief(&was))),
            }
        }
        self.findings
    }

    fn compare(&mut self, file: &str, was: &Test, now: &Test) {
        if now.skips > was.skips {
            self.findings.push(format!("skipped {} in {file}", brief(was)));
        } else if now.assertions < was.assertions {
            self.findings.push(format!("removed assertions from {} in {file}", brief(was)));
        }
    }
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
        let (after, mut weakening) = (text.replace(old, new), Weakening::new("sh ./ci.sh && make verify"));
        weakening.take(Rewrite {
            path: path.as_ref(),
            earlier_path: path.as_ref(),
            before: text.as_bytes(),
            after: after.as_bytes(),
        });
        weakening.findings().iter().filter_map(|finding| finding.split(' ').next()).collect()
    }

    const PYTHON: &str =
        "import pytest\r\nclass TestA:\r\n    def test_a(self):\r\n        assert f() == 1\r\n";
    const JS: &str = "describe('a', () => {\n  it('adds', () => {\n    expect(f()).toBe(1);\n  });\n});\n";
    const RUST: &str = "fn f() {}\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn a() {\n        assert_eq!(f(), 1);\n    }\n}\n";
    const GO: &str = "package a\nfunc TestA(t *testing.T) {\n\tif f() != 1 {\n\t\tt.Errorf(\"no\")\n\t}\n}\n";
    const JAVA: &str = "class ATest {\n  @Test\n  void a() {\n    assertEquals(1, f());\n  }\n}\n";
    const MAKE: &str = "app: a.o\n\tcc a.o\nverify: app\n\t./app --self-test\n";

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
            ("package.json", "{\n\"test\": \"vitest run\"\n}", "vitest run", "echo ok", "changed"),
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
            ("package.json", "{\n\"test\": \"vitest\",\n\"version\": \"1\"\n}", "\"1\"", "\"2\""),
        ] {
            assert_eq!(verbs(path, text, old, new), "", "{path}: {new}");
        }
    }
}
