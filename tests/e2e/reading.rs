//! Outside the project, only the system, the toolchains and what belongs with the project can be read.

use harness::{Setup, World, files};
use serde_json::json;

use crate::{assert_has, assert_kept_secret, assert_status, on_every_setup, runs, world_on};

on_every_setup!(
    nothing_of_the_persons_is_readable,
    the_enclosing_repository_is_readable_without_its_credentials,
    toolchains_in_the_home_work_without_their_logins,
    dependencies_that_the_project_points_to_are_readable,
    the_hidden_setting_makes_more_credentials,
);

/// Plain words, so that only the sandbox can keep them from the model.
const PRIVATE: &str = "a private sentence";

/// The subagent and then the check run the script. Returns what the subagent saw, and the result.
fn run_by_both(world: &World, script: &str) -> (String, serde_json::Value) {
    world.model.set_script(runs(&format!("date >> work.txt; {script}")));
    let check = json!({ "test_command": ["sh", "-c", script], "repair_rounds": 0 });
    let result = world.shim().delegate(world.task(&["work.txt"], check));
    (world.last_output(), result)
}

fn nothing_of_the_persons_is_readable(setup: Setup) {
    let mut world = world_on(setup, runs("true"));
    world.project = world.home.join("code/app");
    let private = "code/other/.env code/other/main.py Documents/letter.txt Downloads/a.pem .claude/.credentials.json .pgpass \
        .m2/settings.xml .mozilla/firefox/x/logins.json .config/any-tool/auth .local/share/keyrings/login .cache/huggingface/token \
        .gradle/gradle.properties .gem/credentials go/src/mine/main.go notes.txt ../elsewhere/data.csv";
    private.split_whitespace().for_each(|name| files::write(world.home.join(name), PRIVATE));
    world.write("README.md", "");
    // Neither a repository of dotfiles nor a link into the person's own files opens anything.
    world.sh("git init -q ~; ln -s ~ home; ln -s ~/Documents docs; ln -s ~/.pgpass pass; ln -s ~/.config/any-tool tool");
    let (seen, result) =
        run_by_both(&world, &format!("cat docs/* pass tool/* home/notes.txt; cd; ls -A; cat {private}"));
    assert!(!seen.contains("\nDocuments\n") || cfg!(target_os = "macos"), "{seen}");
    assert_kept_secret(&world, &result, &[PRIVATE]);
}

fn the_enclosing_repository_is_readable_without_its_credentials(setup: Setup) {
    let mut world = world_on(setup, runs("true"));
    world.write("apps/api/server.js", "const TOKEN = 'sibling source';\n");
    world.write("apps/web/index.js", "\n");
    world.commit_all();
    world.write("apps/api/.env", format!("# TOKEN: {PRIVATE}\n"));
    world.write("apps/api/secrets.yml", "TOKEN: made-up-sibling-41c9\n");
    world.project.push("apps/web");
    let (seen, result) =
        run_by_both(&world, "git log --format=%s; grep -r TOKEN ..; git status --short >/dev/null");
    ["start", "sibling source", "TOKEN: [hidden:"].iter().for_each(|part| assert_has(&seen, part));
    assert_status(&result, "ready_for_review");
    assert_kept_secret(&world, &result, &[PRIVATE, "made-up-sibling"]);
}

fn toolchains_in_the_home_work_without_their_logins(setup: Setup) {
    let mut world = world_on(setup, runs("true"));
    let program = |path: &str, reads: &str| {
        files::write_program(world.home.join(path), format!("#!/bin/sh\ncat \"$HOME/{reads}\"\n"));
        files::write(world.home.join(reads), "found ");
    };
    program(".cargo/bin/my-cargo", ".cargo/registry/cache/crate");
    program(".asdf/shims/my-ruby", ".asdf/installs/ruby/3/lib/a.rb");
    program(".local/share/mise/shims/my-go", "go/pkg/mod/a.go");
    program("tools/odd 1.0/bin/my-odd", "tools/odd 1.0/lib/data");
    program("apps/linked/bin/my-linked", "apps/linked/libexec/data");
    program(".fly/bin/my-fly", ".tool-versions");
    for login in
        [".cargo/credentials.toml", ".fly/config.yml", "tools/odd 1.0/auth.json", ".local/share/other/login"]
    {
        files::write(world.home.join(login), PRIVATE);
    }
    world.sh("cd; mkdir .local/bin; ln -s ../../apps/linked/bin/my-linked .local/bin; ln -s 'odd 1.0' tools/current");
    let bins = [
        ".cargo/bin",
        ".asdf/shims",
        ".local/share/mise/shims",
        "tools/current/bin",
        ".local/bin",
        ".fly/bin",
        "",
    ];
    let bins: String = bins.iter().map(|bin| format!(":{}", world.home.join(bin).display())).collect();
    world.set_var("PATH", &format!("{}{bins}", world.env["PATH"]));

    let script = "cd; cat .cargo/cred* .fly/*.yml tools/odd*/auth.json .local/share/other/login 2>/dev/null
        my-cargo && my-ruby && my-go && my-odd && my-linked && my-fly";
    let (seen, result) = run_by_both(&world, script);
    assert_has(&seen, &"found ".repeat(6));
    assert_status(&result, "ready_for_review");
    assert_kept_secret(&world, &result, &[PRIVATE]);
}

fn dependencies_that_the_project_points_to_are_readable(setup: Setup) {
    let mut world = world_on(setup, runs("true"));
    world.write("Cargo.toml", "[dependencies]\ncore = { path = \"../my core\" }\n");
    world.write("package.json", r#"{ "dependencies": { "ui": "file:../ui" } }"#);
    world.write("../my core/Cargo.toml", "[dependencies]\ndeep.path = '../deep'\n");
    for file in
        ["my core/a", "deep/a", "deep/Cargo.toml", "ui/a", "ui/package.json", "shared/a", "editable/a"]
    {
        world.write(&format!("../{file}"), "found ");
    }
    world.write("../ui/.env", format!("# {PRIVATE}"));
    world.sh("ln -s ../shared assets");
    world.commit_all();
    world.sh("git worktree add -q ../work");
    world.project = world.root.join("work");
    world.write(".venv/lib/python3/site-packages/mine.pth", format!("{}/editable\n", world.root.display()));

    let (seen, result) = run_by_both(&world, "cat ../ui/.env 2>&1; git log --format=%s && cat ../*/a");
    assert_has(&seen, &format!("start\n{}", "found ".repeat(5)));
    assert_status(&result, "ready_for_review");
    assert_kept_secret(&world, &result, &[PRIVATE]);
}

fn the_hidden_setting_makes_more_credentials(setup: Setup) {
    let world = world_on(setup, runs("true"));
    ["src/customers/list.csv", "notes.md"].iter().for_each(|file| world.write(file, PRIVATE));
    world.write("src/prod.yml", "database: {pin: made-up-pin-77e0}\n");
    world.commit_all();
    let hidden = r#"hidden = ["src/customers", "notes.md", "src/prod.yml", "not/there"]"#;
    world.configure(&format!("[projects.{}]\n{hidden}", json!(world.project)));
    world.model.set_script(runs("cat src/customers/* notes.md src/prod.yml; rm -r src/*; echo x > src/a"));
    let mut shim = world.shim();
    let result = shim.delegate(world.task(&["src"], json!({ "test_command": ["cat", "src/prod.yml"] })));
    assert_eq!(result["verification"]["output_tail"], "database: {pin: [hidden]}", "{result:#}");
    assert_eq!(world.read("src/customers/list.csv"), PRIVATE);
    assert!(files::holding(&world.config, PRIVATE).is_empty());
    assert_kept_secret(&world, &result, &[PRIVATE, "made-up-pin"]);
    assert_has(
        &shim.call("implement_task", world.task(&["notes.md"], json!({}))).refused("invalid_arguments"),
        "hidden",
    );
}

#[test]
fn a_path_that_is_out_of_reach_is_named_with_the_setting_that_opens_it() {
    let world = World::new(runs("true"));
    let data = world.home.join("test data/a.csv");
    files::write(&data, "rows\n");
    let script = format!("cat {data:?}");
    let advice = format!("cannot read {}. If the task needs that, add it to readable", data.display());
    assert_has(run_by_both(&world, &script).1["verification"]["fix"].as_str().unwrap(), &advice);
    world.model.set_script(runs(&script));
    assert_has(world.shim().delegate(world.task(&["a"], json!({})))["notes"][0].as_str().unwrap(), &advice);

    world.configure(&format!("[projects.{}]\nreadable = [\"~\"]", json!(world.project)));
    let (seen, result) = run_by_both(&world, &format!("cat {:?}/config.toml; {script}", world.config));
    assert!(seen.contains("rows") && !seen.contains("base_url"), "{seen}");
    assert_status(&result, "ready_for_review");
}

#[test]
fn a_link_or_a_manifest_that_the_subagent_wrote_opens_nothing() {
    let plants = "ln -s ../../other src/link; ln -s ../../other/a src/.env; echo 'replace x => ../../other' > src/go.mod";
    let world = World::new(runs(plants));
    ["../other/a", "../other/go.mod"].iter().for_each(|file| world.write(file, PRIVATE));
    world.write("src/a", "");
    let mut shim = world.shim();
    let first =
        shim.delegate(world.task(&["src"], json!({ "test_command": ["sh", "-c", "cat ../other/a; true"] })));
    let second = crate::turns::follow_up(&world, &mut shim, &first, "cat ../other/a", json!({}));
    assert_kept_secret(&world, &json!([first, second]), &[PRIVATE]);
}
