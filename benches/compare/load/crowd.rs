//! Many tasks with the real Codex at once, many idle shims, and one project saving the large tree.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use harness::{Mcp, World};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use scripted::{Model, Request, Step};
use serde_json::json;

use crate::inputs::{AddedFile, TREE, generate_project, large_tree};
use crate::product::assert_ready;
use crate::report::{Amount, MIB, Target, compare, figure, note};
use crate::resources::{resident, total_proportional, total_resident};
use crate::timing::{median, percentile, timed};

const TASKS: usize = 32;
const SHIMS: u64 = 200;
const QUERY_INTERVAL: Duration = Duration::from_millis(10);

/// RSS counts the shared program once for each shim, and PSS once in all.
const RSS_PER_SHIM: u64 = 5 * MIB;
const PSS_PER_SHIM: u64 = MIB;

const NAME_MARK: &str = "@name@";

pub fn run() {
    allow_open_files(4 * SHIMS);
    let tree = large_tree();
    let world =
        World::with(Default::default(), Model::start_with(|request, _| write_own_name(request)).unwrap());
    let (mut asker, mut shims) = (attach(&world), (1..SHIMS).map(|_| attach(&world)).collect::<Vec<_>>());
    let mut roots: Vec<PathBuf> = (0..TASKS).map(|index| world.project.join(index.to_string())).collect();
    roots.iter().for_each(|root| generate_project(root, 100));
    // This task gets the probe of Codex out of the way.
    delegate(&world, &mut asker, &roots[0], "alone");
    let quiet = median((0..101).map(|_| ask_status(&mut asker)));
    roots.insert(0, tree.root);

    let (started, mut queries) = (Instant::now(), Vec::new());
    let tasks: Vec<Duration> = std::thread::scope(|threads| {
        let world = &world;
        let tasks = shims.iter_mut().zip(&roots).enumerate().map(|(index, (shim, root))| {
            threads.spawn(move || delegate(world, shim, root, &format!("task-{index}")))
        });
        let tasks: Vec<_> = tasks.collect();
        while !tasks.iter().all(|task| task.is_finished()) {
            queries.push(ask_status(&mut asker));
            std::thread::sleep(QUERY_INTERVAL);
        }
        tasks.into_iter().map(|task| task.join().unwrap()).collect()
    });

    figure("All 33 tasks, each result right", started.elapsed(), Target::None);
    figure("The task that saves the large tree", tasks[0], Target::None);
    let typical = median(queries.iter().copied());
    compare("`status` meanwhile, median", typical, "before", quiet, Target::AtMost(Amount::millis(20)));
    figure("`status` meanwhile, 99th percentile", percentile(queries.iter().copied(), 99), Target::UNNOTICED);
    figure("`status` meanwhile, slowest", percentile(queries, 100), Target::None);

    let pids = || shims.iter().chain([&asker]).map(Mcp::pid);
    figure(
        "200 shims: total RSS",
        total_resident(pids()),
        Target::AtMost(Amount::Bytes(SHIMS * RSS_PER_SHIM)),
    );
    if let Some(proportional) = total_proportional(pids()) {
        figure("200 shims: total PSS", proportional, Target::AtMost(Amount::Bytes(SHIMS * PSS_PER_SHIM)));
    }
    figure("Daemon's RSS", resident(world.daemon_pid()), Target::None);
    note(tree.description);
}

fn allow_open_files(count: u64) {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, soft.max(count).min(hard), hard).unwrap();
}

/// A shim that has reached the daemon.
fn attach(world: &World) -> Mcp {
    let mut shim = world.shim();
    ask_status(&mut shim);
    shim
}

fn ask_status(shim: &mut Mcp) -> Duration {
    let (time, reply) = timed(|| shim.call("status", json!({})));
    assert_eq!(reply.ok()["ready"], true);
    time
}

/// Writes the name that the task gives, and then says it, so that no task can pass with another's result.
fn write_own_name(request: &Request) -> Step {
    let name = request.text().split(NAME_MARK).nth(1).unwrap().to_owned();
    if request.tool_outputs().is_empty() { Step::add_file(AddedFile::PATH, name) } else { Step::say(name) }
}

fn delegate(world: &World, shim: &mut Mcp, root: &Path, name: &str) -> Duration {
    let added = AddedFile::under(root);
    let more = json!({ "workspace_root": root, "task": format!("{NAME_MARK}{name}{NAME_MARK}") });
    let (time, result) = timed(|| shim.delegate(world.task(&[TREE], more)));
    assert_ready(&result, 1);
    assert_eq!((added.content(), &result["summary"]), (Some(format!("{name}\n")), &json!(name)));
    time
}
