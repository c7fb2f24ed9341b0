//! Refuses a `test_command` that would not do what its author meant. An argv has no shell, so `&&` and its kind would
//! be passed to the program as words, and the check could pass without running the tests.

use std::path::Path;

use guard::Scope;
use protocol::calls::Caller;
use protocol::text::head;
use protocol::{Error, ErrorCode, Result};

const MAX_COMMAND_BYTES: usize = 64 << 10;
const OPERATORS: [&str; 11] = ["&&", "||", "|", "|&", "&", ";", ">", ">>", "<", "&>", "<<"];
const SHELL_BUILT_INS: [&str; 13] =
    ["cd", "pushd", "source", ".", "export", "set", "unset", "exec", "eval", "if", "for", "!", "("];
const SHELLS: [&str; 4] = ["sh", "bash", "zsh", "dash"];

/// Checks what the words alone can tell.
pub fn parse(argv: Vec<String>) -> Result<Vec<String>> {
    let Some(program) = argv.first().filter(|program| !program.trim().is_empty()) else {
        return Err(invalid(
            "must start with a program, as in [\"npm\",\"test\"]. Leave it out for no check.",
        ));
    };
    if argv.iter().any(|word| word.contains('\0'))
        || argv.iter().map(|word| word.len() + 8).sum::<usize>() > MAX_COMMAND_BYTES
    {
        return Err(invalid(&format!("holds a NUL or is over {MAX_COMMAND_BYTES} bytes.")));
    }
    let is_assignment = program
        .split_once('=')
        .is_some_and(|(name, _)| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'));
    if is_assignment || SHELL_BUILT_INS.contains(&program.as_str()) {
        return Err(needs_a_shell(program, &argv));
    }
    let is_shell = SHELLS.iter().any(|shell| Path::new(program).ends_with(shell));
    // What follows the name of a script's file is that script's.
    let options = argv
        .windows(2)
        .take_while(|pair| pair[1].starts_with('-') || pair[0].ends_with('o') && pair[0].starts_with('-'));
    let mut options = options.map(|pair| &pair[1]);
    let script_at = options
        .position(|word| word.starts_with('-') && !word.starts_with("--") && word.ends_with('c'))
        .filter(|_| is_shell)
        .map(|at| at + 2);
    // The words after a script are its arguments, which it may never look at.
    if let Some([script, _, ..]) = script_at.map(|at| &argv[at..])
        && !script.contains('$')
    {
        return Err(invalid(&format!(
            "would run only {:?}. The script must be one word: {}.",
            head(script, 100),
            as_script(&argv[script_at.unwrap_or(0)..])
        )));
    }
    let ends_find = |word: &String| word == ";" && argv.iter().any(|word| word.starts_with("-exec"));
    let syntax = argv
        .iter()
        .enumerate()
        .find(|(at, word)| *at > 0 && Some(*at) != script_at && is_shell_syntax(word) && !ends_find(word));
    match syntax {
        Some((_, word)) => Err(needs_a_shell(word, &argv)),
        None => Ok(argv),
    }
}

fn is_shell_syntax(word: &str) -> bool {
    let is_redirection = ["1>", "2>", ">&", ">/", ">>", "&>"].iter().any(|start| word.starts_with(start));
    // With spaces in it, it is likely a script for Python or Node.
    let is_glued = !word.contains(' ') && word.contains("&&");
    let ends_a_command = word.strip_suffix(';').is_some_and(|rest| {
        rest.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:".contains(&byte))
    });
    OPERATORS.contains(&word.trim())
        || is_redirection
        || is_glued
        || ends_a_command
        || ["&& ", "|| ", "| ", "; "].iter().any(|start| word.trim_start().starts_with(start))
}

/// Checks that the program exists, or is a script that the subagent may write. This blocks.
pub fn find_program(argv: &[String], root: &Path, scope: &Scope, caller: &Caller) -> Result<()> {
    let Some(program) = argv.first() else { return Ok(()) };
    let is_found = which::which_in(program, caller.var("PATH"), root).is_ok();
    let has_spaces = program.contains(char::is_whitespace);
    if is_found
        || (program.contains('/')
            && !has_spaces
            && scope.contains(Path::new(program.trim_start_matches("./"))))
    {
        Ok(())
    } else if has_spaces {
        Err(invalid(&format!(
            "has a whole command as one word. Split it, as in [\"npm\",\"test\"], or use {}.",
            as_script(argv)
        )))
    } else if program.contains('/') {
        Err(invalid(&format!(
            "starts with {:?}, which does not exist or is not executable.",
            head(program, 200)
        )))
    } else {
        Err(invalid(&format!(
            "starts with {:?}, which is not on the caller's PATH. Install it, or give its path.",
            head(program, 200)
        )))
    }
}

fn needs_a_shell(word: &str, argv: &[String]) -> Error {
    invalid(&format!(
        "runs without a shell, so {:?} means nothing in it. Use {}.",
        head(word, 100),
        as_script(argv)
    ))
}

fn as_script(words: &[String]) -> String {
    let quoted = |word: &String| {
        if words.len() > 1 && word.contains(' ') {
            format!("'{}'", word.replace('\'', "'\\''"))
        } else {
            word.clone()
        }
    };
    serde_json::json!(["sh", "-c", head(&words.iter().map(quoted).collect::<Vec<_>>().join(" "), 300)])
        .to_string()
}

fn invalid(why: &str) -> Error {
    ErrorCode::InvalidArguments.with(format!("test_command {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(words: &[&str]) -> Result<Vec<String>> {
        parse(words.iter().map(|word| word.to_string()).collect())
    }

    #[test]
    fn shell_syntax_is_refused_with_the_form_to_use() {
        for words in [
            &["npm", "run", "lint", "&&", "npm", "test"][..],
            &["npm", "run", "lint&&npm", "test"],
            &["make", "lint;", "make", "test"],
            &["pytest", "2>&1", "|", "tail"],
            &["cd", "web"],
            &["CI=1", "npm", "test"],
        ] {
            let message = parsed(words).unwrap_err().message;
            assert!(message.contains(&format!("[\"sh\",\"-c\",\"{}\"]", words.join(" "))), "{message}");
        }
        assert!(parsed(&["npm", "run", "lint", " && npm test"]).is_err());
        assert!(parsed(&["bash", "-lc", "npm", "test"]).unwrap_err().message.contains("\"npm test\""));
    }

    #[test]
    fn such_characters_inside_an_argument_are_fine() {
        for words in [
            &["sh", "-ec", "a&&b"][..],
            &["sh", "-c", "exec \"$0\" -q", "pytest"],
            &["python3", "-c", "import a; assert a.x > 1"],
            &["go", "test", "-run", "A|B", "./..."],
            &["find", ".", "-exec", "php", "-l", "{}", ";"],
            &["env", "CI=1", "npm", "test"],
            &["bash", "t.sh", "-c", "ci.cfg", "unit"],
            &["bash", "-o", "pipefail", "-c", "a|b&&c"],
        ] {
            assert!(parsed(words).is_ok(), "{words:?}");
        }
    }
}
