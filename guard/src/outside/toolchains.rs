//! The programs that the caller can run, with their installations, package caches and harmless settings.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use protocol::text::read_text;

use super::Surroundings;
use super::entries::is_in_codex_minimal;
use crate::credentials::is_harmless_npmrc;
use crate::names;

/// Variables that name a toolchain's own directory.
pub const TOOLCHAIN_HOME_VARS: &[&str] = &[
    "RUSTUP_HOME",
    "GOROOT",
    "GOMODCACHE",
    "JAVA_HOME",
    "ANDROID_HOME",
    "DOTNET_ROOT",
    "NVM_DIR",
    "FNM_DIR",
    "VOLTA_HOME",
    "PNPM_HOME",
    "COREPACK_HOME",
    "BUN_INSTALL",
    "PYENV_ROOT",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "MAMBA_ROOT_PREFIX",
    "UV_PYTHON_INSTALL_DIR",
    "POETRY_HOME",
    "POETRY_VIRTUALENVS_PATH",
    "WORKON_HOME",
    "GEM_HOME",
    "GEM_PATH",
    "BUNDLE_PATH",
    "RBENV_ROOT",
    "ASDF_DIR",
    "ASDF_DATA_DIR",
    "MISE_DATA_DIR",
    "DEVELOPER_DIR",
    "SDKROOT",
    "PKG_CONFIG_PATH",
];

/// Of these directories only some parts are read, since they hold logins or the user's own projects too.
const PARTLY_READ: [(&str, &str, &[&str]); 3] = [
    ("CARGO_HOME", ".cargo", &["bin", "registry", "git", "config.toml", "config"]),
    ("GOPATH", "go", &["bin", "pkg"]),
    ("GRADLE_USER_HOME", ".gradle", &["caches", "wrapper", "jdks"]),
];

/// Under the home: what version managers install, and the packages that builds need offline.
const IN_THE_HOME: &str = ".rustup .nvm .volta .fnm .nodenv .bun/install .deno .pnpm-store .yarn/berry .npm/_cacache .npm/_npx \
    .pyenv .virtualenvs .conda/envs .conda/pkgs micromamba .rbenv .rvm .rubies .gem/ruby .bundle/ruby .asdf .sdkman/candidates .jenv \
    .m2/repository .m2/wrapper .ivy2/cache .nuget/packages .pub-cache/hosted \
    .pub-cache/git .hex/packages .mix/archives .cabal/store .ghcup .opam sdk .nix-profile .local/lib .local/pipx/venvs \
    .local/state/mise Library/pnpm Library/Python Library/Java Library/Android/sdk Library/Fonts";

/// Under `~/.local/share`, and on a Mac under `~/Library/Application Support` too.
const IN_DATA_DIRS: &str =
    "uv/python uv/tools pnpm fnm mise pypoetry/venv virtualenvs pipx/venvs hatch pdm/venvs gem mamba fonts";

/// Under `~/.cache`, and on a Mac under `~/Library/Caches` too.
pub const IN_CACHE_DIRS: &str =
    "pypoetry/virtualenvs uv node/corepack yarn Yarn pnpm deno ms-playwright puppeteer Cypress coursier";

/// Under the home: settings that tools need in order to behave as they do in a terminal. Any secret in them is redacted.
const HARMLESS_SETTINGS: &str = ".gitconfig .gitignore .gitignore_global .config/git/config .config/git/ignore \
    .config/git/attributes .tool-versions .asdfrc .python-version .node-version .nvmrc .ruby-version .config/mise/config.toml \
    .config/go/env .config/pypoetry/config.toml .config/uv/uv.toml .bundle/config .condarc .m2/toolchains.xml .editorconfig";

/// The same, under `~/Library/Application Support`.
const HARMLESS_MACOS_SETTINGS: &str = "go/env pypoetry/config.toml";

/// The directory above a `bin` is an installation if it has one of these.
const SIGNS_OF_AN_INSTALLATION: &str =
    "libexec include pyvenv.cfg conda-meta versions installs pkg/tool codex-package.json Cellar";

/// With only a `lib`, it may as well be someone's dotfiles, so no more than these are read.
const PARTS_BESIDE_BIN: &str = "lib lib64 share boot conf";

pub fn find(around: &Surroundings, home: Option<&Path>, root: &Path) -> BTreeSet<PathBuf> {
    let caller = &around.caller;
    let paths_in =
        |name| std::env::split_paths(caller.var(name).unwrap_or_default()).filter(|path| path.is_absolute());
    let written_home = paths_in("HOME").next();
    let mut wanted: Vec<PathBuf> = TOOLCHAIN_HOME_VARS.iter().flat_map(|name| paths_in(name)).collect();
    for (variable, default, parts) in PARTLY_READ {
        for dir in paths_in(variable).chain(written_home.iter().map(|home| home.join(default))) {
            wanted.extend(parts.iter().map(|part| dir.join(part)));
        }
    }
    if let Some(home) = &written_home {
        for (bases, names) in [
            (&[""][..], IN_THE_HOME),
            (&[""], HARMLESS_SETTINGS),
            (&[".local/share", "Library/Application Support"], IN_DATA_DIRS),
            (&[".cache", "Library/Caches", caller.var("XDG_CACHE_HOME").unwrap_or(".cache")], IN_CACHE_DIRS),
            (&["Library/Application Support"], HARMLESS_MACOS_SETTINGS),
        ] {
            wanted.extend(
                bases.iter().flat_map(|base| names.split(' ').map(move |name| home.join(base).join(name))),
            );
        }
        for config in [".gitconfig", ".config/git/config"] {
            let named = paths_set_in(&home.join(config), &["path", "excludesfile", "attributesfile"], home);
            wanted.extend(named.into_iter().filter(|path| path.is_file()));
        }
        for env in [".config/go/env", "Library/Application Support/go/env"].map(|env| home.join(env)) {
            wanted.extend(paths_set_in(&env, &["gopath"], home).iter().map(|dir| dir.join("pkg")));
            wanted.extend(paths_set_in(&env, &["gomodcache"], home));
        }
        wanted.extend([home.join(".npmrc")].into_iter().filter(|npmrc| is_harmless_npmrc(npmrc)));
        // These name the mirror, without which Gradle does not recognise its own downloads.
        let gradle_home = paths_in("GRADLE_USER_HOME").next().unwrap_or_else(|| home.join(".gradle"));
        wanted.extend(gradle_mirror_scripts(&gradle_home));
    }

    let mut readable = BTreeSet::new();
    for path in wanted {
        add(&path, home, root, &mut readable);
    }
    for program in &around.programs {
        add_program(program, home, root, &mut readable);
    }
    for bin in paths_in("PATH") {
        add_installation(&bin, home, root, &mut readable);
        if !is_in_codex_minimal(&bin) || bin.starts_with("/usr/local") {
            let programs = bin.read_dir().into_iter().flatten().flatten();
            for link in programs.filter(|program| program.file_type().is_ok_and(|kind| kind.is_symlink())) {
                add_program(&link.path(), home, root, &mut readable);
            }
        }
    }
    readable
}

/// The scripts that Gradle runs before each build, if they set repositories and have no word that a login could stand beside.
pub fn gradle_mirror_scripts(gradle_home: &Path) -> Vec<PathBuf> {
    const SIGNS_OF_A_LOGIN: [&str; 9] =
        ["pass", "pwd", "token", "secret", "credential", "key", "header", "auth", "@"];
    let sets_only_mirrors = |script: &PathBuf| {
        let text = read_text(script, 64 << 10).unwrap_or_default().to_ascii_lowercase();
        text.contains("repositories") && !SIGNS_OF_A_LOGIN.iter().any(|sign| text.contains(sign))
    };
    let in_dir =
        gradle_home.join("init.d").read_dir().into_iter().flatten().flatten().map(|script| script.path());
    in_dir
        .chain(["init.gradle", "init.gradle.kts"].map(|name| gradle_home.join(name)))
        .filter(sets_only_mirrors)
        .collect()
}

/// The values of lines such as `NAME = PATH`.
fn paths_set_in(file: &Path, names: &[&str], home: &Path) -> Vec<PathBuf> {
    let text = read_text(file, 64 << 10).unwrap_or_default();
    let settings = text.lines().filter_map(|line| line.split_once('='));
    let wanted = settings.filter(|(name, _)| names.contains(&name.trim().to_ascii_lowercase().as_str()));
    let resolve = |path: &str| {
        path.strip_prefix("~/").map_or_else(|| file.with_file_name(path), |rest| home.join(rest))
    };
    wanted.map(|(_, path)| resolve(path.trim().trim_matches('"'))).collect()
}

/// Adds a path as it is written and as it really is, unless it would open the home or the project's neighbours.
fn add(path: &Path, home: Option<&Path>, root: &Path, readable: &mut BTreeSet<PathBuf>) {
    let Ok(real) = path.canonicalize() else { return };
    if !is_too_wide(&real, home, root) && !real.starts_with(root) {
        let is_plain = !path.iter().any(|part| part == "..") && !path.starts_with(root);
        readable.extend(is_plain.then(|| path.components().collect()));
        readable.insert(real);
    }
}

fn is_too_wide(dir: &Path, home: Option<&Path>, root: &Path) -> bool {
    root.starts_with(dir) || home.is_some_and(|home| home.starts_with(dir) || dir == home.join(".local"))
}

/// Adds a directory of programs and, if they are part of an installation, all of that.
fn add_installation(bin: &Path, home: Option<&Path>, root: &Path, readable: &mut BTreeSet<PathBuf>) {
    add(bin, home, root, readable);
    for bin in [Some(bin.to_owned()), bin.canonicalize().ok()].into_iter().flatten() {
        if let Some(modules) = bin.ancestors().filter(|dir| dir.ends_with("node_modules")).last() {
            add(modules, home, root, readable);
        }
        let Some(prefix) =
            bin.parent().filter(|_| names::is_named(&bin, &["bin", "sbin", "shims", "condabin"]))
        else {
            continue;
        };
        let has_any = |parts: &str| parts.split(' ').any(|part| prefix.join(part).exists());
        if has_any(SIGNS_OF_AN_INSTALLATION) && !names::has_manifest(prefix) {
            add(prefix, home, root, readable);
        } else if has_any("lib lib64") && !names::has_manifest(prefix) && !is_too_wide(prefix, home, root) {
            PARTS_BESIDE_BIN.split(' ').for_each(|part| add(&prefix.join(part), home, root, readable));
        }
    }
}

/// Adds each place that a program's symlinks lead through.
pub fn add_program(program: &Path, home: Option<&Path>, root: &Path, readable: &mut BTreeSet<PathBuf>) {
    const MAX_LINKS: usize = 8;
    let next = |link: &PathBuf| Some(link.parent()?.canonicalize().ok()?.join(link.read_link().ok()?));
    // A link on the PATH lies in a directory that has been added already.
    let is_added = program.is_symlink() && program.parent().is_some_and(|dir| readable.contains(dir));
    for place in std::iter::successors(Some(program.to_owned()), next).take(MAX_LINKS).skip(is_added.into()) {
        let Some(dir) = place.parent().filter(|dir| !is_in_codex_minimal(dir)) else { continue };
        if names::is_named(dir, &["bin"]) || dir.iter().any(|part| part == "node_modules") {
            add_installation(dir, home, root, readable);
            // A virtual environment runs on the interpreter that made it.
            let interpreter =
                dir.join("python").canonicalize().ok().filter(|_| dir.with_file_name("pyvenv.cfg").exists());
            if let Some(bin) = interpreter.as_deref().and_then(Path::parent) {
                add_installation(bin, home, root, readable);
            }
        } else if !place.is_symlink() && place.is_file() {
            add(&place, home, root, readable);
        }
    }
}
