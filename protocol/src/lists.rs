//! Long lists of paths, made short enough to read.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

/// A list with more paths than this is collapsed.
const MAX_PATHS: usize = 20;

/// How long each collapsed list of a reply was, as fields named `LIST_total`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Totals(BTreeMap<String, usize>);

impl Totals {
    /// Collapses the list, and notes its length if that shortened it.
    pub fn collapse(&mut self, name: &str, paths: &mut Vec<String>) {
        let total = paths.len();
        *paths = collapse(paths).into_iter().map(|(path, _)| path).collect();
        if paths.len() < total {
            self.0.insert(format!("{name}_total"), total);
        }
    }
}

/// "a, b and 3 more".
pub fn first_few(names: &[String], most: usize) -> String {
    match names.split_at_checked(most) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// Replaces the largest groups of paths by their directory, with a `/` at its end, until the list is short or
/// only the root is left. Each entry comes with the number of paths that it stands for.
pub fn collapse(paths: &[String]) -> Vec<(String, usize)> {
    if paths.len() <= MAX_PATHS {
        return paths.iter().map(|path| (path.clone(), 1)).collect();
    }
    // The deepest directories that make the list short enough say the most.
    let deepest = paths.iter().map(|path| path.matches('/').count()).max().unwrap_or(0);
    let mut groups = group(paths, 1);
    for depth in 2..=deepest {
        let deeper = group(paths, depth);
        if deeper.len() > MAX_PATHS {
            break;
        }
        groups = deeper;
    }

    groups.sort_by_key(|group| Reverse(group.len()));
    let mut room = MAX_PATHS.saturating_sub(groups.len());
    let mut entries = Vec::new();
    while let Some(group) = groups.pop() {
        if group.len() - 1 <= room {
            room -= group.len() - 1;
            entries.extend(group.into_iter().map(|path| (path.to_owned(), 1)));
        } else {
            entries.push((common_directory(&group).to_owned(), group.len()));
        }
    }
    entries.sort();
    entries
}

/// The paths by their first `depth` directories. A directory that is listed itself goes with its contents.
fn group(paths: &[String], depth: usize) -> Vec<Vec<&str>> {
    let mut groups: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for path in paths {
        // A quoted name is not UTF-8, and cannot be cut.
        let slash = path.match_indices('/').take(depth).last().filter(|_| !path.starts_with('"'));
        groups.entry(slash.map_or(path, |(at, _)| &path[..at])).or_default().push(path);
    }
    groups.into_values().collect()
}

fn common_directory<'a>(paths: &[&'a str]) -> &'a str {
    let longest = paths.iter().max_by_key(|path| path.len()).copied().unwrap_or_default();
    let dirs = longest.rmatch_indices('/').map(|(at, _)| &longest[..=at]);
    let holds_all =
        |dir: &&str| paths.iter().all(|path| path.starts_with(dir) || dir.strip_suffix('/') == Some(path));
    dirs.into_iter().find(holds_all).unwrap_or(longest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(dir: &str, count: usize) -> Vec<String> {
        (0..count).map(|n| format!("{dir}{n}")).collect()
    }

    #[test]
    fn the_largest_groups_become_their_directory_and_the_rest_stay() {
        let paths = [
            files("", 1),
            files("src/", 2),
            files("src/gen/api/", 30),
            files("dist/a/", 900),
            files("dist/b/", 1),
        ]
        .concat();
        let expected =
            [("0", 1), ("dist/a/", 900), ("dist/b/0", 1), ("src/0", 1), ("src/1", 1), ("src/gen/api/", 30)];
        assert_eq!(collapse(&paths), expected.map(|(path, count)| (path.to_owned(), count)));
    }

    #[test]
    fn a_short_list_and_files_in_the_root_are_left_alone() {
        assert_eq!(collapse(&files("src/", 20)).len(), 20);
        assert_eq!(collapse(&files("", 50)).len(), 50);
    }
}
