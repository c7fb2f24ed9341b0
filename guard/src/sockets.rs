//! Finds a Unix socket of this machine that a command in the Linux sandbox could connect to. A read-only mount does not stop that.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use crate::outside::is_in_codex_minimal;
use crate::profile::{Access, Entries};

/// `scanned` are the project's special files, which may include those of a container or with a relative address.
pub fn one_in_sight(root: &Path, scanned: &[PathBuf], outside: &Entries) -> Option<PathBuf> {
    let table = std::fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let mut addresses: Vec<&Path> = bound_paths(&table).chain(scanned.iter().map(PathBuf::as_path)).collect();
    addresses.sort_unstable();
    addresses.dedup();
    let mut sockets = addresses.into_iter().filter_map(|address| root.join(address).canonicalize().ok());
    sockets.find(|path| {
        is_in_sight(path, root, outside) && path.metadata().is_ok_and(|found| found.file_type().is_socket())
    })
}

/// The address is the eighth column. One that starts with `@` has no file, and belongs to this network alone.
fn bound_paths(table: &str) -> impl Iterator<Item = &Path> {
    let addresses = table
        .lines()
        .skip(1)
        .filter_map(|line| (0..7).try_fold(line, |rest, _| Some(rest.trim_start().split_once(' ')?.1)));
    addresses.filter(|address| !address.starts_with('@')).map(Path::new)
}

fn is_in_sight(path: &Path, root: &Path, outside: &Entries) -> bool {
    match path.ancestors().find_map(|part| outside.get(part.to_str()?)) {
        _ if path.starts_with(root) => true,
        Some(access) => *access != Access::Deny,
        // The sandbox has a `/dev` of its own.
        None => is_in_codex_minimal(path) && !path.starts_with("/dev"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_socket_in_the_project_or_in_what_is_listed_counts() {
        let table = "Num RefCount Protocol Flags Type St Inode Path
0: 00000002 00000000 00010000 0001 01   151 /p/my app/dev.sock
0: 00000002 00000000 00010000 0001 01 50929 @abstract
0: 00000003 00000000 00000000 0001 03 50920
0: 00000002 00000000 00010000 0001 01 50921 /run/docker.sock
0: 00000002 00000000 00010000 0001 01 50922 /dev/log
0: 00000002 00000000 00010000 0001 01 50923 /opt/db/db.sock
0: 00000002 00000000 00010000 0001 01 50924 /opt/ours/daemon.sock
0: 00000002 00000000 00010000 0001 01 50925 /usr/local/var/php.sock";
        let outside = Entries::from([("/opt".into(), Access::Read), ("/opt/ours".into(), Access::Deny)]);
        let in_sight: Vec<&Path> =
            bound_paths(table).filter(|path| is_in_sight(path, Path::new("/p"), &outside)).collect();
        assert_eq!(
            in_sight,
            ["/p/my app/dev.sock", "/opt/db/db.sock", "/usr/local/var/php.sock"].map(Path::new)
        );
    }
}
