//! Guesses from a failed check's output whether something besides the code is at fault. A guess is a hint, never a verdict.

use codex::Network;

const INSTALL: &str = "the sandbox is offline, so install it yourself. Then rerun the check for free, with check_only or `deepseek-subagent check`.";

const PROJECT_SETTINGS: &str = "under [projects.\"ROOT\"] in config.toml";

/// What would let the check run, if an error in its output points past the code. `ROOT` in it stands for the project.
/// This may block.
pub fn hint_for(output: &str, network: Network) -> Option<String> {
    // A test may print such words in passing, but an error has its program or its kind in front.
    let is_an_error = |line: &String| line.contains(": ") && !line.contains("warn");
    let lines: Vec<String> = output.lines().map(str::to_ascii_lowercase).filter(is_an_error).collect();
    let says = |signs: &[&str]| lines.iter().any(|line| signs.iter().any(|sign| line.contains(sign)));
    let denied = |things: &[&str], signs: &[&str]| {
        lines.iter().any(|line| {
            signs.iter().any(|sign| line.contains(sign)) && things.iter().any(|thing| line.contains(thing))
        })
    };
    // Seatbelt answers EPERM to everything it refuses; bubblewrap's mounts answer EROFS or EACCES.
    let not_permitted = ["operation not permitted", "eperm:"];
    let fix = if says(&["sandbox_apply", "error building bubblewrap command", "bwrap: "]) {
        return Some("A sandbox could not start, and sandboxes do not nest: turn the tool's own off (SwiftPM: --disable-sandbox).".into());
    } else if lines.iter().any(|line| misses_a_package(line)) {
        return Some(format!("If a package is missing: {INSTALL}"));
    } else if network == Network::Private
        && (denied(&["listen", "bind", "connect", "socket"], &not_permitted) || misses_host_server(&lines))
    {
        "If it needs a server on this machine, set allow_local_network = true"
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
        "enotcached",
        "not in allowlist",
        "tunnel connection failed: 403",
        "connect tunnel failed",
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
    const SIGNS: [&str; 9] = [
        "no module named",
        "cannot find module",
        "cannot find package",
        "failed to resolve import",
        "no matching package named",
        "no required module provides",
        "could not find gem",
        "cannot load such file",
        "in offline mode",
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

    #[test]
    fn refusals_by_the_sandbox_name_their_setting() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let refused = format!("Error: connect ECONNREFUSED {}", server.local_addr().unwrap());
        assert_eq!(hint_for(&refused, Network::Host), None);
        for (output, setting) in [
            ("OSError: [Errno 30] Read-only file system: '/home/a/.cache/x'", "writable"),
            ("Error: listen EPERM: operation not permitted 127.0.0.1:3000", "allow_local_network"),
            (&refused, "allow_local_network"),
            ("E   ModuleNotFoundError: No module named 'yaml'", "check_only"),
            ("cat: /home/a/.aws/config: Permission denied", "readable"),
            ("sandbox-exec: sandbox_apply: Operation not permitted", "--disable-sandbox"),
        ] {
            assert!(hint_for(output, Network::Private).unwrap().contains(setting), "{output}");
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
            "TypeError: zerofs is not a function",
        ] {
            assert_eq!(hint_for(output, Network::Private), None, "{output}");
        }
    }
}
