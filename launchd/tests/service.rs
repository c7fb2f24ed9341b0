//! The life cycle, against the fake managers in `fakes/`.
#![allow(clippy::unwrap_used)]

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use launchd::{Definition, Error, Installed, Manager, Service, State};

struct Machine {
    home: tempfile::TempDir,
    service: Service,
}

impl Machine {
    fn new(manager: Manager) -> Self {
        let home = tempfile::tempdir().unwrap();
        let tool = if manager == Manager::Launchd { "launchctl" } else { "systemctl" };
        let link = home.path().join(tool);
        symlink(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fakes").join(tool), &link).unwrap();
        Self { service: Service::new(manager, home.path()).with_tool(link), home }
    }

    fn installed(manager: Manager) -> Self {
        let machine = Self::new(manager);
        assert_eq!(machine.install("first").unwrap(), Installed::Created);
        machine
    }

    fn definition(&self, version: &str) -> Definition {
        Definition { program: format!("/opt/{version}/cli").into(), config_dir: self.path("config") }
    }

    fn install(&self, version: &str) -> Result<Installed, Error> {
        self.service.install(&self.definition(version))
    }

    fn state(&self) -> State {
        self.service.state().unwrap()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn set(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn clear(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    fn lines(&self, name: &str) -> usize {
        fs::read_to_string(self.path(name)).unwrap_or_default().lines().count()
    }

    fn running(&self) -> bool {
        self.path("running").exists()
    }

    /// Every file or link left where the manager looks.
    fn service_files(&self) -> Vec<PathBuf> {
        let file = self.service.file();
        let directories = [file.with_file_name(""), file.with_file_name("default.target.wants")];
        let entries = directories.into_iter().flat_map(fs::read_dir).flatten();
        entries.map(|entry| entry.unwrap().path()).filter(|path| !path.is_dir()).collect()
    }
}

const MANAGERS: [Manager; 2] = [Manager::Launchd, Manager::Systemd];

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn only_a_changed_definition_restarts_the_daemon() {
    for machine in MANAGERS.map(Machine::installed) {
        assert_eq!(machine.install("first").unwrap(), Installed::Unchanged);
        assert_eq!((machine.state(), machine.lines("starts")), (State::Loaded, 1));
        assert_eq!(machine.install("second").unwrap(), Installed::Updated);
        assert_eq!((machine.state(), machine.lines("starts")), (State::Loaded, 2));
        assert_eq!(machine.service.installed().unwrap(), Some(machine.definition("second")));
    }
}

#[test]
fn launchd_loads_the_job_again_for_a_program_that_was_replaced() {
    let machine = Machine::new(Manager::Launchd);
    let definition = Definition { program: machine.path("cli"), config_dir: machine.path("config") };
    machine.set("cli", "first");
    machine.service.install(&definition).unwrap();
    assert_eq!(machine.service.install(&definition).unwrap(), Installed::Unchanged);
    // File times are coarse, so it is written until it is the newer.
    let written_at = |path: PathBuf| path.metadata().unwrap().modified().unwrap();
    while written_at(machine.path("cli")) <= written_at(machine.service.file()) {
        machine.set("cli", "second");
    }
    assert_eq!(machine.service.install(&definition).unwrap(), Installed::Updated);
    assert_eq!(machine.lines("starts"), 2);
}

#[test]
fn without_a_file_the_manager_is_never_called() {
    for machine in MANAGERS.map(Machine::new) {
        let service = &machine.service;
        assert_eq!((machine.state(), service.installed().unwrap()), (State::NotInstalled, None));
        assert!(!service.uninstall().unwrap());
        for result in [service.start(), service.stop(), service.nudge()] {
            assert!(matches!(result, Err(Error::NotInstalled)), "{result:?}");
        }
        assert_eq!(machine.lines("calls"), 0);
    }
}

#[test]
fn a_stopped_service_stays_stopped_until_started() {
    for machine in MANAGERS.map(Machine::installed) {
        machine.service.stop().unwrap();
        machine.service.stop().unwrap();
        assert!(matches!(machine.service.nudge(), Err(Error::Stopped)));
        assert_eq!((machine.state(), machine.running()), (State::Stopped, false));
        machine.service.start().unwrap();
        machine.service.start().unwrap();
        assert_eq!((machine.state(), machine.lines("starts")), (State::Loaded, 2));
    }
}

#[test]
fn a_nudge_revives_a_failed_daemon_unless_it_was_then_stopped() {
    for machine in MANAGERS.map(Machine::installed) {
        let crash = || {
            machine.clear("running");
            machine.set("failed", "");
        };
        crash();
        assert_eq!(machine.state(), State::Loaded);
        machine.service.nudge().unwrap();
        assert!(machine.running());
        crash();
        machine.service.stop().unwrap();
        assert_eq!(machine.state(), State::Stopped);
    }
}

#[test]
fn a_failed_first_install_leaves_nothing() {
    for machine in MANAGERS.map(Machine::new) {
        machine.set("broken", "/opt/bad");
        let error = machine.install("bad").unwrap_err().to_string();
        assert!(error.contains("exit status") && error.contains("failed"), "{error}");
        assert_eq!(machine.service_files(), [] as [PathBuf; 0]);
    }
}

#[test]
fn a_failed_update_restores_the_previous_service() {
    for machine in MANAGERS.map(Machine::installed) {
        machine.set("broken", "/opt/bad");
        machine.install("bad").unwrap_err();
        assert_eq!(machine.service.installed().unwrap(), Some(machine.definition("first")));
        assert!(machine.running());
        machine.service.stop().unwrap();
        machine.install("bad").unwrap_err();
        assert_eq!(machine.state(), State::Stopped);
    }
}

#[test]
fn uninstall_stops_the_daemon_and_leaves_nothing() {
    for machine in MANAGERS.map(Machine::installed) {
        assert!(machine.service.uninstall().unwrap());
        assert_eq!((machine.state(), machine.running()), (State::NotInstalled, false));
        assert_eq!(machine.service_files(), [] as [PathBuf; 0]);
    }
}

#[test]
fn without_a_manager_only_uninstall_works() {
    for machine in MANAGERS.map(Machine::installed) {
        machine.set("offline", "");
        let service = &machine.service;
        assert_eq!((service.available(), machine.state()), (false, State::Unavailable));
        for result in [service.start(), service.stop(), service.nudge(), machine.install("second").map(drop)]
        {
            assert!(matches!(result, Err(Error::Unavailable(_))), "{result:?}");
        }
        assert!(service.uninstall().unwrap());
        assert_eq!(machine.service_files(), [] as [PathBuf; 0]);
    }
}

#[test]
fn a_missing_tool_means_no_manager() {
    for machine in MANAGERS.map(Machine::installed) {
        let service = machine.service.clone().with_tool(machine.path("absent"));
        assert_eq!((service.available(), service.state().unwrap()), (false, State::Unavailable));
    }
}

#[test]
fn installing_repairs_a_damaged_or_exposed_file() {
    for machine in MANAGERS.map(Machine::installed) {
        let file = machine.service.file();
        fs::write(&file, b"\xff nonsense").unwrap();
        assert!(matches!(machine.service.installed(), Err(Error::Unrecognized(_))));
        assert_eq!((machine.install("first").unwrap(), mode(&file)), (Installed::Updated, 0o644));
        fs::set_permissions(&file, Permissions::from_mode(0o666)).unwrap();
        assert_eq!((machine.install("first").unwrap(), mode(&file)), (Installed::Unchanged, 0o644));
    }
}

#[test]
fn launchd_loads_an_agent_that_was_unloaded_and_disabled() {
    let machine = Machine::installed(Manager::Launchd);
    machine.clear("loaded");
    machine.clear("running");
    machine.set("disabled", "");
    assert_eq!(machine.state(), State::Stopped);
    machine.service.start().unwrap();
    assert!(machine.running());
}

#[test]
fn launchd_is_given_time_for_what_is_under_way() {
    let machine = Machine::installed(Manager::Launchd);
    machine.set("bootout.codes", "36\n37\n0\n");
    machine.set("bootstrap.codes", "5\n37\n");
    assert_eq!(machine.install("second").unwrap(), Installed::Updated);
    assert_eq!(machine.lines("starts"), 2);
}

#[test]
fn launchd_refusing_for_good_points_to_login_items() {
    let machine = Machine::new(Manager::Launchd);
    machine.set("bootstrap.codes", &"5\n".repeat(100));
    let error = machine.install("first").unwrap_err().to_string();
    assert!(error.contains("Login Items"), "{error}");
    assert_eq!(machine.state(), State::NotInstalled);
}

#[test]
fn launchd_gets_a_private_log_directory_and_a_bounded_log() {
    let machine = Machine::installed(Manager::Launchd);
    assert_eq!(mode(&machine.path("config")), 0o700);
    machine.set("config/service.log", &"x".repeat(2 << 20));
    machine.service.nudge().unwrap();
    assert!(!machine.path("config/service.log").exists() && machine.path("config/service.log.1").exists());
}
