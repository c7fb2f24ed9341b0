//! How large a project may be, and what to tell the user when scanning or saving fails.

use std::io::ErrorKind;

use protocol::{Error, ErrorCode};

pub const MAX_ENTRIES: usize = 1_000_000;
pub const MAX_SAVED_BYTES: u64 = 4 << 30;

pub fn explain(error: changes::Error) -> Error {
    match &error {
        changes::Error::TooManyEntries { .. } => {
            ErrorCode::ScopeTooLarge.with(format!("{error}. Use a narrower workspace_root."))
        }
        changes::Error::TooManyBytes { .. } => {
            ErrorCode::ScopeTooLarge.with(format!("{error}. Leave the large files out of allowed_paths."))
        }
        changes::Error::NoSuchChange(_) => ErrorCode::InvalidArguments.with(format!("paths: {error}.")),
        changes::Error::NoSuchStep { .. } => {
            ErrorCode::InvalidArguments.with(format!("to_step is too large: {error}."))
        }
        changes::Error::Io { source, .. } if source.kind() == ErrorKind::PermissionDenied => {
            ErrorCode::WorkspaceUnreadable
                .with(format!("{error}. Fix its permissions, or leave it out of allowed_paths."))
        }
        _ => Error::while_trying("track the project's files", &error),
    }
}
