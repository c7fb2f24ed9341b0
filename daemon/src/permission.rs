//! Refuses to write where the calling Codex may not. Codex runs MCP servers outside its sandbox.

use std::path::{Path, PathBuf};

use protocol::calls::Caller;
use protocol::{ErrorCode, Result};
use serde_json::Value;

/// Blocks. `paths` are relative to `root`, which must be writable too, as new files can appear there.
pub fn check<'a>(caller: &Caller, root: &Path, paths: impl Iterator<Item = &'a Path>) -> Result<()> {
    let Some(state) = &caller.sandbox else { return Ok(()) };
    let profile = &state["permissionProfile"];
    if profile["type"] == "disabled"
        || profile["type"] == "external"
        || profile["file_system"]["type"] == "unrestricted"
    {
        return Ok(());
    }
    let cwd = state["sandboxCwd"].as_str().and_then(|uri| url::Url::parse(uri).ok()?.to_file_path().ok());
    let entries = profile["file_system"]["entries"].as_array().map_or(&[][..], Vec::as_slice);
    let rules: Vec<(PathBuf, bool)> = entries
        .iter()
        .filter_map(|entry| {
            Some((location(&entry["path"], caller, cwd.as_deref())?, entry["access"] == "write"))
        })
        .collect();
    let denied_globs: Vec<_> = entries
        .iter()
        .filter_map(|entry| globset::Glob::new(entry["path"]["pattern"].as_str()?).ok())
        .map(|glob| glob.compile_matcher())
        .collect();

    // The nearest rule decides, and of two on one path the stricter.
    let may_write = |path: &Path| {
        let nearest = rules
            .iter()
            .filter(|(dir, _)| path.starts_with(dir))
            .max_by_key(|(dir, writes)| (dir.as_os_str().len(), !writes));
        nearest.is_some_and(|(_, writes)| *writes) && !denied_globs.iter().any(|glob| glob.is_match(path))
    };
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
    named.ancestors().find_map(|part| {
        Some(part.canonicalize().ok()?.iter().chain(named.strip_prefix(part).ok()?).collect())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
