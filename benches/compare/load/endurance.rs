//! The daemon's memory and descriptors over thousands of tasks, with a Codex that answers at once.

use std::time::Duration;

use codex::PREFLIGHT_PROFILE;
use harness::{Mcp, Setup, World, eventually, files, tools};
use scripted::Model;
use serde_json::json;

use crate::peers::finished_turn;
use crate::product::{READY, assert_ready};
use crate::report::{Amount, Sizes, Target, figure};
use crate::resources::{descriptors, disk_bytes, resident};
use crate::timing::timed;

const SIZES: Sizes = Sizes("after 200", "after 2,000 tasks");
const EARLY_TASKS: usize = 200;
const TASKS: usize = 2000;
const PROJECTS: usize = 4;

/// Leaves room for SQLite's page cache to fill, and for one more pooled connection.
const LEVEL: Target = Target::Times(1.25);

/// The daemon after a run of tasks.
struct Reading {
    pid: i32,
    memory: Amount,
    descriptors: Amount,
    per_task: Duration,
}

pub fn run() {
    let world = World::with(
        Setup { sandbox_per_command: true, ..Setup::default() },
        Model::start(Vec::new()).unwrap(),
    );
    install_instant_codex(&world);
    let mut shims: Vec<Mcp> = (0..PROJECTS).map(|_| world.shim()).collect();
    let [early, late] = [EARLY_TASKS, TASKS - EARLY_TASKS].map(|count| {
        let (time, last_tasks) = timed(|| delegate_many(&world, &mut shims, count));
        eventually("the last runners exited", || {
            last_tasks.iter().all(|task| world.runner_pid(task).is_none())
        });
        let pid = world.daemon_pid();
        Reading { pid, memory: resident(pid), descriptors: descriptors(pid), per_task: time / count as u32 }
    });
    assert_eq!(early.pid, late.pid, "the daemon was restarted");
    assert_eq!(
        world.sql(&format!("SELECT count(*) FROM task_history WHERE status = '{READY}'")),
        TASKS.to_string()
    );

    SIZES.compare("Daemon's RSS", [early.memory, late.memory], LEVEL);
    SIZES.compare("Daemon's descriptors", [early.descriptors, late.descriptors], LEVEL);
    figure("Time per task, in four projects at once", late.per_task, Target::None);
    figure("Disk per task", Amount::Bytes(disk_bytes(&world.config) / TASKS as u64), Target::None);
}

/// The one probe of the sandbox still goes to the real Codex.
fn install_instant_codex(world: &World) {
    let script = format!(
        "#!/bin/sh\ncase \"$CODEX_HOME $*\" in\n\
         */runs/*' exec '*) echo more >> file; echo '{}' ;;\n\
         */runs/*' sandbox -P {PREFLIGHT_PROFILE} '*) ;;\n\
         *) exec '{}' \"$@\" ;;\nesac\n",
        finished_turn(),
        tools::codex(tools::PINNED_CODEX).display()
    );
    files::write_program(world.bin.join("codex"), script);
}

/// Each shim does its share in a project of its own. Returns the last task of each.
fn delegate_many(world: &World, shims: &mut [Mcp], count: usize) -> Vec<String> {
    let work = |index: usize, shim: &mut Mcp| {
        let root = world.project.join(index.to_string());
        std::fs::create_dir_all(&root).unwrap();
        let mut task = String::new();
        for _ in 0..count / PROJECTS {
            task = shim.submit(world.task(&["file"], json!({ "workspace_root": root })));
            assert_ready(&shim.verdict(&task), 1);
        }
        task
    };
    std::thread::scope(|threads| {
        let workers =
            shims.iter_mut().enumerate().map(|(index, shim)| threads.spawn(move || work(index, shim)));
        workers.collect::<Vec<_>>().into_iter().map(|worker| worker.join().unwrap()).collect()
    })
}
