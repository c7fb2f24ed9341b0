//! Keeps each crate's code together in the programs.

fn main() {
    // Linux maps 64 KiB of a program at a time, so code that a process never runs costs it memory if that lies among code that it does.
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-link-arg-bins=-Wl,--sort-section=name");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
