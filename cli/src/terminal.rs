//! Writing to a terminal or a pipe. Text from a model, a project or a provider goes through [`safe`].

use std::io::{ErrorKind, Write};
use std::path::Path;

use comfy_table::{CellAlignment, Table};
use console::style;
pub use protocol::money;
pub use protocol::text::safe;
use protocol::text::steers_terminal;
use protocol::{Context, Error, Result, wire_name};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    /// Prints the value as JSON, or the text made from it.
    pub fn report<T: Serialize>(self, value: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        match self {
            Self::Json => print(&json_line(&serde_json::to_string(value).context("write JSON")?)),
            Self::Text => print(&text(value)),
        }
    }

    pub fn error(self, error: &Error) {
        match self {
            Self::Json => drop(print(&json_line(&error.to_json()))),
            Self::Text => {
                let label = style(format!("error ({}):", wire_name(&error.code))).red().bold().for_stderr();
                complain(&format!("{label} {}", safe(&error.message)));
            }
        }
    }
}

/// A reader that has gone away is no error.
pub fn print(text: &str) -> Result<()> {
    print_if_read(text).map(drop)
}

/// Returns whether the reader stayed to the end.
pub fn print_if_read(text: &str) -> Result<bool> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("write the output"),
    }
}

pub fn complain(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// Safe text on one line.
pub fn one_line(text: &str) -> String {
    safe(&text.split(['\n', '\r', '\t']).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" "))
}

/// JSON escapes only the ASCII controls by itself.
fn json_line(json: &str) -> String {
    let mut line = String::with_capacity(json.len() + 1);
    for c in json.chars() {
        if steers_terminal(c) { line.push_str(&format!("\\u{:04x}", u32::from(c))) } else { line.push(c) }
    }
    line + "\n"
}

/// Aligned columns. Those named in `numbers` are aligned right.
pub fn table(header: &[&str], numbers: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header).add_rows(rows);
    for (column, name) in table.column_iter_mut().zip(header) {
        column.set_padding((0, 2));
        if numbers.contains(name) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    let heading_or_row = |(index, line): (usize, String)| match index {
        0 => format!("{}\n", style(line.trim_end()).bold()),
        _ => format!("{}\n", line.trim_end()),
    };
    table.lines().enumerate().map(heading_or_row).collect()
}

/// With `~` for the home directory.
pub fn short_path(path: &Path) -> String {
    let under_home =
        std::env::home_dir().and_then(|home| Some(Path::new("~").join(path.strip_prefix(home).ok()?)));
    one_line(&under_home.as_deref().unwrap_or(path).to_string_lossy())
}

/// "1 file", "2 files".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Each path on one line, with the largest groups of a long list as `DIR/ (N files)`.
pub fn collapsed(paths: &[String]) -> Vec<String> {
    let entry = |(path, files): (String, usize)| match files {
        1 => one_line(&path),
        _ => format!("{} ({})", one_line(&path), count(files, "file")),
    };
    protocol::lists::collapse(paths).into_iter().map(entry).collect()
}

/// A path from the command line as a request takes it. One that is not UTF-8 is quoted.
pub fn typed_path(path: &Path) -> String {
    path.to_str().map_or_else(|| changes::shown(path), str::to_owned)
}
