//! A task in which the person acts while the model thinks.

use harness::{Mcp, World};
use scripted::{Gate, Step};
use serde_json::Value;

pub const GIT: &str = "git -c user.name=test -c user.email=test@example.test";

pub enum Turn<'a> {
    Subagent(Step),
    /// A shell script, run once the model has been asked and before it answers.
    Person(&'a str),
}

pub fn shell(script: &str) -> Turn<'_> {
    Turn::Subagent(Step::shell(script))
}

/// A patch that replaces one line.
pub fn replaces<'a>(path: &str, old: &str, new: &str) -> Turn<'a> {
    Turn::Subagent(Step::patch(format!(
        "*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch\n"
    )))
}

/// Plays the turns, after which the subagent says that it is done. Returns the result.
pub fn play(world: &World, shim: &mut Mcp, task: Value, turns: Vec<Turn>) -> Value {
    let earlier_requests = world.model.requests().len();
    let mut script = Vec::new();
    let mut pauses = Vec::new();
    let mut next_gate = None;
    for turn in turns.into_iter().chain([Turn::Subagent(Step::say("Done."))]) {
        match turn {
            Turn::Person(commands) => {
                let gate = Gate::new();
                pauses.push((earlier_requests + script.len() + 1, commands, gate.clone()));
                next_gate = Some(gate);
            }
            Turn::Subagent(step) => script.push(match next_gate.take() {
                Some(gate) => step.after(&gate),
                None => step,
            }),
        }
    }
    world.model.set_script(script);
    let task = shim.submit(task);
    for (requests, commands, gate) in pauses {
        assert!(world.model.wait_for_requests(requests));
        world.sh(commands);
        gate.open();
    }
    shim.verdict(&task)
}

/// A repository with the nine-line files `src/a` and `src/b`, and what the script adds.
pub fn committed(script: &str) -> (World, Mcp) {
    let world = World::new(crate::runs("true"));
    world.sh(&format!("mkdir src; seq 9 > src/a; seq 9 > src/b; {script}"));
    world.commit_all();
    let shim = world.shim();
    (world, shim)
}

/// Plays a task whose scope is `src`. `more` adds to its arguments.
pub fn delegate(world: &World, shim: &mut Mcp, more: Value, turns: Vec<Turn>) -> Value {
    play(world, shim, world.task(&["src"], more), turns)
}

/// The result of a follow-up that runs one script.
pub fn follow_up(world: &World, shim: &mut Mcp, parent: &Value, script: &str, more: Value) -> Value {
    world.model.set_script(crate::runs(script));
    let mut call = world.feedback(crate::id(parent), "Go on.");
    call.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let started = shim.call("continue_task", call).ok();
    shim.verdict(crate::id(&started))
}

pub fn revert(shim: &mut Mcp, task: &Value, mut options: Value) -> Value {
    options["task_id"] = crate::id(task).into();
    shim.call("revert_task", options).ok()
}

pub fn git_status(world: &World) -> String {
    world.sh("git status --porcelain")
}
