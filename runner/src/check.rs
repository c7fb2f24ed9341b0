//! Runs `test_command` in the sandbox, and tells a failure of the code from one of the sandbox.

use std::os::fd::OwnedFd;
use std::time::Duration;

use protocol::{CheckStatus, Context, Result, Verification};
use tokio::net::unix::pipe;
use tokio::time::Instant;

use crate::codex::{Network, TASK_PROFILE};
use crate::journal::Ending;
use crate::session::Session;
use crate::supervise::{Exit, read_tail};
use guard::Occupant;
use protocol::text::{head, tail};

/// How much of the output is read; well over what is shown, so that no secret is shown cut in two.
const KEPT_BYTES: usize = 128 << 10;
const SUBAGENT_BYTES: usize = 16 << 10;
const FAILURE_BYTES: usize = 2000;
const SUCCESS_BYTES: usize = 300;

const PROJECT_SETTINGS: &str = "under [projects.\"ROOT\"] in config.toml";

pub enum Checked {
    /// `repairable` is the output to show the subagent, if it could do something about it.
    Done {
        verification: Verification,
        repairable: Option<String>,
    },
    Stopped(Ending),
}

impl Session<'_> {
    pub async fn check(&self, argv: &[String]) -> Result<Checked> {
        self.supervisor.journal.phase(format!("running the check: {}", head(&argv.join(" "), 160)));
        if let Some(program) = argv.first().filter(|program| !self.can_run(program)) {
            let verification = Verification {
                status: CheckStatus::Failed,
                exit_code: Some(127),
                output_tail: format!("{}: no such program", head(program, 200)),
                fix: Some("test_command is an argv, run without a shell on the caller's PATH: use [\"sh\",\"-c\",\"...\"] for a script.".into()),
            };
            // A script of the project is something the subagent can still write.
            let repairable =
                (program.contains('/') && !program.contains(' ')).then(|| verification.output_tail.clone());
            return Ok(Checked::Done { verification, repairable });
        }

        self.enter_sandbox_as(Occupant::Check)?;
        let start = || {
            let (reader, writer) = std::io::pipe()?;
            let mut command = self.home.sandbox(TASK_PROFILE);
            command.args(argv).stdout(writer.try_clone()?).stderr(writer);
            Ok::<_, std::io::Error>((
                self.supervisor.spawn(&mut command)?,
                pipe::Receiver::from_owned_fd(OwnedFd::from(reader))?,
            ))
        };
        let (child, reader) = start().context("start the check")?;
        let (limit, mut output) = (self.job.verify_timeout_seconds, Vec::new());
        let deadline = Instant::now() + Duration::from_secs(limit);
        let exit = self.supervisor.wait(child, deadline, read_tail(reader, &mut output, KEPT_BYTES)).await;
        let raw = String::from_utf8_lossy(&output);
        let output = self.mask.apply(&raw);
        let output = output.trim_end();

        let (status, exit_code, fix) = match exit {
            Exit::Stopped(ending) => return Ok(Checked::Stopped(ending)),
            Exit::TimedOut => {
                let fix =
                    format!("It ran for verify_timeout_seconds = {limit}, which config.toml can raise.");
                (CheckStatus::TimedOut, None, Some(fix))
            }
            Exit::Exited(status) if status.success() => (CheckStatus::Passed, Some(0), None),
            Exit::Exited(status) => match way_past_sandbox(&tail(&raw, SUBAGENT_BYTES), self.home.network) {
                Some(fix) => (
                    CheckStatus::Blocked,
                    status.code(),
                    Some(fix.replace("ROOT", &self.guard.root().to_string_lossy())),
                ),
                None => (CheckStatus::Failed, status.code(), None),
            },
        };
        let output_tail =
            tail(output, if status == CheckStatus::Passed { SUCCESS_BYTES } else { FAILURE_BYTES });
        let repairable = (status == CheckStatus::Failed).then(|| tail(output, SUBAGENT_BYTES));
        Ok(Checked::Done { verification: Verification { status, exit_code, output_tail, fix }, repairable })
    }

    /// Codex panics on a missing program, which would read as a failure of the project.
    fn can_run(&self, program: &str) -> bool {
        which::which_in(program, self.home.environment.get("PATH"), self.guard.root()).is_ok()
    }
}

/// The setting that would let the check run, if its output shows the sandbox refusing it.
fn way_past_sandbox(output: &str, network: Network) -> Option<String> {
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
