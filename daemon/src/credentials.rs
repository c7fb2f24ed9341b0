//! The key file. No message here ever quotes its content.

use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;

use codex::environment::KEY_VAR;
use gateway::ApiKey;
use protocol::calls::{Caller, KeySource};
use protocol::text::{read_text, write_durably};
use protocol::{ConfigDir, Context, ErrorCode, Result};

const MAX_FILE_BYTES: u64 = 1 << 20;
const SET: &str = "Run `deepseek-subagent credentials set` in a terminal.";
const NO_KEY: &str = "holds a space, a quote, a `$` or another character that no key has";

/// The caller's key, or else the stored one.
pub fn find(caller: &Caller, dir: &ConfigDir) -> Result<(ApiKey, KeySource)> {
    let missing = |cause: String| ErrorCode::MissingApiKey.with(cause);
    if let Some(text) = caller.var(KEY_VAR).filter(|text| !text.trim().is_empty()) {
        let key = ApiKey::parse(text)
            .ok_or_else(|| missing(format!("The variable {KEY_VAR} {NO_KEY}. Correct or unset it.")))?;
        return Ok((key, KeySource::Environment));
    }
    let path = dir.key_file();
    let shown = path.display();
    let (text, file) =
        read_text(&path, MAX_FILE_BYTES).and_then(|text| Ok((text, path.metadata()?))).map_err(|error| {
            missing(match error.kind() {
                ErrorKind::NotFound => format!("No DeepSeek key is set. {SET}"),
                _ => format!("Cannot read {shown}: {error}."),
            })
        })?;
    if file.permissions().mode() & 0o077 != 0 {
        let quoted = shown.to_string().replace('\'', r"'\''");
        return Err(missing(format!("Other users can read the key file. Run: chmod 600 '{quoted}'")));
    }
    let mut values: Vec<String> =
        text.split(['\r', '\n']).filter_map(key_on_line).filter(|value| !value.is_empty()).collect();
    values.dedup();
    match &values[..] {
        [value] => {
            ApiKey::parse(value).ok_or_else(|| missing(format!("{KEY_VAR} in {shown} {NO_KEY}. {SET}")))
        }
        [] => Err(missing(format!("{shown} has no readable line {KEY_VAR}=.... {SET}"))),
        _ => Err(missing(format!("{shown} sets {KEY_VAR} more than once. {SET}"))),
    }
    .map(|key| (key, KeySource::File))
}

/// Stores the key for this user alone, and keeps the file's other lines.
pub fn store(key: &ApiKey, dir: &ConfigDir) -> Result<()> {
    let path = dir.create()?.key_file();
    let old = match read_text(&path, MAX_FILE_BYTES) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        read => read.context(format_args!("read {}", path.display()))?,
    };
    let kept = old.split(['\r', '\n']).filter(|line| !line.is_empty() && key_on_line(line).is_none());
    let text: String = kept.flat_map(|line| [line, "\n"]).chain([KEY_VAR, "=", key.expose(), "\n"]).collect();
    write_durably(&path, text.as_bytes()).context(format_args!("write {}", path.display()))
}

/// Line by line, so that another tool's malformed line cannot hide ours.
fn key_on_line(line: &str) -> Option<String> {
    // The reader would fill in `$NAME` from whichever process it runs in. This leaves a value that is refused.
    let line = line.trim().replace('$', "`");
    let (name, value) = dotenvy::from_read_iter(line.as_bytes()).next()?.ok()?;
    (name == KEY_VAR).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<String> {
        let temp = tempfile::tempdir().unwrap();
        let dir = ConfigDir::new(temp.path().to_owned()).unwrap();
        write_durably(&dir.key_file(), bytes).unwrap();
        find(&Caller::default(), &dir).map(|(key, _)| key.expose().to_owned())
    }

    #[test]
    fn ordinary_spellings_give_the_same_key() {
        let utf16: Vec<u8> =
            "\u{feff}DEEPSEEK_API_KEY=sk-1\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(read(&utf16).unwrap(), "sk-1");
        for text in [
            "DEEPSEEK_API_KEY=sk-1",
            "\u{feff}# 密钥\r\nDEEPSEEK_API_KEY=sk-1\r\n",
            "  export DEEPSEEK_API_KEY = \"sk-1\"  # mine\n",
            "OTHER='unclosed\nDEEPSEEK_API_KEY='sk-1'\n",
        ] {
            assert_eq!(read(text.as_bytes()).unwrap(), "sk-1", "{text}");
        }
    }

    #[test]
    fn a_doubtful_file_is_refused_without_being_quoted() {
        for text in [
            "sk-1",
            "DEEPSEEK_API_KEY=“sk-1”",
            "DEEPSEEK_API_KEY=sk-1\nDEEPSEEK_API_KEY=sk-2",
            "DEEPSEEK_API_KEY=sk-1 2",
            "DEEPSEEK_API_KEY=sk-1$b",
        ] {
            assert!(!read(text.as_bytes()).unwrap_err().message.contains("sk-1"), "{text}");
        }
    }
}
