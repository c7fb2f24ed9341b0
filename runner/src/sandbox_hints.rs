//! Tells from a failed check's output whether the sandbox refused it, and which setting would help.

use codex::Network;

const PROJECT_SETTINGS: &str = "under [projects.\"ROOT\"] in config.toml";

/// The setting that would let the check run, if its output shows the sandbox refusing it. `ROOT`
/// in it stands for the project. This may block.
pub fn way_past_sandbox(output: &str, network: Network) -> Option<String> {
    let lines: Vec<String> =
        output.lines().map(str::to_ascii_lowercase).filter(|line| !line.contains("warn")).collect();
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
    } else if network == Network::Private
        && (denied(&["listen", "bind", "connect", "socket"], &not_permitted) || misses_host_server(&lines))
    {
        "If it needs a server on this machine, set allow_local_network = true"
    } else if says(&["read-only file system", "erofs:", "device or resource busy", "ebusy:"])
        || denied(&["/"], &not_permitted)
    {
        "It writes where the task may not. Add a project path to allowed_paths, or any other path to writable"
    } else if denied(&["/."], &["permission denied", "eacces"]) {
        "It reads a hidden credential. Add the path to readable"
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
        return Some("It needs the network, which the sandbox lacks. Install the dependencies yourself, then continue the task.".into());
    } else {
        return None;
    };
    Some(format!("{fix} {PROJECT_SETTINGS}."))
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
        assert_eq!(way_past_sandbox(&refused, Network::Host), None);
        for (output, setting) in [
            ("OSError: [Errno 30] Read-only file system: '/home/a/.cache/x'", "writable"),
            ("Error: listen EPERM: operation not permitted 127.0.0.1:3000", "allow_local_network"),
            (&refused, "allow_local_network"),
            ("cat: /home/a/.aws/config: Permission denied", "readable"),
            ("sandbox-exec: sandbox_apply: Operation not permitted", "--disable-sandbox"),
        ] {
            assert!(way_past_sandbox(output, Network::Private).unwrap().contains(setting), "{output}");
        }
    }

    #[test]
    fn ordinary_failures_are_not_blamed_on_the_sandbox() {
        for output in [
            "assert 1 == 2\nPytestCacheWarning: could not create cache path: Read-only file system",
            "Error: connect ECONNREFUSED 127.0.0.1:1025",
            "sh: 1: ./run.sh: Permission denied",
            "FAIL rejects a filePermission that is not permitted",
            "TypeError: zerofs is not a function",
        ] {
            assert_eq!(way_past_sandbox(output, Network::Private), None, "{output}");
        }
    }
}
