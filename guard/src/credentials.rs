//! Which files are credentials: by name where that is enough, and by content where it is not.

use std::path::Path;

use crate::names::{ends_with, is_named, is_plain_source, lowercase_name, name_bytes};
use protocol::text::read_text;

const SNIFFED_BYTES: u64 = 64 << 10;

fn has_dotenv_name(path: &Path) -> bool {
    let name = name_bytes(path);
    let starts =
        |start: &[u8]| name.get(..start.len()).is_some_and(|found| found.eq_ignore_ascii_case(start));
    (name.starts_with(b".") && (starts(b".env") || starts(b".dev.vars"))) || ends_with(path, &[".env"])
}

pub fn is_dotenv_example(path: &Path) -> bool {
    const HARMLESS: [&str; 7] = ["example", "sample", "template", "tmpl", "dist", "defaults", "schema"];
    has_dotenv_name(path) && lowercase_name(path).split(['.', '-', '_']).any(|word| HARMLESS.contains(&word))
}

pub fn is_dotenv(path: &Path) -> bool {
    has_dotenv_name(path) && !is_dotenv_example(path)
}

/// A file that is a credential whatever it holds.
pub fn has_credential_name(path: &Path) -> bool {
    is_dotenv(path)
        || is_named(path, &["id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk"])
        || is_named(path, &[".netrc", ".pypirc", ".git-credentials"])
        || ends_with(path, &[".p12", ".pfx", ".jks", ".keystore", ".ppk", ".p8"])
}

pub fn is_credential(root: &Path, file: &Path) -> bool {
    let holds = |is_secret: fn(&str) -> bool| {
        read_text(&root.join(file), SNIFFED_BYTES).is_ok_and(|text| is_secret(&text))
    };
    if is_plain_source(file) && !matches!(name_bytes(file), [b'.', ..] | [b'i', b'd', b'_', ..]) {
        false
    } else if has_credential_name(file) {
        true
    } else if ends_with(file, &[".pem", ".key", "_rsa", "_ecdsa", "_ed25519"]) {
        holds(is_private_key)
    } else if name_bytes(file).starts_with(b"id_") || ends_with(file, &["_key", "-key"]) {
        holds(|text| text.starts_with("-----BEGIN") && text.contains("PRIVATE KEY"))
    } else if is_named(file, &[".npmrc"]) {
        holds(has_npm_login)
    } else if ends_with(file, &[".json"]) {
        // Reading every JSON file would slow every scan, so only those named like a cloud key are read.
        let name = lowercase_name(file);
        ["account", "credential", "secret", "key", "adminsdk"].iter().any(|word| name.contains(word))
            && holds(|text| text.contains("PRIVATE KEY-----"))
    } else {
        false
    }
}

/// Rails' `master.key` and its kind are one bare token.
fn is_private_key(text: &str) -> bool {
    let token = text.trim();
    text.contains("PRIVATE KEY") || (token.len() >= 32 && token.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn has_npm_login(text: &str) -> bool {
    let is_login =
        |line: &str| (line.contains("_auth") || line.contains("_password")) && !line.contains("${");
    text.lines().any(is_login) || has_url_login(text)
}

/// Whether a URL in the text carries a password, or a user name long enough to be a token.
fn has_url_login(text: &str) -> bool {
    let authorities = text.split("://").skip(1).filter_map(|rest| rest.split(['/', '\n', ' ']).next());
    authorities
        .filter_map(|authority| authority.rsplit_once('@'))
        .any(|(login, _)| login.contains(':') || login.len() >= 30)
}

/// An `.npmrc` that only picks mirrors and options. Yarn 1 stops at one that it cannot read.
pub fn is_harmless_npmrc(file: &Path) -> bool {
    const OPTIONS: [&str; 12] = [
        "registry",
        "mirror",
        "url",
        "prefix",
        "cache",
        "fund",
        "audit",
        "save-exact",
        "strict-ssl",
        "loglevel",
        "peer-deps",
        "scripts",
    ];
    let is_harmless = |line: &str| {
        line.split_once('=')
            .is_some_and(|(name, _)| OPTIONS.iter().any(|option| name.trim().ends_with(option)))
    };
    is_named(file, &[".npmrc"])
        && read_text(file, SNIFFED_BYTES).is_ok_and(|text| {
            !has_npm_login(&text) && text.lines().filter(|line| !line.trim().is_empty()).all(is_harmless)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_told_from_their_lookalikes() {
        let dir = tempfile::tempdir().unwrap();
        for (name, text, expected) in [
            (".ENV", "", true),
            (".env.local", "", true),
            (".envrc", "", true),
            (".env.key", "", true),
            ("id_rsa", "", true),
            ("prod.env", "", true),
            (".dev.vars", "", true),
            ("cert.P12", "", true),
            (".env.local.sample", "", false),
            ("example.env", "", false),
            ("env.ts", "", false),
            ("id_rsa.pub", "", false),
            ("tls.pem", "-----BEGIN EC PRIVATE KEY-----", true),
            ("deploy_key", "-----BEGIN OPENSSH PRIVATE KEY-----", true),
            ("make_key", "echo PRIVATE KEY", false),
            ("ca.pem", "-----BEGIN CERTIFICATE-----", false),
            ("master.key", "0123456789abcdef0123456789abcdef\n", true),
            ("service-account.json", r#"{"private_key":"-----BEGIN PRIVATE KEY-----"}"#, true),
            ("keys.json", "{}", false),
            (".npmrc", "//registry.example.test/:_authToken=abc", true),
            (".npmrc", "//registry.example.test/:_authToken=${NPM_TOKEN}", false),
        ] {
            std::fs::write(dir.path().join(name), text).unwrap();
            assert_eq!(is_credential(dir.path(), Path::new(name)), expected, "{name}: {text}");
        }
    }

    #[test]
    fn only_a_password_or_token_makes_a_url_secret() {
        assert!(has_url_login("url = https://me:hunter2@example.test/a.git"));
        assert!(!has_url_login("url = ssh://git@example.test:22/a.git\nurl = https://me@example.test/@a"));
    }
}
