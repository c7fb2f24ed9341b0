//! Installs what the tests need, once, where any user can run it. A failure fails the test.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::succeed;

pub const PINNED_CODEX: &str = "0.177.4";
pub const OLDEST_CODEX: &str = "0.164.0";

/// The directory `name`, filled by `install` unless `proof`, a file in it, shows that it has been.
pub fn installed(name: &str, proof: &str, install: impl FnOnce(&Path)) -> PathBuf {
    let uid = nix::unistd::geteuid().as_raw();
    let tools = std::env::temp_dir().canonicalize().unwrap().join(format!("deepseek-subagent-tools-{uid}"));
    fs::create_dir_all(&tools).unwrap();
    assert_eq!(tools.symlink_metadata().unwrap().uid(), uid, "{tools:?} is someone else's");
    fs::set_permissions(&tools, Permissions::from_mode(0o755)).unwrap();

    let lock = File::create(tools.join(format!("{name}.lock"))).unwrap();
    lock.lock().unwrap();
    let dir = tools.join(name);
    if !(dir.join(".complete").exists() && dir.join(proof).exists()) {
        let _ = fs::remove_dir_all(&dir);
        fs::create_dir(&dir).unwrap();
        install(&dir);
        fs::write(dir.join(".complete"), "").unwrap();
    }
    dir
}

/// A directory whose `node_modules` holds the packages, one of which provides `program`.
pub fn npm(name: &str, program: &str, packages: &[&str]) -> PathBuf {
    installed(name, &format!("node_modules/.bin/{program}"), |dir| {
        succeed(
            Command::new("npm")
                .args(["install", "--no-audit", "--no-fund", "--prefix"])
                .arg(dir)
                .args(packages),
        );
    })
}

/// A virtual environment that holds the packages, one of which provides `program`.
pub fn pip(name: &str, program: &str, packages: &[&str]) -> PathBuf {
    installed(name, &format!("bin/{program}"), |dir| {
        succeed(Command::new("python3").args(["-m", "venv"]).arg(dir));
        succeed(Command::new(dir.join("bin/pip")).args(["install", "--quiet"]).args(packages));
    })
}

/// npm's `codex` command.
pub fn codex(version: &str) -> PathBuf {
    npm(&format!("codex-{version}"), "codex", &[&format!("@openai/codex@{version}")])
        .join("node_modules/.bin/codex")
}

/// One of our two programs, as cargo built it for this test or benchmark.
pub fn built(program: &str) -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join(program)
}
