//! A whole task with an instant model that makes one patch, beside Codex run by hand.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use codex::environment::basic_vars;
use codex::{Codex, Environment, TOKEN_VAR};
use harness::{KEY, World, files, said};
use protocol::ConfigDir;
use protocol::calls::Caller;
use serde_json::{Value, json};

use crate::inputs::{AddedFile, TREE, generate_project};
use crate::product::{Product, assert_ready};
use crate::report::{Target, compare, note};
use crate::runtime;
use crate::timing::{medians, timed};

const ROUNDS: usize = 15;

pub fn run() {
    let mut product = Product::start();
    generate_project(&product.world.project, 1000);
    product.script_added_file();
    let first = product.delegate(product.world.task(&[TREE], json!({})), 1);
    let direct = Direct::like(&product.world, &first.id);
    let (generated, stock) = (direct.generated_config(), direct.stock_config());
    let (reused_home, stock_home) = (direct.home("reused", &generated), direct.home("stock", &stock));

    let [ours, reused, fresh, stock] = medians(ROUNDS, |round| {
        let fresh_home = direct.home(&format!("fresh-{round}"), &generated);
        [
            patching(&mut product, delegate),
            patching(&mut product, |product| direct.exec(&product.world, &reused_home, &[])),
            patching(&mut product, |product| direct.exec(&product.world, &fresh_home, &[])),
            patching(&mut product, |product| {
                direct.exec(&product.world, &stock_home, &["-s", "workspace-write"])
            }),
        ]
    });
    let measure = "Submit to verdict, 1,000 files in scope";
    compare(measure, ours, "`codex exec`, same config", reused, Target::Times(1.15));
    compare(measure, ours, "the same in a fresh home", fresh, Target::None);
    compare(measure, ours, "`codex exec -s workspace-write`", stock, Target::None);
    note(
        "Codex's native binary is run, without npm's wrapper. The last row only swaps our permission profile for the stock sandbox.",
    );
}

/// The time of `work`, which must apply the model's patch.
fn patching(product: &mut Product, work: impl FnOnce(&mut Product) -> Duration) -> Duration {
    let content = product.script_added_file();
    let time = work(product);
    assert_eq!(product.world.read(AddedFile::PATH), content);
    time
}

fn delegate(product: &mut Product) -> Duration {
    let (time, result) = timed(|| product.shim.delegate(product.world.task(&[TREE], json!({}))));
    assert_ready(&result, 1);
    time
}

/// Codex as a finished task ran it, with no runner and no gateway.
struct Direct {
    binary: PathBuf,
    environment: Environment,
    prompt: String,
    config: Value,
    homes: PathBuf,
}

impl Direct {
    fn like(world: &World, task: &str) -> Self {
        let caller = Caller { env: world.env.clone(), ..Caller::from_process() };
        let codex =
            runtime().block_on(Codex::locate(&caller, &ConfigDir::new(world.config.clone()).unwrap()));
        let scratch = world.root.join("scratch");
        fs::create_dir(&scratch).unwrap();
        let read = |name: &str| fs::read_to_string(world.run_dir(task).join(name)).unwrap();
        let mut config: Value = toml::from_str(&read("codex/config.toml")).unwrap();
        config["model_providers"]["deepseek"]["base_url"] = json!(world.model.url());
        Self {
            binary: codex.unwrap().entry,
            environment: basic_vars(&caller)
                .into_iter()
                .chain([("TMPDIR".into(), scratch.display().to_string()), ("SHLVL".into(), "1".into())])
                .collect(),
            prompt: read("prompt.txt"),
            config,
            homes: world.root.join("codex-homes"),
        }
    }

    fn generated_config(&self) -> String {
        toml::to_string(&self.config).unwrap()
    }

    fn stock_config(&self) -> String {
        let mut config = self.config.as_object().unwrap().clone();
        config.retain(|key, _| !["permissions", "default_permissions"].contains(&key.as_str()));
        config["features"]["network_proxy"] = json!(false);
        toml::to_string(&config).unwrap()
    }

    fn home(&self, name: &str, config: &str) -> PathBuf {
        let home = self.homes.join(name);
        files::write(home.join("config.toml"), config);
        home
    }

    fn exec(&self, world: &World, home: &Path, sandbox: &[&str]) -> Duration {
        let mut command = world.command(&self.binary);
        command.args(["exec", "--json", "--skip-git-repo-check", "--ignore-rules"]).args(sandbox).arg("-");
        command
            .envs(&self.environment)
            .env("CODEX_HOME", home)
            .env("GIT_DIR", "/dev/null")
            .env(TOKEN_VAR, KEY);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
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
