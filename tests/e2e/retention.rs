//! Storage grows with changes alone, and expires.

use harness::{World, files};
use scripted::{Gate, Step};
use serde_json::json;

use crate::{assert_has, assert_status, id, runs};

fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(bytes as u64).fill(&mut noise);
    noise
}

#[test]
fn fifty_tasks_add_storage_only_for_what_they_change() {
    let world = World::new(runs("true"));
    world.fake_codex_exec(r#"echo more >> src/small.txt; echo '{"type":"turn.completed"}'"#);
    world.write("src/large.bin", noise(4 << 20));
    let mut shim = world.shim();
    let mut stored_after = |tasks: usize| {
        (0..tasks)
            .for_each(|_| assert_status(&shim.delegate(world.task(&["src"], json!({}))), "ready_for_review"));
        harness::eventually("the last runner exited", || {
            !files::snapshot(&world.config.join("runs")).keys().any(|path| path.ends_with("start.pack"))
        });
        files::total_bytes(&world.config.join("runs")) + files::total_bytes(&world.config.join("content"))
    };
    let first = stored_after(1);
    assert!(first > 4 << 20);
    assert!(stored_after(50) - first < 50 * (20 << 10));
}

#[test]
fn old_tasks_expire_but_an_active_one_keeps_its_starting_point() {
    let world = World::new(runs("echo new > src/a.txt"));
    world.write("src/a.txt", "old\n");
    world.write("src/large.bin", noise(2 << 20));
    let mut shim = world.shim();
    let old = id(&shim.delegate(world.task(&["src"], json!({})))).to_owned();
    let gate = Gate::new();
    world.model.set_script(vec![Step::shell("rm src/large.bin").after(&gate), Step::say("Done.")]);
    let active = shim.submit(world.task(&["src"], json!({})));
    assert!(world.model.wait_for_requests(3));
    world.sql("update tasks set created_at = '2020-01-01T00:00:00.000Z'; update tasks set finished_at = created_at where finished_at is not null");

    world.configure("retention_days = 0");
    assert_eq!(world.cli_json(&["gc"])["expired_tasks"], json!([]));
    world.configure("content_cache_mib = 1");
    assert_eq!(world.cli_json(&["gc"])["expired_tasks"], json!([old]));
    assert!(!world.run_dir(&old).exists() && files::total_bytes(&world.config.join("content")) <= 1 << 20);
    for tool in ["get_task_diff", "get_task_prompt", "revert_task"] {
        assert_has(&shim.ask(tool, &old).refused("expired"), "retention_days");
    }
    assert_eq!(
        (&shim.verdict(&old)["expired"], world.sql("select count(*) from task_history")),
        (&json!(true), "2".into())
    );

    gate.open();
    assert_status(&shim.verdict(&active), "ready_for_review");
    shim.ask("revert_task", &active).ok();
    assert_eq!(std::fs::read(world.project.join("src/large.bin")).unwrap(), noise(2 << 20));
}

/// The daemon runs in a mount namespace of its own, where the config directory is a small disk.
#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_fails_the_task_before_it_touches_the_project() {
    let mut world = World::new(runs("rm src/large.bin"));
    world.write("src/large.bin", noise(30 << 20));
    world.write("node_modules/m.js", "");
    let (original, small) = (world.config.clone(), world.root.join("small"));
    world.set_var("DEEPSEEK_SUBAGENT_CONFIG_DIR", small.to_str().unwrap());
    let before = world.snapshot();
    let script = format!(
        "mkdir {small:?}; mount -t tmpfs -o size=12m none {small:?}; cp -p {original:?}/.env {original:?}/config.toml {small:?}
        deepseek-subagent --json run work --allow src; deepseek-subagent service stop >&2"
    );
    let as_root = if nix::unistd::geteuid().is_root() { "-m" } else { "-rm" };
    let printed = harness::succeed(world.command("unshare").args([as_root, "sh", "-c", &script]));
    assert_has(crate::assert_failed(&serde_json::from_str(&printed).unwrap(), "disk_full"), "disk is full");
    assert_eq!(files::differences(&before, &world.snapshot()), [""; 0]);
    assert!(world.model.requests().is_empty());
}

#[cfg(target_os = "linux")]
#[test]
fn the_daemon_goes_on_when_its_log_cannot_be_written() {
    let world = World::new(runs("echo x > a"));
    // It must be gone before a failing test prints the log, which has no end.
    let log = tempfile::TempPath::try_from_path(world.config.join("daemon.log")).unwrap();
    std::os::unix::fs::symlink("/dev/full", &log).unwrap();
    crate::assert_status(&world.shim().delegate(world.task(&["a"], json!({}))), "ready_for_review");
}
