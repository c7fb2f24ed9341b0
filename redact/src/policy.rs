//! Which of a file's values are secrets. Nothing here touches the disk.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;

use crate::formats::{Format, Setting, in_json, settings_in};
use crate::looks::{is_chosen, is_everyday, is_mixed, is_path, is_random};
use crate::names::{NameKind, kind_of};
use crate::shapes;

/// Under a name that says nothing, a shorter value is a port, a flag or a word.
const MIN_UNNAMED_BYTES: usize = 8;

/// A longer word is rare enough to hide even under a name that says nothing.
const MAX_COMMON_WORD_BYTES: usize = 12;

/// A random word of this length in a URL or an identifier is a key.
const MIN_KEY_BYTES: usize = 16;

/// A longer value under a name that says nothing is a document or a script.
const MAX_UNNAMED_BYTES: usize = 1024;

/// How likely a file is to hold secrets. Each level takes what the one before it does, and more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Secrecy {
    /// Configuration that anyone may see: random values and strong passwords under secret names.
    Shared,
    /// Ignored configuration: any value under a secret name.
    Local,
    /// A credential that the user has opened, or a tracked file with a secret's name: random values under any name.
    Sensitive,
    /// A credential: all that is not plainly harmless.
    Private,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Secret {
    pub value: String,
    /// False for ordinary words, which are a secret only all together.
    pub is_secret_in_part: bool,
}

impl Secret {
    pub fn new(value: &str) -> Self {
        Self { value: value.into(), is_secret_in_part: true }
    }

    pub fn as_cat_shows_utf_16(&self) -> Self {
        Self::new(
            self.value.chars().flat_map(|letter| [letter, '\0']).collect::<String>().trim_end_matches('\0'),
        )
    }
}

/// `is_public` says whether a value can be seen anyway, as part of a project path can.
pub fn secrets_in(settings: &[Setting], secrecy: Secrecy, is_public: &dyn Fn(&str) -> bool) -> Vec<Secret> {
    let mut secrets = Vec::new();
    for setting in settings {
        Judge { secrecy, is_public, secrets: &mut secrets }.take(setting);
    }
    secrets
}

pub fn secrets_in_file(
    text: &str,
    format: Format,
    secrecy: Secrecy,
    is_public: &dyn Fn(&str) -> bool,
) -> Vec<Secret> {
    // The lines of a key file are one secret.
    let is_key_file = format == Format::Lines && text.contains("-----BEGIN") && text.contains("PRIVATE KEY");
    let settings = if is_key_file { vec![Setting::new("", text)] } else { settings_in(text, format) };
    let mut secrets = secrets_in(&settings, secrecy, is_public);
    // A token can also be part of a name or a comment.
    let mut shaped = Vec::new();
    shapes::find(text, &mut shaped);
    shaped.retain(|found| !secrets.iter().any(|secret| secret.value.contains(&text[found.range.clone()])));
    secrets.extend(shaped.into_iter().map(|found| Secret::new(&text[found.range])));
    secrets
}

struct Judge<'a> {
    secrecy: Secrecy,
    is_public: &'a dyn Fn(&str) -> bool,
    secrets: &'a mut Vec<Secret>,
}

impl Judge<'_> {
    fn take(&mut self, setting: &Setting) {
        let value = setting.value.trim();
        // An authorization scheme is no part of the secret.
        let value = ["Bearer ", "Basic ", "token "]
            .iter()
            .find_map(|scheme| value.strip_prefix(scheme))
            .unwrap_or(value);
        if let Some(inner) = value.starts_with('{').then(|| in_json(value)).flatten() {
            // Taken as a whole, it would make secrets of its field names.
            return inner.iter().for_each(|inner| self.take(inner));
        }
        let mut shaped = Vec::new();
        shapes::find(value, &mut shaped);
        if let (Some(first), Some(last)) = (shaped.first(), shaped.last())
            && value.contains("PRIVATE KEY")
        {
            return self
                .secrets
                .push(Secret::new(&value[first.range.start..last.range.end].replace("\\n", "\n")));
        }
        shaped.iter().for_each(|found| self.add(&value[found.range.clone()]));
        self.take_inline_settings(value);
        if let Some(password) = password_in_login(value).filter(|_| self.secrecy >= Secrecy::Sensitive) {
            self.take(&Setting::new("password", password));
        }
        if is_everyday(value) || is_path(value) || value.contains("-----BEGIN") {
            return;
        }

        let kind = match kind_of(&setting.name) {
            NameKind::Unknown
                if matches!(kind_of(&setting.parent), NameKind::Secret | NameKind::MaybeSecret) =>
            {
                NameKind::MaybeSecret
            }
            kind => kind,
        };
        if value.contains("://") || kind == NameKind::Descriptive {
            let is_id =
                kind == NameKind::Descriptive && self.secrecy < Secrecy::Private && !value.contains("://");
            if !is_id && (self.secrecy >= Secrecy::Sensitive || kind == NameKind::Secret) {
                self.take_keys_within(value);
            }
        } else if self.is_secret(kind, value) {
            self.add(value);
        } else if self.secrecy == Secrecy::Private && self.may_be_secret(value) {
            let is_one_word = value.bytes().all(|byte| byte.is_ascii_alphanumeric());
            self.secrets.push(Secret { value: value.into(), is_secret_in_part: is_one_word });
        }
    }

    fn is_secret(&self, kind: NameKind, value: &str) -> bool {
        let is_key = value.len() >= MIN_UNNAMED_BYTES && is_random(value);
        match kind {
            NameKind::Secret if self.secrecy == Secrecy::Shared => {
                is_key || (value.len() >= MIN_UNNAMED_BYTES && is_chosen(value))
            }
            // A password for development is often the project's name, which the model sees anyway.
            NameKind::Secret if value.chars().all(char::is_alphabetic) && (self.is_public)(value) => false,
            // Where it may be a label or a description, a sentence is none.
            NameKind::Secret => self.secrecy == Secrecy::Private || !value.contains(' '),
            NameKind::MaybeSecret if self.secrecy == Secrecy::Shared => {
                is_key && value.len() >= MIN_KEY_BYTES
            }
            NameKind::MaybeSecret => {
                is_key || (self.secrecy == Secrecy::Private && self.may_be_secret(value))
            }
            NameKind::Unknown => is_key && self.secrecy >= Secrecy::Sensitive && !(self.is_public)(value),
            NameKind::Descriptive => false,
        }
    }

    /// For a value of a credential whose name does not say that it is a secret.
    fn may_be_secret(&self, value: &str) -> bool {
        let is_common_word = value.len() < MAX_COMMON_WORD_BYTES && value.chars().all(char::is_alphabetic);
        let is_number =
            value.len() < MIN_KEY_BYTES && value.bytes().all(|byte| b"0123456789.:-".contains(&byte));
        (MIN_UNNAMED_BYTES..MAX_UNNAMED_BYTES).contains(&value.len())
            && !is_common_word
            && !is_number
            && !(self.is_public)(value)
    }

    /// As in a query, a connection string or a list of arguments.
    fn take_inline_settings(&mut self, value: &str) {
        for (name, inner) in value.split([';', '&', '?', ' ']).filter_map(|part| part.split_once('=')) {
            let is_name = name.len() < 40 && !is_random(name);
            if is_name
                && matches!(kind_of(name), NameKind::Secret | NameKind::MaybeSecret)
                && !inner.contains('=')
            {
                self.take(&Setting::new(name, inner));
            }
        }
    }

    /// As in the URL of a webhook.
    fn take_keys_within(&mut self, value: &str) {
        for word in value.split(|c: char| !(c.is_ascii_alphanumeric() || "-_+".contains(c))) {
            if word.len() >= MIN_KEY_BYTES && is_random(word) && !(self.is_public)(word) {
                self.add(word);
            }
        }
    }

    /// Adds a secret, and what a program gets when it decodes it.
    fn add(&mut self, value: &str) {
        // Parts of a value such as `database_user_password` are all over a project's source.
        let is_about_secrets =
            ["password", "secret"].iter().any(|word| value.to_ascii_lowercase().contains(word));
        let is_secret_in_part = !is_about_secrets || is_mixed(value) || value.len() >= MAX_UNNAMED_BYTES;
        self.secrets.push(Secret { value: value.into(), is_secret_in_part });
        let from_url =
            percent_decode_str(value).decode_utf8().ok().map(String::from).filter(|decoded| decoded != value);
        let from_base64 = BASE64_STANDARD.decode(value).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let from_base64 = from_base64
            .filter(|text| text.len() >= 6 && text.trim_end().bytes().all(|byte| byte.is_ascii_graphic()));
        // A login is `USER:PASSWORD`.
        let from_base64 = from_base64
            .map(|text| text.split_once(':').map_or(&*text, |(_, rest)| rest).trim_end().to_owned());
        let decoded = from_url.into_iter().chain(from_base64).filter(|decoded| !is_everyday(decoded));
        self.secrets.extend(decoded.map(|decoded| Secret::new(&decoded)));
    }
}

/// In `USER:PASSWORD@HOST`, whatever characters it has, with or without a scheme.
fn password_in_login(value: &str) -> Option<&str> {
    let (login, _) =
        value.rsplit_once('@').filter(|_| !value.contains(' ') && value.len() < MAX_UNNAMED_BYTES)?;
    let login = login.split_once("://").map_or(login, |(_, rest)| rest);
    let (user, password) = login.split_once(if login.starts_with("jdbc:oracle") { '/' } else { ':' })?;
    let is_port_and_path = password.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('/');
    (!is_port_and_path && !user.contains('/') && password != user).then_some(password)
}

#[cfg(test)]
mod tests {
    use super::Secrecy::*;
    use super::*;

    /// The least secrecy at which the setting gives that secret.
    fn needed(name: &str, value: &str, secret: &str) -> Option<Secrecy> {
        let is_public = |value: &str| "src/order-calculator.py".contains(value);
        [Shared, Local, Sensitive, Private].into_iter().find(|secrecy| {
            let secrets = secrets_in(&[Setting::new(name, value)], *secrecy, &is_public);
            secrets.iter().any(|found| found.value == secret)
        })
    }

    #[test]
    fn the_more_private_a_file_the_more_of_it_is_secret() {
        for (name, value, secrecy) in [
            ("api_key", "zQ8Xv2LmR4tY7kP1", Some(Shared)),
            ("password", "Sunshine2024!", Some(Shared)),
            ("password", "calculator", None),
            ("ACCEPT", "application/json", None),
            ("password", "swordfish", Some(Local)),
            ("password", "Enter your password", Some(Private)),
            ("THING", "zQ8Xv2LmR4tY7kP1", Some(Sensitive)),
            ("THING", "correct horse battery", Some(Private)),
            ("THING", "order-calculator", None),
            ("APP_NAME", "Corner Shop", None),
            ("API_URL", "https://api.example.test/v1", None),
            ("DB_PASSWORD", "postgres", None),
            ("PRIVATE_KEY", "./certs/key.pem", None),
            ("TOKEN_TTL", "86400000", None),
        ] {
            assert_eq!(needed(name, value, value), secrecy, "{name}={value}");
        }
    }

    #[test]
    fn a_secret_is_found_inside_a_longer_value() {
        for (name, value, secret) in [
            ("DATABASE_URL", "postgres://me:p%40ss-w0rd@db/shop", "p@ss-w0rd"),
            ("A_URL", "mysql://me:p#(1)w@db/shop", "p#(1)w"),
            ("JDBC_URL", "jdbc:oracle:thin:me/hunter2@db:1521/x", "hunter2"),
            ("DB", "Server=db;Password=hunter2;Timeout=5", "hunter2"),
            ("HOOK_URL", "https://chat.example.test/hook/zQ8Xv2LmR4tY7kP1", "zQ8Xv2LmR4tY7kP1"),
            ("GCP", r#"{"type":"service_account","secret":"hunter2"}"#, "hunter2"),
            ("_auth", "bWU6aHVudGVyMg==", "hunter2"),
        ] {
            assert!(needed(name, value, secret).is_some(), "{name}={value}");
        }
        assert_eq!(needed("GCP_SECRET", r#"{"type":"service_account"}"#, "service_account"), None);
    }
}
