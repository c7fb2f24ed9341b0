//! Hides the values of the project's credentials in text that we store or pass on.

use std::path::PathBuf;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use guard::is_dotenv;
use protocol::text::read_text;

const MASK: &str = "[hidden]";

/// Shorter values are ports, flags and words, unless their name says otherwise.
const MIN_PLAIN_LENGTH: usize = 8;
const MIN_NAMED_LENGTH: usize = 3;
const SECRET_WORDS: [&str; 6] = ["KEY", "SECRET", "TOKEN", "PASS", "PWD", "AUTH"];

/// No secret, and hiding them would garble the output.
const EVERYDAY_VALUES: &str = "true false yes off null none test dev local root admin secret password postgres localhost 127.0.0.1 development production";

#[derive(Default)]
pub struct Mask(Option<AhoCorasick>);

impl Mask {
    pub fn new(
        credentials: impl Iterator<Item = PathBuf>,
        variables: impl Iterator<Item = (String, String)>,
    ) -> Self {
        let mut named: Vec<(String, String)> = variables.collect();
        for path in credentials {
            let Ok(text) = read_text(&path, 256 << 10) else { continue };
            if is_dotenv(&path) {
                // Loaders disagree on quotes and comments, so hide both the parsed and the raw value.
                named.extend(dotenvy::from_read_iter(text.as_bytes()).take(10_000).flatten());
                let pairs = text.lines().filter_map(|line| line.split_once('='));
                named.extend(
                    pairs.map(|(name, value)| (name.into(), value.trim().trim_matches(['"', '\'']).into())),
                );
            } else {
                for line in text.lines().filter(|line| !line.starts_with("-----")) {
                    // In `.npmrc`, `.netrc` and their kind, the last word is the value of what precedes it.
                    let setting = line.trim().split_once('=').or(line.trim().rsplit_once(' '));
                    let setting = setting
                        .filter(|(name, _)| is_secret_name(name))
                        .map(|(name, value)| (name.into(), value.into()));
                    named.extend(setting.into_iter().chain([(String::new(), line.into())]));
                }
            }
        }
        let secrets: Vec<&str> = named.iter().flat_map(|(name, value)| secret_parts(name, value)).collect();
        let mut builder = AhoCorasick::builder();
        builder.match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::NoncontiguousNFA));
        Self(builder.build(secrets).ok())
    }

    pub fn apply(&self, text: &str) -> String {
        let Some(secrets) = &self.0 else { return text.to_owned() };
        let mut masked = String::with_capacity(text.len());
        secrets.replace_all_with(text, &mut masked, |found, secret, out| {
            let neighbours = [text[..found.start()].chars().next_back(), text[found.end()..].chars().next()];
            let inside_a_word = neighbours.into_iter().flatten().any(char::is_alphanumeric);
            out.push_str(if inside_a_word && secret.len() < MIN_PLAIN_LENGTH { secret } else { MASK });
            true
        });
        masked
    }
}

fn is_secret_name(name: &str) -> bool {
    SECRET_WORDS.iter().any(|word| name.to_ascii_uppercase().contains(word))
}

/// Each line of the value, and the password if the value is a URL.
fn secret_parts<'a>(name: &str, value: &'a str) -> impl Iterator<Item = &'a str> + use<'a> {
    let shortest = if is_secret_name(name) { MIN_NAMED_LENGTH } else { MIN_PLAIN_LENGTH };
    let login = value.split_once("://").and_then(|(_, rest)| Some(rest.rsplit_once('@')?.0));
    // A long login with no password is a token.
    let password = login.and_then(|login| {
        login.split_once(':').map(|(_, password)| password).or((login.len() >= 30).then_some(login))
    });
    let password = password.filter(|password| password.len() >= MIN_NAMED_LENGTH);
    let parts = value.lines().map(str::trim).filter(move |line| line.len() >= shortest).chain(password);
    parts.filter(|part| !EVERYDAY_VALUES.split(' ').any(|word| part.eq_ignore_ascii_case(word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_hidden_however_the_file_spells_them() {
        let dir = tempfile::tempdir().unwrap();
        let (dotenv, key) = (dir.path().join(".env"), dir.path().join("tls.key"));
        let text = "\u{feff}PORT=3000\r\nHOST=localhost\r\nAUTH=true\r\nDB_PASS=abc\r\nexport A=\"two words\" # note\r\nURL=pg://me:hunter2@db/x\r\nB=not valid$ 1\r\n";
        std::fs::write(&dotenv, text).unwrap();
        std::fs::write(&key, "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADAN\n-----END PRIVATE KEY-----\n")
            .unwrap();
        let logins = dir.path().join(".npmrc");
        std::fs::write(
            &logins,
            "//r.example.test/:_authToken=npm_t0ken\nmachine m login me password s3cr3t\n",
        )
        .unwrap();
        let mask = Mask::new([dotenv, key, logins].into_iter(), std::iter::empty());
        assert_eq!(
            mask.apply("3000 abc two words hunter2 not valid$ 1 MIIEvQIBADAN"),
            "3000 [hidden] [hidden] [hidden] [hidden] [hidden]"
        );
        assert_eq!(mask.apply("npm_t0ken s3cr3t"), "[hidden] [hidden]");
        assert_eq!(mask.apply("abcdef at localhost is true"), "abcdef at localhost is true");
    }
}
