//! Every tool and command, after a small task in a small project and a large task in a large one.

use std::fs::File;
use std::time::Duration;

use harness::browser::ReviewPage;
use harness::{KEY, files, succeed};
use scripted::Step;
use serde_json::{Value, json};

use crate::inputs::{AddedFile, TREE, file_path, generate, generate_project, source_text};
use crate::product::{Product, READY, assert_ready, fetch_page};
use crate::report::{Sizes, Target, note};
use crate::timing::{interleaved, median, medians, timed};

const SIZES: Sizes = Sizes("small", "large");
const QUERY_ROUNDS: usize = 11;
const TASK_ROUNDS: usize = 3;
const TASK_WORD: &str = "Rewrite. ";

struct Case {
    product: Product,
    task: String,
}

impl Case {
    fn new(files: usize, changed: usize, task_words: usize) -> Self {
        let mut product = Product::start();
        let replacement = product.world.root.join("replacement");
        generate_project(&product.world.project, files);
        generate(&replacement, changed, |index| source_text(index, 41));
        product.script_copy(&replacement);
        let arguments = product.world.task(&[TREE], json!({ "task": TASK_WORD.repeat(task_words) }));
        Self { task: product.delegate(arguments, changed).id, product }
    }

    /// A tool call about the task. Its reply, in either item, must hold `expected`.
    fn ask(&mut self, tool: &str, mut arguments: Value, expected: &str) -> Duration {
        arguments["task_id"] = json!(self.task);
        let (time, reply) = self.product.call(tool, arguments, "");
        let said = format!("{}{}", reply.json, reply.text.unwrap_or_default());
        assert!(said.contains(expected), "{tool}: {said}");
        time
    }

    fn assert_first_file_has(&self, lines: usize) {
        assert_eq!(self.product.world.read(&file_path(0)), source_text(0, lines));
    }
}

pub fn run() {
    let mut cases = [Case::new(10, 1, 1), Case::new(10_000, 1000, 3300)];
    query_tools(&mut cases);
    query_commands(&mut cases);
    reverts(&mut cases);
    review_and_commit(&mut cases);
    starts_and_cancels(&mut cases);
    questions(&mut cases);
    installation(&mut cases);
    note(
        "Small is 1 file changed of 10. Large is 1,000 changed of 10,000, with a task of 30,000 characters. \
         `service install`, `start` and `uninstall` need a real service manager, and are not timed.",
    );
}

fn query_tools(cases: &mut [Case; 2]) {
    let queries = [
        ("get_task_result", "", json!({}), READY),
        ("get_task_diff", "", json!({}), "diff --git"),
        ("get_task_diff", " of one path", json!({ "path": file_path(0) }), "diff --git"),
        ("get_task_prompt", "", json!({}), TASK_WORD.trim()),
        ("cancel_task", " of an ended task", json!({}), READY),
        ("revert_task", ", dry run", json!({ "dry_run": true }), "restored"),
    ];
    for (tool, variant, arguments, expected) in queries {
        let times = interleaved(QUERY_ROUNDS, cases, |case| case.ask(tool, arguments.clone(), expected));
        SIZES.compare(&format!("`{tool}`{variant}"), times, Target::UNNOTICED);
    }
    let times = interleaved(QUERY_ROUNDS, cases, |case| case.product.call("status", json!({}), &case.task).0);
    SIZES.compare("`status`", times, Target::UNNOTICED);
}

/// Times a command line that must print `expected`.
fn command(cases: &mut [Case; 2], rounds: usize, line: &str, expected: &str, target: Target) {
    let arguments: Vec<&str> = line.split(' ').collect();
    let times = interleaved(rounds, cases, |case| case.product.cli(&arguments, expected).0);
    SIZES.compare(&format!("CLI `{line}`"), times, target);
}

fn query_commands(cases: &mut [Case; 2]) {
    let queries = [
        ("--help", "Usage"),
        ("list", READY),
        ("show", ".c"),
        ("watch", ".c"),
        ("diff", "diff --git"),
        ("prompt", TASK_WORD.trim()),
        ("log --full", "cp -R"),
        ("cancel", ".c"),
        ("revert --dry-run", "would restore"),
        ("usage", "total"),
        ("gc", "0 tasks expired"),
        ("credentials status", "A key is stored"),
        ("credentials path", ".env"),
        ("service status", "Daemon: pid"),
        ("service print", "daemon"),
        ("completions zsh", "#compdef"),
    ];
    for (line, expected) in queries {
        command(cases, QUERY_ROUNDS, line, expected, Target::UNNOTICED);
    }
    let times = interleaved(QUERY_ROUNDS, cases, |case| {
        let (world, typed) = (&case.product.world, case.product.world.root.join("typed"));
        files::write(&typed, KEY);
        timed(|| succeed(world.cli_command(&["credentials", "set"]).stdin(File::open(typed).unwrap()))).0
    });
    SIZES.compare("CLI `credentials set`", times, Target::UNNOTICED);
}

/// Times rounds of two operations that must come in turn.
fn in_turn(cases: &mut [Case; 2], measures: [(&str, Target); 2], round: impl Fn(&mut Case) -> [Duration; 2]) {
    let [small, large] = cases.each_mut().map(|case| medians(TASK_ROUNDS, |_| round(case)));
    for (index, (measure, target)) in measures.into_iter().enumerate() {
        SIZES.compare(measure, [small[index], large[index]], target);
    }
}

fn reverts(cases: &mut [Case; 2]) {
    // Whether to reapply, and the lines that a changed file then has.
    const DIRECTIONS: [(bool, usize); 2] = [(false, 40), (true, 41)];
    in_turn(cases, [("`revert_task`", Target::None), ("`revert_task`, reapply", Target::None)], |case| {
        DIRECTIONS.map(|(reapply, lines)| {
            let time = case.ask("revert_task", json!({ "reapply": reapply }), "restored");
            case.assert_first_file_has(lines);
            time
        })
    });
    in_turn(cases, [("CLI `revert`", Target::None), ("CLI `revert --reapply`", Target::None)], |case| {
        DIRECTIONS.map(|(reapply, lines)| {
            let arguments: &[&str] = if reapply { &["revert", "--reapply"] } else { &["revert"] };
            let (time, _) = case.product.cli(arguments, "restored");
            case.assert_first_file_has(lines);
            time
        })
    });
}

fn review_and_commit(cases: &mut [Case; 2]) {
    let pages = cases.each_ref().map(|case| {
        let page = ReviewPage::of(&case.product.world);
        median(
            (0..QUERY_ROUNDS).map(|_| fetch_page(&format!("{}task/{}", page.url, case.task), "Revert file")),
        )
    });
    SIZES.compare("The task's review page", pages, Target::None);
    for Case { product, task } in cases.iter_mut() {
        product.cli(&["revert", task], "restored");
        product.world.commit_all();
        product.world.sh(
            "git config user.name Someone; git config user.email someone@example.com; git config gc.auto 0",
        );
        product.cli(&["revert", task, "--reapply"], "restored");
    }
    command(cases, 1, "commit", "Committed", Target::None);
}

fn questions(cases: &mut [Case; 2]) {
    in_turn(
        cases,
        [("`investigate`", Target::None), ("CLI `ask`", Target::None)],
        |Case { product, .. }| {
            let answer = format!("See {}:1.", file_path(0));
            product.world.model.set_script(vec![Step::say(&answer), Step::say(&answer)]);
            let request_id = fastrand::u64(..).to_string();
            let question = json!({ "user_requested": true, "request_id": request_id, "workspace_root": product.world.project, "question": "Where?" });
            [product.call("investigate", question, "answered").0, product.cli(&["ask", "Where?"], &answer).0]
        },
    );
}

fn starts_and_cancels(cases: &mut [Case; 2]) {
    let measures = [("`continue_task` returning", Target::UNNOTICED), ("Its wait", Target::None)];
    in_turn(cases, measures, |Case { product, task }| {
        product.script_added_file();
        let (submit, reply) = product.call("continue_task", product.world.feedback(task, "More."), "running");
        *task = reply.json["task_id"].as_str().unwrap().to_owned();
        let (wait, result) = timed(|| product.shim.verdict(task));
        assert_ready(&result, 1);
        [submit, wait]
    });
    in_turn(
        cases,
        [("CLI `continue`", Target::None), ("CLI `run`", Target::None)],
        |Case { product, task }| {
            product.script_added_file();
            let (follow_up, printed) = product.cli(&["--json", "continue", task, "More."], READY);
            *task = serde_json::from_str::<Value>(&printed).unwrap()["task_id"].as_str().unwrap().to_owned();
            product.script_added_file();
            [follow_up, product.run_from_cli(&product.world.project, TREE, &[])]
        },
    );
    let measures = [("`implement_task` returning", Target::UNNOTICED), ("Its wait", Target::None)];
    in_turn(cases, measures, |Case { product, .. }| {
        let content = product.script_added_file();
        let (submit, task) = timed(|| product.shim.submit(product.world.task(&[TREE], json!({}))));
        let (wait, result) = timed(|| product.shim.verdict(&task));
        assert_ready(&result, 1);
        assert_eq!(product.world.read(AddedFile::PATH), content);
        [submit, wait]
    });
    let measures = [("`cancel_task` of a running task", Target::None), ("CLI `cancel` of one", Target::None)];
    in_turn(cases, measures, |Case { product, .. }| {
        let task = product.start_endless_task();
        let (by_tool, _) = product.call("cancel_task", json!({ "task_id": task }), "cancelled");
        let task = product.start_endless_task();
        [by_tool, product.cli(&["--json", "cancel", &task], "cancelled").0]
    });
}

fn installation(cases: &mut [Case; 2]) {
    // Each exits with 0 only if all of its steps went well.
    for line in ["setup", "doctor", "doctor --online"] {
        command(cases, 1, line, "", Target::None);
    }
    command(cases, 1, "service stop", "stopped", Target::UNNOTICED);
    command(cases, 1, "uninstall --purge", "removed", Target::None);
}
