//! The LaunchAgent's property list, and the log that it names.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use serde::Serialize;

use crate::definition::{
    ARGUMENTS, CONFIG_DIR_VARIABLE, OPEN_FILES, RESTART_SECONDS, STOP_SECONDS, path_text,
};
use crate::{Definition, Error};

pub(crate) const LABEL: &str = "local.deepseek-subagent-mcp";
const LOG_NAME: &str = "service.log";
const LOG_LIMIT_BYTES: u64 = 1 << 20;

/// Left out on purpose:
/// - `Umask`: the subagent would inherit it and create project files that only their owner can read.
/// - `AbandonProcessGroup`: runners have their own sessions, so they survive either way.
/// - `Sockets`: the daemon binds its own, the same way with and without a manager.
/// - `Disabled` and `LimitLoadToSessionType`: a plain `launchctl load` has to work.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Agent<'a> {
    label: &'a str,
    program_arguments: Vec<&'a str>,
    environment_variables: BTreeMap<&'a str, &'a str>,
    run_at_load: bool,
    keep_alive: BTreeMap<&'a str, bool>,
    throttle_interval: u64,
    exit_time_out: u64,
    process_type: &'a str,
    soft_resource_limits: BTreeMap<&'a str, u64>,
    materialize_dataless_files: bool,
    standard_error_path: &'a str,
}

pub(crate) fn render(definition: &Definition) -> Result<String, Error> {
    let log = definition.config_dir.join(LOG_NAME);
    let agent = Agent {
        label: LABEL,
        program_arguments: [path_text(&definition.program)?].into_iter().chain(ARGUMENTS).collect(),
        environment_variables: [(CONFIG_DIR_VARIABLE, path_text(&definition.config_dir)?)].into(),
        run_at_load: true,
        // Restarts after anything but exit 0, which is how the daemon stops on purpose.
        keep_alive: [("SuccessfulExit", false)].into(),
        throttle_interval: RESTART_SECONDS,
        exit_time_out: STOP_SECONDS,
        // Any other type throttles the CPU and I/O of every descendant, builds and tests included.
        process_type: "Interactive",
        soft_resource_limits: [("NumberOfFiles", OPEN_FILES)].into(),
        // Otherwise reading a project file that iCloud has evicted fails with EDEADLK.
        materialize_dataless_files: true,
        standard_error_path: path_text(&log)?,
    };
    let mut xml = Vec::new();
    plist::to_writer_xml(&mut xml, &agent)?;
    Ok(format!("{}\n", String::from_utf8_lossy(&xml)))
}

pub(crate) fn parse(bytes: &[u8]) -> Option<Definition> {
    let agent: plist::Dictionary = plist::from_bytes(bytes).ok()?;
    let program = agent.get("ProgramArguments")?.as_array()?.first()?.as_string()?;
    let variables = agent.get("EnvironmentVariables")?.as_dictionary()?;
    let config_dir = variables.get(CONFIG_DIR_VARIABLE)?.as_string()?;
    Some(Definition { program: program.into(), config_dir: config_dir.into() })
}

/// launchd fails the spawn, silently, if it cannot open the log, and it never rotates the log.
pub(crate) fn prepare_log(config_dir: &Path) -> Result<(), Error> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(config_dir);
    created.map_err(Error::io("create", config_dir))?;
    let log = config_dir.join(LOG_NAME);
    if fs::metadata(&log).is_ok_and(|metadata| metadata.len() > LOG_LIMIT_BYTES) {
        // Two callers may race here, and a long log is no reason not to start.
        let _ = fs::rename(&log, log.with_extension("log.1"));
    }
    Ok(())
}
