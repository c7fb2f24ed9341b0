//! What ordinary tools need in their environment in order to work under macOS's sandbox.

use std::path::{Path, PathBuf};

use protocol::calls::Caller;

use crate::Environment;

/// More would make each command's environment large, for files that pytest is unlikely to meet.
const MAX_IGNORED: usize = 100;

/// Where `xcode-select` looks, in its order.
const DEVELOPER_DIRS: [&str; 4] = [
    "/var/select/developer_dir",
    "/var/db/xcode_select_link",
    "/Applications/Xcode.app/Contents/Developer",
    "/Library/Developer/CommandLineTools",
];

/// Apple's developer tools, if they are installed.
pub fn developer_dir(caller: &Caller) -> Option<PathBuf> {
    let chosen = caller.var("DEVELOPER_DIR").map(Path::new);
    let chosen = chosen.into_iter().flat_map(|dir| [dir.join("Contents/Developer"), dir.to_owned()]);
    chosen
        .chain(DEVELOPER_DIRS.map(PathBuf::from))
        .find(|dir| dir.join("usr/bin").is_dir())?
        .canonicalize()
        .ok()
}

pub fn has_developer_tools() -> bool {
    developer_dir(&Caller::default()).is_some()
}

/// `hidden` are the credentials that the subagent cannot read. This reads the disk.
pub fn adapt(vars: &mut Environment, hidden: &[PathBuf], developer_dir: Option<&Path>) {
    // pytest calls `stat` on every entry of a directory, and stops at the first refusal.
    let ignored = hidden.iter().take(MAX_IGNORED).map(|file| format!("--ignore={}", file.display()));
    for option in ignored.filter_map(|option| Some(shlex::try_quote(&option).ok()?.into_owned())) {
        vars.entry("PYTEST_ADDOPTS".into()).or_default().extend([" ", &option]);
    }
    if let Some(developer_dir) = developer_dir {
        pass_by_apples_shims(vars, developer_dir);
    }
}

/// `git`, `python3`, `make` and `cc` in `/usr/bin` are shims, which complain that they cannot write their cache.
fn pass_by_apples_shims(vars: &mut Environment, developer_dir: &Path) {
    let existing = |parts: [&str; 2]| {
        let dirs = parts.map(|part| developer_dir.join(part)).into_iter().filter(|dir| dir.is_dir());
        dirs.map(|dir| dir.to_string_lossy().into_owned()).collect::<Vec<_>>()
    };
    let real_tools = existing(["Toolchains/XcodeDefault.xctoolchain/usr/bin", "usr/bin"]);
    let path = vars.entry("PATH".into()).or_default();
    let mut dirs: Vec<String> = path.split(':').map(str::to_owned).collect();
    // What the person has put before the shims stays first.
    if let Some(shims) = dirs.iter().position(|dir| dir.trim_end_matches('/') == "/usr/bin") {
        dirs.splice(shims..shims, real_tools);
        *path = dirs.join(":");
    }
    // The shims would tell the compiler where its headers are.
    let sdks = existing(["Platforms/MacOSX.platform/Developer/SDKs/MacOSX.sdk", "SDKs/MacOSX.sdk"]);
    if let Some(sdk) = sdks.into_iter().next() {
        vars.entry("SDKROOT".into()).or_insert(sdk);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_real_tools_come_just_before_their_shims_and_pytest_skips_hidden_files() {
        let temp = tempfile::tempdir().unwrap();
        let tools = temp.path().canonicalize().unwrap();
        for dir in ["usr/bin", "SDKs/MacOSX.sdk"] {
            std::fs::create_dir_all(tools.join(dir)).unwrap();
        }
        let caller = Caller {
            env: [("DEVELOPER_DIR".into(), tools.to_str().unwrap().into())].into(),
            ..Caller::default()
        };
        let mut vars = Environment::from([("PATH".into(), "/opt/homebrew/bin:/usr/bin:/bin".into())]);
        adapt(&mut vars, &["/my app/.env".into()], developer_dir(&caller).as_deref());

        assert_eq!(vars["PATH"], format!("/opt/homebrew/bin:{}/usr/bin:/usr/bin:/bin", tools.display()));
        assert_eq!(Path::new(&vars["SDKROOT"]), tools.join("SDKs/MacOSX.sdk"));
        assert_eq!(shlex::split(&vars["PYTEST_ADDOPTS"]).unwrap(), ["--ignore=/my app/.env"]);
    }
}
