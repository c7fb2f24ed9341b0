//! The project's ignore rules, frozen before the subagent can edit them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use protocol::text::read_text;

/// The text of the rules that apply from each absolute directory down.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IgnoreRules(BTreeMap<String, String>);

impl IgnoreRules {
    /// The rules above `root`, if it lies inside a repository, and that repository's excludes.
    pub fn above(root: &Path) -> Self {
        let mut rules = Self::default();
        if let Some(top) = root.ancestors().find(|dir| dir.join(".git").exists()) {
            rules.add(top, &top.join(".git/info/exclude"));
            root.ancestors().skip(1).take_while(|dir| dir.starts_with(top)).for_each(|dir| rules.read(dir));
        }
        rules
    }

    pub fn read(&mut self, dir: &Path) {
        self.add(dir, &dir.join(".gitignore"));
    }

    pub fn read_all(&mut self, dirs: Vec<PathBuf>) {
        let read = |dir: PathBuf| {
            let mut rules = Self::default();
            rules.read(&dir);
            rules.0
        };
        for (dir, text) in dirs.into_par_iter().flat_map_iter(read).collect::<Vec<_>>() {
            self.0.entry(dir).or_default().push_str(&text);
        }
    }

    fn add(&mut self, dir: &Path, file: &Path) {
        if let (Some(dir), Ok(text)) = (dir.to_str(), read_text(file, 1 << 20)) {
            self.0.entry(dir.to_owned()).or_default().extend([&text, "\n"]);
        }
    }

    /// For one question: compiles only the lines that could bear on it, which are seldom any.
    pub fn ignores_dir(mut self, dir: &Path) -> bool {
        let path = dir.to_string_lossy();
        let could_match = |line: &&str| {
            line.contains(['[', '{', '\\'])
                || line.split(|c: char| !c.is_alphanumeric()).all(|word| path.contains(word))
        };
        for text in self.0.values_mut() {
            *text = text.lines().filter(could_match).collect::<Vec<_>>().join("\n");
        }
        self.matcher().ignores(dir, true)
    }

    /// Matches absolute paths; rules are compiled when first needed.
    pub fn matcher(&self) -> Matcher<'_> {
        Matcher(
            self.0.iter().map(|(dir, text)| (PathBuf::from(dir), (&**text, Default::default()))).collect(),
        )
    }
}

pub struct Matcher<'a>(BTreeMap<PathBuf, (&'a str, std::sync::OnceLock<Gitignore>)>);

impl Matcher<'_> {
    pub fn ignores(&self, path: &Path, is_dir: bool) -> bool {
        let verdicts = path.ancestors().skip(1).filter_map(|dir| {
            let (text, compiled) = self.0.get(dir)?;
            Some(compiled.get_or_init(|| compile(dir, text)).matched_path_or_any_parents(path, is_dir))
        });
        verdicts.into_iter().find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}

fn compile(dir: &Path, text: &str) -> Gitignore {
    let mut builder = GitignoreBuilder::new(dir);
    for line in text.lines() {
        // Git passes over a line that it cannot read.
        let _ = builder.add_line(None, line);
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_question_gets_the_same_answer_as_the_whole_matcher() {
        for (text, expected) in [
            ("*.o\nbuild/\n", true),
            ("[Bb]uild", true),
            ("b*d", true),
            ("/app", true),
            ("/build\n# build", false),
            ("build\n!app/build", false),
        ] {
            let (rules, dir) = (IgnoreRules([("/p".into(), text.into())].into()), Path::new("/p/app/build"));
            assert_eq!(
                (rules.matcher().ignores(dir, true), rules.clone().ignores_dir(dir)),
                (expected, expected),
                "{text}"
            );
        }
    }
}
