//! What the sandbox may read and write outside the project. Reading is by allow-list.

mod entries;
mod logins;
mod neighbours;
mod toolchains;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use protocol::calls::Caller;

pub(crate) use self::entries::is_in_codex_minimal;
use self::neighbours::Neighbours;
pub use self::toolchains::{IN_CACHE_DIRS, TOOLCHAIN_HOME_VARS, gradle_mirror_scripts};
use crate::git::Git;
use crate::platform::Platform;
use crate::survey::Leads;

/// All paths are absolute.
#[derive(Clone, Default)]
pub struct Surroundings {
    pub caller: Caller,
    /// Our own directory: hidden whatever else is set.
    pub config_dir: PathBuf,
    /// Those that start Codex, the one that really runs, and the interpreters that the check names.
    pub programs: Vec<PathBuf>,
    /// The directory of the programs that we put on the `PATH`.
    pub helpers: Option<PathBuf>,
    /// What the user's settings open or hide.
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
}

impl Surroundings {
    /// With its symlinks resolved.
    fn home(&self) -> Option<PathBuf> {
        Path::new(self.caller.var("HOME")?).canonicalize().ok()
    }

    /// Whether the user's settings let the subagent read a credential. Opening a directory above the project does not.
    pub fn opens(&self, credential: &Path, root: &Path) -> bool {
        let is_opened_by = |readable: &PathBuf| {
            credential.starts_with(readable) && (readable.starts_with(root) || !root.starts_with(readable))
        };
        self.readable.iter().any(is_opened_by)
            && !self.hidden.iter().any(|hidden| credential.starts_with(hidden))
    }
}

/// What a task can reach outside its project. It is worked out once, before the subagent can plant a link.
#[derive(Clone, Default)]
pub struct Reach {
    pub around: Surroundings,
    root: PathBuf,
    home: Option<PathBuf>,
    readable: BTreeSet<PathBuf>,
    /// Hidden though they lie in something readable.
    hidden: BTreeSet<PathBuf>,
    /// The project's own credentials that lie outside it, which only the check may read.
    for_the_check: BTreeSet<PathBuf>,
    /// Files that may hold secrets, whether or not they can be read.
    pub(crate) settings_files: BTreeSet<PathBuf>,
    /// The enclosing repository and the dependencies, each with what its scan found.
    pub(crate) neighbours: Vec<(PathBuf, Leads)>,
}

impl Reach {
    /// `leads` are those of the project at `root`. This reads the disk.
    pub fn find(root: &Path, leads: &Leads, around: Surroundings) -> Self {
        let home = around.home();
        let mut readable = toolchains::find(&around, home.as_deref(), root);
        let mut neighbours = Neighbours::new(root, home.as_deref(), &around.caller);
        neighbours.explore(leads);
        let Neighbours { readable: beside, mut hidden, for_the_check, programs, scanned, .. } = neighbours;
        for program in &programs {
            toolchains::add_program(program, home.as_deref(), root, &mut readable);
        }
        hidden.extend(logins::to_hide(&readable, &around.caller, home.as_deref()));
        let mut settings_files = logins::settings_in(&readable);
        readable.extend(beside);
        readable.extend(around.readable.iter().chain(&around.helpers).cloned());
        settings_files.extend(around.readable.iter().chain(&around.hidden).cloned());
        settings_files.extend(Git::data_dirs(root, home.as_deref()).iter().map(|dir| dir.join("config")));

        hidden.retain(|credential| !around.opens(credential, root));
        hidden.extend(around.hidden.iter().filter(|path| !path.starts_with(root) && path.exists()).cloned());
        Self {
            root: root.to_owned(),
            home,
            readable,
            hidden,
            for_the_check,
            settings_files,
            neighbours: scanned,
            around,
        }
    }

    /// Whether the project's repository keeps large files through Git LFS. This reads the disk.
    pub fn uses_git_lfs(&self) -> bool {
        Git::data_dirs(&self.root, self.home.as_deref()).iter().any(|dir| dir.join("lfs").is_dir())
    }

    /// Whether an existing absolute path is out of reach only for want of a `readable` setting.
    pub fn lacks(&self, path: &Path) -> bool {
        let Ok(real) = path.canonicalize() else { return false };
        let is_ours = real.starts_with(&self.around.config_dir)
            || protocol::user_temp_dir().is_ok_and(|ours| real.starts_with(ours));
        let mut open =
            self.readable.iter().chain(&self.around.writable).chain(&self.for_the_check).chain([&self.root]);
        let is_open = open.any(|open| real.starts_with(open) || open.starts_with(&real));
        !is_ours && !is_open && entries::is_private(Platform::NATIVE, &real, self.home.as_deref())
    }
}
