//! Whole tasks with an instant model, beside stock Codex run by hand, which is what every peer runs.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use codex::environment::basic_vars;
use codex::{Codex, Environment, TOKEN_VAR};
use harness::{KEY, Setup, World, files, said};
use protocol::ConfigDir;
use protocol::calls::Caller;
use scripted::{Gate, Model, Step};
use serde_json::{Value, json};

use crate::inputs::{AddedFile, TREE, file_path, generate_project};
use crate::product::{Product, assert_ready};
use crate::report::{Target, compare, note};
use crate::runtime;
use crate::timing::{medians, timed};

const STOCK: &str = "`codex exec -s workspace-write`";
const ONE_PATCH_ROUNDS: usize = 15;
const LONG_TASK_ROUNDS: usize = 11;
const THINKING: Duration = Duration::from_secs(2);
const PATCHES: usize = 10;
const COMMANDS_PER_PATCH: usize = 3;

pub fn run() {
    one_patch();
    for locks in [10, 100] {
        many_steps(locks);
    }
    three_at_once();
    note(
        "Each project has a hidden `.env`. Stock Codex is its native binary, without npm's wrapper, in a home that it has used before.",
    );
}

fn one_patch() {
    let mut product = project_with_locks(Setup::default(), 0);
    let stock = Stock::beside(&mut product);
    let [ours, by_cli, stock] = medians(ONE_PATCH_ROUNDS, |_| {
        let ways: [&dyn Fn(&mut Product) -> Duration; 3] = [
            &|product| delegate(product, 1),
            &|product| product.run_from_cli(&product.world.project, TREE, &[]),
            &|product| stock.exec(&product.world),
        ];
        ways.map(|way| {
            let content = product.script_added_file();
            let time = way(&mut product);
            assert_eq!(product.world.read(AddedFile::PATH), content);
            time
        })
    });
    compare("One patch, 1,000 files in scope", ours, STOCK, stock, Target::Times(1.3));
    compare("The same through the CLI", by_cli, STOCK, stock, Target::None);
}

fn many_steps(locks: usize) {
    let mut product = project_with_locks(Setup::default(), locks);
    let mut fallback = project_with_locks(Setup { sandbox_per_command: true, ..Setup::default() }, locks);
    let stock = Stock::beside(&mut product);
    let [ours, per_command, stock] = medians(LONG_TASK_ROUNDS, |_| {
        [
            with_many_steps(&mut product, |product| delegate(product, PATCHES)),
            with_many_steps(&mut fallback, |product| delegate(product, PATCHES)),
            with_many_steps(&mut product, |product| stock.exec(&product.world)),
        ]
    });
    compare(&format!("30 commands and 10 patches, {locks} locks"), ours, STOCK, stock, Target::Times(0.6));
    compare("The same with a sandbox for each command", per_command, STOCK, stock, Target::None);
}

/// Each task reads, edits and sums up, and the model thinks for two seconds before each.
fn three_at_once() {
    let model = Model::start_with(|request, _| {
        let dir = request.text().split_once("EDIT-").unwrap().1[..1].to_owned();
        let step = match request.tool_outputs().len() {
            0 => Step::shell(format!("cat {dir}/file")),
            1 => Step::shell(format!("echo more >> {dir}/file")),
            _ => Step::say("Done."),
        };
        let gate = Gate::new();
        let opener = gate.clone();
        std::thread::spawn(move || {
            std::thread::sleep(THINKING);
            opener.open();
        });
        step.after(&gate)
    });
    let world = World::with(Setup::default(), model.unwrap());
    world.sh("mkdir a b c; touch a/file b/file c/file");
    let mut shim = world.shim();
    let mut run = |wait_seconds: u32| {
        let (time, ()) = timed(|| {
            let tasks = ["a", "b", "c"].map(|dir| {
                let more = json!({ "task": format!("EDIT-{dir}"), "test_command": ["true"], "queue": true, "wait_seconds": wait_seconds });
                shim.call("implement_task", world.task(&[dir], more)).ok()["task_id"].clone()
            });
            let results = shim.call("get_task_result", json!({ "task_ids": tasks })).ok();
            results["tasks"].as_array().unwrap().iter().for_each(|result| assert_ready(result, 1));
        });
        time
    };
    let [together, in_a_row] = medians(1, |_| [run(0), run(600)]);
    compare(
        "Three tasks with checks at once, at 2 s a step",
        together,
        "one after another",
        in_a_row,
        Target::Times(0.45),
    );
}

fn project_with_locks(setup: Setup, locks: usize) -> Product {
    let product = Product::in_world(World::with(setup, Model::start(Vec::new()).unwrap()));
    generate_project(&product.world.project, 1000);
    product.world.write(".env", "API_TOKEN=made-up-8f3a1c97d2e4\n");
    (0..locks).for_each(|number| product.world.write(&format!("locked{number}/file"), "locked"));
    product
}

/// The time of `work`, which must run every command and apply every patch.
fn with_many_steps(product: &mut Product, work: impl FnOnce(&mut Product) -> Duration) -> Duration {
    let content = format!("{}\n", fastrand::u64(..));
    let patched = |patch: usize| format!("{TREE}/patched{patch}.txt");
    let mut script = Vec::new();
    for patch in 0..PATCHES {
        let read = (0..COMMANDS_PER_PATCH).map(|command| file_path(patch * COMMANDS_PER_PATCH + command));
        script.extend(read.map(|file| Step::shell(format!("cat {file}"))));
        script.push(Step::add_file(patched(patch), &content));
    }
    script.push(Step::say("Done."));
    product.world.model.set_script(script);
    let time = work(product);
    let sent = product.world.model.requests().pop().unwrap().text();
    assert_eq!(sent.matches("exited with code 0").count(), PATCHES * COMMANDS_PER_PATCH);
    (0..PATCHES).for_each(|patch| assert_eq!(product.world.read(&patched(patch)), content));
    time
}

fn delegate(product: &mut Product, files_changed: usize) -> Duration {
    let (time, result) = timed(|| product.shim.delegate(product.world.task(&[TREE], json!({}))));
    assert_ready(&result, files_changed);
    time
}

/// Codex with its own sandbox and our prompt and tools, but no runner and no gateway.
struct Stock {
    binary: PathBuf,
    environment: Environment,
    prompt: String,
}

impl Stock {
    fn beside(product: &mut Product) -> Self {
        product.script_added_file();
        let task = product.delegate(product.world.task(&[TREE], json!({})), 1).id;
        let world = &product.world;
        let caller = Caller { env: world.env.clone(), ..Caller::from_process() };
        let codex =
            runtime().block_on(Codex::locate(&caller, &ConfigDir::new(world.config.clone()).unwrap()));
        let read = |name: &str| fs::read_to_string(world.run_dir(&task).join(name)).unwrap();

        let mut config: Value = toml::from_str(&read("codex/config.toml")).unwrap();
        config["model_providers"]["deepseek"]["base_url"] = json!(world.model.url());
        config["features"]["network_proxy"] = json!(false);
        config.as_object_mut().unwrap().retain(|key, _| !key.ends_with("permissions"));
        let (home, scratch) = (world.root.join("stock-home"), world.root.join("scratch"));
        files::write(home.join("config.toml"), toml::to_string(&config).unwrap());
        fs::create_dir(&scratch).unwrap();

        let mut environment = basic_vars(&caller);
        let (home, scratch) = (home.to_str().unwrap(), scratch.to_str().unwrap());
        let more = [
            ("CODEX_HOME", home),
            ("TMPDIR", scratch),
            ("SHLVL", "1"),
            ("GIT_DIR", "/dev/null"),
            (TOKEN_VAR, KEY),
        ];
        environment.extend(more.map(|(name, value)| (name.to_owned(), value.to_owned())));
        Self { binary: codex.unwrap().entry, environment, prompt: read("prompt.txt") }
    }

    fn exec(&self, world: &World) -> Duration {
        let mut command = world.command(&self.binary);
        command.args([
            "exec",
            "--json",
            "--skip-git-repo-check",
            "--ignore-rules",
            "-s",
            "workspace-write",
            "-",
        ]);
        command.envs(&self.environment).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // As under the runner: Linux shares a busy processor out by session.
        protocol::platform::detach(&mut command);
        let (time, output) = timed(|| {
            let mut codex = command.spawn().unwrap();
            codex.stdin.take().unwrap().write_all(self.prompt.as_bytes()).unwrap();
            codex.wait_with_output().unwrap()
        });
        assert!(output.status.success() && said(&output).contains("turn.completed"), "{}", said(&output));
        time
    }
}
