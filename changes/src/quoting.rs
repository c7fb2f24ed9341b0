//! Paths as text, for names that are not plain UTF-8.

use std::path::{Path, PathBuf};

use crate::tree::{bytes_of, path_of};

/// A path as replies show it: as it is, or quoted as Git would if it is not UTF-8.
pub fn shown(path: &Path) -> String {
    match path.to_str() {
        Some(text) if unquote(text).is_none() => text.to_owned(),
        _ => quote("", bytes_of(path)),
    }
}

/// The reverse of [`shown`].
pub fn parse_shown(text: &str) -> PathBuf {
    unquote(text).unwrap_or_else(|| text.into())
}

fn unquote(text: &str) -> Option<PathBuf> {
    if !text.starts_with('"') || !text.contains('\\') {
        return None;
    }
    let (bytes, length) = gix_quote::ansi_c::undo(text.into()).ok()?;
    (length == text.len()).then(|| path_of(&bytes).to_owned())
}

/// Git's C-style quoting, as with `core.quotePath` off. The result is one line of valid UTF-8.
pub(crate) fn quote(prefix: &str, path: &[u8]) -> String {
    let octal = |bytes: &[u8]| bytes.iter().map(|byte| format!("\\{byte:03o}")).collect::<String>();
    let mut name = prefix.to_owned();
    for chunk in path.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\\' | '\n' | '\t' | '\r' => name.extend(character.escape_default()),
                _ if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') => {
                    name += &octal(character.encode_utf8(&mut [0; 4]).as_bytes());
                }
                _ => name.push(character),
            }
        }
        name += &octal(chunk.invalid());
    }
    if name.contains('\\') { format!("\"{name}\"") } else { name }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_can_be_shown_and_read_back() {
        assert_eq!(shown(path_of(b"d/caf\xe9")), r#""d/caf\351""#);
        for name in [&b"d/caf\xe9"[..], br#""d/caf\351""#, br#""a""#, b"a\\b\n", "订单".as_bytes()] {
            assert_eq!(parse_shown(&shown(path_of(name))), path_of(name));
        }
    }
}
