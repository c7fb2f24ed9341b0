//! Our own programs, with a clock on each call and a check on each answer.

use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use harness::{Mcp, ToolReply, World, eventually};
use scripted::Step;
use serde_json::{Value, json};

use crate::inputs::AddedFile;
use crate::report::{Amount, Sizes, Target};
use crate::resources::peak_bytes;
use crate::timing::timed;

pub const READY: &str = "ready_for_review";

const MEMORY_SAMPLE_INTERVAL: Duration = Duration::from_millis(5);

pub struct Product {
    pub shim: Mcp,
    pub world: World,
}

/// A task that ended fit for review.
pub struct Finished {
    pub id: String,
    pub result: Value,
    pub time: Duration,
    pub runner_peak: Amount,
}

impl Finished {
    /// Prints the time and the runner's memory of a small and a large task.
    pub fn compare(sizes: Sizes, measure: &str, tasks: &[Self; 2], time: Target, memory: Target) {
        sizes.compare(measure, tasks.each_ref().map(|task| task.time), time);
        let peaks = tasks.each_ref().map(|task| task.runner_peak);
        sizes.compare(&format!("{measure}: runner's peak RSS"), peaks, memory);
    }
}

#[track_caller]
pub fn assert_ready(result: &Value, files_changed: usize) {
    let listed = result["changed_files"].as_array().map_or(0, Vec::len);
    let total = result["changed_files_total"].as_u64().map_or(listed, |total| total as usize);
    assert!(
        result["status"] == READY && total == files_changed,
        "expected {files_changed} changes: {result}"
    );
}

impl Product {
    /// With the real Codex.
    pub fn start() -> Self {
        Self::in_world(World::new(Vec::new()))
    }

    /// The daemon is running and Codex has been probed, as for any task but a user's first.
    pub fn in_world(world: World) -> Self {
        let mut product = Self { shim: world.shim(), world };
        let elsewhere = product.world.root.join("warm-up");
        std::fs::create_dir(&elsewhere).unwrap();
        product.world.model.set_script(vec![Step::say("Nothing to do.")]);
        let result = product.shim.delegate(product.task_in(&elsewhere, "file"));
        assert_eq!(result["reasons"], json!(["no_changes"]), "{result}");
        product
    }

    /// Arguments for `implement_task`.
    pub fn task_in(&self, root: &Path, scope: &str) -> Value {
        self.world.task(&[scope], json!({ "workspace_root": root }))
    }

    /// The model's next conversation is this step and a last word.
    pub fn script(&self, step: Step) {
        self.world.model.set_script(vec![step, Step::say("Done.")]);
    }

    /// Has the model write the [`AddedFile`] anew, and returns what it will hold.
    /// The subagent copies a tree from outside the project over the project's.
    pub fn script_copy(&mut self, from: &Path) {
        self.world.configure(&format!(
            "[projects.{}]\nreadable = [{}]",
            json!(self.world.project),
            json!(from)
        ));
        self.script(Step::shell(format!("cp -R '{}' .", from.join(crate::inputs::TREE).display())));
    }

    pub fn script_added_file(&self) -> String {
        let content = format!("{}\n", fastrand::u64(..));
        self.script(Step::add_file(AddedFile::PATH, &content));
        content
    }

    /// Starts a task whose model never answers, and returns once its request has passed the gateway.
    pub fn start_endless_task(&mut self) -> String {
        let earlier = self.world.model.requests().len();
        self.world.model.set_script(vec![Step::hang()]);
        let task = self.shim.submit(self.world.task(&[AddedFile::PATH], json!({})));
        assert!(self.world.model.wait_for_requests(earlier + 1));
        task
    }

    /// Submits a task and waits for it, watching its runner's memory.
    #[track_caller]
    pub fn delegate(&mut self, arguments: Value, files_changed: usize) -> Finished {
        let (submitting, id) = timed(|| self.shim.submit(arguments));
        let (running, ended) = mpsc::channel();
        let ((waiting, result), peak) = std::thread::scope(|threads| {
            let (world, id) = (&self.world, &id);
            let watcher = threads.spawn(move || runner_peak(world, id, &ended));
            let waited = timed(|| self.shim.verdict(id));
            drop(running);
            (waited, watcher.join())
        });
        assert_ready(&result, files_changed);
        Finished { id, result, time: submitting + waiting, runner_peak: peak.unwrap() }
    }

    /// A tool call whose JSON must hold `expected`.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value, expected: &str) -> (Duration, ToolReply) {
        let (time, reply) = timed(|| self.shim.call(tool, arguments));
        assert!(!reply.is_error && reply.json.to_string().contains(expected), "{tool}: {}", reply.json);
        (time, reply)
    }

    /// A CLI command that must succeed and print `expected`.
    #[track_caller]
    pub fn cli(&self, arguments: &[&str], expected: &str) -> (Duration, String) {
        let (time, printed) = timed(|| self.world.cli_ok(arguments));
        assert!(printed.contains(expected), "{arguments:?} did not print {expected:?}: {printed:.2000}");
        (time, printed)
    }

    /// A whole task from the command line, which exits with 0 only if the task is fit for review.
    #[track_caller]
    pub fn run_from_cli(&self, root: &Path, scope: &str, check: &[&str]) -> Duration {
        let run = ["--json", "run", "Do the work.", "-C", root.to_str().unwrap(), "--allow", scope, "--"];
        self.cli(&[&run, check].concat(), READY).0
    }

    #[track_caller]
    pub fn revert(&mut self, task: &str) -> Duration {
        self.call("revert_task", json!({ "task_id": task }), "restored").0
    }
}

fn runner_peak(world: &World, task: &str, ended: &Receiver<()>) -> Amount {
    let goes_on = || ended.recv_timeout(MEMORY_SAMPLE_INTERVAL) == Err(RecvTimeoutError::Timeout);
    let mut runner = None;
    eventually("the runner was seen", || {
        runner = world.runner_pid(task);
        runner.is_some() || !goes_on()
    });
    let runner = runner.expect("the task ended before its runner was seen");
    let mut peak = peak_bytes(runner);
    while goes_on() {
        peak = peak.max(peak_bytes(runner));
    }
    Amount::Bytes(peak.max(peak_bytes(runner)).expect("the runner ended before it was measured"))
}

/// The time that curl takes to get a page of the review site, which must hold `expected`.
pub fn fetch_page(url: &str, expected: &str) -> Duration {
    let (time, page) = timed(|| harness::succeed(harness::browser::curl().arg(url)));
    assert!(page.contains(expected), "{page}");
    time
}
