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

use crate::project::Project;
use crate::sandbox::Sandbox;
use crate::sandbox_hints::way_past_sandbox;
use crate::supervise::{Exit, Supervisor, read_tail};

/// How much of the output is read; well over what is shown, so that no secret is shown cut in two.
const KEPT_BYTES: usize = 128 << 10;
const SUBAGENT_BYTES: usize = 16 << 10;
const FAILURE_BYTES: usize = 2000;
const SUCCESS_BYTES: usize = 300;

pub enum Checked {
    /// `repairable` is the output to show the subagent, if it could do something about it.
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
) -> Result<Checked> {
    let command_line = head(&argv.join(" "), 160);
    supervisor.journal.append(Entry::CheckBegan(command_line.clone()));
    let program = argv.first().cloned().unwrap_or_default();
    if !can_run(&program, sandbox).await? {
        return Ok(no_such_program(&program));
    }

    let mask = sandbox.enter(project, Occupant::Check).await?.mask;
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
            let (output, network) = (tail(&raw, SUBAGENT_BYTES), sandbox.home.network);
            let fix = blocking(move || Ok(way_past_sandbox(&output, network))).await?;
            let fix = fix.map(|fix| fix.replace("ROOT", &sandbox.home.project.to_string_lossy()));
            (if fix.is_some() { CheckStatus::Blocked } else { CheckStatus::Failed }, status.code(), fix)
        }
    };
    let masked = mask.apply(&raw);
    let masked = masked.trim_end();
    let output_tail = tail(masked, if status == CheckStatus::Passed { SUCCESS_BYTES } else { FAILURE_BYTES });
    let repairable = (status == CheckStatus::Failed).then(|| tail(masked, SUBAGENT_BYTES));
    Ok(Checked::Done { verification: Verification { status, exit_code, output_tail, fix }, repairable })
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
