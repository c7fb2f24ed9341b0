//! The command line, in pipes and in a real terminal.

use std::io::Write;
use std::process::Stdio;

use harness::{KEY, World, eventually, said};
use scripted::{Gate, Step};
use serde_json::json;

use crate::{assert_has, assert_status, id, runs};

/// A command in a terminal of its own.
pub struct Terminal<'a>(&'a World);

impl<'a> Terminal<'a> {
    pub fn run(world: &'a World, script: &str) -> Self {
        let terminal = Self(world);
        terminal.tmux(&[
            "new-session",
            "-d",
            "-x",
            "120",
            "-y",
            "60",
            "sh",
            "-c",
            &format!("trap : INT; {script}; echo exit=$?; exec cat"),
        ]);
        terminal
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        harness::succeed(
            self.0.command("tmux").arg("-u").arg("-S").arg(self.0.root.join("tmux")).args(arguments),
        )
    }

    pub fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    /// Answers the prompt for a key, once echo is off.
    pub fn type_key(&self) {
        self.showing("hidden");
        let tty = self.tmux(&["display-message", "-p", "#{pane_tty}"]);
        eventually("echo was off", || {
            self.0.sh(&format!("stty -a < {tty}")).split_whitespace().any(|flag| flag == "-echo")
        });
        self.press(&[KEY, "Enter"]);
    }

    /// The screen, with its colours, once it shows `text`.
    #[track_caller]
    pub fn showing(&self, text: &str) -> String {
        eventually(&format!("the terminal showed {text:?}"), || {
            let screen = self.tmux(&["capture-pane", "-pJ"]);
            assert!(screen.contains(text) || !screen.contains("exit="), "{text:?} is not in:\n{screen}");
            screen.contains(text)
        });
        self.tmux(&["capture-pane", "-peJ"])
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let socket = self.0.root.join("tmux");
        let _ = self.0.command("tmux").arg("-S").arg(&socket).arg("kill-server").output();
        let _ = std::fs::remove_file(socket);
    }
}

#[test]
fn a_task_is_run_reviewed_continued_and_undone() {
    let world = World::new(runs("echo 新 >> src/a.txt"));
    world.write("src/a.txt", "old\n");
    let output =
        world.cli(&["run", "修复订单", "--allow", "src", "docs", "--", "grep", "-c", "新", "src/a.txt"]);
    assert!(output.status.success());
    assert_has(&String::from_utf8_lossy(&output.stderr), "$ echo 新 >> src/a.txt");
    ["ready_for_review", "modified src/a.txt | 1 +", "Check: passed"]
        .iter()
        .for_each(|part| assert_has(&String::from_utf8_lossy(&output.stdout), part));
    assert!(!said(&output).contains('\u{1b}'));
    assert_has(&world.sh("cd src; deepseek-subagent diff"), " old\n+新\n");
    assert_has(&world.cli_ok(&["prompt"]), "# Task\n\n修复订单");

    let first = world.cli_json(&["show"]);
    world.model.set_script(runs("rm src/a.txt"));
    let follow_up = world.cli_ok(&["continue", &id(&first)[..8], "Remove it", "--detach", "--", "false"]);
    let watched = world.cli(&["watch", follow_up.trim()]);
    assert_eq!(watched.status.code(), Some(1));
    assert_has(&said(&watched), "needs_attention (verification_failed)");

    // Chinese takes two columns a character, and must not push its neighbours.
    world.sh("mkdir ../订单系统; deepseek-subagent run x --allow a -C ../订单系统 || true");
    for (table, last_heading) in [(world.cli_ok(&["list"]), "TASK"), (world.cli_ok(&["usage"]), "MODEL")] {
        let column = |line: &str, text: &str| {
            line[..line.rfind(text).unwrap()].chars().map(|c| if c.is_ascii() { 1 } else { 2 }).sum::<usize>()
        };
        let chinese = table.lines().find(|line| line.contains("订单系统")).unwrap();
        assert_eq!(
            column(table.lines().next().unwrap(), last_heading),
            column(chinese, if last_heading == "TASK" { "x" } else { "deepseek-flash" }),
            "{table}"
        );
    }

    assert_has(&world.cli_ok(&["revert", "--dry-run"]), "would restore  src/a.txt");
    world.cli_ok(&["revert"]);
    assert_eq!(
        world.cli_json(&["revert", id(&first)]),
        json!({ "task_id": id(&first), "title": "修复订单", "restored": ["src/a.txt"], "complete": true })
    );
    assert_eq!(world.read("src/a.txt"), "old\n");
    assert_eq!(world.cli_json(&["list", "-C", "."]).as_array().unwrap().len(), 2);
}

#[test]
fn wrong_usage_exits_2_and_a_closed_pipe_is_no_error() {
    let world = World::new(runs("seq 300000 > a.txt"));
    for arguments in [
        &["run", "x"][..],
        &["nonsense"],
        &["run", "x", "--allow", "../up"],
        &["credentials", "set", "sk-typed-by-mistake"],
    ] {
        let output = world.cli(arguments);
        assert!(output.status.code() == Some(2) && !said(&output).contains("sk-typed"), "{}", said(&output));
    }
    assert_eq!(world.cli(&["show"]).status.code(), Some(1));
    assert_eq!(world.cli_json(&["diff", "abcd"])["error"]["code"], "task_not_found");

    world.cli_ok(&["run", "x", "--allow", "a.txt"]);
    assert_eq!(
        world.sh("(deepseek-subagent diff 2>&3; echo $? >&3) 3>../said | head -c 4; cat ../said"),
        "diff0\n"
    );
    assert_has(&world.cli_ok(&["completions", "zsh"]), "#compdef deepseek-subagent");
}

#[test]
fn the_key_is_stored_privately_and_never_shown() {
    let world = World::new(runs("true"));
    let key_file = world.config.join(".env");
    harness::files::write(&key_file, "OTHER=kept\nDEEPSEEK_API_KEY=sk-old\n");
    let mut set = world
        .cli_command(&["credentials", "set"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    set.stdin.take().unwrap().write_all(b" sk-piped \r\n").unwrap();
    assert!(set.wait().unwrap().success());
    assert_eq!(std::fs::read_to_string(&key_file).unwrap(), "OTHER=kept\nDEEPSEEK_API_KEY=sk-piped\n");

    let terminal =
        Terminal::run(&world, "deepseek-subagent credentials set; deepseek-subagent credentials status");
    terminal.type_key();
    let screen = terminal.showing("exit=0");
    assert!(screen.contains("A key is stored") && !screen.contains(KEY), "{screen}");
    assert_eq!(world.cli_ok(&["credentials", "path"]).trim(), key_file.to_str().unwrap());
    assert_has(&std::fs::read_to_string(&key_file).unwrap(), KEY);
}

#[test]
fn a_terminal_gets_a_live_view_and_colour_but_not_the_models_escapes() {
    let gate = Gate::new();
    let summary = "Done.\u{1b}[2J\u{9b}31m\u{202e}";
    let script = vec![
        Step::add_file("a.txt", "red\u{1b}[2J"),
        Step::shell("ls a.txt"),
        Step::say(summary).after(&gate),
    ];
    let mut world = World::new(script);
    let terminal = Terminal::run(&world, "deepseek-subagent run work --allow a.txt");
    terminal.showing("1 file edited");
    terminal.showing("$ ls a.txt");
    terminal.press(&["C-c"]);
    assert_has(&terminal.showing("exit=1"), "deepseek-subagent cancel");
    assert_status(&world.cli_json(&["show"]), "running");
    drop(terminal);

    gate.open();
    let screen = Terminal::run(&world, "deepseek-subagent watch; deepseek-subagent diff").showing("exit=0");
    ["Done.␛[2J", "\u{1b}[32m+red␛[2J"].iter().for_each(|part| assert_has(&screen, part));
    assert!(!world.cli_ok(&["show", "--json"]).contains(['\u{9b}', '\u{202e}']));
    assert_eq!(world.cli_json(&["show"])["summary"], summary);

    world.set_var("NO_COLOR", "1");
    let screen =
        Terminal::run(&world, "deepseek-subagent show; deepseek-subagent diff; deepseek-subagent list")
            .showing("exit=0");
    assert!(!screen.contains('\u{1b}'), "{screen}");
}
