//! Real projects build and pass their tests under a narrow scope.
//!
//! The Go test runs where `DEEPSEEK_SUBAGENT_TEST_GO` is set, and Gradle's where `DEEPSEEK_SUBAGENT_TEST_GRADLE` is.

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

#[track_caller]
fn passes_for_both(world: &World, file: &str, check: &str) {
    fix_and_check(world, file, check);
    assert_has(&world.last_output(), "passes-for-the-subagent-0");
}

fn put_on_path(world: &mut World, bin: PathBuf) {
    let path = format!("{}:{}", bin.display(), world.env["PATH"]);
    world.set_var("PATH", &path);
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
        (".env.local", "VITE_NAME=demo\n"),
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
    put_on_path(&mut world, tools::pip("pytest", "pytest", &["pytest"]).join("bin"));
    passes_for_both(&world, "demo/answer.py", "pytest -q");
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
    passes_for_both(&world, "answer/answer.go", "go test ./... && go build -o $TMPDIR/demo .");
}

#[test]
fn uv_runs_its_project_without_a_network() {
    let mut world = world_with(&[
        ("pyproject.toml", "[project]\nname = \"demo\"\nversion = \"1\"\nrequires-python = \">=3\"\n"),
        ("demo/answer.py", "ANSWER = 41\n"),
    ]);
    put_on_path(&mut world, tools::pip("uv", "uv", &["uv"]).join("bin"));
    world.sh("uv sync --offline --quiet");
    passes_for_both(
        &world,
        "demo/answer.py",
        "uv run python -c 'from demo.answer import ANSWER; assert ANSWER == 42'",
    );
}

#[test]
fn pnpm_tests_a_monorepo_through_tsx() {
    let package = r#"{ "name": "app", "type": "module", "scripts": { "test": "tsx test.ts" }, "dependencies": { "lib": "workspace:*" } }"#;
    let mut world = world_with(&[
        ("package.json", r#"{ "private": true }"#),
        ("pnpm-workspace.yaml", "packages: ['packages/*']\n"),
        ("packages/lib/package.json", r#"{ "name": "lib", "type": "module", "main": "index.ts" }"#),
        ("packages/lib/index.ts", "export const answer: number = 41;\n"),
        ("packages/app/package.json", package),
        ("packages/app/test.ts", "import { answer } from 'lib';\nprocess.exit(answer - 42);\n"),
    ]);
    put_on_path(&mut world, tools::npm("pnpm", "pnpm", &["pnpm@10", "tsx@4"]).join("node_modules/.bin"));
    world.sh("pnpm install --offline --silent");
    passes_for_both(&world, "packages/lib/index.ts", "pnpm -r test");
}

#[test]
fn make_rebuilds_a_tree_that_was_built_in_place() {
    let makefile = "app: main.o src/answer.o util/util.o\n\tcc -o $@ $^\nmain.o src/answer.o util/util.o: src/answer.h\ncheck: app\n\t./app\n";
    let world = world_with(&[
        (".gitignore", "*.o\n/app\n"),
        ("Makefile", makefile),
        ("main.c", "int answer(void), expected(void);\nint main(void) { return answer() != expected(); }\n"),
        ("src/answer.h", "#define ANSWER 41\n"),
        ("src/answer.c", "#include \"answer.h\"\nint answer(void) { return ANSWER; }\n"),
        ("util/util.c", "int expected(void) { return 42; }\n"),
    ]);
    world.commit_all();
    world.sh("make app");
    passes_for_both(&world, "src/answer.h", "make check");
}

const JAVA_MAIN: &str = "public class Main { public static void main(String[] a) throws Exception {
    java.io.File.createTempFile(\"demo\", null); System.exit(41 - 6 * 7); } }\n";

#[test]
fn java_makes_a_temporary_file_in_both_modes() {
    for sandbox_per_command in [false, true] {
        let world = crate::world_on(harness::Setup { sandbox_per_command, ..Default::default() }, Vec::new());
        world.write("src/Main.java", JAVA_MAIN);
        passes_for_both(&world, "src/Main.java", "java src/Main.java");
    }
}

#[test]
fn gradle_builds_offline_and_leaves_the_persons_home_alone() {
    if std::env::var_os("DEEPSEEK_SUBAGENT_TEST_GRADLE").is_none() {
        return eprintln!("not run: set DEEPSEEK_SUBAGENT_TEST_GRADLE=1 with `gradle` on the PATH");
    }
    let world = world_with(&[
        (".gitignore", ".gradle\nbuild\n"),
        ("settings.gradle", ""),
        ("build.gradle", "plugins { id 'application' }\napplication.mainClass = 'Main'\n"),
        ("src/main/java/Main.java", &JAVA_MAIN.replace("41", "42")),
    ]);
    world.commit_all();
    allow_loopback_on_macos(&world);
    crate::first_day::assert_passes_for_both(&world, "gradle -q run");
    assert!(!world.home.join(".gradle").exists());
}
