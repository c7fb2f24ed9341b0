//! What the subagent and the check can read is redacted before it leaves. Every secret here is made up.

use harness::{Setup, World};
use scripted::{Model, Request, Step};
use serde_json::json;

use crate::turns::Turn::Person;
use crate::turns::{GIT, follow_up, play, shell};
use crate::{assert_has, assert_kept_secret, assert_status, on_every_setup, runs, world_on};

on_every_setup!(
    the_values_of_readable_settings_files_are_redacted,
    what_a_failing_check_prints_or_logs_is_redacted,
    git_works_with_a_token_in_its_settings_and_a_tracked_dotenv_file,
    a_secret_survives_a_patch_and_a_rewrite_of_its_file,
    ordinary_values_are_left_alone,
);

/// A different one for each number.
fn secret(number: u64) -> String {
    let mut random = fastrand::Rng::with_seed(number);
    (0..40).map(|_| random.alphanumeric()).collect()
}

fn pieces(secrets: &[String]) -> Vec<&str> {
    secrets.iter().flat_map(|secret| [&secret[..12], &secret[secret.len() - 12..]]).collect()
}

fn the_values_of_readable_settings_files_are_redacted(setup: Setup) {
    let files = [
        ("config/secrets.yml", "production:\r\n  stripe: §\r\n"),
        ("infra/terraform.tfvars", "db_password = \"§\"\n"),
        (".mcp.json", r#"{"mcpServers":{"a":{"args":["--api-key","§"]}}}"#),
        (".codex/config.toml", "[mcp_servers.a.env]\nA_TOKEN = '§'\n"),
        ("credentials.json", "\u{feff}{\"installed\":{\"client_secret\":\"§\"}}"),
        ("prod.env.bak", "export WEBHOOK=§\n"),
        ("app/local.properties", "store.password=§\n"),
        ("app/web.config", "<add name=\"db\" connectionString=\"Server=a;Password=§\"/>"),
        ("app/local_settings.py", "SECRET_KEY = '§'\n"),
    ];
    let world = world_on(setup, runs("true"));
    let secrets: Vec<String> = (0..=files.len() as u64).map(secret).collect();
    let names = files.map(|(name, _)| name);
    world.write(".gitignore", names.join("\n"));
    world.commit_all();
    for ((name, text), secret) in files.iter().zip(&secrets) {
        world.write(name, text.replace('§', secret));
    }
    let later = format!("echo 'token: {}' > config/secrets.local.yml", secrets[files.len()]);
    let reads = format!("echo x > a; cat {} config/*.local.yml", names.join(" "));
    let result =
        play(&world, &mut world.shim(), world.task(&["a"], json!({})), vec![Person(&later), shell(&reads)]);
    assert_has(&world.last_output(), "db_password = \"[hidden:");
    assert_eq!(result["redacted"], secrets.len(), "{result:#}");
    assert_kept_secret(&world, &result, &pieces(&secrets));
}

fn what_a_failing_check_prints_or_logs_is_redacted(setup: Setup) {
    let script =
        vec![Step::say("Done."), Step::shell("cat src/test.log; grep -r a .next"), Step::say("No luck.")];
    let world = world_on(setup, script);
    let secrets = [secret(1) + &secret(2), secret(3) + &secret(4), secret(5)];
    let key = format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n", secrets[0]);
    world.write("service-account.json", json!({ "type": "service_account", "private_key": key }).to_string());
    world.write(".env", format!("API_KEY={}\nDB_PASSWORD='p@ss w/1'\nINLINED={}\n", secrets[1], secrets[2]));
    world.write(".gitignore", ".next\n");
    world.write(".next/chunk.js", format!("var a=\"{}\"", secrets[2]));
    world.write(
        "src/test_it.py",
        "import json, unittest, urllib.parse
env = dict(line.strip().split('=') for line in open('.env'))
print(env, file=open('src/test.log', 'w'))
class Test(unittest.TestCase):
    def test_account(self): assert False, json.load(open('service-account.json'))
    def test_key(self): self.assertEqual(env['API_KEY'], 'x' * 90)
    def test_url(self): self.fail(urllib.parse.quote(env['DB_PASSWORD'][1:-1]))
",
    );
    let check = json!({ "test_command": ["/usr/bin/python3", "-m", "unittest", "src/test_it.py"] });
    let result = world.shim().delegate(world.task(&["src"], check));
    assert_has(result["verification"]["output_tail"].as_str().unwrap(), "FAILED (failures=3)");
    assert_has(&world.last_output(), "var a=\"[hidden:");
    assert_kept_secret(&world, &result, &[&pieces(&secrets)[..], &["p%40ss", "p@ss"]].concat());
}

fn git_works_with_a_token_in_its_settings_and_a_tracked_dotenv_file(setup: Setup) {
    let git =
        "git remote -v; git config -l; git diff; git show; git status --short; echo x >> .env; echo x > a";
    let mut world = world_on(setup, runs(git));
    let secrets: Vec<String> = (0..6).map(secret).collect();
    world.write(".env", format!("FIRST_KEY={}\n", secrets[0]));
    world.commit_all();
    world.sh(&format!(
        "echo THING={} > .env; {GIT} commit -qam second; git remote add origin https://me:{}@example.test/a.git
        git config http.extraheader 'AUTHORIZATION: basic {}'
        git config --global url.https://{}@example.test/.insteadOf gh:; git remote add short gh:b.git
        git worktree add -q ../linked; echo THING={} > ../linked/.env",
        secrets[1], secrets[2], secrets[3], secrets[4], secrets[5]
    ));
    world.project = world.root.join("linked");
    let result = world.shim().delegate(world.task(&["a"], json!({})));
    for part in [
        "@example.test/a.git (push)",
        "@example.test/b.git",
        "-FIRST_KEY=[hidden:",
        "-THING=[hidden:",
        " M .env",
    ] {
        assert_has(&world.last_output(), part);
    }
    assert_eq!(world.read(".env"), format!("THING={}\n", secrets[5]));
    assert_kept_secret(&world, &result, &pieces(&secrets));
}

/// What follows `start` on its line of the request.
fn seen_after(request: &Request, start: &str) -> String {
    request.text().split_once(start).unwrap().1.split(['\\', '"']).next().unwrap().to_owned()
}

fn a_secret_survives_a_patch_and_a_rewrite_of_its_file(setup: Setup) {
    let model = Model::start_with(|request, number| match number {
        0 => Step::shell("cat src/app.yml"),
        1 => {
            let token = seen_after(request, "token: ");
            Step::patch(format!(
                "*** Begin Patch\n*** Update File: src/app.yml\n@@\n token: {token}\n-port: 1\n+port: 2\n*** End Patch\n"
            ))
        }
        2 => Step::shell(format!(
            "grep -q 'port: 2' src/app.yml && printf 'token: %s\\nport: 3\\n' '{}' > src/app.yml",
            seen_after(request, "token: ")
        )),
        _ => Step::say("Done."),
    });
    let world = World::with(setup, model.unwrap());
    let token = format!("ghp_{}", &secret(0)[..36]);
    world.write("src/app.yml", format!("token: {token}\nport: 1\n"));
    let mut shim = world.shim();
    let result = shim.delegate(world.task(&["src"], json!({})));
    assert_eq!((&result["status"], &result["redacted"]), (&json!("ready_for_review"), &json!(1)));
    assert_eq!(world.read("src/app.yml"), format!("token: {token}\nport: 3\n"));

    // A follow-up sends the same conversation, though no file holds the secret any more.
    world.write("src/app.yml", "");
    follow_up(&world, &mut shim, &result, "true", json!({}));
    let inputs: Vec<String> =
        world.model.requests().iter().map(|request| request.json()["input"].to_string()).collect();
    assert!(inputs.windows(2).all(|pair| pair[1].starts_with(pair[0].trim_end_matches(']'))));
    assert_kept_secret(&world, &result, &[&token[4..]]);
}

fn ordinary_values_are_left_alone(setup: Setup) {
    let world = world_on(setup, runs("cat src/calculator.py"));
    let source = "calculator('development', 'http://localhost:3000/api', 'America/New_York', 'shop_main', 'gpt-4o-mini', 'order-totals')";
    world.write("src/calculator.py", source);
    world.write("docs/order_totals.md", "");
    let settings = "APP_NAME=calculator\nNODE_ENV=development\nAPI=http://localhost:3000/api\nTZ=America/New_York\n\
        DB_DATABASE=shop_main\nOPENAI_MODEL=gpt-4o-mini\nFEATURE=order-totals\nDB_PASSWORD=\n";
    world.write(".env", settings);
    let result = world.shim().delegate(world.task(&["src"], json!({ "test_command": ["ls", "src"] })));
    assert_has(&world.last_output(), source);
    assert_eq!(
        (&result["verification"]["output_tail"], result.get("redacted")),
        (&json!("calculator.py"), None)
    );
}

#[test]
fn a_placeholder_from_the_check_is_not_turned_back_and_is_reported() {
    let model = Model::start_with(|request, number| match number {
        1 => Step::add_file("src/copy", seen_after(request, "SHOWN=")),
        _ => Step::say("Done."),
    });
    let world = World::with(Setup::default(), model.unwrap());
    world.write(".env", format!("SHOWN={}\n", secret(0)));
    let check = json!({ "test_command": ["sh", "-c", "cat .env; test -e src/copy"] });
    let result = world.shim().delegate(world.task(&["src"], check));
    assert_status(&result, "needs_attention");
    assert_eq!(result["reasons"], json!(["text_damaged"]));
    assert_has(result["notes"][0].as_str().unwrap(), "src/copy");
    assert!(world.read("src/copy").starts_with("[hidden:"));
}

#[test]
fn a_token_in_the_task_is_neither_sent_nor_kept_and_can_be_used() {
    let model = Model::start_with(|request, number| match number {
        0 => Step::add_file("src/token", seen_after(request, "Save this: ")),
        _ => Step::say("Done."),
    });
    let world = World::with(Setup::default(), model.unwrap());
    let token = format!("sk-{}", secret(0));
    let result =
        world.shim().delegate(world.task(&["src"], json!({ "task": format!("Save this: {token}") })));
    assert_eq!(world.read("src/token").trim(), token);
    assert_kept_secret(&world, &result, &[&token]);
}
