//! What every command is given, and what it gives back.

use std::path::PathBuf;

use protocol::{Client, ConfigDir, ErrorCode, Result};

use crate::terminal::Format;

pub struct App {
    pub dir: ConfigDir,
    pub client: Client,
    pub format: Format,
}

/// How a command that could do its work came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success,
    /// The task or the check did not succeed.
    Failure,
}

impl Exit {
    pub fn success_if(success: bool) -> Self {
        if success { Self::Success } else { Self::Failure }
    }
}

pub fn user_home() -> Result<PathBuf> {
    std::env::home_dir().ok_or_else(|| ErrorCode::InvalidConfig.with("There is no home directory. Set HOME."))
}
