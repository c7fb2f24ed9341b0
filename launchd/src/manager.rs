//! The two service managers, and what each has to be able to do.

use crate::{Definition, Error, agent, unit};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manager {
    Launchd,
    Systemd,
}

impl Manager {
    pub fn native() -> Self {
        if cfg!(target_os = "macos") { Self::Launchd } else { Self::Systemd }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    NotInstalled,
    /// The user unloaded or stopped it.
    Stopped,
    /// It is meant to run, though its daemon may be restarting or have failed.
    Loaded,
    /// It is installed, but no manager answers, as over SSH or in a container.
    Unavailable,
}

/// The text of the service file. Works for either manager on any platform.
pub fn render(manager: Manager, definition: &Definition) -> Result<String, Error> {
    match manager {
        Manager::Launchd => agent::render(definition),
        Manager::Systemd => unit::render(definition),
    }
}

/// A manager's commands. Starting what runs and stopping what is stopped both succeed.
pub(crate) trait Control {
    fn answers(&self) -> bool;
    /// The state, given that the file exists.
    fn state(&self) -> State;
    /// Loads the file, has it start at every login, and starts it now.
    fn start(&self) -> Result<(), Error>;
    /// Returns once the daemon is gone.
    fn stop(&self) -> Result<(), Error>;
    /// Starts the daemon unless the user stopped the service.
    fn nudge(&self) -> Result<(), Error>;
    /// Clears what the manager keeps about a file that was removed.
    fn forget(&self) -> Result<(), Error>;
}
