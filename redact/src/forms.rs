//! The ways in which programs print a value.

use std::collections::BTreeSet;
use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;

/// What the common URL encoders leave as it is, besides letters and digits.
const URL_SAFE_SETS: [&str; 6] =
    ["-._~", "-._~/", "-._~!*'()", "-._*", "-._~!$&'()*+,;=", "-._~!*'();/?:@&=+$,#"];

/// A shorter piece of base64 would turn up by chance.
const MIN_BASE64_BYTES: usize = 7;

/// The value itself, escaped and encoded.
pub fn forms_of(value: &str) -> BTreeSet<String> {
    let mut forms = BTreeSet::from([value.to_owned()]);
    forms.extend(in_base64(value.as_bytes()));
    if value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
        return forms;
    }
    for safe in URL_SAFE_SETS {
        for is_upper_case in [true, false] {
            let encoded = url_encoded(value, safe, is_upper_case);
            forms.extend([encoded.replace("%20", "+"), encoded]);
        }
    }
    let json = json_escaped(value);
    let ascii_json = with_unicode_escapes(&json, |c| !c.is_ascii());
    forms.extend([
        json_escaped(&json),
        ascii_json.replace('/', "\\/"),
        with_unicode_escapes(&json, |c| "<>&".contains(c)),
        value.replace('\\', "\\\\"),
        value.replace('\\', "\\\\").replace('\'', "\\'"),
        quick_xml::escape::escape(value).into_owned(),
        ascii_json,
        json,
    ]);
    forms
}

/// Without the quotes around it.
pub fn json_escaped(value: &str) -> String {
    let quoted = serde_json::Value::from(value).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn with_unicode_escapes(text: &str, is_escaped: impl Fn(char) -> bool) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        if is_escaped(c) {
            escaped.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

fn url_encoded(value: &str, safe: &str, is_upper_case: bool) -> String {
    let mut encoded = String::new();
    for byte in value.bytes() {
        // Writing to a string cannot fail.
        let _ = match byte {
            _ if byte.is_ascii_alphanumeric() || safe.as_bytes().contains(&byte) => {
                encoded.write_char(byte.into())
            }
            _ if is_upper_case => write!(encoded, "%{byte:02X}"),
            _ => write!(encoded, "%{byte:02x}"),
        };
    }
    encoded
}

/// Base64 depends on where in a longer text the value starts, so there are three spellings in each of the two
/// alphabets. The characters at their ends also depend on the neighbours, and are left out.
fn in_base64(value: &[u8]) -> Vec<String> {
    let mut spellings = Vec::new();
    for offset in 0..3 {
        let encoded = BASE64_STANDARD_NO_PAD.encode([&[0; 2][..offset], value].concat());
        let own = encoded.get((offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6).unwrap_or_default();
        if own.len() >= MIN_BASE64_BYTES {
            spellings.extend([own.replace('+', "-").replace('/', "_"), own.to_owned()]);
        }
    }
    spellings
}
