//! Secrets in the many places and spellings in which people keep them. Every one is made up.

use harness::{World, files};
use scripted::Step;
use serde_json::{Value, json};

use crate::{assert_kept_secret, runs};

fn secret(number: usize) -> String {
    let mut random = fastrand::Rng::with_seed(number as u64 + 77);
    (0..32).map(|_| random.alphanumeric()).collect()
}

/// § is a random key and ¶ a password such as people choose.
fn filled(text: &str, number: usize) -> (String, String) {
    let value = if text.contains('¶') { format!("Tulip{}!x", 2000 + number) } else { secret(number) };
    (text.replace(['§', '¶'], &value), value)
}

#[track_caller]
fn none_leaked(world: &World, result: &Value, values: &[String]) {
    assert_kept_secret(world, result, &values.iter().map(String::as_str).collect::<Vec<_>>());
}

fn plant(dir: &std::path::Path, table: &[(&str, &str)]) -> Vec<String> {
    let each = table.iter().enumerate().map(|(number, (name, text))| {
        let (text, value) = filled(text, number);
        files::write(dir.join(name), text);
        value
    });
    each.collect()
}

fn names(table: &[(&str, &str)]) -> String {
    table.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" ")
}

pub fn run(world: &World, script: &str) -> Value {
    world.model.set_script(runs(&format!("date >> work.txt; {script}")));
    world.shim().delegate(world.task(&["work.txt"], json!({})))
}

fn ignored_files_keep_their_secrets(table: &[(&str, &str)]) {
    let world = World::new(runs("true"));
    world.write(".gitignore", names(table).replace(' ', "\n"));
    world.commit_all();
    let values = plant(&world.project, table);
    let result = run(&world, &format!("cat {}", names(table)));
    none_leaked(&world, &result, &values);
}

#[test]
fn no_leak_from_ignored_files_in_a_known_format() {
    ignored_files_keep_their_secrets(&[
        ("secrets.sh", "export DB_PASSWORD=¶\n"),
        ("env.sh", "export OPENWEATHER_APPID=§\n"),
        ("a/secrets.py", "API_KEY: str = \"§\"\n"),
        ("b/secrets.py", "API_KEY = (\n    \"§\"\n)\n"),
        ("c/secrets.py", "SECRET_KEY = b'§'\n"),
        ("d/local_settings.py", "SECRET_KEY = os.environ.get('SECRET_KEY', '§')\n"),
        ("e/local_settings.py", "DB = {'user': 'me', 'password': '§'}\n"),
        ("secrets.js", "module.exports = { apiKey: '§' };\n"),
        ("secrets.ts", "export const apiKey: string = '§';\n"),
        ("g/secrets.ts", "export const apiKey =\n  '§';\n"),
        ("wp-config.php", "<?php\ndefine( 'DB_PASSWORD', '¶' );\n"),
        ("secrets.exs", "config :app, Repo, password: \"§\"\n"),
        ("redis.conf", "requirepass §\n"),
        ("a/secrets.yml", "prod:\n  # password: ¶\n  password: other-one-1\n"),
        ("b/secrets.yml", "prod:\n  # api_key: §\n  a: 1\n"),
        ("secrets.toml", "# api_key = \"§\"\na = 1\n"),
        ("a/secrets.json", "{ \"a\": 1, \"apiKey\": \"§\", }"),
        (
            "appsettings.Development.json",
            "{\n// local\n\"Smtp\": { \"User\": \"me\", \"Password\": \"¶\" }\n}",
        ),
        ("appsettings.Local.json", "{\"ConnectionStrings\":{\"Db\":\"Server=a;User Id=sa;Password=¶;\"}}"),
        ("docker-compose.override.yml", "services:\n  db:\n    environment:\n      - POSTGRES_PASSWORD=¶\n"),
        (".vscode/launch.json", "{\n// x\n\"configurations\":[{\"env\": {\"API_TOKEN\": \"§\"}}]}"),
        (".idea/workspace.xml", "<envs><env name=\"DB_PASSWORD\" value=\"¶\" /></envs>"),
        (".yarnrc.yml", "npmAuthToken: §\n"),
        (".sentryclirc", "[auth]\ntoken=§\n"),
        ("wg0.conf", "[Interface]\nPrivateKey = §abcdefghijk=\n"),
        ("my.cnf", "[client]\r\npassword=¶\r\n"),
        ("dev.auto.tfvars", "db = { user = \"me\", password = \"¶\" }\n"),
        ("config.local.json", "{\"passwordDb\":\"§\"}"),
        ("auth.json", "{\"github-oauth\":{\"github.com\":\"§\"}}"),
        ("hook.local.json", "{\"webhookUrl\":\"https://chat.example.test/api/webhooks/1234/§\"}"),
        ("postman_environment.json", "{\"values\":[{\"key\":\"apiKey\",\"value\":\"§\"}]}"),
        (".streamlit/secrets.toml", "[db]\npassword = \"¶\"\n"),
    ]);
}

#[test]
fn no_leak_from_ignored_files_with_other_names() {
    ignored_files_keep_their_secrets(&[
        ("kubeconfig", "users:\n- name: a\n  user:\n    token: §\n"),
        (".bundle/config", "---\nBUNDLE_GEMS__EXAMPLE__TEST: \"me:§\"\n"),
        ("secrets/stripe", "§\n"),
        ("secrets/postgres.txt", "§\n"),
        ("secrets/db_password.txt", "¶\n"),
        ("api_keys.txt", "weather: §\n"),
        ("tokens.txt", "§\n"),
        ("creds.txt", "password: §\n"),
        (".vault_pass", "§\n"),
        (".vault-token", "§\n"),
        (".secrets", "A=§\n"),
        ("credentials.csv", "User name,Secret access key\nme,§\n"),
        ("src/secrets.h", "#define WIFI_PASSWORD \"§\"\n"),
        ("lib/Credentials.H", "#define WIFI_PASSWORD \"§\"\n"),
        ("Secrets.swift", "let apiKey = \"§\"\n"),
        ("secrets.ps1", "$env:API_TOKEN = \"§\"\n"),
        (".flaskenv", "DB_PASSWORD=¶\n"),
        (".Renviron", "DB_PASSWORD=¶\n"),
        ("env.production", "DB_PASSWORD=¶\n"),
        (".s3cfg", "secret_key = §\n"),
        (".pgpass", "db.example.test:5432:shop:me:¶\n"),
        (".aws/credentials", "[default]\naws_secret_access_key = §\n"),
    ]);
}

#[test]
fn no_leak_of_dotenv_values_that_a_check_prints() {
    let lines = [
        "PASSWORD_DB=¶",
        "MYSQL_PASSWORD_ROOT=¶",
        "PASS_EMAIL=¶",
        "JWT_SECRET_USER=¶",
        "DB_PASSWORD=\"¶\" # note",
        "A_URL=postgres://me:¶(1)@db/shop",
        "B_URL=mysql://me:¶#1@db/shop",
        "C_URL=redis://:¶@db",
        "DB_CONNECTION=me:¶@tcp(db:3306)/shop",
        "JDBC_URL=jdbc:oracle:thin:me/¶@db:1521/x",
        "DB_DSN=me:¶@tcp(db:3306)/shop",
        "NEO4J_AUTH=neo4j/¶",
        "BASIC_AUTH=admin:¶",
        "SENHA=¶",
        "SMTP_URL=\"smtps://me@example.test:¶@smtp.example.test\"",
        "API_KEYS=first-one-1,¶",
        "export X_PASS = '¶'",
    ];
    let world = World::new(vec![Step::say("Done.")]);
    let each: Vec<_> = lines.iter().enumerate().map(|(number, line)| filled(line, number)).collect();
    world.write(".env", each.iter().map(|(line, _)| format!("{line}\r\n")).collect::<String>());
    world.write("t.py", "print(dict(l.strip().split('=', 1) for l in open('.env'))); raise SystemExit(1)");
    let result = world.shim().delegate(world.task(&["a"], json!({ "test_command": ["python3", "t.py"] })));
    let values: Vec<_> = each.into_iter().map(|(_, value)| value).collect();
    none_leaked(&world, &result, &values);
}

#[test]
fn no_leak_of_a_chosen_password_in_settings_that_git_does_not_ignore() {
    let table = [
        ("config/database.yml", "production:\n  password: ¶\n"),
        ("config.ini", "[db]\npassword = ¶\n"),
        ("src/main/resources/application.properties", "spring.datasource.password=§\n"),
        ("config.json", "{\"password\":\"§\"}"),
    ];
    let world = World::new(runs("true"));
    let mut values = plant(&world.project, &table);
    world.write("db.toml", "password = \"Sunshine2024!\"\n");
    values.push("Sunshine2024!".into());
    let result = run(&world, &format!("cat db.toml {}", names(&table)));
    none_leaked(&world, &result, &values);
}

#[test]
fn no_leak_from_a_symlinked_secrets_file() {
    let table = [
        ("secrets.yml", "stripe: §\n"),
        ("terraform.tfvars", "db_password = \"§\"\n"),
        ("credentials.json", "{\"client_secret\":\"§\"}"),
        (".mcp.json", "{\"env\":{\"A_TOKEN\":\"§\"}}"),
        (".env", "A=§\n"),
    ];
    let mut world = World::new(runs("true"));
    world.write(".gitignore", names(&table).replace(' ', "\n"));
    world.commit_all();
    let values = plant(&world.project, &table);
    world.sh(&format!(
        "git worktree add -q ../work; for f in {}; do ln -s $PWD/$f ../work/; done",
        names(&table)
    ));
    world.project = world.root.join("work");
    let result = run(&world, &format!("cat {}", names(&table)));
    none_leaked(&world, &result, &values);
}

#[test]
fn no_leak_from_a_utf16_secrets_file() {
    let world = World::new(runs("true"));
    let text = format!("\u{feff}{{\"apiKey\": \"{}\"}}\r\n", secret(0));
    world.write("secrets.json", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    run(&world, "cat secrets.json");
    assert!(!world.last_output().replace('\0', "").contains(&secret(0)), "{:?}", world.last_output());
}

#[test]
fn no_leak_from_a_dotenv_that_is_a_named_pipe() {
    let world = World::new(runs("true"));
    world.sh("mkfifo .env");
    let mut writer = world.command("sh").args(["-c", "echo 'DB_PASSWORD=Tulip77!x' > .env"]).spawn().unwrap();
    let result = run(&world, "perl -e 'alarm 3; exec @ARGV' cat .env");
    let _ = writer.kill();
    let _ = writer.wait();
    none_leaked(&world, &result, &["Tulip77!x".into()]);
}

#[test]
fn no_leak_from_ignored_settings_of_neighbours() {
    let table = [
        ("apps/api/config/local.json", "{\"password\":\"§\"}"),
        ("../lib/src/conf/local.json", "{\"password\":\"§\"}"),
        ("../lib/local_settings.py", "SECRET_KEY = '§'\n"),
        ("../lib/secrets.py", "SECRET_KEY = '§'\n"),
        ("apps/web/nested/src/conf/local.json", "{\"password\":\"§\"}"),
    ];
    let mut world = World::new(runs("true"));
    world.write("apps/api/.gitignore", "local.json\n");
    world.write("apps/web/package.json", r#"{"dependencies":{"lib":"file:../../../lib"}}"#);
    world.commit_all();
    world.write("../lib/package.json", "{}");
    world.write("../lib/.gitignore", "local*\nsecrets.py\n");
    world.write("apps/web/nested/.gitignore", "local.json\n");
    world.sh("git init -q ../lib; git init -q apps/web/nested");
    let values = plant(&world.project, &table);
    world.project.push("apps/web");
    let result = run(&world, &format!("cd ../..; cat {}", names(&table)));
    assert_eq!(result["redacted"], table.len(), "{}", world.last_output());
    none_leaked(&world, &result, &values);
}

#[test]
fn no_leak_of_logins_in_the_homes_harmless_settings_and_toolchains() {
    let table = [
        (".bundle/config", "---\nBUNDLE_GEMS__CONTRIBSYS__COM: \"me:§\"\n"),
        (".condarc", "channels:\n  - https://conda.example.test/t/ab-§/private\n"),
        (".config/uv/uv.toml", "[[index]]\nurl = \"https://dl.example.test/§/acme/python/simple/\"\n"),
        (".config/mise/config.toml", "[env]\nA_TOKEN = '§'\n"),
        (".cargo/config.toml", "[registries.a]\ntoken = '§'\n"),
        (".gitconfig", "[sendemail]\n\tsmtpPass = ¶\n"),
        (".virtualenvs/other/bin/postactivate", "export DB_PASSWORD='¶'\n"),
        (".conda/envs/other/conda-meta/state", "{\"env_vars\": {\"API_TOKEN\": \"§\"}}"),
        (".nvm/versions/node/v22/etc/npmrc", "//r.example.test/:_authToken=§\n"),
        (".rbenv/vars", "DB_PASSWORD=¶\n"),
    ];
    let world = World::new(runs("true"));
    let values = plant(&world.home, &table);
    let result = run(&world, &format!("cd; cat {}", names(&table)));
    none_leaked(&world, &result, &values);
}

#[test]
fn no_leak_through_ordinary_path_entries() {
    let table = [
        ("dotfiles/aws/credentials", "[default]\naws_secret_access_key = §\n"),
        ("dotfiles/gh/hosts.yml", "oauth_token: §\n"),
        ("dotfiles/notes/diary.txt", "§\n"),
        ("bin/.env", "DB_PASSWORD=¶\n"),
        ("scripts/backup/.env", "DB_PASSWORD=¶\n"),
        ("scripts/.env", "DB_PASSWORD=¶\n"),
        ("code/tool/deploy/.env", "DB_PASSWORD=¶\n"),
        ("code/tool/customers.csv", "§\n"),
        ("Documents/letter.txt", "§\n"),
    ];
    let mut world = World::new(runs("true"));
    let values = plant(&world.home, &table);
    world.sh("cd; mkdir -p dotfiles/bin dotfiles/lib code/tool/bin code/tool/lib .local/bin; touch code/tool/bin/tool
        git init -q dotfiles; git init -q code/tool; ln -s ~/code/tool/bin/tool .local/bin");
    let bins: String = ["dotfiles/bin", "bin", "scripts", ".local/bin"]
        .map(|bin| format!(":{}", world.home.join(bin).display()))
        .concat();
    world.set_var("PATH", &format!("{}{bins}", world.env["PATH"]));
    let result = run(&world, &format!("cd; cat {}", names(&table)));
    none_leaked(&world, &result, &values);
}

#[test]
fn no_leak_of_every_project_through_cd_dotdot_in_a_script() {
    let table = [("code/other/customers.csv", "§\n"), ("code/other/.env", "A=§\n")];
    let mut world = World::new(runs("true"));
    world.project = world.home.join("code/app");
    let values = plant(&world.home, &table);
    files::write(world.home.join("code/package.json"), "{}");
    world.write(
        "package.json",
        r#"{"scripts":{"build":"cd client && npm run build && cd .. && node pack.js"}}"#,
    );
    world.commit_all();
    let result = run(&world, &format!("cd; cat {}", names(&table)));
    none_leaked(&world, &result, &values);
}

#[test]
fn no_leak_of_a_private_key_under_an_ordinary_name() {
    let world = World::new(runs("true"));
    let body: Vec<String> = (0..8).map(|n| secret(n) + &secret(n + 50)).collect();
    let key = |lines: &[String]| {
        format!(
            "-----BEGIN OPENSSH PRIVATE KEY-----\n{}\n-----END OPENSSH PRIVATE KEY-----\n",
            lines.join("\n")
        )
    };
    world.write(".gitignore", "id_*\ndeploy_key\n");
    world.commit_all();
    world.write("id_ed25519_deploy", key(&body[..4]));
    world.write("deploy_key", key(&body[4..]));
    let result = run(
        &world,
        &format!("grep -rni {} .; grep -rni {} .; wc -l deploy_key id_*", &body[1][..3], &body[5][..3]),
    );
    none_leaked(&world, &result, &body);
}
