//! Prints the hardware and the versions that the figures hold for.

use std::fs;
use std::process::Command;

use harness::tools;

use crate::peers::Peer;
use crate::resources::proc_field;

/// The first line that a command prints, if it can run.
fn answer(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).output().ok()?;
    String::from_utf8_lossy(&output.stdout).lines().next().map(str::to_owned)
}

fn processor() -> Option<String> {
    let Ok(info) = fs::read_to_string("/proc/cpuinfo") else {
        return answer("sysctl", &["-n", "machdep.cpu.brand_string"]);
    };
    info.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1.to_owned()))
}

fn memory_bytes() -> Option<u64> {
    let on_linux = proc_field("/proc/meminfo", "MemTotal").map(|kib| kib << 10);
    on_linux.or_else(|| answer("sysctl", &["-n", "hw.memsize"])?.parse().ok())
}

pub fn describe() {
    let known = |fact: Option<String>| fact.unwrap_or_else(|| "unknown".into());
    let version = |program| known(answer(program, &["--version"]));
    let cores = std::thread::available_parallelism().unwrap();
    let memory = known(memory_bytes().map(|bytes| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))));
    let load = answer("uptime", &[]).and_then(|line| Some(line.rsplit_once(": ")?.1.to_owned()));
    let peers = Peer::ALL.map(|peer| format!("{} {}", peer.name(), peer.version()));

    println!("# Benchmark of deepseek-subagent-mcp {}\n", protocol::VERSION);
    println!("- Hardware: {}, {cores} cores, {memory}", known(processor()));
    println!("- System: {}; load average at the start {}", known(answer("uname", &["-srm"])), known(load));
    println!("- Peers: {}", peers.join(", "));
    println!(
        "- Tools: Codex {}, {}, {}, Node {}, {}",
        tools::PINNED_CODEX,
        version("git"),
        version("python3"),
        version("node"),
        version("rustc")
    );
    println!("\nRepeated measures are medians, with the contenders taking turns. The page cache is warm.");
}
