//! Whether a change has damaged a file's text. No charset is guessed.

use std::collections::HashSet;

use changes::Rewrite;
use redact::count_placeholders;

pub fn gains_placeholders(file: Rewrite) -> bool {
    count_placeholders(file.after) > count_placeholders(file.before)
}

/// Converting a whole file to UTF-8 or UTF-16 is no damage.
pub fn destroys_encoding(Rewrite { before, after, .. }: Rewrite) -> bool {
    if before.is_ascii() || after.is_empty() {
        return false;
    }
    let (was_utf_8, is_utf_8) = (str::from_utf8(before).is_ok(), str::from_utf8(after).is_ok());
    let lines = |text| <[u8]>::split(text, |byte| *byte == b'\n');
    let count_replacements =
        |text: &[u8]| text.windows(3).filter(|bytes| *bytes == "\u{fffd}".as_bytes()).count();
    let has_more_replacements = count_replacements(after) > count_replacements(before);
    if !was_utf_8 && has_more_replacements {
        return true;
    }
    if changes::has_utf_16_mark(before) && changes::has_utf_16_mark(after) {
        let appended = after.strip_prefix(before).unwrap_or_default();
        return after.len() % 2 != before.len() % 2 || (appended.contains(&b'\n') && !appended.contains(&0));
    }
    if before.contains(&0) || after.contains(&0) {
        return false;
    }
    let is_mixed = |text| lines(text).any(is_plainly_utf_8) && str::from_utf8(text).is_err();
    if is_mixed(after) && !is_mixed(before) || (was_utf_8 && !is_utf_8) {
        return true;
    }

    // A decoder that drops what it cannot read, or puts a mark there, leaves the rest of the line as it was.
    let skeleton = |line: &[u8]| -> Vec<u8> {
        line.iter().copied().filter(|byte| byte.is_ascii() && !b"?\r".contains(byte)).collect()
    };
    let untouched: HashSet<&[u8]> = lines(before).collect();
    let had_more: HashSet<Vec<u8>> = lines(before).filter(|line| !line.is_ascii()).map(skeleton).collect();
    lines(after).filter(|line| !untouched.contains(line) && had_more.contains(&skeleton(line))).any(|line| {
        match was_utf_8 {
            // Taking an emoji out of a line is an ordinary edit.
            true => {
                count_replacements(line) > 0
                    || (after.is_ascii() && line.contains(&b'?'))
                    || encoded_once(line).is_some_and(|was| untouched.contains(&*was))
            }
            false => after.is_ascii(),
        }
    })
}

/// A word or two in another encoding can be valid UTF-8 by chance, but hardly these.
fn is_plainly_utf_8(line: &[u8]) -> bool {
    let is_telling = |c: char| c.len_utf8() > 2 || ('\u{c0}'..='\u{ff}').contains(&c);
    str::from_utf8(line)
        .is_ok_and(|line| line.contains(is_telling) || line.chars().filter(|c| !c.is_ascii()).count() > 3)
}

/// What the line was, if UTF-8 has been read byte by byte and encoded again.
fn encoded_once(line: &[u8]) -> Option<Vec<u8>> {
    str::from_utf8(line).ok()?.chars().map(|c| u8::try_from(c).ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lost_or_mixed_characters_are_damage_and_edits_and_conversions_are_not() {
        let gbk = b"// \xd6\xd0\xce\xc4\nx = 1\n";
        for (before, after, is_damaged) in [
            (&gbk[..], &b"// \xd6\xd0\xce\xc4\nx = 2\n"[..], false),
            (gbk, "// 中文\nx = 1\n".as_bytes(), false),
            (gbk, b"x = 1\n", false),
            (gbk, "// \u{fffd}\u{fffd}\nx = 2\n".as_bytes(), true),
            (gbk, b"// \nx = 2\n", true),
            (gbk, b"// ????\nx = 2\n", true),
            (gbk, b"// \xd6\xd0\xce\xc4\nx = '\xe4\xb8\xad'\n", true),
            ("café\n".as_bytes(), b"caf\xe9\n", true),
            ("café\n".as_bytes(), b"caf?\n", true),
            ("café\n".as_bytes(), "cafÃ©\n".as_bytes(), true),
            (gbk, b"// \xd6\xd0\xce\xc4\n// \xd7\xb4\xcc\xac\n", false),
            (b"\xff\xfea\0\n\0", b"\xff\xfea\0\n\0b\n", true),
            (b"\xff\xfea\0\n\0", b"\xff\xfeb\0\n\0", false),
            ("done ✓\n".as_bytes(), b"done \n", false),
            (b"a\n", "assert '\u{fffd}'\n".as_bytes(), false),
        ] {
            let file = Rewrite { path: "a".as_ref(), earlier_path: "a".as_ref(), before, after };
            assert_eq!(destroys_encoding(file), is_damaged, "{}", after.escape_ascii());
        }
    }
}
