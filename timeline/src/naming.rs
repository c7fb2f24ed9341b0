//! Which paths a patch or a command names.

use std::path::{Component, Path, PathBuf};

use guard::real_path;

const PATCH_HEADERS: [&str; 4] = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];

/// The paths in a patch's headers, as they are written.
pub fn in_patch(patch: &str) -> impl Iterator<Item = &str> {
    let path = |line| PATCH_HEADERS.iter().find_map(|header| str::trim(line).strip_prefix(header));
    patch.lines().filter_map(path).map(str::trim).filter(|path| !path.is_empty())
}

/// The paths of the project that a write to `written` could reach: the entry itself and, if that is a
/// symlink, its target. Both are spelled as on disk. This looks at the project.
pub fn resolve(root: &Path, written: &Path) -> Vec<PathBuf> {
    let mut path = PathBuf::new();
    for part in root.join(written).components() {
        match part {
            Component::ParentDir => drop(path.pop()),
            part => path.push(part),
        }
    }
    let entry = path.parent().zip(path.file_name()).and_then(|(dir, name)| Some(real_path(dir)?.join(name)));
    let mut found: Vec<PathBuf> = entry.into_iter().chain(real_path(&path)).collect();
    found.dedup();
    found.iter().filter_map(|path| path.strip_prefix(root).ok()).map(Path::to_owned).collect()
}

/// Whether a command's text has the path's name as a word of its own, or at the end of a path that fits it.
pub fn is_in_command(command: &str, root: &Path, path: &Path) -> bool {
    let Some(name) = path.file_name().and_then(|name| name.to_str()) else { return false };
    let whole = root.join(path);
    command.match_indices(name).any(|(at, _)| {
        let (before, after) = (&command[..at], &command[at + name.len()..]);
        let stands_alone = !before.ends_with(continues_name) && !after.starts_with(continues_name);
        stands_alone && whole.parent().is_some_and(|dir| is_fitting_prefix(before, dir))
    })
}

fn continues_name(c: char) -> bool {
    c.is_alphanumeric() || "._-+~#@%".contains(c)
}

/// Whether the directories written in front of a name, if there are any, could be those that end `dir`.
fn is_fitting_prefix(mut before: &str, dir: &Path) -> bool {
    for name in dir.iter().rev().map(|name| name.to_string_lossy()) {
        let Some(rest) = before.strip_suffix('/') else { return true };
        match rest.strip_suffix(&*name).filter(|rest| !rest.ends_with(continues_name)) {
            Some(rest) => before = rest,
            None => {
                // `.`, `..`, a variable or a pattern could stand for anything.
                let word = rest.rsplit(|c| !continues_name(c)).next().unwrap_or_default();
                return word.chars().all(|c| c == '.') || rest[..rest.len() - word.len()].ends_with('$');
            }
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_names_a_path_by_its_name_with_directories_that_fit() {
        for (command, path, is_named) in [
            ("echo x >index.html", "index.html", true),
            ("cd src && rm 'my notes.md'", "src/my notes.md", true),
            ("sed -i s/a/b/ ./src/a.rs", "src/a.rs", true),
            ("touch /p/src/a.rs", "src/a.rs", true),
            ("touch $PWD/a \"$HOME\"/b ../c", "a", true),
            ("touch $PWD/a \"$HOME\"/b ../c", "b", true),
            ("touch $PWD/a \"$HOME\"/b ../c", "c", true),
            ("mkdir -p out/deep", "out", true),
            ("echo 新 > 订单/新.txt", "订单/新.txt", true),
            ("cat src/notes.md", "notes.md", false),
            ("cat mysrc/a.rs", "src/a.rs", false),
            ("cat a.rs.bak data.rs", "a.rs", false),
            ("prettier --write .", "src/a.js", false),
        ] {
            assert_eq!(
                is_in_command(command, Path::new("/p"), Path::new(path)),
                is_named,
                "{command}: {path}"
            );
        }
    }

    #[test]
    fn a_patch_names_its_files_through_symlinks_and_not_outside_the_project() {
        let temp = tempfile::tempdir().unwrap();
        let root = temp.path().canonicalize().unwrap();
        std::fs::create_dir(root.join("real")).unwrap();
        std::fs::write(root.join("real/f"), "").unwrap();
        std::os::unix::fs::symlink("real", root.join("dir")).unwrap();
        std::os::unix::fs::symlink("real/f", root.join("link")).unwrap();
        let patch = format!(
            "*** Begin Patch\r\n*** Add File: dir/new/../n \r\n+*** Add File: no\n*** Update File: link\n*** Move to: {}/m\n*** Delete File: ../x",
            root.display()
        );
        let paths: Vec<PathBuf> = in_patch(&patch).flat_map(|path| resolve(&root, Path::new(path))).collect();
        assert_eq!(paths, ["real/n", "link", "real/f", "m"].map(PathBuf::from));
    }
}
