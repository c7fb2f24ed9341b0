//! What a file's name says about the settings and secrets that it may hold.

use std::path::Path;

use redact::Format;

use crate::credentials::is_dotenv_example;
use crate::names;

/// Configuration that Git does not ignore is read down to this depth. Below it lie fixtures and translations.
pub const MAX_SHARED_DEPTH: usize = 2;

/// A quick test, which every file of a project meets. The path is relative to the project.
pub fn may_be_settings(path: &Path) -> bool {
    if names::is_plain_source(path) {
        return names::ends_with(path, &["secrets.h", "credentials.h"]);
    }
    (format_of(path).is_some() || (has_no_type(path) && path.iter().count() <= MAX_SHARED_DEPTH))
        && !names::is_lockfile(path)
}

/// As `kubeconfig`, `.s3cfg` or `env.production`. Such a file counts as settings if Git ignores it.
pub fn has_no_type(path: &Path) -> bool {
    Format::of(path).is_none()
        && (path.extension().is_none() || path.file_stem().is_some_and(|stem| stem == "env"))
}

pub fn format_of(path: &Path) -> Option<Format> {
    match Format::of(path) {
        Some(Format::Code) => {
            let name = names::lowercase_name(path);
            ["secret", "credential", "settings", "config", "env"]
                .iter()
                .any(|word| name.contains(word))
                .then_some(Format::Code)
        }
        None => has_secret_name(path).then_some(Format::Lines),
        format => format,
    }
}

pub fn has_secret_name(path: &Path) -> bool {
    // Each word loses a final `s`, so `pass` is `pas` below.
    let has = |wanted: &[&str]| {
        let name = names::lowercase_name(path);
        let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
        words.any(|word| wanted.contains(&word.strip_suffix('s').unwrap_or(word)))
    };
    let is_plain_text = path.extension().is_none_or(|extension| extension == "txt" || extension == "csv");
    let is_among_secrets = || path.parent().is_some_and(|dir| names::is_named(dir, &["secrets", ".secrets"]));
    match Format::of(path) {
        Some(Format::Dotenv) => !is_dotenv_example(path),
        Some(Format::Code) => has(&["secret", "credential", "env"]),
        Some(_) => has(&["secret", "credential", "tfvar", "tfstate"]),
        None => {
            let says_so = || {
                has(&["secret", "credential", "cred", "token", "password", "pas", "key", "apikey", "pgpas"])
            };
            is_plain_text && (says_so() || is_among_secrets()) && !has(&["public", "pub"])
        }
    }
}

/// Whether it is an application's main settings, however deep it lies.
pub fn is_main_settings(path: &Path) -> bool {
    let name = names::lowercase_name(path);
    ["application", "appsettings"].iter().any(|start| name.starts_with(start))
}

/// Whether a tool has written it, so that most of its values are copied from the source.
pub fn is_generated(path: &Path, depth: usize) -> bool {
    let mut dirs = path.ancestors().take(depth).skip(1);
    dirs.any(|dir| names::is_named(dir, &["dist", "build", "out", "target", "coverage"]))
}
