//! Redaction must not garble source, mangle a secret, or choke on odd files.

use harness::{Setup, World};
use scripted::{Model, Request, Step};
use serde_json::json;

use crate::leaks::run;
use crate::{assert_has, assert_status, runs};

fn source_is_unchanged(settings: &[(&str, &str)], source: &str) {
    let world = World::new(runs("true"));
    world.write(".gitignore", ".env*\ndist\n");
    world.write("shop/models.py", source);
    world.commit_all();
    settings.iter().for_each(|(name, text)| world.write(name, text));
    run(&world, "cat shop/models.py");
    assert_has(&world.last_output(), source);
}

#[test]
fn source_is_not_garbled_by_a_dev_password_that_is_the_projects_name() {
    source_is_unchanged(
        &[(".env", "POSTGRES_USER=shop\nPOSTGRES_PASSWORD=shop\nPOSTGRES_DB=shop\n")],
        "from shop.db import Base  # see shop/models.py\n",
    );
}

#[test]
fn source_is_not_garbled_by_harmless_dotenv_values() {
    let env = "MAX_TOKENS=128000\nTOKEN_ENCODING=utf-8\nPASSWORD_HASHER=bcrypt\nSECRETS_BACKEND=file\n\
        GOOGLE_APPLICATION_CREDENTIALS=service-account.json\nACCEPT=application/json\n\
        COOKIE_SAMESITE=strict\nCONTENT_KIND=text/html\n";
    source_is_unchanged(
        &[(".env", env)],
        "import bcrypt\nLIMIT = 128000\nwith open(p, encoding='utf-8') as file: pass\nload('service-account.json')\n\
        H = {'Accept': 'application/json', 'B': 'text/html'}\n",
    );
}

#[test]
fn source_is_not_garbled_by_ignored_build_output() {
    source_is_unchanged(
        &[
            (
                "dist/locales/en.json",
                r#"{"showPassword":"Show","passwordSave":"Save","tokenCopy":"Copy","resetPassword":"Reset"}"#,
            ),
            ("dist/grammar.json", r#"{"tokens":["import","class","return"]}"#),
        ],
        "import os\nclass A:\n    def f(self): return ['Show', 'Save', 'Copy', 'Reset']\n",
    );
}

#[test]
fn source_is_not_garbled_by_terraform_state() {
    let state = r#"{"resources":[{"type":"aws_instance","name":"web","instances":[{"attributes":{"cidr_blocks":["0.0.0.0/0"],
        "cidr_block":"10.0.0.0/16","runtime":"python3.12","handler":"index.handler","acl":"public-read"},"dependencies":["aws_vpc.main"]}]}]}"#;
    source_is_unchanged(
        &[("terraform.tfstate", state)],
        "cidr_blocks = [\"0.0.0.0/0\"]\nvpc_id = aws_vpc.main.id\nruntime = \"python3.12\"\nhandler = \"index.handler\"\n",
    );
}

#[test]
fn a_command_that_would_mangle_a_secret_is_not_run_and_a_safe_one_is() {
    let password = "Xk3$v'T%s\\t9&qLm2w";
    let model = Model::start_with(move |request: &Request, step| {
        let Some(read) = request.tool_outputs().into_iter().next() else {
            return Step::shell("cat src/local.yml");
        };
        let line = read.lines().find(|line| line.starts_with("password")).unwrap();
        match step {
            1 => Step::shell(format!("cat > src/local.yml <<EOF\n{line}\nEOF")),
            2 => Step::shell(format!("printf '{line}' > src/local.yml")),
            3 => Step::shell(format!("cat src/local.yml - > src/copy.yml <<'EOF'\n{line}\nEOF")),
            _ => Step::say("Done."),
        }
    });
    let world = World::with(Setup::default(), model.unwrap());
    world.write("src/local.yml", format!("password: {password}\n"));
    assert_status(&world.shim().delegate(world.task(&["src"], json!({}))), "ready_for_review");
    assert_eq!(world.read("src/copy.yml"), format!("password: {password}\n").repeat(2));
    let last = world.model.requests().pop().unwrap();
    last.tool_outputs()[1..3].iter().for_each(|output| assert_has(output, "Not run"));
    assert_has(&last.text(), "printf 'password: [hidden:");
}

#[test]
fn deeply_nested_and_very_long_settings_are_survived() {
    let world = World::new(runs("true"));
    world.write("secrets.yml", "[".repeat(200_000));
    world.write("secrets.toml", format!("a = {}", "[".repeat(200_000)));
    world.write("secrets.json", "{\"a\":".repeat(50_000));
    world.write("terraform.tfstate", json!({ "user_data": "echo one more step; ".repeat(5000) }).to_string());
    assert_status(&run(&world, "head -c 30000 secrets.* /dev/urandom"), "ready_for_review");
}
