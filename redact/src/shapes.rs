//! Finds secrets by their shape alone: published token formats, logins in URLs, authorization headers, lines of
//! a dotenv file, and private keys.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};

use crate::looks::{is_everyday, is_mixed, is_path, is_random};
use crate::redactor::{Found, SecretId};

#[derive(Clone, Copy)]
enum Shape {
    /// The marker is a prefix that nothing else has, and at least this many characters follow.
    Token(usize),
    /// The same, for a prefix that ordinary names have too, so what follows must look random.
    RandomToken(usize),
    AwsKeyId,
    JsonWebToken,
    UrlLogin,
    Authorization,
    DotenvLine,
    PrivateKey,
}

/// At most 64, which is as many as the vectorised search takes.
const MARKERS: &[(Shape, &[&str])] = &[
    (
        Shape::Token(20),
        &["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "GOCSPX-", "dckr_pat_"],
    ),
    (
        Shape::Token(16),
        &["sk_live_", "rk_live_", "sk_test_", "whsec_", "shpat_", "dop_v1_", "lin_api_", "sk-ant-"],
    ),
    (
        Shape::Token(16),
        &["xoxb-", "xoxp-", "xoxa-", "xoxr-", "xoxs-", "xapp-1-", "AGE-SECRET-KEY-1", "sk-proj-"],
    ),
    (Shape::Token(30), &["AIza", "ya29.", "pypi-AgE", "hooks.slack.com/services/"]),
    (Shape::RandomToken(30), &["npm_", "hf_", "gsk_", "xai-", "SG.", "hvs."]),
    (Shape::RandomToken(20), &["sk-"]),
    (Shape::RandomToken(12), &["LTAI"]),
    (Shape::AwsKeyId, &["AKIA", "ASIA"]),
    (Shape::JsonWebToken, &["eyJ"]),
    (Shape::UrlLogin, &["://"]),
    (Shape::Authorization, &["uthorization", "UTHORIZATION", "x-api-key", "X-Api-Key", "X-API-Key"]),
    (Shape::DotenvLine, &["KEY=", "SECRET=", "TOKEN=", "PASSWORD=", "PASS="]),
    (Shape::PrivateKey, &["PRIVATE KEY"]),
];

/// The lines of a private key are at least this long, but for the last.
const MIN_KEY_LINE_BYTES: usize = 40;

/// Between two lines of a key there may be a header, or a prefix such as `grep` adds.
const MAX_KEY_GAP_BYTES: usize = 200;

struct Finder {
    markers: Option<AhoCorasick>,
    shapes: Vec<Shape>,
}

static FINDER: LazyLock<Finder> = LazyLock::new(|| {
    let each =
        || MARKERS.iter().flat_map(|(shape, markers)| markers.iter().map(move |marker| (*shape, *marker)));
    let markers =
        AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(each().map(|(_, marker)| marker));
    Finder { markers: markers.ok(), shapes: each().map(|(shape, _)| shape).collect() }
});

pub fn find(text: &str, found: &mut Vec<Found>) {
    // What lies inside a secret is not looked at again, which keeps the time linear.
    let mut done = 0;
    for marker in FINDER.markers.iter().flat_map(|markers| markers.find_iter(text)) {
        if marker.start() < done {
            continue;
        }
        let (before, after) = (&text[..marker.start()], &text[marker.end()..]);
        let with_marker = |length: usize| marker.start()..marker.end() + length;
        let past_marker = |range: Range<usize>| marker.end() + range.start..marker.end() + range.end;
        let ranges = match FINDER.shapes[marker.pattern().as_usize()] {
            Shape::PrivateKey => key_lines(text, done, marker.range()),
            Shape::UrlLogin => Vec::from_iter(url_login(after).map(past_marker)),
            Shape::Authorization => Vec::from_iter(authorization(after).map(past_marker)),
            Shape::DotenvLine => Vec::from_iter(dotenv_value(before, after).map(past_marker)),
            _ if follows_a_word(before) => Vec::new(),
            token => Vec::from_iter(token_length(token, &text[marker.range()], after).map(with_marker)),
        };
        if let (Some(first), Some(last)) = (ranges.first(), ranges.last()) {
            let secret = SecretId::of(&text[first.start..last.end]);
            done = last.end;
            found.extend(ranges.into_iter().map(|range| Found { range, secret, is_learned: false }));
        }
    }
}

/// Whether the text ends with a letter or digit that is not part of an escape such as `\n`, `%3D` or a colour.
pub fn follows_a_word(before: &str) -> bool {
    match before.as_bytes() {
        [.., b'\\', _] | [.., b'%', _, _] | [.., b'[' | b';', _, b'm'] | [.., b'[' | b';', _, _, b'm'] => {
            false
        }
        [.., last] => last.is_ascii_alphanumeric(),
        [] => false,
    }
}

/// The start of the text, as far as it has letters, digits and the `extra` characters. No token is longer than 4 KiB.
fn word<'a>(text: &'a str, extra: &str) -> &'a str {
    let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || extra.as_bytes().contains(byte);
    &text[..text.bytes().take(4096).take_while(is_part).count()]
}

fn token_length(shape: Shape, prefix: &str, after: &str) -> Option<usize> {
    let extra = match prefix {
        "SG." | "ya29." | "eyJ" => "-_.",
        "hooks.slack.com/services/" => "/",
        _ => "-_",
    };
    let body = word(after, extra).trim_end_matches('.');
    let fits = match shape {
        Shape::Token(least) => body.len() >= least && !is_everyday(body),
        Shape::RandomToken(least) => body.len() >= least && is_random(body),
        Shape::AwsKeyId => {
            body.len() == 16 && body.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
        }
        Shape::JsonWebToken => {
            body.contains(".eyJ") && body.split('.').nth(2).is_some_and(|signature| signature.len() >= 16)
        }
        _ => false,
    };
    fits.then_some(body.len())
}

/// The password of a URL or, if it has none, a user name that is a token.
fn url_login(after_scheme: &str) -> Option<Range<usize>> {
    let login = word(after_scheme, "-._~%!$&*+=:@^").rsplit_once('@')?.0;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    if !is_everyday(password) && password != user {
        return Some(user.len() + 1..login.len());
    }
    (user.len() >= 20 && is_mixed(user) && !is_everyday(user)).then_some(0..user.len())
}

/// The credentials in `: Bearer X`, `": "Basic X"` and the like.
fn authorization(after_name: &str) -> Option<Range<usize>> {
    let value = after_name.trim_start_matches(['"', '\'', '\\', ']', ' ']).strip_prefix([':', '=', ','])?;
    let value = value.trim_start_matches(['"', '\'', '\\', '`', '>', ' ']);
    let scheme = word(value, "");
    let has_scheme =
        ["bearer", "basic", "token", "bot", "apikey"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    let value = if has_scheme { value[scheme.len()..].strip_prefix(' ')? } else { value };
    let credentials = word(value, "-._~+/=");
    let is_secret = match has_scheme {
        true => credentials.len() >= 12 && is_mixed(credentials),
        false => credentials.len() >= 20 && is_random(credentials),
    };
    let start = after_name.len() - value.len();
    (is_secret && !is_everyday(credentials)).then_some(start..start + credentials.len())
}

/// The value on a line such as `API_KEY=X`, also in a diff or in the output of `grep`.
fn dotenv_value(before: &str, after: &str) -> Option<Range<usize>> {
    let lead = before.trim_end_matches(|c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    let lead = lead.strip_suffix("export ").unwrap_or(lead);
    let lead = lead.strip_suffix(['+', '-', ' ']).unwrap_or(lead);
    let unquoted = after.strip_prefix(['"', '\'']).unwrap_or(after);
    let value = word(unquoted, "-._~+/=!@#%^&*$");
    let ends_the_line = unquoted[value.len()..]
        .trim_start_matches(['"', '\''])
        .chars()
        .next()
        .is_none_or(char::is_whitespace);
    let is_secret = value.len() >= 12
        && is_mixed(value)
        && !is_everyday(value)
        && !is_path(value)
        && !value.starts_with('$');
    let start = after.len() - unquoted.len();
    ((lead.is_empty() || lead.ends_with(['\n', ':'])) && ends_the_line && is_secret)
        .then_some(start..start + value.len())
}

/// The lines of base64 after a key's first marker or, if that was cut off, before its last.
fn key_lines(text: &str, done: usize, marker: Range<usize>) -> Vec<Range<usize>> {
    const MAX_KEY_BYTES: usize = 16 << 10;
    let label = text[..marker.start].trim_end_matches(|c: char| c.is_ascii_uppercase() || c == ' ');
    let is_end = text[label.len()..].starts_with("END");
    if !label.ends_with("--") {
        return Vec::new();
    }
    let region = match is_end {
        true => {
            text.ceil_char_boundary(label.len().saturating_sub(MAX_KEY_BYTES).max(done.min(label.len())))
                ..label.len()
        }
        false => marker.end..text.floor_char_boundary(marker.end + MAX_KEY_BYTES),
    };
    // A key reaches no further than the next marker.
    let (region, is_closed) = match is_end {
        true => (
            text[region.clone()]
                .trim_end_matches('-')
                .rfind("-----")
                .map_or(region.start, |at| region.start + at)..region.end,
            true,
        ),
        false => text[region.clone()]
            .find("-----END")
            .map_or((region.clone(), false), |at| (region.start..region.start + at, true)),
    };
    let mut words = base64_words(text, region.clone());
    let last_word = words.last().cloned().filter(|_| is_closed);
    words.retain(|word| word.len() >= MIN_KEY_LINE_BYTES && is_random(&text[word.clone()]));

    let mut lines: Vec<Range<usize>> = Vec::new();
    for word in words {
        if word.start - lines.last().map_or(region.start, |line| line.end) > MAX_KEY_GAP_BYTES {
            if !is_end {
                return lines;
            }
            lines.clear();
        }
        lines.push(word);
    }
    let Some(end) = lines.last().map(|line| line.end) else { return lines };
    if is_end && region.end - end > MAX_KEY_GAP_BYTES {
        return Vec::new();
    }
    lines.extend(last_word.filter(|word| word.start > end && word.start - end < MAX_KEY_GAP_BYTES));
    lines
}

/// The stretches of eight or more base64 characters that are not plain words. The letter of an escape such as `\n` is no part of one.
fn base64_words(text: &str, region: Range<usize>) -> Vec<Range<usize>> {
    let bytes = text.as_bytes();
    let mut words = Vec::new();
    let mut at = region.start;
    while at < region.end {
        let length = bytes[at..region.end]
            .iter()
            .take_while(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte))
            .count();
        // A diff puts a plus in front of each line, which a patch must keep.
        let start = at + usize::from(bytes[at] == b'+' && bytes[..at].ends_with(b"\n"));
        if length >= 8 && is_mixed(&text[start..at + length]) {
            words.push(start..at + length);
        }
        at += if bytes[at] == b'\\' { 2 } else { length.max(1) };
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tokens are put together here, so that no scanner takes this file for a leak.
    const RANDOM: &str = "zQ8Xv2LmR4tY7kP1wN5cB9dF3gH6jK0sA2eU";

    fn secrets(text: &str) -> Vec<String> {
        let text = text.replace('§', RANDOM);
        let mut found = Vec::new();
        find(&text, &mut found);
        found.into_iter().map(|found| text[found.range].replace(RANDOM, "§")).collect()
    }

    #[test]
    fn each_shape_is_found_in_its_usual_surroundings() {
        for (text, secret) in [
            ("token: 'ghp_§',", "ghp_§"),
            ("line\\nsk-§.", "sk-§"),
            ("\u{1b}[31mglpat-§", "glpat-§"),
            ("eyJ§.eyJ§.§ ", "eyJ§.eyJ§.§"),
            ("origin\thttps://me:p@ss-w0rd@example.test/a.git (fetch)", "p@ss-w0rd"),
            ("url.https://§@example.test/.insteadof", "§"),
            ("http.extraheader=AUTHORIZATION: basic §==", "§=="),
            (r#"{"Authorization": "Bearer §"}"#, "§"),
            ("-STRIPE_KEY=\"§\"\n", "§"),
        ] {
            assert_eq!(secrets(text), [secret], "{text}");
        }
    }

    #[test]
    fn a_private_key_is_found_line_by_line_even_when_cut_or_prefixed() {
        let (begin, end) = ("-----BEGIN RSA PRIVATE KEY-----", "-----END RSA PRIVATE KEY-----");
        for text in [
            format!("{begin}\r\n§§\r\n§==\r\n{end}"),
            format!("\"{begin}\\n§§\\n§==\\n{end}\\n\""),
            format!("+{begin}\n+§§\n+§==\n+{end}"),
            format!("a.pem:1:{begin}\na.pem:2:§§\na.pem:3:§==\na.pem:4:{end}"),
            format!("…§§\n§==\n{end}"),
        ] {
            assert_eq!(secrets(&text), ["§§", "§=="], "{text}");
        }
        assert_eq!(secrets(&format!("{begin}\n§§\n[cut]")), ["§§"]);
    }

    #[test]
    fn ordinary_code_has_none() {
        for text in [
            "task-scheduler-for-long-running-jobs sk-learn-compatible-estimators-for-all",
            "postgres://user:password@localhost redis://:${REDIS_PASSWORD}@cache ssh://git@example.test:22/a",
            "headers.Authorization = `Bearer ${token}`; Authorization: Bearer YOUR_ACCESS_TOKEN",
            "if pem.startswith('-----BEGIN PRIVATE KEY-----') and pem.endswith('-----END PRIVATE KEY-----'):",
            "API_KEY=your-api-key-123\nGH_TOKEN=ghp_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx\n",
        ] {
            assert_eq!(secrets(text), [""; 0]);
        }
    }
}
