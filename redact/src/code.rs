//! Reads named values out of a program in any language, or out of settings that their own parser has refused.

use crate::formats::Setting;

/// Each quoted string, under the name that it is assigned to, and each line such as `export NAME=value`.
pub fn settings_in(text: &str) -> Vec<Setting> {
    let mut settings: Vec<Setting> = text.lines().filter_map(bare_assignment).collect();
    let mut rest = text;
    // The string before, and whether it opened a list of arguments.
    let mut previous = ("", false);
    while let Some(start) = rest.find(['"', '\'', '`']) {
        let (gap, quoted) = rest.split_at(start);
        let Some(value) = string_at(quoted) else {
            rest = &quoted[1..];
            continue;
        };
        let name = match gap.trim() {
            ":" | "=" | "=>" | "] =" => previous.0,
            "," if previous.1 => previous.0,
            _ => assigned_name(gap),
        };
        settings.push(Setting::new(name, value));
        previous = (value, gap.trim_end().ends_with('('));
        rest = &quoted[value.len() + 2..];
    }
    settings
}

/// What is inside the string that the text starts with, if it closes on its line.
fn string_at(text: &str) -> Option<&str> {
    let (quote, inside) = (*text.as_bytes().first()?, &text[1..]);
    let mut is_escaped = false;
    for (at, byte) in inside.bytes().enumerate().take_while(|(_, byte)| *byte != b'\n') {
        if byte == quote && !is_escaped {
            return Some(&inside[..at]);
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    None
}

/// The name in `NAME: str = (`, `name: b` or `#define NAME`. It is empty if the text ends with no assignment.
fn assigned_name(gap: &str) -> &str {
    let code =
        gap.trim_end_matches(['b', 'r', 'u', '@']).trim_end_matches(|c: char| c.is_whitespace() || c == '(');
    let target = code
        .strip_suffix("=>")
        .or(code.strip_suffix(['=', ':']))
        .filter(|target| !target.ends_with(['=', '!']));
    let name = target.unwrap_or(code).rsplit(['\n', ',', '{', '(', ';']).next().unwrap_or_default().trim();
    if target.is_some() || name.starts_with("#define ") { name } else { "" }
}

fn bare_assignment(line: &str) -> Option<Setting> {
    let (name, value) = line.trim().trim_start_matches("export ").split_once('=')?;
    let is_variable =
        name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
    let value = value.split(' ').next().filter(|value| !value.contains(['"', '\'', '`', '(']))?;
    is_variable.then(|| Setting::new(name, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_gets_the_name_that_it_is_assigned_to() {
        let is_named = |text, value: &str| {
            settings_in(text).iter().any(|found| found.name.contains("PW") && found.value == value)
        };
        for text in [
            "# it's\nPW: str = \"v\"",
            "PW = (\n  b'v'\n)",
            "x = get('PW', 'v')",
            "{'user': 'me', 'PW': 'v'}",
            "exports = { a: 1, PW: `v` };",
            "#define PW \"v\"",
            "export PW=v # note",
        ] {
            assert!(is_named(text, "v"), "{text}");
        }
        for text in ["PW = get('v')", "fields = ['PW', 'v']", "if PW == 'v':"] {
            assert!(!is_named(text, "v"), "{text}");
        }
    }
}
