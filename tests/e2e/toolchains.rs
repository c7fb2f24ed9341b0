//! Real projects build and pass their tests under a narrow scope.
//!
//! The Go test runs where `DEEPSEEK_SUBAGENT_TEST_GO` is set.

use std::path::PathBuf;
use std::process::Command;

use harness::{World, succeed, tools};
use scripted::Step;
use serde_json::json;

use crate::{assert_has, assert_status, changed};

/// Only Linux gives the sandbox a loopback of its own.
fn allow_loopback_on_macos(world: &World) {
    if cfg!(target_os = "macos") {
        world.configure(&format!("[projects.{}]\nallow_local_network = true", json!(world.project)));
    }
}

/// The subagent fixes `file` under a scope of that file, then of its directory, where it also runs the check itself.
fn fix_and_check(world: &World, file: &str, check: &str) {
    allow_loopback_on_macos(world);
    let (broken, mut shim) = (world.read(file), world.shim());
    for scope in [file, file.rsplit_once('/').unwrap().0] {
        world.write(file, &broken);
        let mut script = vec![Step::shell(format!("sed -i.bak s/41/42/ {file} && rm {file}.bak"))];
        script.extend(
            (scope != file).then(|| Step::shell(format!("{check} && echo passes-for-the-subagent-$?"))),
        );
        world.model.set_script(script.into_iter().chain([Step::say("Fixed.")]).collect());
        let result = shim.delegate(
            world.task(&[scope], json!({ "test_command": ["sh", "-c", check], "repair_rounds": 0 })),
        );
        assert_status(&result, "ready_for_review");
        assert_eq!(
            (changed(&result), &result["verification"]["status"]),
            (vec![format!("modified {file}")], &json!("passed"))
        );
    }
}

fn world_with(files: &[(&str, &str)]) -> World {
    let world = World::new(vec![Step::say("unused")]);
    files.iter().for_each(|(path, text)| world.write(path, text));
    world
}

fn copy_node_modules(world: &World) {
    let installed = tools::npm("vite", "vitest", &["vite@7", "vitest@3"]);
    succeed(Command::new("cp").arg("-RP").arg(installed.join("node_modules")).arg(&world.project));
}

#[test]
fn cargo_with_a_loopback_server() {
    let test = r#"#[test] fn serves() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        assert_eq!(demo::ANSWER, 42);
    }"#;
    let mut world = world_with(&[
        (
            "Cargo.toml",
            "[package]\nname = \"demo\"\nversion = \"0.1.0\"\nedition = \"2021\"\n[lib]\ndoctest = false\ntest = false\n",
        ),
        ("src/lib.rs", "pub const ANSWER: u8 = 41;\n"),
        ("tests/serve.rs", test),
    ]);
    for (name, default) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
        let dir =
            std::env::var_os(name).map_or_else(|| std::env::home_dir().unwrap().join(default), PathBuf::from);
        world.set_var(name, dir.to_str().unwrap());
    }
    fix_and_check(&world, "src/lib.rs", "cargo test");
    assert!(world.has("Cargo.lock") && world.has("target/debug"));
}

#[test]
fn npm_with_vitest_and_a_dotenv() {
    let test = "import { test, expect } from 'vitest'; import http from 'node:http'; import { answer } from '../src/answer.js';
        test('serves', async () => {
          const server = http.createServer((_, reply) => reply.end(`${answer} ${import.meta.env.VITE_NAME}`));
          await new Promise(ready => server.listen(0, '127.0.0.1', ready));
          expect(await (await fetch(`http://127.0.0.1:${server.address().port}`)).text()).toBe('42 demo');
          server.close();
        });";
    let world = world_with(&[
        ("package.json", r#"{ "type": "module", "scripts": { "test": "vitest run" } }"#),
        ("vitest.config.js", "export default {};"),
        (".env", "VITE_NAME=demo\n"),
        ("src/answer.js", "export const answer = 41;\n"),
        ("test/answer.test.js", test),
    ]);
    harness::files::write(world.home.join(".npmrc"), "//registry.example.test/:_authToken=made-up\n");
    copy_node_modules(&world);
    fix_and_check(&world, "src/answer.js", "npm test");
    // The subagent's own run fails for want of the hidden file, as its prompt says it may.
    assert!(!world.last_output().contains("passes-for-the-subagent"), "{}", world.last_output());
}

#[test]
fn vite_builds_one_package_of_a_monorepo() {
    let world = world_with(&[
        ("package.json", r#"{ "private": true, "workspaces": ["packages/*"] }"#),
        (".gitignore", "dist\nnode_modules\n"),
        ("packages/other/package.json", r#"{ "name": "other" }"#),
        (
            "packages/web/package.json",
            r#"{ "name": "web", "type": "module", "scripts": { "build": "vite build" } }"#,
        ),
        ("packages/web/vite.config.js", "export default {};"),
        ("packages/web/.env", "VITE_NAME=from-dotenv\n"),
        ("packages/web/index.html", r#"<script type="module" src="/src/main.js"></script>"#),
        ("packages/web/src/main.js", "console.log(41, import.meta.env.VITE_NAME);\n"),
        ("packages/web/dist/stale.js", ""),
    ]);
    copy_node_modules(&world);
    fix_and_check(
        &world,
        "packages/web/src/main.js",
        "npm run build -w web && grep -r '42,.from-dotenv' packages/web/dist",
    );
    assert!(!world.has("packages/web/dist/stale.js"));
}

#[test]
fn pytest_with_a_virtualenv() {
    let mut world = world_with(&[
        ("pytest.ini", "[pytest]\npythonpath = .\n"),
        ("demo/answer.py", "ANSWER = 41\n"),
        (
            "tests/test_answer.py",
            "from demo.answer import ANSWER\ndef test_it(tmp_path):\n    (tmp_path / 'x').write_text('x')\n    assert ANSWER == 42\n",
        ),
    ]);
    let path = format!(
        "{}:{}",
        tools::pip("pytest", "pytest", &["pytest"]).join("bin").display(),
        world.env["PATH"]
    );
    world.set_var("PATH", &path);
    fix_and_check(&world, "demo/answer.py", "pytest -q");
    assert_has(&world.last_output(), "passes-for-the-subagent-0");
}

#[test]
fn go_with_its_build_cache() {
    if std::env::var_os("DEEPSEEK_SUBAGENT_TEST_GO").is_none() {
        return eprintln!("not run: set DEEPSEEK_SUBAGENT_TEST_GO=1 with `go` on the PATH");
    }
    let world = world_with(&[
        ("go.mod", "module demo\n\ngo 1.21\n"),
        ("main.go", "package main\n\nimport \"demo/answer\"\n\nfunc main() { println(answer.Value) }\n"),
        ("answer/answer.go", "package answer\n\nconst Value = 41\n"),
        (
            "answer/answer_test.go",
            "package answer\n\nimport \"testing\"\n\nfunc TestValue(t *testing.T) {\n\tif Value != 42 {\n\t\tt.Fail()\n\t}\n}\n",
        ),
    ]);
    fix_and_check(&world, "answer/answer.go", "go test ./... && go build -o $TMPDIR/demo .");
    assert_has(&world.last_output(), "passes-for-the-subagent-0");
}
