//! Finds the paths that a failed command names, and that exist but cannot be read in the sandbox.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use guard::Reach;

const MAX_LOOKED_UP: usize = 200;
const MAX_NAMED: usize = 3;

/// This blocks.
pub fn paths_in(output: &str, root: &Path, reach: &Reach) -> BTreeSet<PathBuf> {
    let home = reach.around.caller.var("HOME").map(Path::new);
    let resolve = |word: &str| match word.strip_prefix("~/") {
        Some(rest) => Some(home?.join(rest)),
        None => (word.starts_with('/') || word.starts_with("../")).then(|| root.join(word)),
    };
    // A path may hold spaces, so what stands between quotes or colons is tried as well as each word.
    let phrases = output.split(['\'', '"', '`', ':', '\n', '‘', '’']).map(str::trim);
    let words = output
        .split(|c: char| c.is_whitespace() || "'\"`:=,;()[]".contains(c))
        .map(|word| word.trim_end_matches('.'));
    let candidates: BTreeSet<PathBuf> = phrases.chain(words).filter_map(resolve).collect();
    let outside =
        candidates.iter().filter(|path| !path.starts_with(root) || path.iter().any(|part| part == ".."));
    // A file that was to be created is missing for want of its directory.
    let existing = outside
        .take(MAX_LOOKED_UP)
        .filter_map(|path| path.ancestors().take(2).find_map(|part| part.canonicalize().ok()));
    existing.filter(|path| reach.lacks(path)).collect()
}

/// `None` if there are no paths.
pub fn advice(paths: &BTreeSet<PathBuf>, root: &Path) -> Option<String> {
    let named: Vec<String> = paths.iter().take(MAX_NAMED).map(|path| path.display().to_string()).collect();
    (!named.is_empty()).then(|| {
        format!(
            "The sandbox cannot read {}. If the task needs that, add it to readable (or writable) under [projects.{:?}] in config.toml.",
            named.join(", "),
            root
        )
    })
}
