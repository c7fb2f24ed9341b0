//! Driving launchd.
//!
//! Only exit codes are read, as `print` has no stable text. `load` and `unload` exit 0 on failure and
//! are not used, but they act on the same job, so a user may mix them with these commands.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::agent::LABEL;
use crate::definition::STOP_SECONDS;
use crate::manager::Control;
use crate::tool::Run;
use crate::{Error, Manager, State};

const NOT_LOADED: i32 = 3;
/// `bootstrap`'s catch-all: already loaded, still draining after a `bootout`, or not allowed.
const BOOTSTRAP_FAILED: i32 = 5;
const IN_PROGRESS: i32 = 36;
const ALREADY_IN_PROGRESS: i32 = 37;
const NO_SUCH_SERVICE: i32 = 113;
const DOMAIN_UNSUPPORTED: i32 = 125;

const POLLS_PER_SECOND: u64 = 5;
/// A label drains for about five seconds after a `bootout`.
const DRAIN_SECONDS: u64 = 6;

const LOAD_ADVICE: &str = "check that it is allowed under System Settings > General > Login Items";
const RETRY_ADVICE: &str = "try again in a moment";

pub(crate) struct Launchctl<'a> {
    pub tool: &'a Path,
    pub file: &'a Path,
}

/// The desktop session. `user/<uid>` answers over SSH too, but takes only Background agents, which
/// would run as a second copy beside the one that a desktop login loads.
fn domain() -> String {
    format!("gui/{}", nix::unistd::getuid())
}

fn job() -> String {
    format!("{}/{LABEL}", domain())
}

enum Attempt {
    Done,
    NotYet(Error),
}

/// launchd reports much as under way and offers no way to wait for it.
fn poll(seconds: u64, attempt: impl Fn() -> Result<Attempt, Error>) -> Result<(), Error> {
    let mut remaining = seconds * POLLS_PER_SECOND;
    loop {
        match attempt()? {
            Attempt::Done => return Ok(()),
            Attempt::NotYet(error) if remaining == 0 => return Err(error),
            Attempt::NotYet(_) => remaining -= 1,
        }
        std::thread::sleep(Duration::from_millis(1000 / POLLS_PER_SECOND));
    }
}

/// The meanings that every subcommand shares.
fn judge(run: Run, advice: &'static str) -> Result<Attempt, Error> {
    match run.code() {
        Some(0) => Ok(Attempt::Done),
        Some(IN_PROGRESS | ALREADY_IN_PROGRESS) => Ok(Attempt::NotYet(run.error(RETRY_ADVICE))),
        Some(DOMAIN_UNSUPPORTED) => Err(Error::Unavailable(Manager::Launchd)),
        _ => Err(run.error(advice)),
    }
}

impl Launchctl<'_> {
    fn run(&self, verb: &str, target: &str) -> Run {
        Run::of(Command::new(self.tool).args([verb, target]))
    }

    fn loaded(&self) -> bool {
        self.run("print", &job()).succeeded()
    }

    /// Without `-k`, so a running daemon is left alone. None if the job is not loaded.
    fn kickstart(&self) -> Option<Result<Attempt, Error>> {
        let run = self.run("kickstart", &job());
        (run.code() != Some(NO_SUCH_SERVICE)).then(|| judge(run, LOAD_ADVICE))
    }

    fn bootstrap(&self) -> Result<Attempt, Error> {
        let run = Run::of(Command::new(self.tool).args(["bootstrap", &domain()]).arg(self.file));
        match run.code() {
            Some(BOOTSTRAP_FAILED) => Ok(Attempt::NotYet(run.error(LOAD_ADVICE))),
            _ => judge(run, LOAD_ADVICE),
        }
    }

    fn bootout(&self) -> Result<Attempt, Error> {
        let run = self.run("bootout", &job());
        match run.code() {
            Some(NOT_LOADED | NO_SUCH_SERVICE) => Ok(Attempt::Done),
            // It can report success while the job is still exiting.
            Some(0) if self.loaded() => Ok(Attempt::NotYet(run.error("the service is still loaded"))),
            _ => judge(run, RETRY_ADVICE),
        }
    }
}

impl Control for Launchctl<'_> {
    fn answers(&self) -> bool {
        self.run("print", &domain()).succeeded()
    }

    fn state(&self) -> State {
        if self.loaded() {
            State::Loaded
        } else if self.answers() {
            State::Stopped
        } else {
            State::Unavailable
        }
    }

    fn start(&self) -> Result<(), Error> {
        // `disable` and `unload -w` block loading, across reboots. If this fails, `bootstrap` says so.
        self.run("enable", &job());
        poll(DRAIN_SECONDS, || self.kickstart().unwrap_or_else(|| self.bootstrap()))
    }

    fn stop(&self) -> Result<(), Error> {
        poll(STOP_SECONDS + DRAIN_SECONDS, || self.bootout())
    }

    fn nudge(&self) -> Result<(), Error> {
        poll(DRAIN_SECONDS, || self.kickstart().unwrap_or(Err(Error::Stopped)))
    }

    /// launchd keeps nothing about a job that was booted out.
    fn forget(&self) -> Result<(), Error> {
        Ok(())
    }
}
