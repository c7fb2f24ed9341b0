//! How often the daemon and an attached shim wake when there is nothing to do.

use std::thread::sleep;
use std::time::Duration;

use crate::product::Product;
use crate::report::{Amount, Target, figure, note};
use crate::resources::context_switches;

/// The cache is trimmed 5 s after a task, and the thread that did it retires 10 s later.
const SETTLING: Duration = Duration::from_secs(17);
/// It ends before the daemon's first sweep, a minute after its start.
const WATCH: Duration = Duration::from_secs(15);

pub fn run() {
    if !cfg!(target_os = "linux") {
        return note("Only Linux gives the context switches of another process's threads.");
    }
    let product = Product::start();
    let watched = [("Daemon", product.world.daemon_pid()), ("Shim", product.shim.pid())];
    let [before, after] = [SETTLING, WATCH].map(|pause| {
        sleep(pause);
        watched.map(|(_, pid)| context_switches(pid).unwrap())
    });
    for (((name, _), before), after) in watched.into_iter().zip(before).zip(after) {
        let wake_ups = after.iter().map(|(thread, count)| count - before.get(thread).unwrap_or(&0)).sum();
        let measure = format!("{name}: wake-ups in {} s", WATCH.as_secs());
        figure(&measure, Amount::Count(wake_ups), Target::AtMost(Amount::Count(0)));
    }
}
