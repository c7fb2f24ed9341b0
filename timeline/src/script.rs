//! Which parts of a shell script could write to the files that they name. It only ever narrows the blame: a file
//! that it passes over is judged as if the script had not named it.

/// Programs that write to none of their arguments.
const READERS: [&str; 24] = [
    "cat", "ls", "grep", "egrep", "rg", "head", "tail", "wc", "less", "stat", "file", "diff", "cmp", "test",
    "[", "[[", "du", "tree", "nl", "echo", "printf", "which", "jq", "cut",
];

/// Programs whose whole job is to write to their arguments.
const WRITERS: [&str; 4] = ["cp", "tee", "touch", "install"];

/// Words that can come before a command's program.
const KEYWORDS: [&str; 10] = ["if", "then", "else", "elif", "while", "until", "do", "!", "{", "("];

/// Each is text, a part on each line.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Mentions {
    /// All but the arguments of programs that only read.
    pub possible_writes: String,
    /// The targets of redirections, and the arguments of programs that write.
    pub plain_writes: String,
}

impl Mentions {
    pub fn add(&mut self, script: &str) {
        // The shell takes backslashes out of names, as in `my\ notes.md`.
        let script = script.replace("\\ ", " ").replace("\\[", "[").replace("\\]", "]");
        for command in without_quoted_operators(&script).split([';', '|', '&', '\n']) {
            let words: Vec<&str> =
                command.split_whitespace().skip_while(|word| KEYWORDS.contains(word)).collect();
            let redirected = command.split_once('>').map_or("", |(_, targets)| targets);
            let is_writer = words.first().is_some_and(|program| WRITERS.contains(program));
            self.possible_writes.extend([if only_reads(&words) { redirected } else { command }, "\n"]);
            self.plain_writes.extend([if is_writer { command } else { redirected }, "\n"]);
        }
    }
}

/// Blanks the operators that a reader's arguments quote, as in `grep -E 'a|<b>' file`.
fn without_quoted_operators(script: &str) -> String {
    let (mut text, mut command_start, mut quote) = (String::new(), 0, None);
    for c in script.chars() {
        let is_reader = || {
            let mut words =
                text[command_start..].split_whitespace().skip_while(|word| KEYWORDS.contains(word));
            words.next().is_some_and(|program| READERS.contains(&program))
        };
        match (quote, c) {
            // A quote that a here-document leaves open must not hide the commands after it.
            (_, '\n') => quote = None,
            _ if text.ends_with('\\') && quote != Some('\'') => {}
            (None, '\'' | '"') if is_reader() => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            _ => {}
        }
        text.push(if quote.is_some() && ";|&>".contains(c) { ' ' } else { c });
        if quote.is_none() && ";|&\n".contains(c) {
            command_start = text.len();
        }
    }
    text
}

fn only_reads(words: &[&str]) -> bool {
    let has = |starts: &[&str]| words.iter().any(|word| starts.iter().any(|start| word.starts_with(start)));
    match words {
        _ if has(&["$(", "`"]) => false,
        ["find", ..] => !has(&["-delete", "-exec", "-fprint"]),
        ["sed", "-n", ..] => !has(&["-i"]),
        ["git", "status" | "diff" | "log" | "show" | "grep" | "blame" | "ls-files", ..] => true,
        [program, ..] => READERS.contains(program),
        [] => true,
    }
}

/// The directories that the script changes to, as they are written.
pub fn directories(script: &str) -> impl Iterator<Item = &str> {
    let commands = script.split([';', '&', '\n', '(']);
    commands.filter_map(|command| Some(command.trim().strip_prefix("cd ")?.trim().trim_matches(['"', '\''])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_counts_only_where_it_could_be_written() {
        for (script, is_possible, is_plain) in [
            ("find . -name NAME; if grep -r NAME src; then cat NAME | wc; fi", false, false),
            ("grep -E '<a>|b' NAME", false, false),
            ("echo 'a>b' > NAME", true, true),
            ("sh -c 'echo a > NAME'", true, true),
            ("echo NAME > other", false, false),
            ("node --env-file=NAME server.js", true, false),
            ("find . -name NAME -delete", true, false),
            ("cat a >> NAME", true, true),
            ("cd x && cp a NAME", true, true),
        ] {
            let mut mentions = Mentions::default();
            mentions.add(script);
            let found = (mentions.possible_writes.contains("NAME"), mentions.plain_writes.contains("NAME"));
            assert_eq!(found, (is_possible, is_plain), "{script}");
        }
    }
}
