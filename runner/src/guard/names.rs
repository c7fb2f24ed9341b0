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

fn lowercase_name(path: &Path) -> String {
    path.file_name().map(|name| name.to_string_lossy().to_ascii_lowercase()).unwrap_or_default()
}

fn name_bytes(path: &Path) -> &[u8] {
    let bytes = path.as_os_str().as_encoded_bytes();
    memchr::memrchr(b'/', bytes).map_or(bytes, |slash| &bytes[slash + 1..])
}

fn is_named(path: &Path, names: &[&str]) -> bool {
    let name = name_bytes(path);
    names.iter().any(|candidate| name.eq_ignore_ascii_case(candidate.as_bytes()))
}

fn ends_with(path: &Path, endings: &[&str]) -> bool {
    let name = name_bytes(path);
    endings.iter().any(|ending| {
        name.len()
            .checked_sub(ending.len())
            .is_some_and(|at| name[at..].eq_ignore_ascii_case(ending.as_bytes()))
    })
}

pub fn is_git(path: &Path) -> bool {
    is_named(path, &[".git"])
}

fn starts_with_dotenv(path: &Path) -> bool {
    name_bytes(path).get(..4).is_some_and(|start| start.eq_ignore_ascii_case(b".env"))
}

pub fn is_dotenv_example(path: &Path) -> bool {
    const HARMLESS: [&str; 7] = ["example", "sample", "template", "tmpl", "dist", "defaults", "schema"];
    starts_with_dotenv(path)
        && lowercase_name(path).split(['.', '-', '_']).any(|word| HARMLESS.contains(&word))
}

pub fn is_dotenv(path: &Path) -> bool {
    starts_with_dotenv(path) && !is_dotenv_example(path)
}

/// A file that is a credential whatever it holds.
pub fn is_credential(path: &Path) -> bool {
    is_dotenv(path)
        || is_named(path, &["id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk"])
        || ends_with(path, &[".p12", ".pfx", ".jks", ".keystore", ".ppk", ".p8"])
}

/// A file that is a credential if it holds a private key, and a certificate or a document if not.
pub fn may_be_private_key(path: &Path) -> bool {
    ends_with(path, &[".pem", ".key", "_rsa", "_ecdsa", "_ed25519"])
}

pub fn is_dependency_dir(path: &Path) -> bool {
    is_named(path, &["node_modules", ".venv"])
}

pub fn is_never_source_dir(path: &Path) -> bool {
    is_named(
        path,
        &[
            "__pycache__",
            ".pytest_cache",
            ".mypy_cache",
            ".ruff_cache",
            ".hypothesis",
            ".tox",
            ".nyc_output",
            ".parcel-cache",
            ".turbo",
            ".svelte-kit",
            ".dart_tool",
        ],
    )
}

/// Build output where the ignore rules ignore it, and source where they do not.
pub fn is_usual_build_dir(path: &Path) -> bool {
    is_named(
        path,
        &[
            "target", "dist", "build", "out", "coverage", "_build", ".build", ".next", ".nuxt", ".output",
            ".gradle",
        ],
    )
}

pub fn is_build_info(path: &Path) -> bool {
    ends_with(path, &[".tsbuildinfo"])
}

pub fn is_litter(path: &Path) -> bool {
    is_named(path, &[".DS_Store", "Thumbs.db", "4913", ".coverage", ".eslintcache"])
        || ends_with(path, &[".swp", ".swo", ".swx", "~", ".pyc", "___jb_tmp___", "___jb_old___"])
        || [&b"._"[..], b".#"].iter().any(|start| name_bytes(path).starts_with(start))
}

/// The lockfile names of a manifest; none for any other file.
pub fn lockfiles_of(path: &Path) -> &'static [&'static str] {
    MANIFESTS.iter().find(|(manifest, _)| is_named(path, &[manifest])).map_or(&[], |(_, lockfiles)| lockfiles)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_known_by_name() {
        for name in [".env", "a/.ENV", ".env.local", ".envrc", ".env.production", "x/id_rsa", "cert.P12"] {
            assert!(is_credential(Path::new(name)), "{name}");
        }
        for name in [".env.example", ".env.local.sample", ".env-template", "env.ts", "id_rsa.pub", ".env/x"] {
            assert!(!is_credential(Path::new(name)), "{name}");
        }
    }
}
