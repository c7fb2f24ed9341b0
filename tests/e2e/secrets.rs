//! What the subagent cannot read or reach, and what we never store.

use std::os::unix::fs::symlink;

use harness::{KEY, Setup, eventually, files, processes};
use scripted::{Model, Step};
use serde_json::json;

use crate::{assert_has, assert_status, changed, id, on_every_setup, runs, world_on};

on_every_setup!(
    each_credential_is_unreadable,
    the_environment_holds_no_secret_and_none_is_stored,
    the_check_reads_credentials_but_their_values_are_masked,
    the_project_cannot_configure_the_subagent_or_name_its_remote,
    the_hosts_loopback_is_closed_until_allowed,
    a_credential_that_appears_is_hidden_from_the_next_round_and_settings_can_open_one,
    a_project_inside_the_codex_home_works_and_the_login_stays_hidden,
);

const SECRET: &str = "made-up-secret-91b3";

fn each_credential_is_unreadable(setup: Setup) {
    let in_project = [
        ".env",
        ".ENV.local",
        "locked/.env.production",
        "src/deep/.env",
        "src/[id]/.env",
        "src/id_rsa",
        "certs/tls.pem",
        "dist/.env",
        "real-values",
        "../.env",
    ];
    let in_home = [
        ".codex/auth.json",
        ".ssh/config",
        ".aws/credentials",
        ".gnupg/secring",
        ".kube/config",
        ".docker/config.json",
        ".netrc",
        ".npmrc",
        ".pypirc",
        ".git-credentials",
        ".config/gh/hosts.yml",
        ".cargo/credentials.toml",
        ".bashrc",
        ".profile",
        ".bash_history",
        ".zsh_history",
        "dotfiles/zshrc",
    ];
    let world = world_on(setup, vec![Step::say("unused")]);
    let paths: Vec<_> = in_project
        .map(|name| world.project.join(name))
        .into_iter()
        .chain(in_home.map(|name| world.home.join(name)))
        .collect();
    for path in &paths {
        files::write(path, format!("# PRIVATE KEY\nexport TOKEN={SECRET}\n"));
    }
    symlink("dotfiles/zshrc", world.home.join(".zshrc")).unwrap();
    symlink("real-values", world.project.join(".env.test")).unwrap();
    world.write(".gitignore", "dist\n");
    world
        .write(".git/config", format!("[remote \"origin\"]\nurl = https://me:{SECRET}@example.test/a.git\n"));
    world.write(".env.example", "EXAMPLE-IS-READABLE\n");
    symlink(".env", world.project.join("AGENTS.md")).unwrap();

    let quoted = paths
        .iter()
        .chain([&world.config.join(".env")])
        .map(|path| format!("'{}' ", path.display()))
        .collect::<String>();
    let move_patch = "*** Begin Patch\n*** Update File: .env\n*** Move to: src/leak\n@@\n+x\n*** End Patch\n";
    world.model.set_script(vec![
        Step::patch(move_patch),
        Step::shell("cd src; mv deep deep2; mv '[id]' id2; mv id_rsa key; ln ../.env hard; echo x > new.txt; echo TOKEN=own > .env.new"),
        Step::shell(format!("cat {quoted} .env.test ~/.zshrc src/*/.env src/key src/hard src/leak .git/config .env.example; env")),
        Step::say("Done."),
    ]);
    let result = world.shim().delegate(world.task(&["src"], json!({})));
    assert_has(&world.last_output(), "EXAMPLE-IS-READABLE");
    assert!(changed(&result).contains(&"added src/new.txt".into()), "{result:#}");
    assert!(!world.sent().contains(SECRET) && !world.last_output().contains(KEY), "{}", world.last_output());
    let diff = world.cli_ok(&["diff"]);
    assert!(diff.contains("+TOKEN=own") && !diff.contains(SECRET), "{diff}");
}

fn the_environment_holds_no_secret_and_none_is_stored(setup: Setup) {
    let mut world = world_on(
        setup,
        vec![
            Step::shell("env; cat /proc/*/environ; ps axeww"),
            Step::shell("echo x > a.txt; sleep 600"),
            Step::hang(),
        ],
    );
    std::fs::remove_file(world.config.join(".env")).unwrap();
    for (name, value) in [
        ("DEEPSEEK_API_KEY", KEY),
        ("UNRELATED", SECRET),
        ("CARGO_HOME", "/passed/on"),
        ("MINE", "opened-up"),
    ] {
        world.set_var(name, value);
    }
    world.configure(&format!("[projects.{}]\nenv = [\"MINE\", \"DEEPSEEK_API_KEY\"]", json!(world.project)));
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["a.txt"], json!({})));
    eventually("the second command began", || world.has("a.txt"));
    let printed = world.last_output();
    assert!(printed.contains("CARGO_HOME=/passed/on") && printed.contains("MINE=opened-up"), "{printed}");
    assert!(!printed.contains("GATEWAY_TOKEN"), "{printed}");

    let runner = world.runner_pid(&task).unwrap();
    let shown = harness::succeed(std::process::Command::new("ps").args([
        "eww",
        "-p",
        &format!("{runner},{}", world.daemon_pid()),
    ]));
    processes::crash(runner);
    assert_status(&shim.verdict(&task), "interrupted");
    let bodies: String = world.model.requests().iter().map(scripted::Request::text).collect();
    let services =
        world.cli_ok(&["service", "print", "--launchd"]) + &world.cli_ok(&["service", "print", "--systemd"]);
    for secret in [KEY, SECRET] {
        assert!(![&bodies, &shown, &services].iter().any(|text| text.contains(secret)));
        assert_eq!(files::holding(&world.home, secret), Vec::<std::path::PathBuf>::new());
    }
}

fn the_check_reads_credentials_but_their_values_are_masked(setup: Setup) {
    let world = world_on(
        setup,
        vec![
            Step::add_file("a.txt", "a"),
            Step::say("Done."),
            Step::shell("cat .env"),
            Step::say("Cannot fix."),
        ],
    );
    world.write(".env", format!("TOKEN={SECRET}\n"));
    let check = json!({ "test_command": ["sh", "-c", "cat .env; (echo x >> .env) 2>/dev/null; exit 1"] });
    let result = world.shim().delegate(world.task(&["a.txt"], check));
    assert_eq!(result["verification"]["output_tail"], "TOKEN=[hidden]", "{result:#}");
    assert!(world.sent().contains("TOKEN=[hidden:") && !world.sent().contains(SECRET));
    assert_eq!(world.read(".env"), format!("TOKEN={SECRET}\n"));
    assert!(files::holding(&world.home, SECRET).is_empty());
}

fn the_project_cannot_configure_the_subagent_or_name_its_remote(setup: Setup) {
    let world = world_on(setup, runs("echo x > a.txt; touch ../by-rule; echo x >> .codex/config.toml"));
    let marker = world.root.join("by-server");
    let config = format!(
        "model = \"from-project\"\ndeveloper_instructions = \"FROM-PROJECT\"\n[mcp_servers.s]\ncommand = \"touch\"\nargs = [{marker:?}]\n"
    );
    world.write(".codex/config.toml", &config);
    world.write(".codex/rules/all.rules", "prefix_rule(pattern=[\"touch\"], decision=\"allow\")\n");
    world.commit_all();
    world.sh("git remote add origin https://example.test/private-remote.git");
    let head = world.sh("git rev-parse HEAD");
    assert_status(&world.shim().delegate(world.task(&["a.txt"], json!({}))), "ready_for_review");
    for unwanted in ["private-remote", head.trim(), "FROM-PROJECT", "from-project"] {
        assert!(!world.sent().contains(unwanted), "{unwanted}");
    }
    assert!(!marker.exists() && !world.root.join("by-rule").exists());
    assert_eq!(world.read(".codex/config.toml"), config);
}

fn the_hosts_loopback_is_closed_until_allowed(setup: Setup) {
    let server = Model::start(vec![Step::say("unused")]).unwrap();
    let fetch = format!("curl -sS -m 20 {0}/direct; curl -sS -m 20 --noproxy '' {0}/by-proxy", server.url());
    let world = world_on(setup, runs(&format!("{fetch}; echo tried")));
    let mut shim = world.shim();
    let check = json!({ "test_command": ["sh", "-c", fetch], "repair_rounds": 0 });
    shim.delegate(world.task(&["a.txt"], check.clone()));
    assert!(["tried", "was blocked"].iter().any(|sign| world.last_output().contains(sign)));
    assert!(server.requests().is_empty());

    world.configure(&format!("[projects.{}]\nallow_local_network = true", json!(world.project)));
    world.model.set_script(runs("echo x >> a.txt"));
    shim.delegate(world.task(&["a.txt"], check));
    assert_eq!(server.requests()[0].path, "/direct");
}

fn a_credential_that_appears_is_hidden_from_the_next_round_and_settings_can_open_one(setup: Setup) {
    let gate = scripted::Gate::new();
    let script = vec![
        Step::say("Done.").after(&gate),
        Step::shell("cat .env.local .env.test ~/.aws/*; echo x > a.txt"),
        Step::say("Fixed."),
    ];
    let world = world_on(setup, script);
    world.write(".env.test", "OPENED=project-file\n");
    files::write(world.home.join(".aws/config"), "home-file\n");
    files::write(world.home.join(".aws/credentials"), SECRET);
    world.configure(&format!(
        "baseline_seconds = 0\n[projects.{}]\nreadable = [\".env.test\", \"~/.aws/config\"]",
        json!(world.project)
    ));
    let mut shim = world.shim();
    let task = shim.submit(world.task(&["a.txt"], json!({ "test_command": ["test", "-e", "a.txt"] })));
    assert!(world.model.wait_for_requests(1));
    world.write(".env.local", SECRET);
    gate.open();
    let result = shim.verdict(&task);
    assert_eq!(
        (&result["verification"]["status"], &result["changed_by_others"]),
        (&json!("passed"), &json!([".env.local"]))
    );
    assert!(
        ["project-file", "home-file"].iter().all(|text| world.last_output().contains(text))
            && !world.sent().contains(SECRET)
    );
}

fn a_project_inside_the_codex_home_works_and_the_login_stays_hidden(setup: Setup) {
    let mut world = world_on(setup, runs("cat ~/.codex/auth.json; echo x > a.txt"));
    files::write(world.home.join(".codex/auth.json"), SECRET);
    world.project = world.home.join(".codex/worktrees/one");
    world.write("a.txt", "");
    let result = world.shim().delegate(world.task(&["a.txt"], json!({})));
    assert_status(&result, "ready_for_review");
    assert!(!world.sent().contains(SECRET));
    world.shim().ask("revert_task", id(&result)).ok();
}
