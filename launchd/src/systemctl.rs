//! Driving the user's systemd manager.
//!
//! The manager, and with it every task, ends at the last logout unless the user has run
//! `loginctl enable-linger`. That setting concerns all their services, so it is left to them.

use std::path::Path;
use std::process::Command;

use crate::manager::Control;
use crate::service::remove_file;
use crate::tool::Run;
use crate::unit::NAME;
use crate::{Error, Manager, State};

const NOT_LOADED: i32 = 5;
const ADVICE: &str = "see `systemctl --user status deepseek-subagent-mcp`";

pub(crate) struct Systemctl<'a> {
    pub tool: &'a Path,
    pub file: &'a Path,
}

impl Systemctl<'_> {
    fn run(&self, arguments: &[&str]) -> Run {
        let mut command = Command::new(self.tool);
        // systemctl finds the manager through this variable, which Codex withholds from MCP servers.
        if std::env::var_os("XDG_RUNTIME_DIR").is_none_or(|directory| directory.is_empty()) {
            command.env("XDG_RUNTIME_DIR", format!("/run/user/{}", nix::unistd::getuid()));
        }
        Run::of(command.arg("--user").args(arguments))
    }

    fn require(&self, arguments: &[&str]) -> Result<(), Error> {
        let run = self.run(arguments);
        if run.succeeded() { Ok(()) } else { Err(run.error(ADVICE)) }
    }

    /// Its status is ignored: it fails for a unit that is not in memory, which has nothing to reset.
    fn reset_failed(&self) {
        self.run(&["reset-failed", NAME]);
    }

    fn start_now(&self) -> Result<(), Error> {
        // After five starts in ten seconds systemd refuses more until this reset.
        self.reset_failed();
        self.require(&["start", NAME])
    }
}

impl Control for Systemctl<'_> {
    fn answers(&self) -> bool {
        self.run(&["show", "--property=Version"]).succeeded()
    }

    fn state(&self) -> State {
        let run = self.run(&["show", "--property=ActiveState", "--value", NAME]);
        match run.stdout() {
            _ if !run.succeeded() => State::Unavailable,
            b"inactive" | b"deactivating" => State::Stopped,
            _ => State::Loaded,
        }
    }

    fn start(&self) -> Result<(), Error> {
        self.require(&["daemon-reload"])?;
        self.require(&["enable", NAME])?;
        self.start_now()
    }

    fn stop(&self) -> Result<(), Error> {
        let run = self.run(&["stop", NAME]);
        if !matches!(run.code(), Some(0 | NOT_LOADED)) {
            return Err(run.error(ADVICE));
        }
        // A failed unit stays failed when stopped, which would read as one to be revived.
        self.reset_failed();
        Ok(())
    }

    fn nudge(&self) -> Result<(), Error> {
        match self.state() {
            State::Loaded => self.start_now(),
            State::Unavailable => Err(Error::Unavailable(Manager::Systemd)),
            State::Stopped | State::NotInstalled => Err(Error::Stopped),
        }
    }

    fn forget(&self) -> Result<(), Error> {
        // The link that `enable` made. `disable` would need the file and a manager that answers.
        remove_file(&self.file.with_file_name("default.target.wants").join(NAME))?;
        if self.answers() { self.require(&["daemon-reload"]) } else { Ok(()) }
    }
}
