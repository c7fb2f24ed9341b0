//! One run of `test_command` in the sandbox.

use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use codex::{TASK_PROFILE, mounts};
use guard::{Occupant, Platform, Profile};
use process::CHECK_MARKER_VAR;
use protocol::text::{head, tail};
use protocol::{CheckStatus, Context, OrLog, Result, blocking};
use task::Ending;
use timeline::Occasion;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::time::Instant;

use super::{Report, hints, output};
use crate::out_of_reach;
use crate::parts::Parts;
use crate::sandbox::Sandbox;
use crate::supervise::{Exit, read_tail};

/// This much of the output's start is kept, and as much of its end.
const KEPT_BYTES: usize = 512 << 10;

/// How much of the output's end is searched for a hint.
const SEARCHED_BYTES: usize = 16 << 10;

/// What runs in the sandbox prints these, which shows how far it got. They hold control characters, so they leave no trace in plain text.
const SANDBOX_STARTED: &str = "\u{1}\u{2}";
const PROGRAM_FOUND: &str = "\u{1}\u{3}";

/// Waits until the mounts are complete, then enters the project again, since it may lie in the `/tmp` that was replaced.
const LAUNCH: &str = r#"printf '\001\002'; read -r _ || exit; exec </dev/null; cd "$PWD"; . "$BASH_ENV"
case $1 in */*) [ -x "$1" ] ;; *) command -v "$1" >/dev/null ;; esac || exit 127
printf '\001\003'; exec "$@""#;

pub enum Checked {
    Done(Report),
    Stopped(Ending),
}

pub async fn execute(
    parts: Parts<'_>,
    argv: &[String],
    occasion: Occasion,
    limit_seconds: u64,
) -> Result<Checked> {
    let Parts { project, sandbox, secrets, .. } = parts;
    let masked: Vec<String> = argv.iter().map(|word| secrets.redactor.mask(word)).collect();
    let command_line = head(&shlex::try_join(masked.iter().map(String::as_str)).unwrap_or_default(), 160);
    let (planned, isolation) = (Arc::clone(sandbox), parts.job.probe.isolation);
    let plan = project.with(move |timeline| {
        let profile = planned.plan(timeline.guard(), Occupant::Check, occasion == Occasion::AfterTurn)?;
        Ok((planned.check_home.configure_launcher(&profile, isolation)?, profile))
    });
    let (surplus, profile) = plan.await?;
    let (reader, writer) = std::io::pipe().context("start the check")?;
    let mut reader = pipe::Receiver::from_owned_fd(OwnedFd::from(reader)).context("start the check")?;
    let mut command = sandbox.check_home.sandbox(TASK_PROFILE);
    command.args(["/bin/sh", "-c", LAUNCH, "check"]).args(argv);
    command.env(CHECK_MARKER_VAR, parts.run.task_id().to_string());
    command.stdin(Stdio::piped()).stdout(writer.try_clone().context("start the check")?).stderr(writer);

    project.begin_check(occasion, &command_line).await?;
    let supervisor = parts.supervisor.for_check(parts.run.task_id());
    let mut child = supervisor.spawn(command, "the check").await?;
    let go_on = child.stdin.take();
    let (mut printed, mut end) = (Vec::new(), Vec::new());
    let read = async {
        while !has_mark(&printed, SANDBOX_STARTED) && printed.len() < SEARCHED_BYTES {
            if !reader.read_buf(&mut printed).await.is_ok_and(|bytes| bytes > 0) {
                return;
            }
        }
        let completed =
            mounts::complete(supervisor.note_launcher().await, &sandbox.home.project, None, &surplus).await;
        match (completed, go_on) {
            (Err(error), _) => supervisor.stop.request(Ending::Failed(error)),
            (Ok(()), Some(mut stdin)) => drop(stdin.write_all(b"\n").await.or_log("let the check go on")),
            (Ok(()), None) => {}
        }
        if (&mut reader).take(KEPT_BYTES as u64).read_to_end(&mut printed).await.is_ok() {
            read_tail(reader, &mut end, KEPT_BYTES).await;
        }
    };
    let exit =
        supervisor.wait(child, &Cell::new(Instant::now() + Duration::from_secs(limit_seconds)), read).await;
    let exit_status = match exit {
        Exit::Stopped(ending) => return Ok(Checked::Stopped(ending)),
        Exit::TimedOut => None,
        Exit::Exited(status) => Some(status),
    };
    if occasion == Occasion::AfterTurn {
        parts.supervisor.end_processes().await;
    }
    project.end_check().await?;
    secrets.learn(project).await?;

    let (sandbox, program) = (Arc::clone(sandbox), argv.first().cloned().unwrap_or_default());
    let is_in_scope = program.contains('/')
        && !program.starts_with('/')
        && parts.job.spec.kind.scope().contains(program.trim_start_matches("./").as_ref());
    blocking(move || {
        let (has_sandbox, has_program) =
            (has_mark(&printed, SANDBOX_STARTED), has_mark(&printed, PROGRAM_FOUND));
        let gap: &[u8] = if end.len() >= KEPT_BYTES { b"\n[...]\n" } else { b"" };
        let mut output = output::plain(&[&printed, gap, &end].concat());
        let exit_code = exit_status.and_then(|status| status.code());
        let (status, fix) = match exit_status {
            None => {
                let fix = format!(
                    "It ran for verify_timeout_seconds = {limit_seconds}, which config.toml can raise."
                );
                (CheckStatus::TimedOut, Some(fix))
            }
            Some(_) if !has_sandbox => (
                CheckStatus::Blocked,
                Some("The sandbox did not start. Run `deepseek-subagent doctor`.".into()),
            ),
            Some(_) if !has_program => {
                output = format!("{}: no such program, or it is not executable", head(&program, 200));
                // A script of the project is something that the subagent can still write.
                (
                    if is_in_scope { CheckStatus::Failed } else { CheckStatus::Blocked },
                    hint(&program, &sandbox, &profile),
                )
            }
            Some(status) if status.success() => (CheckStatus::Passed, None),
            Some(_) => (CheckStatus::Failed, hint(&tail(&output, SEARCHED_BYTES), &sandbox, &profile)),
        };
        Ok(Checked::Done(Report { status, exit_code, output, fix }))
    })
    .await
}

fn has_mark(printed: &[u8], mark: &str) -> bool {
    printed.windows(mark.len()).any(|bytes| bytes == mark.as_bytes())
}

/// This blocks.
fn hint(said: &str, sandbox: &Sandbox, profile: &Profile) -> Option<String> {
    let root = &sandbox.home.project;
    let limits = hints::Limits {
        platform: Platform::NATIVE,
        network: sandbox.home.network,
        host_socket: profile.host_socket.as_deref(),
    };
    out_of_reach::advice(&out_of_reach::paths_in(said, root, &sandbox.reach), root)
        .or_else(|| Some(hints::hint_for(said, limits)?.replace("ROOT", &root.to_string_lossy())))
}
