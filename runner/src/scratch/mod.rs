//! The task's directory under the system's temporary one: its `TMPDIR`, and what we put on its `PATH`.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use guard::Platform;
use protocol::calls::Caller;
use protocol::create_private_dir;
use task::RunDir;

/// It gives Node the one interface that the sandbox has.
const LOOPBACK_FOR_NODE: &str = r#"require("os").networkInterfaces = () => ({ lo: [{
    address: "127.0.0.1", netmask: "255.0.0.0", family: "IPv4", mac: "00:00:00:00:00:00", internal: true, cidr: "127.0.0.1/8",
}] });"#;

#[derive(Clone, Debug)]
pub struct Scratch {
    dir: PathBuf,
    platform: Platform,
    /// Shell commands that set the caller's locale.
    locale: String,
}

impl Scratch {
    pub fn new(run: &RunDir, caller: &Caller) -> io::Result<Self> {
        Ok(Self {
            dir: run.scratch()?,
            platform: Platform::NATIVE,
            locale: locale_of(caller, Platform::NATIVE),
        })
    }

    pub fn tmp(&self) -> PathBuf {
        self.dir.join("tmp")
    }

    /// The sandbox can only read it.
    pub fn bin(&self) -> PathBuf {
        self.dir.join("bin")
    }

    /// zsh looks for it by this name, and bash by any.
    pub fn shell_start(&self) -> PathBuf {
        self.bin().join(".zshenv")
    }

    /// Creates whatever is missing, as after `/tmp` has been cleaned. This blocks.
    pub fn ensure(&self) -> io::Result<()> {
        if self.tmp().is_dir() && self.bin().join("run-check").exists() && self.shell_start().exists() {
            return Ok(());
        }
        // This also checks that nobody else has taken the directory above.
        protocol::user_temp_dir()?;
        create_private_dir(&self.tmp())?;
        create_private_dir(&self.bin())?;
        fs::write(self.shell_start(), [include_str!("shell-start.sh"), &self.locale].concat())?;
        if self.platform == Platform::MacOs {
            self.write_program("mktemp", include_str!("mktemp.sh"))?;
        } else {
            fs::write(self.bin().join("loopback.cjs"), LOOPBACK_FOR_NODE)?;
        }
        self.write_program("run-check", include_str!("run-check.sh"))
    }

    fn write_program(&self, name: &str, script: &str) -> io::Result<()> {
        fs::write(self.bin().join(name), script)?;
        fs::set_permissions(self.bin().join(name), fs::Permissions::from_mode(0o700))
    }
}

/// A desktop app has no locale at all, and tools then take text for ASCII.
fn locale_of(caller: &Caller, platform: Platform) -> String {
    let fallback = if platform == Platform::MacOs { "en_US.UTF-8" } else { "C.UTF-8" };
    let mut commands = String::new();
    for name in ["LANG", "LC_CTYPE", "LC_ALL"] {
        let value = caller.var(name).or((name == "LANG").then_some(fallback));
        if let Some(Ok(value)) = value.map(shlex::try_quote) {
            commands.extend(["export ", name, "=", &value, "\n"]);
        }
    }
    commands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_a_mac_mktemp_stays_in_tmpdir_unless_it_is_given_a_template() {
        let temp = tempfile::tempdir().unwrap();
        let scratch =
            Scratch { dir: temp.path().to_owned(), platform: Platform::MacOs, locale: String::new() };
        scratch.ensure().unwrap();
        for (arguments, start, is_dir) in [
            (&[][..], "tmp/tmp.", false),
            (&["-d", "-t", "mine"], "tmp/mine.", true),
            (&["own.XXXXXX"], "own.", false),
        ] {
            let mut mktemp = std::process::Command::new("sh");
            mktemp
                .arg(scratch.bin().join("mktemp"))
                .args(arguments)
                .env("TMPDIR", scratch.tmp())
                .current_dir(&temp);
            let made = temp.path().join(String::from_utf8(mktemp.output().unwrap().stdout).unwrap().trim());
            assert!(
                made.to_str().unwrap().starts_with(temp.path().join(start).to_str().unwrap()),
                "{made:?}"
            );
            assert_eq!(made.metadata().unwrap().is_dir(), is_dir);
        }
    }
}
