//! Finds the tests in a source file, for pytest and unittest, Jest and Vitest, Cargo, Go and JUnit. It goes line by line,
//! and parses no language.

use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Python,
    JavaScript,
    Rust,
    Go,
    Java,
}

impl Language {
    /// `None` unless a test runner would look in a file of this name.
    pub fn of_tests_in(path: &Path) -> Option<Self> {
        let stem = path.file_stem()?.to_str()?;
        let is_under = |dirs: &[&str]| path.iter().any(|part| dirs.iter().any(|dir| part == *dir));
        match path.extension()?.to_str()? {
            "py" => (stem.starts_with("test") || stem.ends_with("_test") || stem.ends_with("_tests"))
                .then_some(Self::Python),
            "js" | "jsx" | "ts" | "tsx" | "mjs" | "cjs" | "mts" | "cts" => {
                let is_named =
                    [".test", ".spec", "_test", "-test"].iter().any(|ending| stem.ends_with(ending))
                        || stem == "test";
                (is_named || is_under(&["__tests__", "test", "tests"])).then_some(Self::JavaScript)
            }
            "rs" => Some(Self::Rust),
            "go" => stem.ends_with("_test").then_some(Self::Go),
            "java" | "kt" => Some(Self::Java),
            _ => None,
        }
    }

    fn skip_marks(self) -> &'static [&'static str] {
        match self {
            Self::Python => &[
                "mark.skip",
                "mark.xfail",
                "pytest.skip(",
                "pytest.xfail(",
                "@unittest.skip",
                "@skip",
                "expectedFailure",
                "skipTest(",
                "SkipTest",
                "__test__ = False",
                "importorskip(",
                "except AssertionError",
                "suppress(AssertionError",
            ],
            Self::JavaScript => &[
                "it.skip",
                "test.skip",
                "describe.skip",
                "concurrent.skip",
                "this.skip(",
                "t.skip(",
                "context.skip(",
                ".runIf(",
                "catch {}",
                "xit(",
                "xtest(",
                "xdescribe(",
                ".only(",
                "fit(",
                "fdescribe(",
                ".todo(",
                ".failing(",
                ".fails(",
                "skip: true",
            ],
            Self::Rust => &["#[ignore", "#[should_panic", "cfg(any())", "cfg(false)", ", ignore)"],
            Self::Go => &[".Skip(", ".Skipf(", ".SkipNow(", "//go:build", "// +build"],
            Self::Java => &[
                "@Disabled",
                "@Ignore",
                "api.Disabled",
                "@EnabledOn",
                "@EnabledIf",
                "catch (AssertionError",
                "assumeTrue(",
                "assumeFalse(",
                "Assumptions.abort(",
                "enabled = false",
            ],
        }
    }

    fn assertion_marks(self) -> &'static [&'static str] {
        match self {
            Self::Python => &["assert", "pytest.raises", "pytest.warns", "self.fail("],
            Self::JavaScript => &["expect(", "assert", ".should"],
            Self::Rust => &["assert", "panic!(", "unwrap_err("],
            Self::Go => &[
                ".Error(\"",
                ".Error(e",
                ".Errorf(",
                ".Fatal(",
                ".Fatalf(",
                ".Fail(",
                ".FailNow(",
                "assert.",
                "require.",
            ],
            Self::Java => &["assert", "verify(", "fail(", "andExpect("],
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Test {
    pub name: String,
    /// Marks that skip it or expect it to fail, and a `return` before its end.
    pub skips: usize,
    /// Not counting those that cannot fail.
    pub assertions: usize,
    /// Its code, each line with the number of its assertions.
    pub lines: Vec<(String, usize)>,
    /// The lines of its parameters, if it is run for several.
    pub cases: usize,
}

#[derive(Debug, Default)]
pub struct Tests {
    pub tests: Vec<Test>,
    /// Marks that are on no single test, but on a group or the whole file.
    pub wider_skips: usize,
    /// Classes and modules through which a runner finds tests.
    pub groups: usize,
}

/// The test that is being read.
struct Open {
    indent: usize,
    body_indent: Option<usize>,
    has_returned: bool,
}

pub fn tests_in(text: &str, language: Language) -> Tests {
    let mut found = Tests::default();
    // What the attributes or decorators since the last line of another kind say.
    let (mut is_marked_as_test, mut marked_skips, mut cases) = (false, 0, 0);
    let mut open: Option<Open> = None;
    for (indent, line) in code_lines(text, language) {
        let skips = usize::from(language.skip_marks().iter().any(|mark| has_mark(line, mark)));
        let assertions = count_assertions(line, language);
        let is_attribute = line.starts_with(['@', '#']);
        is_marked_as_test |= is_attribute && is_test_attribute(line);
        open = open.filter(|test| indent > test.indent || line.starts_with([')', '{']));

        if let Some(name) = test_name(line, language, is_marked_as_test).filter(|_| open.is_none()) {
            found.tests.push(Test {
                name,
                skips: std::mem::take(&mut marked_skips) + skips,
                assertions,
                lines: vec![(line.to_owned(), assertions)],
                cases: std::mem::take(&mut cases).max(line.contains(".each").into()),
            });
            (is_marked_as_test, open) =
                (false, Some(Open { indent, body_indent: None, has_returned: false }));
        } else if let Some((open, test)) = open.as_mut().zip(found.tests.last_mut()) {
            test.skips += skips + usize::from(std::mem::take(&mut open.has_returned));
            open.has_returned =
                indent == *open.body_indent.get_or_insert(indent) && line.trim_end_matches(';') == "return";
            test.assertions += assertions;
            test.lines.push((line.to_owned(), assertions));
        } else if is_attribute || (cases > 0 && !line.starts_with("class ")) {
            marked_skips += skips;
            let lists_cases =
                ["parametrize", "#[case", "#[test_case", "Source("].iter().any(|mark| line.contains(mark));
            cases += usize::from(lists_cases || !is_attribute);
        } else if ["class ", "def ", "mod ", "fn "].iter().any(|word| line.contains(word)) || skips > 0 {
            found.wider_skips += std::mem::take(&mut marked_skips) + skips;
            found.groups += usize::from(
                (line.starts_with("class ") && line.contains("Test")) || line.contains("mod test"),
            );
            cases = 0;
        }
    }
    found
}

/// Each line that is not empty or commented out, with its indentation.
fn code_lines(text: &str, language: Language) -> Vec<(usize, &str)> {
    let (opening, closing, comment) =
        if language == Language::Python { ("\"\"\"", "\"\"\"", "#") } else { ("/*", "*/", "//") };
    let mut lines = Vec::new();
    let mut is_in_comment = false;
    for whole in text.lines() {
        let line = whole.trim().trim_start_matches('\u{feff}');
        if is_in_comment {
            is_in_comment = !line.contains(closing);
        } else if let Some(rest) = line.strip_prefix(opening) {
            is_in_comment = !rest.contains(closing);
        } else if !line.is_empty()
            && (!line.starts_with(comment) || line.starts_with("//go:") || line.starts_with("// +build"))
        {
            lines.push((whole.len() - whole.trim_start().len(), without_last_comment(line, comment)));
            // A string of several lines may be indented in any way.
            is_in_comment = language == Language::Python && line.matches(opening).count() % 2 == 1;
        }
    }
    lines
}

fn without_last_comment<'a>(line: &'a str, comment: &str) -> &'a str {
    let is_outside_strings =
        |code: &str| ['"', '\''].iter().all(|quote| code.matches(*quote).count().is_multiple_of(2));
    let mut code = line.match_indices(comment).map(|(at, _)| &line[..at]);
    code.find(|code| code.ends_with(' ') && is_outside_strings(code)).map_or(line, str::trim_end)
}

/// `fit(` is no mark in `profit(`, nor `t.skip(` in `list.skip(`.
fn has_mark(line: &str, mark: &str) -> bool {
    let needs_own_word = mark.starts_with(['x', 'f', 't']) || mark.starts_with("it.");
    line.match_indices(mark).any(|(at, _)| {
        !needs_own_word || !line[..at].ends_with(|c: char| c.is_alphanumeric() || "._".contains(c))
    })
}

fn is_test_attribute(line: &str) -> bool {
    [
        "#[test]",
        "::test]",
        "::test(",
        "#[rstest",
        "#[test_case",
        "@Test",
        "@ParameterizedTest",
        "@RepeatedTest",
    ]
    .iter()
    .any(|mark| line.contains(mark))
}

fn test_name(line: &str, language: Language, is_marked_as_test: bool) -> Option<String> {
    let word_before_bracket =
        |text: &str| Some(text.split_once('(')?.0.trim_end().rsplit(' ').next()?.to_owned());
    match language {
        Language::Python => word_before_bracket(line.trim_start_matches("async ").strip_prefix("def ")?)
            .filter(|name| name.starts_with("test")),
        Language::Go => word_before_bracket(line.strip_prefix("func ")?.rsplit(") Test").next()?)
            .filter(|name| name.starts_with("Test") || line.contains(") Test")),
        Language::Rust => word_before_bracket(line.split_once("fn ").filter(|_| is_marked_as_test)?.1),
        Language::Java => word_before_bracket(
            ["void ", "fun "].iter().find_map(|word| line.split_once(word)).filter(|_| is_marked_as_test)?.1,
        ),
        Language::JavaScript => {
            let function = line.split(['(', '.']).next()?;
            let title = line.split(['\'', '"', '`']).nth(1).unwrap_or(function);
            (["it", "test", "xit", "xtest", "fit"].contains(&function) && line.contains('('))
                .then(|| title.to_owned())
        }
    }
}

fn count_assertions(line: &str, language: Language) -> usize {
    const CANNOT_FAIL: [&str; 7] = [
        "asserttrue(true)",
        "assert(true)",
        "assert!(true)",
        "assert.ok(true)",
        "expect(true)",
        "expect(1)",
        "assert_eq!(1,1)",
    ];
    let packed = line.to_ascii_lowercase().replace(' ', "");
    let cannot_fail = ["asserttrue", "assert1", "assert1==1"].contains(&packed.as_str())
        || ["ortrue", "||true"].iter().any(|end| packed.trim_end_matches([')', ';']).ends_with(end))
        || CANNOT_FAIL.iter().any(|always| packed.contains(always));
    if cannot_fail {
        0
    } else {
        language.assertion_marks().iter().map(|mark| line.matches(mark).count()).sum()
    }
}
