//! Puts up and takes down what the sandbox needs in the project: cache directories, and placeholders to mount on.

use std::fs;
use std::path::{Path, PathBuf};

use changes::Kind;
use protocol::OrLog;

use super::{Guard, Stored};
use crate::names::CODEX_PROTECTED;
use crate::placeholders;
use crate::survey::kind_at;

impl Guard {
    /// The first write to the project.
    pub fn put_up_scaffolding(&self) {
        for dir in &self.stored.scaffolding {
            fs::create_dir(self.root().join(dir)).or_log(format_args!("create {}", dir.display()));
        }
    }

    /// Keeps Codex's protected names in the root from being created, for as long as commands run.
    pub fn hold_protected_names(&mut self) {
        // Seatbelt protects by path, and needs nothing to mount on.
        if cfg!(target_os = "linux") && !self.stored.plan.is_locked(Path::new("")) {
            let Stored { root, plan, .. } = &self.stored;
            for name in CODEX_PROTECTED.iter().filter(|name| !plan.scope.leads_through(name.as_ref())) {
                self.held.hold(root.join(name));
            }
        }
    }

    /// Says that a sandbox outlives its commands, and where its placeholders can wait meanwhile.
    pub fn set_parking(&mut self, dir: PathBuf) {
        self.held.parking = Some(dir);
    }

    pub fn has_lasting_sandbox(&self) -> bool {
        self.held.parking.is_some()
    }

    /// No sandboxed command may be alive.
    pub fn let_go_of_protected_names(&mut self) {
        self.held.let_go();
    }

    /// Removes Codex's placeholders, if still empty. No sandboxed process may be alive.
    pub fn remove_placeholders(&self) {
        let Stored { root, plan, placeholder_sites, .. } = &self.stored;
        for site in placeholder_sites.iter().filter(|site| !self.is_behind_symlink(site)) {
            let path = root.join(site);
            match kind_at(root, site) {
                Some(Kind::Dir) if !plan.locks.contains(site) => placeholders::remove_if_empty(&path),
                Some(Kind::File) if placeholders::is_placeholder(&path) => {
                    fs::remove_file(&path).or_log(format_args!("remove {}", path.display()));
                }
                _ => {}
            }
        }
    }

    /// Takes down all that the sandbox needed, also what a runner that died has left.
    pub fn take_down(&mut self) {
        // Parking them is quicker than removing them, while the sandbox is still going down.
        self.held.let_go();
        self.held.parking = None;
        self.held.let_go();
        if self.has_siblings {
            return;
        }
        for name in CODEX_PROTECTED {
            placeholders::unmark(&self.root().join(name));
        }
        self.remove_placeholders();
        for dir in self.stored.scaffolding.iter().filter(|dir| !self.is_behind_symlink(dir)) {
            placeholders::remove_if_empty(&self.root().join(dir));
        }
    }

    pub fn is_placeholder(&self, path: &Path) -> bool {
        let (sites, full) = (&self.stored.placeholder_sites, || self.root().join(path));
        // The person may have put a file of their own beside our marker.
        (sites.contains(path) && placeholders::is_placeholder(&full()))
            || (path.parent().is_some_and(|dir| sites.contains(dir)) && placeholders::is_marker(&full()))
    }

    fn is_behind_symlink(&self, path: &Path) -> bool {
        path.ancestors().skip(1).any(|dir| kind_at(self.root(), dir) == Some(Kind::Symlink))
    }
}
