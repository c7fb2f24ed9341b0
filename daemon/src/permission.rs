//! Keeps a subagent from reading or writing where the calling Codex may not. Codex runs MCP servers outside its sandbox.

use std::path::{Path, PathBuf};

use protocol::calls::Caller;
use protocol::{ErrorCode, Result};
use serde_json::Value;

/// The caller's own profile; `None` if it has no limits.
fn entries(caller: &Caller) -> Option<&[Value]> {
    let profile = &caller.sandbox.as_ref()?["permissionProfile"];
    let is_unlimited = profile["type"] == "disabled"
        || profile["type"] == "external"
        || profile["file_system"]["type"] == "unrestricted";
    (!is_unlimited).then(|| profile["file_system"]["entries"].as_array().map_or(&[][..], Vec::as_slice))
}

/// The location of each entry, and whether its access is one of `wanted`. This blocks.
fn rules(entries: &[Value], caller: &Caller, wanted: &[&str]) -> Vec<(PathBuf, bool)> {
    let uri = caller.sandbox.as_ref().and_then(|state| state["sandboxCwd"].as_str());
    let cwd = uri.and_then(|uri| url::Url::parse(uri).ok()?.to_file_path().ok());
    let rule = |entry: &Value| {
        Some((
            location(&entry["path"], caller, cwd.as_deref())?,
            wanted.iter().any(|access| entry["access"] == *access),
        ))
    };
    entries.iter().filter_map(rule).collect()
}

/// The nearest rule decides, and of two on one path the stricter.
fn allows(rules: &[(PathBuf, bool)], path: &Path) -> bool {
    let above = rules.iter().filter(|(dir, _)| path.starts_with(dir));
    above.max_by_key(|(dir, allows)| (dir.as_os_str().len(), !allows)).is_some_and(|(_, allows)| *allows)
}

/// Blocks. What the caller may not read in a project, which it must be able to read.
pub fn unreadable_in(caller: &Caller, root: &Path) -> Result<Vec<PathBuf>> {
    let Some(entries) = entries(caller) else { return Ok(Vec::new()) };
    let rules = rules(entries, caller, &["read", "write"]);
    if !allows(&rules, root) {
        let message = format!("Your own sandbox may not read {}, so neither may a subagent.", root.display());
        return Err(ErrorCode::CallerNotPermitted.with(message));
    }
    let denied = rules.into_iter().filter(|(path, reads)| !reads && path.starts_with(root));
    let mut unreadable: Vec<PathBuf> = denied.map(|(path, _)| path).collect();
    let globs = denied_globs(entries);
    if !globs.is_empty() {
        let is_denied = |path: &Path| globs.iter().any(|glob| glob.is_match(root.join(path)));
        let enters = |dir: &Path, _: &[&[u8]]| {
            !dir.ends_with(".git") && !guard::is_dependency_dir(dir) && !is_denied(dir)
        };
        let tree =
            changes::scan_partly(root, guard::MAX_ENTRIES, &enters, &|_| false).map_err(guard::explain)?;
        unreadable
            .extend(tree.select(|entry| is_denied(entry.path)).iter().map(|entry| root.join(entry.path)));
    }
    Ok(unreadable)
}

/// Codex allows a glob only to deny.
fn denied_globs(entries: &[Value]) -> Vec<globset::GlobMatcher> {
    let globs =
        entries.iter().filter_map(|entry| globset::Glob::new(entry["path"]["pattern"].as_str()?).ok());
    globs.map(|glob| glob.compile_matcher()).collect()
}

/// Blocks. `paths` are relative to `root`, which must be writable too, as new files can appear there.
pub fn check<'a>(caller: &Caller, root: &Path, paths: impl Iterator<Item = &'a Path>) -> Result<()> {
    let Some(entries) = entries(caller) else { return Ok(()) };
    let rules = rules(entries, caller, &["write"]);
    let denied_globs = denied_globs(entries);

    let may_write =
        |path: &Path| allows(&rules, path) && !denied_globs.iter().any(|glob| glob.is_match(path));
    let restricted_inside = |path: &Path| {
        // Our own guard protects these as well.
        let handled = |inner: &Path| {
            guard::CODEX_PROTECTED.iter().any(|name| inner.ends_with(name))
                || guard::is_credential(root, inner)
        };
        rules
            .iter()
            .find(|(inner, writes)| !writes && inner.starts_with(path) && !handled(inner))
            .map(|(inner, _)| inner.clone())
    };
    let in_paths = paths
        .map(|path| root.join(path))
        .find_map(|path| if may_write(&path) { restricted_inside(&path) } else { Some(path) });
    match (!may_write(root)).then(|| root.to_owned()).or(in_paths) {
        None => Ok(()),
        Some(path) => Err(ErrorCode::CallerNotPermitted.with(format!(
            "Your own sandbox may not write to {}, so neither may a subagent. Ask the user to grant it (workspace-write, or \
             --add-dir), or choose other paths.",
            path.display()
        ))),
    }
}

fn location(path: &Value, caller: &Caller, cwd: Option<&Path>) -> Option<PathBuf> {
    let special = &path["value"];
    let named = match (path["type"].as_str()?, special["kind"].as_str()) {
        ("path", _) => PathBuf::from(path["path"].as_str()?),
        ("special", Some("root")) => "/".into(),
        ("special", Some("slash_tmp")) => "/tmp".into(),
        ("special", Some("tmpdir")) => caller.var("TMPDIR")?.into(),
        ("special", Some("project_roots" | "current_working_directory")) => {
            cwd?.join(special["subpath"].as_str().unwrap_or(""))
        }
        _ => return None,
    };
    // The path may not exist, yet lie behind a symlink, as everything in `/tmp` does on macOS.
    guard::real_path(&named)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_the_caller_may_not_read_is_found_by_path_and_by_glob() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        std::fs::create_dir(root.join("db")).unwrap();
        for file in ["db/a.sql", "db/a.rs", "private"] {
            std::fs::write(root.join(file), "").unwrap();
        }
        let entries = json!([
            { "path": { "type": "path", "path": root }, "access": "write" },
            { "path": { "type": "path", "path": root.join("private") }, "access": "deny" },
            { "path": { "type": "glob_pattern", "pattern": root.join("**/*.sql") }, "access": "deny" },
        ]);
        let profile =
            json!({ "type": "managed", "file_system": { "type": "restricted", "entries": entries } });
        let caller = Caller { sandbox: Some(json!({ "permissionProfile": profile })), ..Caller::default() };
        assert_eq!(unreadable_in(&caller, &root).unwrap(), [root.join("private"), root.join("db/a.sql")]);
    }

    #[test]
    fn only_what_the_caller_may_write_is_permitted() {
        let rule =
            |path: &str, access: &str| json!({ "path": { "type": "path", "path": path }, "access": access });
        let entries = json!([
            { "path": { "type": "special", "value": { "kind": "root" } }, "access": "read" },
            { "path": { "type": "glob_pattern", "pattern": "/nowhere/p/**/*.sql" }, "access": "deny" },
            rule("/nowhere/p", "write"),
            rule("/nowhere/p/.codex", "read"),
            rule("/nowhere/p/lib/frozen", "read"),
            rule("/nowhere/p/src/.env", "deny"),
        ]);
        let profile =
            json!({ "type": "managed", "file_system": { "type": "restricted", "entries": entries } });
        let caller = Caller { sandbox: Some(json!({ "permissionProfile": profile })), ..Caller::default() };
        let permitted =
            |root: &str, path: &str| check(&caller, Path::new(root), [Path::new(path)].into_iter()).is_ok();

        assert!(permitted("/nowhere/p", "src") && permitted("/nowhere/p/pkg", "new.rs"));
        for (root, path) in [
            ("/nowhere/q", "src"),
            ("/nowhere", "p/src"),
            ("/nowhere/p", ".codex/x"),
            ("/nowhere/p", "lib"),
            ("/nowhere/p", "db/a.sql"),
        ] {
            assert!(!permitted(root, path), "{root} {path}");
        }
    }
}
