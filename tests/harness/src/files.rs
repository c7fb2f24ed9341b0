//! Writing and comparing trees.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// Another process writes it: a child that a parallel test forks while we had it open would make it "busy".
pub fn write_program(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    let script =
        r#"mkdir -p "$(dirname "$0")" && cat > "$0.new" && chmod 755 "$0.new" && mv -f "$0.new" "$0""#;
    let mut writer =
        Command::new("sh").args(["-c", script]).arg(path.as_ref()).stdin(Stdio::piped()).spawn().unwrap();
    writer.stdin.take().unwrap().write_all(content.as_ref()).unwrap();
    assert!(writer.wait().unwrap().success());
}

/// Every entry's mode with its bytes or link target, by relative path.
pub type Snapshot = BTreeMap<PathBuf, (u32, Vec<u8>)>;

pub fn snapshot(root: &Path) -> Snapshot {
    let (mut found, mut dirs) = (Snapshot::new(), vec![root.to_owned()]);
    while let Some(dir) = dirs.pop() {
        for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
            let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { continue };
            let content = match metadata.file_type() {
                kind if kind.is_symlink() => {
                    fs::read_link(&path).unwrap().into_os_string().into_encoded_bytes()
                }
                kind if kind.is_file() => fs::read(&path).unwrap_or_default(),
                _ => Vec::new(),
            };
            found.insert(
                path.strip_prefix(root).unwrap().to_owned(),
                (metadata.permissions().mode(), content),
            );
            dirs.extend(metadata.is_dir().then_some(path));
        }
    }
    found
}

/// The paths at which two snapshots differ.
pub fn differences(before: &Snapshot, after: &Snapshot) -> Vec<String> {
    let paths: std::collections::BTreeSet<&PathBuf> = before.keys().chain(after.keys()).collect();
    paths
        .into_iter()
        .filter(|path| before.get(*path) != after.get(*path))
        .map(|path| path.display().to_string())
        .collect()
}

/// The files under `root` that hold `text`.
pub fn holding(root: &Path, text: &str) -> Vec<PathBuf> {
    let holds = |content: &[u8]| content.windows(text.len()).any(|window| window == text.as_bytes());
    snapshot(root).into_iter().filter(|(_, (_, content))| holds(content)).map(|(path, _)| path).collect()
}

pub fn total_bytes(root: &Path) -> usize {
    snapshot(root).values().map(|(_, content)| content.len()).sum()
}
