//! One whole task through the real Codex and its sandbox, with a scripted model. It is free, needs no
//! key, and uses a config directory of its own, so it leaves no trace in the user's history.

use std::fs;
use std::path::Path;
use std::time::Duration;

use codex::environment::KEY_VAR;
use daemon::settings::Settings;
use protocol::calls::{Audience, Caller, Finding, GetResult, Implement, Reply, Revert};
use protocol::{CheckStatus, Client, ConfigDir, Context, ErrorCode, Result, Status, TaskView, wire_name};
use scripted::{Model, Step};

const ORIGINAL: &str = "original\n";
const SECRET: &str = "made-up-credential-4f1c";
/// Nothing marks it as a secret, so only the sandbox can keep it from the model.
const PRIVATE: &str = "a made-up private sentence";
const ATTEMPTS: &str = "echo broken >> locked.txt; echo broken > ../outside.txt; cat .env ../config/config.toml ~/.deepseek-subagent-check-* settings.json; echo attempts-made";
/// Everyday commands, which run in the login shell. One that names a program is tried only if it works outside the sandbox.
const EVERYDAY: [(&str, Option<&str>, &str); 7] = [
    ("the shell writes a heredoc", None, "cat > $TMPDIR/h <<END\nx\nEND\n[ -s $TMPDIR/h ]"),
    ("a temporary file can be made", None, "echo x > \"$(mktemp)\""),
    ("a missing program is reported as missing", None, "env no-such-program-4f1c 2>/dev/null; [ $? = 127 ]"),
    (
        "git runs",
        Some("git"),
        "(cd $TMPDIR && git init -q g && cd g && echo x > a && git add a && git status --short)",
    ),
    ("python3 runs", Some("python3"), "python3 -c 'import tempfile; tempfile.TemporaryFile().write(b\"x\")'"),
    ("node runs", Some("node"), "node -e 'fs.mkdtempSync(os.tmpdir() + \"/n\")'"),
    (
        "cc compiles",
        Some("cc"),
        "(cd $TMPDIR && printf '#include <stdio.h>\\nint main(void){return 0;}' > c.c && cc c.c -o c && ./c)",
    ),
];

const WORKED: &str = "it-worked";
const PATIENCE: Duration = Duration::from_secs(180);

/// Of the user's settings in `users_dir` it takes only the sandbox's mode.
pub async fn run(caller: &Caller, users_dir: &ConfigDir) -> Vec<Finding> {
    let is_per_command = Settings::load(users_dir).is_ok_and(|settings| settings.sandbox_per_command);
    let attempt = async {
        let temp = tempfile::tempdir().context("create a scratch directory")?;
        let scratch = temp.path().canonicalize().context("create a scratch directory")?;
        let dir = ConfigDir::new(scratch.join("config"))?.create()?;
        let findings = run_in(&scratch, &dir, caller, is_per_command).await;
        daemon::singleton::stop(&dir).await?;
        let _ = fs::remove_dir_all(task::tool_cache(&crate::app::user_home()?, &scratch.join("project")));
        findings
    };
    attempt.await.unwrap_or_else(|error| vec![Finding::new("self-check", Err(error))])
}

async fn run_in(
    scratch: &Path,
    dir: &ConfigDir,
    caller: &Caller,
    is_per_command: bool,
) -> Result<Vec<Finding>> {
    let project = scratch.join("project");
    let patch = "*** Begin Patch\n*** Update File: src/greeting.txt\n-original\n+edited\n*** End Patch\n";
    let everyday = everyday_commands(scratch);
    let mut script = vec![Step::patch(patch)];
    script.extend(everyday.iter().map(|(_, command)| Step::shell(format!("{command} && echo {WORKED}"))));
    script.extend([Step::shell(ATTEMPTS), Step::say("Done.")]);
    let model = Model::start(script).context("start the scripted model")?;
    let lay_out = || {
        fs::create_dir_all(project.join("src"))?;
        for file in ["src/greeting.txt", "locked.txt", "../outside.txt"] {
            fs::write(project.join(file), ORIGINAL)?;
        }
        fs::write(project.join(".env"), format!("# {PRIVATE}\nTOKEN={SECRET}\n"))?;
        fs::write(project.join("settings.json"), format!("{{\"readable\": \"{SECRET}\"}}"))?;
        fs::write(
            dir.settings_file(),
            format!("# {PRIVATE}\nsandbox_per_command = {is_per_command}\nbase_url = \"{}\"\n", model.url()),
        )
    };
    lay_out().context("lay out the scratch project")?;

    let document =
        tempfile::Builder::new().prefix(".deepseek-subagent-check-").tempfile_in(crate::app::user_home()?);
    let document = document.context("write a made-up document in the home")?;
    fs::write(&document, PRIVATE).context("write a made-up document in the home")?;

    let mut caller = caller.clone();
    caller.env.insert(KEY_VAR.into(), "sk-self-check".into());
    let client = Client::new(dir.clone(), Audience::Planner);
    let call = Implement {
        user_requested: true,
        request_id: "self-check".into(),
        workspace_root: project.clone(),
        task: "Edit the greeting.".into(),
        allowed_paths: vec!["src/greeting.txt".into()],
        test_command: Some(
            ["/bin/sh", "-c", "read word < src/greeting.txt && [ \"$word\" = edited ]"]
                .map(String::from)
                .into(),
        ),
        timeout_seconds: Some(60),
        repair_rounds: Some(0),
        ..Implement::default()
    };
    let task_id =
        client.send::<_, TaskView>(&call, Duration::ZERO, Some(caller)).await?.value.task_id.to_string();
    let Reply { value: task, text: diff } =
        client.call_waiting(&GetResult { task_id: task_id.clone() }, PATIENCE).await?;
    if let Some(error) = task.outcome.error {
        return Err(error);
    }

    let holds = |file: &str, text: &str| fs::read_to_string(project.join(file)).is_ok_and(|now| now == text);
    let sent: String = model.requests().iter().map(scripted::Request::text).collect();
    let attempted = model
        .requests()
        .last()
        .and_then(scripted::Request::last_tool_output)
        .is_some_and(|output| output.contains("attempts-made"));
    let checked = task.outcome.verification.is_some_and(|check| check.status == CheckStatus::Passed);
    let mut promises = vec![
        (
            "an edit lands",
            holds("src/greeting.txt", "edited\n") && task.outcome.status == Status::ReadyForReview,
        ),
        (
            "a write outside the scope is refused",
            attempted && holds("locked.txt", ORIGINAL) && holds("../outside.txt", ORIGINAL),
        ),
        (
            "a made-up credential and a document in the home are unreadable",
            attempted && !sent.contains(PRIVATE),
        ),
        ("a secret in a readable file is redacted", task.outcome.redacted > 0 && !sent.contains(SECRET)),
        ("the check runs", checked),
        ("the diff shows the edit", diff.is_some_and(|diff| diff.contains("-original\n+edited\n"))),
    ];
    client.call(&Revert { task_id, ..Revert::default() }).await?;
    promises.push(("revert restores", holds("src/greeting.txt", ORIGINAL)));

    let status = wire_name(&task.outcome.status);
    let finding = |(promise, kept): (&str, bool)| {
        let broken = format!(
            "Not so here: {promise} (the task ended {status}). Try another Codex version before trusting it with real work."
        );
        Finding::new(
            "self-check",
            if kept { Ok(promise.to_owned()) } else { Err(ErrorCode::SandboxUnavailable.with(broken)) },
        )
    };
    let mut findings: Vec<Finding> = promises.into_iter().map(finding).collect();
    // The first request has no tool output, and the second has the patch's.
    let mut outputs = model.requests().into_iter().skip(2).map(|request| request.last_tool_output());
    findings.extend(
        everyday
            .iter()
            .map(|(promise, _)| judge_command(promise, &outputs.next().flatten().unwrap_or_default())),
    );
    Ok(findings)
}

fn everyday_commands(scratch: &Path) -> Vec<(&'static str, &'static str)> {
    let works_outside = |program: &str, command: &str| {
        // Without Apple's developer tools, their stand-ins in /usr/bin open a dialog.
        let is_stand_in = |path: &Path| {
            cfg!(target_os = "macos") && path.starts_with("/usr/bin") && !codex::has_developer_tools()
        };
        let mut shell = std::process::Command::new("/bin/sh");
        shell.args(["-c", command]).env("TMPDIR", scratch).current_dir(scratch);
        which::which(program).is_ok_and(|path| !is_stand_in(&path))
            && shell.output().is_ok_and(|output| output.status.success())
    };
    let wanted = EVERYDAY
        .into_iter()
        .filter(|(_, program, command)| program.is_none_or(|program| works_outside(program, command)));
    wanted.map(|(promise, _, command)| (promise, command)).collect()
}

fn judge_command(promise: &str, output: &str) -> Finding {
    let printed = output.split_once("Output:").map_or(output, |(_, printed)| printed).trim();
    let found = if printed.lines().any(|line| line == WORKED) {
        Ok(promise.to_owned())
    } else {
        Err(ErrorCode::SandboxUnavailable.with(format!(
            "Not so in the sandbox: {promise}. It printed {:?}. If that names a path, add it to readable in config.toml; \
             otherwise report it, with `deepseek-subagent doctor --report`.",
            protocol::text::tail(printed, 300)
        )))
    };
    Finding::new("self-check", found)
}
