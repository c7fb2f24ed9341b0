//! Links the programs so that a process maps less of them.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("CARGO_CFG_TARGET_OS").as_deref() != Ok("linux") {
        return;
    }
    // Linux maps 64 KiB at a time, so code that never runs costs memory if it lies among code that does.
    println!("cargo::rustc-link-arg-bins=-Wl,--sort-section=name");
    if env::var("HOST") == env::var("TARGET") && has_glibc_2_36() == Some(true) {
        // The loader reads all relocations at each start. Packed, they take a thirtieth of the space.
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

/// An older loader cannot read packed relocations.
fn has_glibc_2_36() -> Option<bool> {
    let said = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    let minor = str::from_utf8(&said).ok()?.trim().strip_prefix("glibc 2.")?.split('.').next()?;
    Some(minor.parse::<u32>().ok()? >= 36)
}
