//! Writable places for the tools that would write in the person's home. What those have downloaded there is linked in, read-only.
//!
//! The sandbox can plant links in the cache, so only entries directly in it are ever created there.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use codex::environment::persons_gradle_home;
use protocol::calls::Caller;
use protocol::create_private_dir;

/// Without `daemon=false` a process would be left running.
const GRADLE_PROPERTIES: &str =
    "org.gradle.daemon=false\norg.gradle.welcome=never\norg.gradle.vfs.watch=false\n";
const GRADLE_OFFLINE: &str = "gradle.startParameter.offline = true\n";

/// Creates the project's lasting cache, which is also the sandbox's `XDG_CACHE_HOME`.
pub fn open_cache(caller: &Caller, user_home: &Path, root: &Path) -> io::Result<PathBuf> {
    let cache = task::tool_cache(&user_home.canonicalize()?, root);
    create_private_dir(&cache)?;
    // Its age decides when it expires.
    File::open(&cache)?.set_modified(SystemTime::now())?;
    for own in ["uv", "gradle"] {
        unless_there(fs::create_dir(cache.join(own)))?;
    }
    let persons = user_home.join(caller.var("XDG_CACHE_HOME").unwrap_or(protocol::platform::CACHE_BASE));
    let names = guard::IN_CACHE_DIRS.split(' ').filter_map(|path| path.split('/').next());
    for name in names.filter(|name| persons.join(name).is_dir()) {
        unless_there(symlink(persons.join(name), cache.join(name)))?;
    }
    cache.canonicalize()
}

/// Gradle writes locks all over its home. `home` must be new, and nothing of the task may have run yet.
pub fn make_gradle_home(caller: &Caller, home: &Path, cache: Option<&Path>) -> io::Result<()> {
    fs::create_dir_all(home.join("init.d"))?;
    fs::write(home.join("gradle.properties"), GRADLE_PROPERTIES)?;
    fs::write(home.join("init.d/zz-offline.gradle"), GRADLE_OFFLINE)?;
    if let Some(cache) = cache {
        symlink(cache.join("gradle"), home.join("caches"))?;
    }
    let Some(persons) = persons_gradle_home(caller) else { return Ok(()) };
    let link = |original: &Path| {
        let copy = home.join(original.strip_prefix(&persons).map_err(io::Error::other)?);
        fs::create_dir_all(copy.parent().unwrap_or(home))?;
        unless_there(symlink(original, copy))
    };
    for script in guard::gradle_mirror_scripts(&persons) {
        link(&script)?;
    }
    let distributions = children(&persons.join("wrapper/dists")).flat_map(|version| children(&version));
    let downloads = distributions.flat_map(|dir| children(&dir)).chain(children(&persons.join("jdks")));
    downloads
        .filter(|path| !path.extension().is_some_and(|kind| kind == "lck" || kind == "lock"))
        .try_for_each(|path| link(&path))
}

fn children(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    dir.read_dir().into_iter().flatten().flatten().map(|child| child.path())
}

fn unless_there(created: io::Result<()>) -> io::Result<()> {
    match created {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}
