//! Where the caches of a project are.

use std::path::{Path, PathBuf};

use protocol::ConfigDir;

/// The copies of a project's unchanged files.
pub fn content_cache(config_dir: &ConfigDir, root: &Path) -> PathBuf {
    config_dir.content_caches().join(project_key(root))
}

/// Holds one directory per project for the build caches that sandboxed tools write.
pub fn tool_caches(user_home: &Path) -> PathBuf {
    user_home.join(protocol::platform::CACHE_BASE).join("deepseek-subagent-mcp")
}

pub fn tool_cache(user_home: &Path, root: &Path) -> PathBuf {
    tool_caches(user_home).join(project_key(root))
}

/// The name of a project's directory in each of the caches.
pub(crate) fn project_key(root: &Path) -> String {
    blake3::hash(root.as_os_str().as_encoded_bytes()).to_hex()[..24].to_owned()
}
