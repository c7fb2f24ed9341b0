//! The service files, read back by this crate, a plist parser and systemd.
#![allow(clippy::unwrap_used)]

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use launchd::{Definition, Error, Manager, Service, render};

const AWKWARD_NAMES: [&str; 4] = ["plain", "a b & 100%h <订单>;=", r#"it's "$HOME" ${X} $$ %% \n"#, r"[*?]\"];

fn definition(directory: &Path) -> Definition {
    Definition { program: directory.join("deepseek-subagent"), config_dir: directory.to_owned() }
}

fn write(manager: Manager, home: &Path, definition: &Definition) -> Service {
    let service = Service::new(manager, home).with_tool(home.join("never-run"));
    fs::create_dir_all(service.file().parent().unwrap()).unwrap();
    fs::write(service.file(), render(manager, definition).unwrap()).unwrap();
    service
}

#[test]
fn awkward_paths_stay_text() {
    let home = tempfile::tempdir().unwrap();
    for manager in [Manager::Launchd, Manager::Systemd] {
        for definition in AWKWARD_NAMES.map(|name| definition(&Path::new("/opt").join(name))) {
            assert_eq!(write(manager, home.path(), &definition).installed().unwrap(), Some(definition));
        }
    }
}

#[test]
fn paths_that_no_service_file_can_hold_are_refused() {
    for manager in [Manager::Launchd, Manager::Systemd] {
        for bytes in [b"relative".as_slice(), b"~/bin", b"/two\nlines", b"/\xff"] {
            let (bad, good) = (Path::new(OsStr::from_bytes(bytes)), Path::new("/good"));
            for (program, config_dir) in [(bad, good), (good, bad)] {
                let result =
                    render(manager, &Definition { program: program.into(), config_dir: config_dir.into() });
                assert!(matches!(result, Err(Error::UnusablePath { .. })), "{result:?}");
            }
        }
    }
}

#[test]
fn the_agent_runs_the_daemon_unthrottled_and_restarts_it_after_a_failure() {
    let home = tempfile::tempdir().unwrap();
    let file = write(Manager::Launchd, home.path(), &definition(Path::new("/a & b"))).file();
    let agent: plist::Dictionary = plist::from_file(&file).unwrap();
    let only = |key: &str, value: plist::Value| plist::Dictionary::from_iter([(key, value)]).into();
    let arguments = ["/a & b/deepseek-subagent", "daemon", "--service"].map(plist::Value::from);

    assert_eq!(agent["Label"].as_string(), file.file_stem().unwrap().to_str());
    assert_eq!(agent["ProgramArguments"], arguments.to_vec().into());
    assert_eq!(agent["EnvironmentVariables"], only("DEEPSEEK_SUBAGENT_CONFIG_DIR", "/a & b".into()));
    assert_eq!(agent["KeepAlive"], only("SuccessfulExit", false.into()));
    assert_eq!(agent["SoftResourceLimits"], only("NumberOfFiles", 8192.into()));
    assert_eq!(agent["ProcessType"], "Interactive".into());
    assert_eq!(agent["StandardErrorPath"], "/a & b/service.log".into());
    assert_eq!(agent["ThrottleInterval"], 1.into());
    assert_eq!(agent["ExitTimeOut"], 10.into());
    assert_eq!(agent["MaterializeDatalessFiles"], true.into());
    assert!(!agent.contains_key("Umask"));
}

#[cfg(target_os = "macos")]
#[test]
fn plutil_accepts_the_agent() {
    let home = tempfile::tempdir().unwrap();
    for name in AWKWARD_NAMES {
        let file = write(Manager::Launchd, home.path(), &definition(&home.path().join(name))).file();
        let output = std::process::Command::new("plutil").arg("-lint").arg(file).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

/// `systemd-analyze verify` loads the unit by itself, without a running manager.
#[cfg(target_os = "linux")]
#[test]
fn systemd_reads_the_unit_as_it_was_meant() {
    let home = tempfile::tempdir().unwrap();
    for name in AWKWARD_NAMES {
        let definition = definition(&home.path().join(name));
        fs::create_dir(&definition.config_dir).unwrap();
        std::os::unix::fs::symlink("/bin/sh", &definition.program).unwrap();
        let file = write(Manager::Systemd, home.path(), &definition).file();
        let verify = |log_level| {
            let mut command = std::process::Command::new("systemd-analyze");
            command.args(["--user", "verify"]).arg(&file).env("SYSTEMD_LOG_LEVEL", log_level);
            command.env("HOME", home.path()).env("XDG_RUNTIME_DIR", home.path());
            let output = command.output().expect("this test needs systemd-analyze, from the systemd package");
            assert!(output.status.success(), "{output:?}");
            output
        };

        let warnings = String::from_utf8(verify("warning").stderr).unwrap();
        assert!(!warnings.contains("deepseek-subagent"), "{warnings}");
        let dump = String::from_utf8(verify("debug").stdout).unwrap();
        let variable =
            format!("Environment: DEEPSEEK_SUBAGENT_CONFIG_DIR={}\n", definition.config_dir.display());
        assert!(dump.contains(&variable) && dump.contains("KillMode: process"), "{dump}");
    }
}
