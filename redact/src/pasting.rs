//! Whether a secret would come through unchanged if it took a placeholder's place in a shell command. The model cannot
//! see the value, so it cannot quote it.

/// How the shell reads the place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Quoting {
    None,
    Single,
    Double,
    Document,
    QuotedDocument,
}

/// `before` is the script up to the placeholder.
pub fn survives(before: &str, value: &str) -> bool {
    let (quoting, program) = context_at_end(before);
    let for_the_shell = match quoting {
        Quoting::None => "$`\\'\"&;|<>(){}[]*?#~ \t",
        Quoting::Single => "'",
        Quoting::Double => "$`\\\"",
        Quoting::Document => "$`\\",
        Quoting::QuotedDocument => "",
    };
    let for_the_program = match program {
        "cat" | "tee" | "apply_patch" => "",
        "echo" => "\\",
        "printf" => "\\%",
        // It may be in a string of any language.
        _ => "\\%$`'\"&{}",
    };
    !value.contains(|c| for_the_shell.contains(c) || for_the_program.contains(c))
}

/// The quoting in force, and the program of the command that is being written.
fn context_at_end(script: &str) -> (Quoting, &str) {
    let program_at = |start: usize| script[start..].split_whitespace().next().unwrap_or_default();
    let (mut quoting, mut command_start, mut at) = (Quoting::None, 0, 0);
    // The word after a `<<` on this line, with its command.
    let mut document: Option<(&str, usize)> = None;
    while let Some(&byte) = script.as_bytes().get(at) {
        at += 1;
        match (quoting, byte) {
            (Quoting::Single, b'\'') | (Quoting::Double, b'"') => quoting = Quoting::None,
            (Quoting::None | Quoting::Double, b'\\') => at += 1,
            (Quoting::None, b'\'') => quoting = Quoting::Single,
            (Quoting::None, b'"') => quoting = Quoting::Double,
            (Quoting::None, b'#') if at == 1 || script.as_bytes()[at - 2].is_ascii_whitespace() => {
                at += script[at..].find('\n').unwrap_or(script.len() - at);
            }
            (Quoting::None, b'<') if script[at..].starts_with("<<") => at += 2,
            (Quoting::None, b'<') if script[at..].starts_with('<') => {
                let word =
                    script[at + 1..].trim_start_matches(['-', ' ']).split([' ', '\n', '>', ';', '|']).next();
                document = word.filter(|word| !word.is_empty()).map(|word| (word, command_start));
            }
            (Quoting::None, b'\n') if let Some((word, start)) = document.take() => {
                let end = word.trim_matches(['\'', '"', '\\']);
                let Some(length) = length_up_to_line(&script[at..], end) else {
                    return (
                        if end == word { Quoting::Document } else { Quoting::QuotedDocument },
                        program_at(start),
                    );
                };
                at += length;
                command_start = at;
            }
            (Quoting::None, b'\n' | b';' | b'&' | b'|' | b'(' | b'{') => command_start = at,
            _ => {}
        }
    }
    (quoting, program_at(command_start))
}

/// Up to and with the first line that holds only `word`.
fn length_up_to_line(text: &str, word: &str) -> Option<usize> {
    let mut length = 0;
    for line in text.split_inclusive('\n') {
        length += line.len();
        if line.trim() == word {
            return Some(length);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_pasted_only_where_none_of_its_characters_has_a_meaning() {
        for (before, fine, mangled) in [
            ("cat > a <<EOF\nit's: ", "a'b%", "a$b"),
            ("# don't log it\necho ", "a-b", "a;b"),
            ("cat <<< \"x\"\necho ", "a-b", "a;b"),
            ("printf 'pw: ", "a$b&", "a%s"),
            ("cd x && echo \"it's ", "a'b%", "a\"b"),
            ("python3 - <<'E'\nw('", "a!b#", "a\\t"),
            ("cat <<'E'\n'\nE\necho ", "a-b/+=", "a;b"),
        ] {
            assert!(survives(before, fine) && !survives(before, mangled), "{before}");
        }
        assert!(survives("mkdir -p é; cat <<-'EOF' > a\npw: ", "$`\\'\"%& é"));
    }
}
