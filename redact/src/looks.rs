//! What a value's own text says about it.

/// No secret under any name, and hiding them would garble ordinary text.
const EVERYDAY_VALUES: &str = "true false yes off null none nil undefined default required optional string include \
    test testing dev local root admin user guest demo dummy example sample foo bar foobar changeme changeit changethis redacted \
    hidden secret password passwd pass pwd token bearer basic mypassword mysecret postgres mysql redis localhost \
    127.0.0.1 development production staging x-oauth-basic";

/// A shorter value cannot be told from ordinary text.
const MIN_SECRET_BYTES: usize = 3;

/// Whether it is a common word, a small number, or something that stands for a value to be filled in.
pub fn is_everyday(value: &str) -> bool {
    let is_small_number = value.len() < 6 && value.parse::<f64>().is_ok();
    let is_filler = value.bytes().all(|byte| b"xX*.-_0#".contains(&byte));
    value.len() < MIN_SECRET_BYTES
        || is_small_number
        || is_filler
        || EVERYDAY_VALUES.split(' ').any(|word| value.eq_ignore_ascii_case(word))
        || is_reference(value)
        || is_media_type(value)
}

fn is_media_type(value: &str) -> bool {
    value.split_once('/').is_some_and(|(kind, rest)| {
        ["application", "text", "image"].contains(&kind) && !rest.contains(|c: char| c.is_ascii_uppercase())
    })
}

/// As `$NAME`, `${NAME}`, `{{ name }}`, `<your key>`, `%s`, or a placeholder of ours.
fn is_reference(value: &str) -> bool {
    const BRACKETS: [(&str, &str); 7] =
        [("${", "}"), ("$(", ")"), ("#{", "}"), ("{", "}"), ("<", ">"), ("[", "]"), ("%", "%")];
    let is_variable = |name: &str| {
        let is_made_of =
            |is_letter: fn(&u8) -> bool| name.bytes().all(|byte| is_letter(&byte) || byte == b'_');
        is_made_of(u8::is_ascii_uppercase) || is_made_of(u8::is_ascii_lowercase)
    };
    let is_bracketed = BRACKETS.iter().any(|(open, close)| value.starts_with(open) && value.ends_with(close));
    let is_instruction = ["your-", "your_", "change-me", "change_me"]
        .iter()
        .any(|start| value.get(..start.len()).is_some_and(|found| found.eq_ignore_ascii_case(start)));
    value.starts_with(crate::placeholder::START)
        || value.strip_prefix('$').is_some_and(is_variable)
        || ((is_bracketed || is_instruction) && !is_random(value))
}

/// Whether it switches between small letters, capitals and digits more often than words and names do.
pub fn is_random(value: &str) -> bool {
    let (mut switches, mut length) = (0, 0);
    for word in value.split(|c: char| !c.is_ascii_alphanumeric()).map(str::as_bytes) {
        let is_hump = |at: usize| {
            matches!(word.get(at..at + 3), Some([capital, a, b])
                if capital.is_ascii_uppercase() && a.is_ascii_lowercase() && b.is_ascii_lowercase())
        };
        let class = |at: usize| (word[at].is_ascii_digit(), word[at].is_ascii_uppercase());
        switches += (1..word.len())
            .filter(|&at| class(at) != class(at - 1) && !is_hump(at) && !is_hump(at - 1))
            .count();
        length += word.len();
    }
    // Source code is full of numbers among letters too, but has spaces between them.
    switches >= 3 && switches * 7 >= length && value.matches(' ').count() * 10 <= length
}

/// Whether it has letters, and digits or both cases, as a made-up token does.
pub fn is_mixed(value: &str) -> bool {
    let has = |is_of_class: fn(&u8) -> bool| value.as_bytes().iter().any(is_of_class);
    has(u8::is_ascii_alphabetic) && (has(u8::is_ascii_digit) || is_random(value))
}

/// Whether it is like a password that a person chooses, with letters, a digit, and a capital or a sign.
pub fn is_chosen(value: &str) -> bool {
    let has = |is_of_class: fn(&u8) -> bool| value.as_bytes().iter().any(is_of_class);
    let has_sign = value.contains(['!', '@', '#', '$', '%', '&', '*']);
    has(u8::is_ascii_lowercase)
        && has(u8::is_ascii_digit)
        && (has(u8::is_ascii_uppercase) || has_sign)
        && !value.contains(' ')
}

/// Whether it is the path of a file, and not a key that happens to start with a slash.
pub fn is_path(value: &str) -> bool {
    let is_relative = ["./", "../", "~/"].iter().any(|start| value.starts_with(start));
    let is_file_name = [".json", ".pem", ".key", ".txt"].iter().any(|ending| value.ends_with(ending));
    is_relative
        || (is_file_name && !is_random(value))
        || (value.starts_with('/') && value[1..].contains('/') && !is_random(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_random_and_names_are_not() {
        for key in ["9f86d081884c7d65", "zQ8Xv2LmR4tY", "550e8400-e29b-41d4-a716-446655440000"] {
            assert!(is_random(key), "{key}");
        }
        for name in
            ["gpt-4o-mini-2024-07-18", "getElementsByClassName", "x86_64-linux-gnu", "America/New_York"]
        {
            assert!(!is_random(name), "{name}");
        }
    }

    #[test]
    fn what_stands_for_a_value_is_none() {
        for value in
            ["${DB_PASSWORD}", "$TOKEN", "{{ vault_pw }}", "<your key>", "xxxx-xxxx", "Secret", "3600"]
        {
            assert!(is_everyday(value), "{value}");
        }
        for value in ["$ecr3t!", "{k3J9x0Qm}", "hunter2", "482913"] {
            assert!(!is_everyday(value), "{value}");
        }
    }
}
