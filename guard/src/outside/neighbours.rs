//! The source outside a project that belongs with it: its repository, and the dependencies that it points to.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use changes::Kind;
use protocol::OrLog;
use protocol::calls::Caller;
use protocol::text::read_text;

use super::entries::is_in_codex_minimal;
use crate::credentials::is_credential;
use crate::git::Git;
use crate::limits::MAX_ENTRIES;
use crate::names;
use crate::survey::Leads;

const MAX_NEIGHBOURS: usize = 64;
const MAX_MANIFEST_BYTES: u64 = 1 << 20;

/// Tools look for these in every directory above the project.
const INHERITED: &str = "node_modules .tool-versions .python-version .node-version .nvmrc .ruby-version mise.toml .mise.toml \
    rust-toolchain rust-toolchain.toml .cargo/config.toml .editorconfig";

/// In the home, these and the hidden directories are the person's own, unless the project lies in one.
const PERSONAL_DIRS: [&str; 8] =
    ["Documents", "Desktop", "Downloads", "Library", "Pictures", "Movies", "Music", "Videos"];

pub struct Neighbours<'a> {
    root: &'a Path,
    home: Option<&'a Path>,
    caller: &'a Caller,
    pub readable: BTreeSet<PathBuf>,
    pub hidden: BTreeSet<PathBuf>,
    pub for_the_check: BTreeSet<PathBuf>,
    /// Interpreters and other programs that the project links to.
    pub programs: Vec<PathBuf>,
    pub scanned: Vec<(PathBuf, Leads)>,
}

impl<'a> Neighbours<'a> {
    pub fn new(root: &'a Path, home: Option<&'a Path>, caller: &'a Caller) -> Self {
        let (readable, hidden, for_the_check, programs, scanned) = Default::default();
        Self { root, home, caller, readable, hidden, for_the_check, programs, scanned }
    }

    /// `leads` are the project's own.
    pub fn explore(&mut self, leads: &Leads) {
        let root = self.root;
        self.for_the_check.extend(leads.outside_credentials.iter().cloned());
        self.readable.extend(Git::data_dirs(root, self.home));
        for dir in root.ancestors().skip(1) {
            let inherited = INHERITED.split(' ').map(|name| dir.join(name));
            self.readable.extend(
                inherited.filter(|path| path.symlink_metadata().is_ok_and(|found| !found.is_symlink())),
            );
        }
        let above = root.ancestors().take_while(|dir| !self.is_too_wide(dir));
        let repository = above.clone().find(|dir| Git::is_top(dir));
        if let Some(top) =
            repository.or_else(|| above.skip(1).find(|dir| is_workspace(dir))).filter(|top| *top != root)
        {
            self.open(top);
        }
        self.follow(root, leads);
        let caller = self.caller;
        for active in ["VIRTUAL_ENV", "CONDA_PREFIX"].iter().filter_map(|name| caller.var(name)) {
            self.follow_installed(Path::new(active));
        }
        // Each neighbour may point to more.
        for at in 0..MAX_NEIGHBOURS {
            let Some((dir, leads)) = self.scanned.get(at).cloned() else { break };
            self.follow(&dir, &leads);
        }
    }

    /// A repository of dotfiles, for one, must not open the whole home.
    fn is_too_wide(&self, dir: &Path) -> bool {
        dir.parent().is_none() || self.home.is_some_and(|home| home.starts_with(dir))
    }

    fn follow(&mut self, dir: &Path, leads: &Leads) {
        for link in &leads.links {
            self.follow_link(&dir.join(link));
        }
        for manifest in leads.manifests.iter().map(|manifest| dir.join(manifest)) {
            self.follow_paths_in(&manifest);
        }
        for installed in leads.dependency_dirs.iter().map(|installed| dir.join(installed)) {
            self.follow_installed(&installed);
        }
    }

    fn follow_link(&mut self, link: &Path) {
        let Some(target) = link.canonicalize().ok().filter(|target| !target.starts_with(self.root)) else {
            return;
        };
        let package = target.ancestors().take_while(|dir| !self.is_too_wide(dir)).find(|dir| is_package(dir));
        if package.is_some() || !self.is_personal(&target) {
            self.open(&target);
        }
    }

    /// Manifests spell a path dependency in many ways, but each has the path of a package as one word.
    fn follow_paths_in(&mut self, manifest: &Path) {
        let Ok(text) = read_text(manifest, MAX_MANIFEST_BYTES) else { return };
        let quoted = text.split(['"', '\'']);
        // In JSON, a path among other words is part of a script, as in `cd ..`.
        let bare = if names::ends_with(manifest, &[".json"]) { "" } else { &text };
        let words = quoted.chain(bare.split(|c: char| c.is_whitespace() || "=,()[]".contains(c)));
        let paths = words
            .map(|word| word.rsplit(':').next().unwrap_or(word))
            .filter(|word| word.starts_with("..") || word.starts_with('/'))
            .chain(text.split("path = \"").skip(1).filter_map(|rest| rest.split('"').next()));
        let is_path_list = names::ends_with(manifest, &[".pth", ".egg-link"]);
        for target in paths.filter_map(|path| manifest.with_file_name(path).canonicalize().ok()) {
            if target.is_dir() && (is_path_list || is_package(&target)) {
                self.open(&target);
            }
        }
    }

    /// Linked npm packages, a virtual environment's interpreter, and its editable installs.
    fn follow_installed(&mut self, dir: &Path) {
        let children = |dir: &Path| dir.read_dir().into_iter().flatten().flatten().collect::<Vec<_>>();
        self.programs.push(dir.join("bin/python"));
        for version in children(&dir.join("lib")) {
            for file in children(&version.path().join("site-packages")).iter().map(|file| file.path()) {
                if names::ends_with(&file, &[".pth", ".egg-link"])
                    || names::lowercase_name(&file).starts_with("__editable__")
                {
                    self.follow_paths_in(&file);
                }
            }
        }
        for child in children(dir) {
            let is_scope = child.file_name().as_encoded_bytes().starts_with(b"@");
            for package in if is_scope { children(&child.path()) } else { vec![child] } {
                if package.file_type().is_ok_and(|kind| kind.is_symlink()) {
                    self.follow_link(&package.path());
                }
            }
        }
    }

    fn is_personal(&self, path: &Path) -> bool {
        let top_of = |path: &Path| Some(PathBuf::from(path.strip_prefix(self.home?).ok()?.iter().next()?));
        let Some(top) = top_of(path).filter(|top| top_of(self.root).as_ref() != Some(top)) else {
            return false;
        };
        let is_loose_file = self.home.is_some_and(|home| home.join(&top).is_file());
        is_loose_file || names::name_bytes(&top).starts_with(b".") || names::is_named(&top, &PERSONAL_DIRS)
    }

    /// Makes a file or a directory readable, and hides the credentials in it.
    fn open(&mut self, path: &Path) {
        let is_open = path.starts_with(self.root)
            || is_in_codex_minimal(path)
            || path.ancestors().any(|part| self.readable.contains(part));
        if is_open || self.is_too_wide(path) || self.scanned.len() >= MAX_NEIGHBOURS {
            return;
        }
        if path.is_file() {
            self.readable.extend((!is_credential(Path::new("/"), path)).then(|| path.to_owned()));
            return;
        }
        if path.iter().any(|part| names::is_dependency_dir(Path::new(part)))
            || path.join("pyvenv.cfg").exists()
        {
            self.programs.push(path.join("bin/python"));
            self.readable.insert(path.to_owned());
            return;
        }
        let enters = |dir: &Path, names: &[&[u8]]| {
            let is_made_by_a_tool =
                names::TOOL_MARKERS.iter().any(|marker| names.contains(&marker.as_bytes()));
            !names::is_git(dir)
                && !names::is_dependency_dir(dir)
                && !is_made_by_a_tool
                && path.join(dir) != self.root
        };
        // What cannot be searched for credentials stays closed.
        let Some(tree) = changes::scan_partly(path, MAX_ENTRIES, &enters, &|_| false)
            .or_log(format_args!("scan {}", path.display()))
        else {
            return;
        };
        let git = Git::on_disk(path, self.caller);
        let mut leads = Leads::of(&tree);
        let credentials = tree.select(|entry| entry.kind == Kind::File && is_credential(path, entry.path));
        leads.credentials = credentials.into_iter().map(|file| file.path.to_owned()).collect();
        self.hidden
            .extend(leads.credentials.iter().filter(|file| !git.tracks(file)).map(|file| path.join(file)));
        self.readable.insert(path.to_owned());
        // A member of another Cargo workspace takes settings from that workspace's manifest.
        let workspaces: Vec<PathBuf> = path
            .ancestors()
            .skip(1)
            .map(|dir| dir.join("Cargo.toml"))
            .filter(|manifest| manifest.is_file())
            .collect();
        self.scanned.push((path.to_owned(), leads));
        for manifest in workspaces {
            if self.readable.insert(manifest.clone()) {
                self.follow_paths_in(&manifest);
            }
        }
    }
}

fn is_package(dir: &Path) -> bool {
    names::has_manifest(dir) || names::is_dependency_dir(dir) || names::has_tool_marker(dir)
}

/// Whether the directory is the top of a monorepo, for one that has no repository.
fn is_workspace(dir: &Path) -> bool {
    let says = |name: &str, word: &str| {
        read_text(&dir.join(name), MAX_MANIFEST_BYTES).is_ok_and(|text| text.contains(word))
    };
    says("Cargo.toml", "[workspace")
        || says("package.json", "\"workspaces\"")
        || says("pyproject.toml", "uv.workspace")
        || ["pnpm-workspace.yaml", "go.work"].iter().any(|name| dir.join(name).exists())
}
