//! What is output and what is source. This is the one place that decides, at the start and for what appears later.

use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::git::Git;
use crate::names::{self, ends_with, is_named, lockfiles_of, name_bytes};
use crate::scope::Scope;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DirKind {
    Source,
    /// Installed packages: locked, and not scanned.
    Dependencies,
    /// Certainly made by a tool: writable, and neither scanned nor saved.
    Cache,
    /// Known only by a common name and the ignore rules, so it may hold hand-made files too: writable,
    /// scanned at the start, at the end and when names in it change, and saved as far as the budget goes.
    Output,
}

/// Where and when a directory was found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Circumstances {
    /// It appeared during the task, so the subagent may have chosen what it holds.
    pub is_new: bool,
    pub is_inside_output: bool,
}

pub struct Classifier<'a> {
    pub root: &'a Path,
    pub scope: &'a Scope,
    pub git: &'a Git,
}

impl Classifier<'_> {
    /// `names` are those in the directory, sorted.
    pub fn dir_kind(&self, dir: &Path, names: &[&[u8]], found: Circumstances) -> DirKind {
        if self.scope.leads_through(dir) || dir.to_str().is_none() {
            return DirKind::Source;
        }
        let is_in_scope = self.scope.contains(dir);
        let has_common_name = is_named(dir, &COMMON_NAMES);
        let has_output_name = has_common_name || has_rarer_output_name(dir);
        let is_beside_build_file = || self.is_beside_build_file(dir);
        // A marker file in a new directory must not hide the subagent's work.
        let is_marked = |marker: &str| {
            names.binary_search(&marker.as_bytes()).is_ok()
                && (!found.is_new
                    || !is_in_scope
                    || (has_output_name && is_beside_build_file())
                    || self.git.ignores(dir, true))
        };

        if names::is_dependency_dir(dir) || is_marked("pyvenv.cfg") {
            match names::literal(dir) {
                // A build must be able to empty its output, copies of packages included.
                _ if found.is_inside_output => DirKind::Cache,
                Some(_) => DirKind::Dependencies,
                // What cannot be locked is scanned and saved like source.
                None => DirKind::Source,
            }
        } else if is_never_source_dir(dir) || is_marked("CACHEDIR.TAG") {
            DirKind::Cache
        } else if has_output_name
            && !found.is_inside_output
            && ((has_common_name && !is_in_scope) || is_beside_build_file())
            && self.git.ignores(dir, true)
        {
            DirKind::Output
        } else {
            DirKind::Source
        }
    }

    /// Whether a file is an ignored object, archive or executable, as a build in the tree leaves them.
    pub fn is_compiler_output(&self, file: &Path) -> bool {
        let has_object_name =
            ends_with(file, &[".o", ".obj", ".a", ".so", ".dylib", ".lo", ".la", ".d", ".gch", ".class"]);
        let has_object_name = has_object_name || memchr::memmem::find(name_bytes(file), b".so.").is_some();
        let could_be_program = !name_bytes(file).contains(&b'.') || ends_with(file, &[".out"]);
        (has_object_name || could_be_program)
            && self.git.ignores(file, false)
            && (has_object_name || is_program(&self.root.join(file)))
    }

    fn is_beside_build_file(&self, dir: &Path) -> bool {
        let mut siblings = self.root.join(dir).with_file_name("").read_dir().into_iter().flatten().flatten();
        siblings.any(|sibling| is_build_file(sibling.file_name().as_ref()))
    }
}

/// Output where the ignore rules ignore it. Inside the scope, only beside a build file.
const COMMON_NAMES: [&str; 9] = ["build", "dist", "target", "out", "bin", "log", "logs", "tmp", ".next"];

/// Output only where it is ignored and beside a build file.
fn has_rarer_output_name(dir: &Path) -> bool {
    const NAMES: [&str; 12] = [
        "coverage",
        "htmlcov",
        "obj",
        "_build",
        ".build",
        ".nuxt",
        ".output",
        ".gradle",
        "DerivedData",
        ".angular",
        ".astro",
        ".nx",
    ];
    is_named(dir, &NAMES) || name_bytes(dir).starts_with(b"cmake-build-")
}

pub fn is_never_source_dir(path: &Path) -> bool {
    is_named(
        path,
        &[
            "__pycache__",
            ".pytest_cache",
            ".mypy_cache",
            ".ruff_cache",
            ".hypothesis",
            ".tox",
            ".nyc_output",
            ".parcel-cache",
            ".turbo",
            ".svelte-kit",
            ".dart_tool",
        ],
    )
}

fn is_build_file(path: &Path) -> bool {
    !lockfiles_of(path).is_empty()
        || is_named(
            path,
            &["Makefile", "CMakeLists.txt", "pom.xml", "setup.py", "build.gradle", "build.gradle.kts"],
        )
        || ends_with(path, &[".csproj", ".fsproj", ".xcodeproj"])
}

/// What a tool rewrites at each run, and fails without.
pub fn is_tool_state(path: &Path) -> bool {
    ends_with(path, &[".tsbuildinfo"]) || is_named(path, &[".coverage", ".eslintcache", ".stylelintcache"])
}

/// Whether the file starts as an ELF or Mach-O program does.
fn is_program(file: &Path) -> bool {
    const STARTS: [&[u8; 4]; 3] = [b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"];
    let mut start = [0; 4];
    // Opening a FIFO would block.
    let opened = std::fs::OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(file);
    opened.and_then(|mut file| file.read_exact(&mut start)).is_ok() && STARTS.contains(&&start)
}

#[cfg(test)]
mod tests {
    use protocol::calls::Caller;

    use super::DirKind::{Cache, Dependencies, Output, Source};
    use super::*;

    #[test]
    fn a_directory_is_output_by_its_marker_or_by_its_name_the_ignore_rules_and_its_place() {
        let temp = tempfile::tempdir().unwrap();
        let root = temp.path();
        std::fs::create_dir_all(root.join("src/app")).unwrap();
        std::fs::write(root.join("src/app/package.json"), "{}").unwrap();
        std::fs::write(root.join(".gitignore"), "build\ncoverage\ndist\n").unwrap();
        let (scope, git) =
            (Scope::parse(&["src", "dist/a.js"]).unwrap(), Git::on_disk(root, &Caller::default()));
        let classifier = Classifier { root, scope: &scope, git: &git };
        let (old, tag): (_, &[&[u8]]) = (Circumstances::default(), &[b"CACHEDIR.TAG"]);
        let new = Circumstances { is_new: true, ..old };
        for (dir, names, found, kind) in [
            ("build", &[][..], old, Output),
            ("build", &[], new, Output),
            ("out", &[], old, Source),
            ("dist", &[], old, Source),
            ("src/build", &[], old, Source),
            ("src/app/build", &[], new, Output),
            ("coverage", &[], old, Source),
            ("src/app/coverage", &[], old, Output),
            ("src/cache", tag, old, Cache),
            ("src/cache", tag, new, Source),
            ("src/app/target", tag, new, Cache),
            ("src/__pycache__", &[], new, Cache),
            ("node_modules", &[], old, Dependencies),
            ("build/node_modules", &[], Circumstances { is_inside_output: true, ..old }, Cache),
        ] {
            assert_eq!(classifier.dir_kind(Path::new(dir), names, found), kind, "{dir} {found:?}");
        }
    }
}
