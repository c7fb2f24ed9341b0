//! The service's life cycle, the same under both managers.

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::launchctl::Launchctl;
use crate::manager::Control;
use crate::systemctl::Systemctl;
use crate::{Definition, Error, Manager, State, agent, render, unit};

/// launchd refuses a file that the group or others can write.
const FILE_MODE: u32 = 0o644;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Installed {
    Created,
    Updated,
    Unchanged,
}

/// One user's service. Its methods block while the manager works.
#[derive(Clone, Debug)]
pub struct Service {
    manager: Manager,
    file: PathBuf,
    tool: PathBuf,
}

impl Service {
    /// Looks for `launchctl` or `systemctl` on PATH.
    pub fn new(manager: Manager, home: &Path) -> Self {
        let (file, tool) = match manager {
            Manager::Launchd => (format!("Library/LaunchAgents/{}.plist", agent::LABEL), "launchctl"),
            Manager::Systemd => (format!(".config/systemd/user/{}", unit::NAME), "systemctl"),
        };
        Self { manager, file: home.join(file), tool: tool.into() }
    }

    /// Uses this program in place of the one on PATH.
    #[must_use]
    pub fn with_tool(self, tool: impl Into<PathBuf>) -> Self {
        Self { tool: tool.into(), ..self }
    }

    pub fn manager(&self) -> Manager {
        self.manager
    }

    pub fn file(&self) -> PathBuf {
        self.file.clone()
    }

    /// Whether a service manager answers for this user.
    pub fn available(&self) -> bool {
        self.control().answers()
    }

    /// What the file says. Runs nothing.
    pub fn installed(&self) -> Result<Option<Definition>, Error> {
        let Some(bytes) = self.read()? else { return Ok(None) };
        let definition = match self.manager {
            Manager::Launchd => agent::parse(&bytes),
            Manager::Systemd => unit::parse(&bytes),
        };
        definition.map(Some).ok_or_else(|| Error::Unrecognized(self.file()))
    }

    pub fn state(&self) -> Result<State, Error> {
        Ok(if self.exists()? { self.control().state() } else { State::NotInstalled })
    }

    /// Writes the file and starts the service. A running daemon is restarted only if the file changed or,
    /// under launchd, the program did.
    /// If the new file does not load, what was there before is put back.
    pub fn install(&self, definition: &Definition) -> Result<Installed, Error> {
        let text = render(self.manager, definition)?;
        let control = self.answering_control()?;
        let previous = self.read()?;
        if previous.as_deref() == Some(text.as_bytes()) && !self.is_loaded_for_older_program(definition) {
            return self.launch().map(|()| Installed::Unchanged);
        }

        let was_loaded = previous.is_some() && control.state() == State::Loaded;
        // A loaded job keeps its old definition. Stopping first means that an install cut short never
        // leaves one behind a file that looks current.
        control.stop()?;
        if let Err(error) = self.write(text.as_bytes()).and_then(|()| self.launch()) {
            // The first error is the one that explains the failure.
            let _ = self.roll_back(previous.as_deref(), was_loaded);
            return Err(error);
        }
        Ok(if previous.is_some() { Installed::Updated } else { Installed::Created })
    }

    /// Stops the service and removes its file, also if no manager answers. False if there was none.
    pub fn uninstall(&self) -> Result<bool, Error> {
        if !self.exists()? {
            return Ok(false);
        }
        let control = self.control();
        if control.answers() {
            control.stop()?;
        }
        remove_file(&self.file)?;
        control.forget().map(|()| true)
    }

    /// Starts the service, even if the user had stopped or disabled it.
    pub fn start(&self) -> Result<(), Error> {
        self.require_file()?;
        self.answering_control()?;
        self.launch()
    }

    /// Stops the daemon until [`Service::start`] or the next login. Running tasks go on.
    pub fn stop(&self) -> Result<(), Error> {
        self.require_file()?;
        self.answering_control()?.stop()
    }

    /// Has a loaded service's daemon running now. A stopped service stays so: [`Error::Stopped`].
    pub fn nudge(&self) -> Result<(), Error> {
        self.require_file()?;
        self.prepare_log()?;
        self.control().nudge()
    }

    /// launchd may kill a program whose signature is not the one that it loaded the job with.
    fn is_loaded_for_older_program(&self, definition: &Definition) -> bool {
        let changed_at = |file: &Path| file.metadata().ok().map(|found| (found.ctime(), found.ctime_nsec()));
        self.manager == Manager::Launchd && changed_at(&definition.program) > changed_at(&self.file)
    }

    fn control(&self) -> Box<dyn Control + '_> {
        let (tool, file) = (self.tool.as_path(), self.file.as_path());
        match self.manager {
            Manager::Launchd => Box::new(Launchctl { tool, file }),
            Manager::Systemd => Box::new(Systemctl { tool, file }),
        }
    }

    fn answering_control(&self) -> Result<Box<dyn Control + '_>, Error> {
        Some(self.control()).filter(|control| control.answers()).ok_or(Error::Unavailable(self.manager))
    }

    fn launch(&self) -> Result<(), Error> {
        let mode = Permissions::from_mode(FILE_MODE);
        if fs::metadata(&self.file).is_ok_and(|metadata| metadata.permissions().mode() & 0o022 != 0) {
            fs::set_permissions(&self.file, mode).map_err(Error::io("set the mode of", &self.file))?;
        }
        self.prepare_log()?;
        self.control().start()
    }

    fn roll_back(&self, previous: Option<&[u8]>, was_loaded: bool) -> Result<(), Error> {
        let control = self.control();
        let stopped = control.stop();
        let Some(previous) = previous else {
            return remove_file(&self.file).and_then(|()| control.forget());
        };
        self.write(previous)?;
        if was_loaded { self.launch() } else { stopped }
    }

    /// systemd sends stderr to its journal, so only launchd needs this.
    fn prepare_log(&self) -> Result<(), Error> {
        match (self.manager, self.installed()) {
            (Manager::Launchd, Ok(Some(definition))) => agent::prepare_log(&definition.config_dir),
            _ => Ok(()),
        }
    }

    fn exists(&self) -> Result<bool, Error> {
        self.file.try_exists().map_err(Error::io("read", &self.file))
    }

    fn require_file(&self) -> Result<(), Error> {
        if self.exists()? { Ok(()) } else { Err(Error::NotInstalled) }
    }

    fn read(&self) -> Result<Option<Vec<u8>>, Error> {
        match fs::read(&self.file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            result => result.map(Some).map_err(Error::io("read", &self.file)),
        }
    }

    fn write(&self, bytes: &[u8]) -> Result<(), Error> {
        // A new account has neither `LaunchAgents` nor `systemd/user`.
        let directory = self.file.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(directory).map_err(Error::io("create", directory))?;
        let replace = || {
            let mut draft = tempfile::NamedTempFile::new_in(directory)?;
            draft.write_all(bytes)?;
            draft.as_file().set_permissions(Permissions::from_mode(FILE_MODE))?;
            draft.as_file().sync_all()?;
            draft.persist(&self.file)?;
            Ok(())
        };
        replace().map_err(Error::io("write", &self.file))
    }
}

/// Succeeds if the file is already gone.
pub(crate) fn remove_file(path: &Path) -> Result<(), Error> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.map_err(Error::io("remove", path)),
    }
}
