//! Turns what a task can reach into entries of a Codex permission profile.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Reach;
use crate::names::{self, CODEX_PROTECTED};
use crate::platform::Platform;
use crate::profile::{Access, Entries, Occupant};

/// What Codex's `:minimal` holds on Linux.
const CODEX_MINIMAL: [&str; 10] = [
    "/bin",
    "/sbin",
    "/usr",
    "/etc",
    "/lib",
    "/lib64",
    "/nix/store",
    "/run/current-system/sw",
    "/proc",
    "/dev",
];

/// The other places in which Linux systems keep programs and what those need.
const MORE_OF_THE_SYSTEM: [&str; 9] = [
    "/opt",
    "/sys",
    "/snap",
    "/lib32",
    "/gnu/store",
    "/home/linuxbrew/.linuxbrew",
    "/var/lib/gems",
    "/var/lib/ghc",
    "/var/cache/fontconfig",
];

/// Only root can read them.
const SYSTEM_SECRETS: [&str; 4] = ["/etc/shadow", "/etc/shadow-", "/etc/ssh", "/etc/ssl/private"];

/// Where people's files are on a Mac, besides the user's own home.
const MACOS_PRIVATE: [&str; 2] = ["/Users", "/Volumes"];

pub(crate) fn is_in_codex_minimal(path: &Path) -> bool {
    CODEX_MINIMAL.iter().any(|dir| path.starts_with(dir))
}

/// Whether a path can be read only if it is listed.
pub(super) fn is_private(platform: Platform, path: &Path, home: Option<&Path>) -> bool {
    match platform {
        Platform::Linux => {
            !is_in_codex_minimal(path) && !MORE_OF_THE_SYSTEM.iter().any(|dir| path.starts_with(dir))
        }
        Platform::MacOs => MACOS_PRIVATE.iter().map(Path::new).chain(home).any(|dir| path.starts_with(dir)),
    }
}

impl Reach {
    pub fn entries(&self, platform: Platform, occupant: Occupant) -> Entries {
        let mut readable = self.readable.clone();
        let mut hidden = self.hidden.clone();
        match occupant {
            Occupant::Check => {
                hidden.retain(|path| !self.for_the_check.contains(path));
                readable.extend(self.for_the_check.iter().cloned());
            }
            Occupant::Subagent => hidden.extend(
                self.for_the_check.iter().filter(|path| !self.around.opens(path, &self.root)).cloned(),
            ),
        }
        let writable: Vec<&PathBuf> = self.around.writable.iter().filter(|path| path.exists()).collect();
        let open: BTreeSet<&Path> = readable
            .iter()
            .chain(writable.iter().copied())
            .chain([&self.root])
            .map(PathBuf::as_path)
            .collect();
        hidden.insert(self.around.config_dir.clone());
        let codex_homes = self
            .home
            .iter()
            .map(|home| home.join(".codex"))
            .chain(self.around.caller.var("CODEX_HOME").map(PathBuf::from));
        for dir in codex_homes.filter_map(|dir| dir.canonicalize().ok()) {
            let needed = open.iter().copied().filter(|path| path.starts_with(&dir)).collect();
            hide_around(&dir, &needed, &mut hidden);
        }

        let mut entries = Entries::from([(":tmpdir".into(), Access::Write)]);
        match platform {
            Platform::Linux => self.list_for_linux(open, &mut hidden, &mut entries),
            // Seatbelt's own minimal set is both too wide and too narrow, so all is readable and the rest is denied.
            Platform::MacOs => {
                entries.insert(":root".into(), Access::Read);
                for dir in MACOS_PRIVATE.iter().map(Path::new).chain(self.home.as_deref()) {
                    hide_around(dir, &open, &mut hidden);
                }
            }
        }
        // A deny inside another breaks every command.
        for path in hidden.iter().filter(|path| !path.ancestors().skip(1).any(|above| hidden.contains(above)))
        {
            entries.extend(deny_entries(path, platform).into_iter().map(|entry| (entry, Access::Deny)));
        }
        for path in writable.into_iter().filter(|path| !path.ancestors().any(|part| hidden.contains(part))) {
            // Explicit entries keep Codex's placeholders out of the user's directories.
            let missing = CODEX_PROTECTED
                .map(|name| path.join(name))
                .into_iter()
                .filter(|name| platform == Platform::Linux && !name.exists());
            let literal =
                missing.chain([path.clone()]).filter_map(|path| names::literal(&path).map(str::to_owned));
            entries.extend(literal.map(|text| (text, Access::Write)));
        }
        entries
    }

    /// Each entry is a mount, which slows every command, so none is made that another covers.
    fn list_for_linux(
        &self,
        mut open: BTreeSet<&Path>,
        hidden: &mut BTreeSet<PathBuf>,
        entries: &mut Entries,
    ) {
        let holds_the_home = |dir: &Path| self.home.as_ref().is_some_and(|home| home.starts_with(dir));
        open.extend(
            MORE_OF_THE_SYSTEM.iter().map(Path::new).filter(|dir| dir.exists() && !holds_the_home(dir)),
        );
        if let Some(home) = self.home.as_deref().filter(|home| is_in_codex_minimal(home)) {
            hide_around(home, &open, hidden);
        }
        if nix::unistd::geteuid().is_root() {
            hidden.extend(SYSTEM_SECRETS.iter().map(PathBuf::from).filter(|path| path.exists()));
        }
        let is_covered = |path: &Path| {
            is_in_codex_minimal(path) || path.ancestors().skip(1).any(|above| open.contains(above))
        };
        hidden.retain(|path| is_covered(path) || open.contains(path.as_path()));

        entries.insert(":minimal".into(), Access::Read);
        let is_listed = |path: &&&Path| {
            **path != self.root && !is_covered(path) && !path.ancestors().any(|part| hidden.contains(part))
        };
        let listed = open.iter().filter(is_listed).filter_map(|path| names::literal(path));
        entries.extend(listed.map(|path| (path.to_owned(), Access::Read)));
    }
}

/// Hides all in `dir` that is not open and leads to nothing open. Only directories that do lead there are listed, since
/// listing another could raise one of macOS's privacy prompts.
fn hide_around(dir: &Path, open: &BTreeSet<&Path>, hidden: &mut BTreeSet<PathBuf>) {
    if dir.ancestors().any(|part| open.contains(part)) {
        return;
    }
    if !open.iter().any(|path| path.starts_with(dir)) {
        // What a symlink leads to is judged in its own place.
        if dir.symlink_metadata().is_ok_and(|found| found.is_dir() || found.is_file()) {
            hidden.insert(dir.to_owned());
        }
        return;
    }
    for child in dir.read_dir().into_iter().flatten().flatten() {
        if child.file_type().is_ok_and(|kind| !kind.is_symlink()) {
            hide_around(&child.path(), open, hidden);
        }
    }
}

/// The preflight checks that a deny by glob holds.
fn deny_entries(path: &Path, platform: Platform) -> Vec<String> {
    match (names::literal(path), platform) {
        (Some(text), _) => vec![text.to_owned()],
        (None, Platform::Linux) => vec![path.to_string_lossy().replace(['*', '[', ']'], "?")],
        (None, Platform::MacOs) => names::seatbelt_globs(path, path.is_dir()),
    }
}

#[cfg(test)]
mod tests {
    use protocol::calls::Caller;

    use super::*;
    use crate::{Leads, Surroundings};

    /// The entries at or below a made-up home, for a project in `~/Documents/code/app`.
    fn in_the_home(platform: Platform) -> Vec<String> {
        let temp = tempfile::tempdir().unwrap();
        let home = temp.path().canonicalize().unwrap();
        let files = "Documents/code/app/a Documents/code/other/a Documents/letter Desktop/a .cargo/bin/cargo \
            .cargo/credentials.toml .gitconfig .zshrc Library/Keychains/a Library/pnpm/a Library/ours/a";
        for file in files.split_whitespace().map(|name| home.join(name)) {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "").unwrap();
        }
        let caller =
            Caller { env: [("HOME".into(), home.to_str().unwrap().into())].into(), ..Caller::default() };
        let around =
            Surroundings { caller, config_dir: home.join("Library/ours"), ..Surroundings::default() };
        let entries = Reach::find(&home.join("Documents/code/app"), &Leads::default(), around)
            .entries(platform, Occupant::Subagent);
        let shown = entries
            .iter()
            .filter_map(|(path, access)| Some(format!("{access:?} ~{}", path.strip_prefix(home.to_str()?)?)));
        shown.collect()
    }

    #[test]
    fn linux_lists_what_is_readable_and_macos_denies_the_rest() {
        assert_eq!(
            in_the_home(Platform::Linux),
            ["Read ~/.cargo/bin", "Read ~/.gitconfig", "Read ~/Library/pnpm"]
        );
        let denied = ".cargo/credentials.toml .zshrc Desktop Documents/code/other Documents/letter Library/Keychains Library/ours";
        assert_eq!(
            in_the_home(Platform::MacOs),
            denied.split(' ').map(|name| format!("Deny ~/{name}")).collect::<Vec<_>>()
        );
    }
}
