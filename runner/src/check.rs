//! Runs `test_command` in the sandbox.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use codex::TASK_PROFILE;
use guard::Occupant;
use protocol::text::{head, tail};
use protocol::{CheckStatus, Context, Result, Verification, blocking};
use task::Ending;
use task::journal::Entry;
use tokio::net::unix::pipe;
use tokio::time::Instant;

use crate::out_of_reach;
use crate::project::Project;
use crate::sandbox::Sandbox;
use crate::sandbox_hints::way_past_sandbox;
use crate::secrets::Secrets;
use crate::supervise::{Exit, Supervisor, read_tail};

/// How much of the output is read; well over what is shown, so that no secret is shown cut in two.
const KEPT_BYTES: usize = 128 << 10;
pub const SUBAGENT_BYTES: usize = 16 << 10;
const FAILURE_BYTES: usize = 2000;
const SUCCESS_BYTES: usize = 300;

pub enum Checked {
    /// `repairable` is the output, not yet redacted, to show the subagent if it could do something about it.
    Done {
        verification: Verification,
        repairable: Option<String>,
    },
    Stopped(Ending),
}

pub async fn run(
    argv: &[String],
    limit_seconds: u64,
    supervisor: &Supervisor,
    project: &Project,
    sandbox: &Arc<Sandbox>,
    secrets: &Secrets,
) -> Result<Checked> {
    let command_line = head(&secrets.redactor.mask(&argv.join(" ")), 160);
    supervisor.journal.append(Entry::CheckBegan(command_line.clone()));
    let program = argv.first().cloned().unwrap_or_default();
    if !can_run(&program, sandbox).await? {
        return Ok(no_such_program(&program));
    }

    sandbox.enter(project, Occupant::Check).await?;
    let (reader, writer) = std::io::pipe().context("start the check")?;
    let reader = pipe::Receiver::from_owned_fd(OwnedFd::from(reader)).context("start the check")?;
    let mut command = sandbox.home.sandbox(TASK_PROFILE);
    command.args(argv).stdout(writer.try_clone().context("start the check")?).stderr(writer);
    project.begin_check(&command_line).await?;
    let child = supervisor.spawn(command, "the check").await?;

    let mut output = Vec::new();
    let deadline = Instant::now() + Duration::from_secs(limit_seconds);
    let exit = supervisor.wait(child, deadline, read_tail(reader, &mut output, KEPT_BYTES)).await;
    let raw = String::from_utf8_lossy(&output);

    let (status, exit_code, fix) = match exit {
        Exit::Stopped(ending) => return Ok(Checked::Stopped(ending)),
        Exit::TimedOut => {
            let fix =
                format!("It ran for verify_timeout_seconds = {limit_seconds}, which config.toml can raise.");
            (CheckStatus::TimedOut, None, Some(fix))
        }
        Exit::Exited(status) if status.success() => (CheckStatus::Passed, Some(0), None),
        Exit::Exited(status) => {
            let said = tail(&raw, SUBAGENT_BYTES);
            let sandbox = Arc::clone(sandbox);
            let (status_of_check, fix) = blocking(move || Ok(explain_failure(&said, &sandbox))).await?;
            (status_of_check, status.code(), fix.map(|fix| secrets.redactor.mask(&fix)))
        }
    };
    project.begin_idle().await?;
    secrets.learn(project).await?;
    let shown_bytes = if status == CheckStatus::Passed { SUCCESS_BYTES } else { FAILURE_BYTES };
    let output_tail = tail(secrets.redactor.mask(&raw).trim_end(), shown_bytes);
    let repairable = (status == CheckStatus::Failed).then(|| raw.trim_end().to_owned());
    Ok(Checked::Done { verification: Verification { status, exit_code, output_tail, fix }, repairable })
}

/// Whether the sandbox is to blame, and the way past it. This blocks.
fn explain_failure(said: &str, sandbox: &Sandbox) -> (CheckStatus, Option<String>) {
    let root = &sandbox.home.project;
    if let Some(fix) = way_past_sandbox(said, sandbox.home.network) {
        return (CheckStatus::Blocked, Some(fix.replace("ROOT", &root.to_string_lossy())));
    }
    (CheckStatus::Failed, out_of_reach::advice(&out_of_reach::paths_in(said, root, &sandbox.reach), root))
}

/// Codex panics on a missing program, which would read as a failure of the project.
async fn can_run(program: &str, sandbox: &Arc<Sandbox>) -> Result<bool> {
    let (program, sandbox) = (program.to_owned(), Arc::clone(sandbox));
    blocking(move || {
        Ok(which::which_in(program, sandbox.home.environment.get("PATH"), &sandbox.home.project).is_ok())
    })
    .await
}

fn no_such_program(program: &str) -> Checked {
    let fix = "test_command is an argv, run without a shell on the caller's PATH: use [\"sh\",\"-c\",\"...\"] for a script.";
    let verification = Verification {
        status: CheckStatus::Failed,
        exit_code: Some(127),
        output_tail: format!("{}: no such program", head(program, 200)),
        fix: Some(fix.into()),
    };
    // A script of the project is something the subagent can still write.
    let is_project_script = program.contains('/') && !program.contains(' ');
    Checked::Done { repairable: is_project_script.then(|| verification.output_tail.clone()), verification }
}
