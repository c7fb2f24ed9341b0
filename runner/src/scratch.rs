//! The task's directory under the system's temporary one: its `TMPDIR`, and what we put on its `PATH`.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use protocol::create_private_dir;

/// Asks the runner for the check through one pipe, and gets the exit code and the output through another.
const RUN_CHECK: &str = r#"#!/bin/sh
tmp=${0%/*}/../tmp
[ -p "$tmp/.check-requests" ] || { echo 'This task has no check, or its pipe has been deleted.' >&2; exit 125; }
reply=$(mktemp -u "$tmp/.check-XXXXXXXX") && mkfifo "$reply" || exit 125
echo "${reply##*-}" > "$tmp/.check-requests"
{ read -r code; cat; } < "$reply"
rm "$reply"
exit "${code:-125}"
"#;

/// Shells read it as they start. Codex's proxy sets a variable that makes npm print a warning.
pub const SHELL_START: &str = "unset npm_config_http_proxy NPM_CONFIG_HTTP_PROXY\n";

#[derive(Clone, Debug)]
pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn tmp(&self) -> PathBuf {
        self.0.join("tmp")
    }

    /// The sandbox can only read it.
    pub fn bin(&self) -> PathBuf {
        self.0.join("bin")
    }

    pub fn shell_start(&self) -> PathBuf {
        self.bin().join(".zshenv")
    }

    /// Creates whatever is missing, as after `/tmp` has been cleaned. This blocks.
    pub fn ensure(&self) -> io::Result<()> {
        let (run_check, shell_start) = (self.bin().join("run-check"), self.shell_start());
        if self.tmp().is_dir() && run_check.exists() && shell_start.exists() {
            return Ok(());
        }
        // This also checks that nobody else has taken the directory above.
        protocol::user_temp_dir()?;
        create_private_dir(&self.tmp())?;
        create_private_dir(&self.bin())?;
        fs::write(shell_start, SHELL_START)?;
        fs::write(&run_check, RUN_CHECK)?;
        fs::set_permissions(run_check, fs::Permissions::from_mode(0o700))
    }
}
