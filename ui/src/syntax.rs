//! Colours one line of code. A diff shows lines without the text around them, so each is read alone, and only roughly.

use std::ops::Range;

/// Shared by the common languages, and seldom a name in any of them.
const KEYWORDS: &str = "as async await break case catch class const continue def default defer do done elif else end enum \
    except export extends false False fi finally fn for from func function if impl import in interface is lambda let match \
    mod mut new nil None not null package private protected pub public raise return self static struct switch then this \
    throw trait true True try typedef use var void while with yield";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Plain,
    Comment,
    Keyword,
    Number,
    Text,
}

impl Token {
    /// Its class in the style sheet.
    pub fn class(self) -> Option<&'static str> {
        match self {
            Self::Plain => None,
            Self::Comment => Some("comment"),
            Self::Keyword => Some("keyword"),
            Self::Number => Some("number"),
            Self::Text => Some("string"),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Language {
    /// What begins a comment that lasts to the end of the line.
    comment: &'static str,
    quotes: &'static [char],
}

impl Language {
    /// `None` for prose and for unknown files.
    pub fn of(path: &str) -> Option<Self> {
        let (comment, quotes): (_, &[char]) = match path.trim_end_matches('"').rsplit(['.', '/']).next()? {
            // A single quote there may begin a lifetime.
            "rs" => ("//", &['"']),
            "c" | "cc" | "cjs" | "cpp" | "cs" | "dart" | "go" | "h" | "hpp" | "java" | "js" | "json"
            | "jsx" | "kt" | "kts" | "m" | "mjs" | "php" | "scala" | "swift" | "ts" | "tsx" | "zig" => {
                ("//", &['"', '\'', '`'])
            }
            "bash" | "ex" | "pl" | "py" | "pyi" | "rb" | "sh" | "toml" | "zsh" => ("#", &['"', '\'']),
            "lua" | "sql" => ("--", &['"', '\'']),
            _ => return None,
        };
        Some(Self { comment, quotes })
    }

    /// The kind and the length of the token that `rest` begins with. `before` is the line up to there.
    fn next_token(self, before: &str, rest: &str) -> (Token, usize) {
        let has_blocks = self.comment == "//";
        let continues_block = || {
            (rest == "*" || rest.starts_with("* ") || rest.starts_with("*/")) && before.trim_end().is_empty()
        };
        if rest.starts_with(self.comment) && !before.ends_with(['$', '{']) {
            return (Token::Comment, rest.len());
        }
        if has_blocks && (rest.starts_with("/*") || continues_block()) {
            return (Token::Comment, rest.find("*/").map_or(rest.len(), |end| end + 2));
        }
        if rest.starts_with(self.quotes) {
            return (Token::Text, quoted_length(rest));
        }
        let word =
            rest.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap_or_default();
        if word.is_empty() {
            (Token::Plain, rest.chars().next().map_or(0, char::len_utf8))
        } else if word.starts_with(|letter: char| letter.is_ascii_digit()) {
            (Token::Number, word.len())
        } else if !before.ends_with('.') && KEYWORDS.split(' ').any(|keyword| keyword == word) {
            (Token::Keyword, word.len())
        } else {
            (Token::Plain, word.len())
        }
    }
}

/// Up to and with the quote that closes the first one, or else all of `text`.
fn quoted_length(text: &str) -> usize {
    let (bytes, mut at) = (text.as_bytes(), 1);
    while at < bytes.len() && bytes[at] != bytes[0] {
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    text.len().min(at + 1)
}

/// Cuts the whole of `line` into tokens.
pub fn tokens(line: &str, language: Option<Language>) -> Vec<(Token, Range<usize>)> {
    let Some(language) = language else { return vec![(Token::Plain, 0..line.len())] };
    let mut tokens: Vec<(Token, Range<usize>)> = Vec::new();
    let mut at = 0;
    while at < line.len() {
        let (token, length) = language.next_token(&line[..at], &line[at..]);
        match tokens.last_mut() {
            Some((last, range)) if *last == token => range.end += length,
            _ => tokens.push((token, at..at + length)),
        }
        at += length;
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::Token::*;
    use super::*;

    fn coloured<'a>(path: &str, line: &'a str) -> Vec<(Token, &'a str)> {
        let tokens = tokens(line, Language::of(path));
        assert_eq!(tokens.iter().map(|(_, range)| &line[range.clone()]).collect::<String>(), line);
        tokens
            .into_iter()
            .filter(|(token, _)| *token != Plain)
            .map(|(token, range)| (token, &line[range]))
            .collect()
    }

    #[test]
    fn each_language_has_its_own_comments_and_quotes() {
        assert_eq!(
            coloured("a/b.py", r"if x2 // 10: f('it\'s # 好') # 说明"),
            [(Keyword, "if"), (Number, "10"), (Text, r"'it\'s # 好'"), (Comment, "# 说明")]
        );
        assert_eq!(
            coloured("b.rs", "fn f<'a>(/* c */ x.match) // d"),
            [(Keyword, "fn"), (Comment, "/* c */"), (Comment, "// d")]
        );
        assert_eq!(coloured("b.c", " * for all"), [(Comment, "* for all")]);
        assert_eq!(coloured("b.sh", "echo $# ${#a}"), []);
        assert_eq!(coloured("README.md", "if it's 3"), []);
    }

    #[test]
    fn a_string_that_is_cut_off_lasts_to_the_end() {
        for line in ["\"", "\"\\", "\"\\好", "'好\\好\\"] {
            assert_eq!(coloured("a.js", line), [(Text, line)]);
        }
    }
}
