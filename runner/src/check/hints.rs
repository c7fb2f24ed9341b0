//! Guesses from a failed check's output whether something besides the code is at fault. A guess is a hint, never a verdict.

use std::path::Path;

use codex::Network;
use guard::Platform;

const INSTALL: &str = "the sandbox is offline, so install it yourself. Then rerun the check for free, with check_only or `deepseek-subagent check`.";

const PROJECT_SETTINGS: &str = "under [projects.\"ROOT\"] in config.toml";

/// What the check ran under.
#[derive(Clone, Copy)]
pub struct Limits<'a> {
    pub platform: Platform,
    pub network: Network,
    /// The socket of the host for whose sake all Unix sockets were refused.
    pub host_socket: Option<&'a Path>,
}

/// What would let the check run, if an error in its output points past the code. `ROOT` in it stands for the project.
/// This may block.
pub fn hint_for(output: &str, limits: Limits) -> Option<String> {
    // A test may print such words in passing, but an error has its program or its kind in front.
    // Apple's shims complain of `xcrun_db` and go on.
    let is_an_error =
        |line: &String| line.contains(": ") && !line.contains("warn") && !line.contains("xcrun_db");
    let lines: Vec<String> = output.lines().map(str::to_ascii_lowercase).filter(is_an_error).collect();
    let says = |signs: &[&str]| lines.iter().any(|line| signs.iter().any(|sign| line.contains(sign)));
    let denied = |things: &[&str], signs: &[&str]| {
        lines.iter().any(|line| {
            signs.iter().any(|sign| line.contains(sign)) && things.iter().any(|thing| line.contains(thing))
        })
    };
    // Seatbelt answers EPERM to everything it refuses; bubblewrap's mounts answer EROFS or EACCES.
    let not_permitted = ["operation not permitted", "eperm:"];
    // Python, Rust and Java do not say what was refused, but for a file they name its path.
    let is_bare_refusal =
        |line: &String| not_permitted.iter().any(|sign| line.contains(sign)) && !line.contains(['/', '\'']);
    let refuses_a_socket = limits.network == Network::Private
        && (denied(&["listen", "bind", "connect", "socket"], &not_permitted)
            || lines.iter().any(is_bare_refusal));
    let fix = if says(&["sandbox_apply", "error building bubblewrap command", "bwrap: "]) {
        return Some("A sandbox could not start, and sandboxes do not nest: turn the tool's own off (SwiftPM: --disable-sandbox).".into());
    } else if lines.iter().any(|line| misses_a_package(line)) {
        return Some(format!("If a package is missing: {INSTALL}"));
    } else if let Some(socket) = limits.host_socket.filter(|_| refuses_a_socket) {
        return Some(format!(
            "Unix sockets are refused while {} is in the sandbox's sight. Stop its server or remove it, or set allow_local_network = true \
             {PROJECT_SETTINGS}.",
            socket.display()
        ));
    } else if refuses_a_socket && limits.platform == Platform::MacOs {
        "If it listens or connects on this machine, set allow_local_network = true"
    } else if limits.network == Network::Private && misses_host_server(&lines) {
        "If it needs a server on this machine, set allow_local_network = true"
    } else if denied(&["/.env", "'.env", "/.npmrc", "/.netrc", "/.aws/", "/.ssh/"], &not_permitted) {
        "If it reads a hidden credential, add the path to readable"
    } else if says(&["read-only file system", "erofs:", "device or resource busy", "ebusy:"])
        || denied(&["/"], &not_permitted)
    {
        "If it writes where the task may not, add a project path to allowed_paths, or any other path to writable"
    } else if denied(&["/."], &["permission denied", "eacces"]) {
        "If it reads a hidden credential, add the path to readable"
    } else if says(&[
        "could not resolve host",
        "temporary failure in name resolution",
        "network is unreachable",
        "eai_again",
        " enotfound",
        "nodename nor servname",
        "unknownhostexception",
        "enotcached",
        "--offline was specified",
        "you're using offline mode",
        "goproxy=off",
    ]) {
        return Some(format!("If it needs the network to fetch dependencies: {INSTALL}"));
    } else {
        return None;
    };
    Some(format!("{fix} {PROJECT_SETTINGS}."))
}

fn misses_a_package(line: &str) -> bool {
    const SIGNS: [&str; 10] = [
        "no module named",
        "cannot find module",
        "cannot find package",
        "failed to resolve import",
        "no matching package named",
        "no required module provides",
        "could not find gem",
        "cannot load such file",
        "in offline mode",
        "for offline mode",
    ];
    // A relative import is of the project's own file.
    SIGNS.iter().any(|sign| line.contains(sign))
        && !["'.", "\".", "'/"].iter().any(|relative| line.contains(relative))
}

/// Whether a connection was refused on a port that is in use outside the sandbox. Any other refusal
/// is the test's own.
fn misses_host_server(lines: &[String]) -> bool {
    let refusals =
        lines.iter().filter(|line| line.contains("connection refused") || line.contains("econnrefused"));
    let after_port_marks =
        refusals.flat_map(|line| line.split(':').skip(1).chain(line.split("port").skip(1)));
    let numbers = after_port_marks
        .filter_map(|rest| rest.trim_start_matches([' ', '=']).split(|c: char| !c.is_ascii_digit()).next());
    numbers.filter_map(|number| number.parse::<u16>().ok()).filter(|port| *port >= 1024).take(20).any(
        |port| {
            std::net::TcpListener::bind((std::net::Ipv4Addr::LOCALHOST, port))
                .is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse)
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINUX: Limits = Limits { platform: Platform::Linux, network: Network::Private, host_socket: None };
    const MACOS: Limits = Limits { platform: Platform::MacOs, ..LINUX };

    #[test]
    fn seatbelts_refusals_are_told_apart() {
        for (output, advice) in [
            ("Error: listen EPERM: operation not permitted 127.0.0.1:3000", "allow_local_network"),
            ("E   PermissionError: [Errno 1] Operation not permitted", "allow_local_network"),
            (
                r#"on an `Err` value: Os { code: 1, kind: PermissionDenied, message: "Operation not permitted" }"#,
                "allow_local_network",
            ),
            ("PermissionError: [Errno 1] Operation not permitted: '/p/.env'", "readable"),
            ("Error: EPERM: operation not permitted, mkdir '/tmp/out'", "writable"),
            ("Error: getaddrinfo ENOTFOUND registry.example.test", "offline"),
            ("socket.gaierror: [Errno 8] nodename nor servname provided, or not known", "offline"),
        ] {
            assert!(hint_for(output, MACOS).unwrap().contains(advice), "{output}");
        }
        let shim = "git: error: couldn't create cache file '/tmp/xcrun_db-4Qx' (errno=Operation not permitted)\nFAILED";
        assert_eq!(hint_for(shim, MACOS), None);
    }

    #[test]
    fn refusals_by_the_sandbox_name_their_setting() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let refused = format!("Error: connect ECONNREFUSED {}", server.local_addr().unwrap());
        assert_eq!(hint_for(&refused, Limits { network: Network::Host, ..LINUX }), None);
        for (output, setting) in [
            ("OSError: [Errno 30] Read-only file system: '/home/a/.cache/x'", "writable"),
            (&refused, "allow_local_network"),
            ("E   ModuleNotFoundError: No module named 'yaml'", "check_only"),
            ("cat: /home/a/.aws/config: Permission denied", "readable"),
            ("sandbox-exec: sandbox_apply: Operation not permitted", "--disable-sandbox"),
        ] {
            assert!(hint_for(output, LINUX).unwrap().contains(setting), "{output}");
        }
    }

    #[test]
    fn ordinary_failures_are_not_blamed_on_the_sandbox() {
        for output in [
            "assert 1 == 2\nPytestCacheWarning: could not create cache path: Read-only file system",
            "Error: connect ECONNREFUSED 127.0.0.1:1025",
            "retrying when the network is unreachable ... ok",
            "Error: Cannot find module './mine'",
            "sh: 1: ./run.sh: Permission denied",
            "FAIL rejects a filePermission that is not permitted",
            "FileNotFoundError: [Errno 2] No such file or directory: 'a.csv'",
            "TypeError: zerofs is not a function",
        ] {
            assert_eq!(hint_for(output, LINUX), None, "{output}");
        }
    }
}
