//! What a setting's name says about its value.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameKind {
    /// As `DB_PASSWORD` or `apiKey`.
    Secret,
    /// As `key` or `auth`, which name many harmless things too.
    MaybeSecret,
    /// As `APP_NAME` or `TOKEN_URL`.
    Descriptive,
    Unknown,
}

/// A word that ends with one of these counts, as in `PGPASSWORD`.
const SECRET_ENDINGS: &str =
    "password passwd passphrase secret token apikey accesskey secretkey privatekey authorization credential";
const SECRET_WORDS: &str = "pass pwd pw pat salt pepper requirepass";
const MAYBE_SECRET_WORDS: &str = "key auth oauth cookie signature dsn extraheader";

/// Before `key`, these make it a secret.
const KEY_KINDS: &str = "api access private secret signing encryption master license app client service auth";

/// The last word of a name whose value describes something.
const DESCRIPTIVE_WORDS: &str = "accept address algorithm audience backend count encoding hasher kind limit branch bucket channel connection currency database db \
    description dir directory disk domain driver email enabled endpoint engine env environment expiration expires expiry \
    field file filename folder format from header helper host hostname id image in issuer label lang language length \
    level lifetime locale log mailer method mode model module name namespace options origin path policy port prefix \
    profile project protocol provider public queue region root schema scope server service size store strategy suffix \
    table tag theme timeout timezone title ttl type tz uri url user superuser username version zone";

/// After a secret's name, these may also say whose it is, as in `PASSWORD_DB`.
const OWNERS: &str = "database db email root server service superuser user";

pub fn kind_of(name: &str) -> NameKind {
    let words = words_of(name);
    let has = |list: &str| words.iter().any(|word| is_among(word, list));
    let is_secret_word = |word: &String| {
        is_among(word, SECRET_WORDS)
            || SECRET_ENDINGS.split(' ').any(|ending| singular(word).ends_with(ending))
    };
    let ends_with = |list: &str| words.last().is_some_and(|last| is_among(last, list));
    if has("webhook") && ends_with("webhook url") {
        NameKind::Secret
    } else if ends_with(OWNERS) && words.iter().any(is_secret_word) {
        NameKind::MaybeSecret
    } else if ends_with(DESCRIPTIVE_WORDS) || has("max min num") {
        NameKind::Descriptive
    } else if words.iter().any(is_secret_word) || (has("key") && has(KEY_KINDS)) {
        NameKind::Secret
    } else if has(MAYBE_SECRET_WORDS) {
        NameKind::MaybeSecret
    } else {
        NameKind::Unknown
    }
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word || listed == singular(word))
}

fn singular(word: &str) -> &str {
    word.strip_suffix('s').unwrap_or(word)
}

/// In lower case, split at anything but a letter and at each hump of camel case.
fn words_of(name: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut previous = ' ';
    for letter in name.chars() {
        let starts_a_word = !previous.is_alphabetic() || (previous.is_lowercase() && letter.is_uppercase());
        match words.last_mut() {
            _ if !letter.is_alphabetic() => {}
            Some(word) if !starts_a_word => word.push(letter.to_ascii_lowercase()),
            _ => words.push(letter.to_ascii_lowercase().into()),
        }
        previous = letter;
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_judged_by_its_words_and_most_by_its_last() {
        for (names, kind) in [
            ("DB_PASS PGPASSWORD apiKey SECRET_KEY_BASE //r.test/:_authToken --api-key", NameKind::Secret),
            ("key STRIPE_KEY_2 _auth PASSWORD_DB", NameKind::MaybeSecret),
            (
                "APP_NAME TOKEN_URL AUTH_PROVIDER passwordField ALLOWED_HOSTS MAX_TOKENS",
                NameKind::Descriptive,
            ),
            ("author keyboard compass MY_THING", NameKind::Unknown),
        ] {
            names.split(' ').for_each(|name| assert_eq!(kind_of(name), kind, "{name}"));
        }
    }
}
