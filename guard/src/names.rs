//! What a file's name says about it. Names are compared without case, as APFS does.

use std::path::Path;

/// Manifests, and the lockfiles that go with each.
const MANIFESTS: &[(&str, &[&str])] = &[
    ("Cargo.toml", &["Cargo.lock"]),
    (
        "package.json",
        &["package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml", "bun.lock", "bun.lockb"],
    ),
    ("go.mod", &["go.sum", "go.work.sum"]),
    ("pyproject.toml", &["uv.lock", "poetry.lock", "pdm.lock"]),
    ("Pipfile", &["Pipfile.lock"]),
    ("Gemfile", &["Gemfile.lock"]),
    ("composer.json", &["composer.lock"]),
    ("Package.swift", &["Package.resolved"]),
    ("pubspec.yaml", &["pubspec.lock"]),
    ("mix.exs", &["mix.lock"]),
];

/// Codex makes these read-only in each writable directory, and mounts a placeholder if one is missing.
pub const CODEX_PROTECTED: [&str; 4] = [".git", ".codex", ".agents", ".aws"];

/// The caches that tools keep inside `node_modules`.
pub const NODE_CACHES: [&str; 4] = [".cache", ".vite", ".vite-temp", ".tmp"];

/// The file that Vim creates to find out whether it may write in a directory.
const VIM_WRITE_PROBE: &str = "4913";

pub fn lowercase_name(path: &Path) -> String {
    path.file_name().map(|name| name.to_string_lossy().to_ascii_lowercase()).unwrap_or_default()
}

pub fn name_bytes(path: &Path) -> &[u8] {
    let bytes = path.as_os_str().as_encoded_bytes();
    bytes.iter().rposition(|&byte| byte == b'/').map_or(bytes, |slash| &bytes[slash + 1..])
}

/// What precedes `ending`, if the path ends with it. Each file of a project meets dozens of these
/// tests, so the last byte is tried first.
#[inline(always)]
fn before<'a>(path: &'a Path, ending: &str) -> Option<&'a [u8]> {
    let (path, ending) = (path.as_os_str().as_encoded_bytes(), ending.as_bytes());
    if !path.last()?.eq_ignore_ascii_case(ending.last()?) {
        return None;
    }
    let (start, end) = path.split_at(path.len().checked_sub(ending.len())?);
    end.eq_ignore_ascii_case(ending).then_some(start)
}

#[inline]
pub fn is_named(path: &Path, names: &[&str]) -> bool {
    names
        .iter()
        .any(|name| before(path, name).is_some_and(|start| start.last().is_none_or(|&byte| byte == b'/')))
}

#[inline]
pub fn ends_with(path: &Path, endings: &[&str]) -> bool {
    endings.iter().any(|ending| before(path, ending).is_some())
}

/// Most files of a project pass this test, which spares them the slower ones. An ending in capitals takes the slow way.
#[inline]
pub fn is_plain_source(path: &Path) -> bool {
    let bytes = path.as_os_str().as_encoded_bytes();
    let Some(dot) = bytes.iter().rposition(|&byte| byte == b'.') else { return false };
    matches!(
        &bytes[dot + 1..],
        b"c" | b"h"
            | b"rs"
            | b"go"
            | b"java"
            | b"cpp"
            | b"md"
            | b"rst"
            | b"tsx"
            | b"jsx"
            | b"css"
            | b"html"
            | b"png"
            | b"svg"
    )
}

pub fn is_git(path: &Path) -> bool {
    is_named(path, &[".git"])
}

pub fn is_dependency_dir(path: &Path) -> bool {
    is_named(path, &["node_modules", ".venv"])
}

/// What appears merely because someone looks at a folder or has a file open.
pub fn is_viewer_litter(path: &Path) -> bool {
    is_named(path, &[".DS_Store", "Thumbs.db"])
        || (name_bytes(path).starts_with(b".") && ends_with(path, &[".swp", ".swo", ".swx"]))
}

pub fn is_litter(path: &Path) -> bool {
    is_viewer_litter(path)
        || is_named(path, &[VIM_WRITE_PROBE])
        || ends_with(path, &["~", ".pyc", "___jb_tmp___", "___jb_old___"])
        || [&b"._"[..], b".#"].iter().any(|start| name_bytes(path).starts_with(start))
}

/// The lockfile names of a manifest; none for any other file.
pub fn lockfiles_of(path: &Path) -> &'static [&'static str] {
    MANIFESTS.iter().find(|(manifest, _)| is_named(path, &[manifest])).map_or(&[], |(_, lockfiles)| lockfiles)
}

/// Other files that describe a package, and may name its dependencies by path.
const OTHER_MANIFESTS: [&str; 9] = [
    "setup.py",
    "setup.cfg",
    "requirements.txt",
    "requirements-dev.txt",
    "go.work",
    "pnpm-workspace.yaml",
    "pom.xml",
    "settings.gradle",
    "settings.gradle.kts",
];

pub fn is_manifest(path: &Path) -> bool {
    !lockfiles_of(path).is_empty() || is_named(path, &OTHER_MANIFESTS) || ends_with(path, &[".gemspec"])
}

/// Files that show a directory to be a tool's: a cache, or a virtual environment.
pub const TOOL_MARKERS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

pub fn has_tool_marker(dir: &Path) -> bool {
    TOOL_MARKERS.iter().any(|name| dir.join(name).exists())
}

/// This reads the directory.
pub fn has_manifest(dir: &Path) -> bool {
    dir.read_dir().into_iter().flatten().flatten().any(|child| is_manifest(child.file_name().as_ref()))
}

pub fn is_lockfile(path: &Path) -> bool {
    MANIFESTS.iter().any(|(_, lockfiles)| is_named(path, lockfiles))
}

/// The path as a literal profile entry. Codex reads `*?[]` as a glob, expands a leading `~` and
/// drops control characters, so a path with any of those has no such form.
pub fn literal(path: &Path) -> Option<&str> {
    let text = path.to_str()?;
    let misread = text.contains(|c: char| matches!(c, '*' | '?' | '[' | ']') || c.is_control());
    (!misread && !path.starts_with("~")).then_some(text)
}

/// Globs for exactly this path and what it holds. Under Seatbelt a wider one, such as `**/NAME`, would keep every
/// directory that it might pass through from being removed or renamed.
pub fn seatbelt_globs(path: &Path, is_dir: bool) -> Vec<String> {
    let mut glob = String::new();
    for (index, character) in path.to_string_lossy().char_indices() {
        match character {
            '*' | '?' | '[' | '{' => glob.extend(['[', character, ']']),
            '~' if index == 0 => glob.push_str("[~]"),
            // These do not survive the way into Seatbelt's regular expression.
            '"' | '\\' => glob.push('?'),
            _ if character.is_control() => glob.push('?'),
            _ => glob.push(character),
        }
    }
    if is_dir { vec![format!("{glob}/**"), glob] } else { vec![glob] }
}
