//! Links the programs so that a process maps less of them.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, io};

/// Code that only one role of `deepseek-subagent` runs: its crates, then patterns for other functions.
struct Role {
    crates: &'static str,
    functions: &'static str,
}

/// Linux maps a program in large pieces, so code that a process never runs costs it memory if it lies among code
/// that it does run. The command line, with what seldom runs at all, keeps the daemon and the runner apart.
const ROLES: [Role; 3] = [
    Role {
        crates: "daemon axum axum_core matchit sqlx_core sqlx_sqlite toml_parser",
        functions: "*axum..* *ValueDeserializer* _ZN7changes6revert* sqlite3*",
    },
    Role {
        crates: "cli ui launchd scripted maud clap_builder clap_complete clap_lex comfy_table indicatif console plist \
                 toml_edit regex_automata regex_syntax gimli addr2line",
        functions: "fts* ZSTD_*lazy* ZSTD_*Row* ZSTD_*BestMatch* ZSTD_*greedy* ZSTD_*bt* ZSTD_*oubleFast* \
                    ZSTD_*dictMatchState*",
    },
    Role {
        crates: "runner timeline reqwest rustls webpki ring saphyr_parser aho_corasick",
        functions: "ZSTD* HUF* FSE*",
    },
];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("CARGO_CFG_TARGET_OS").as_deref() != Ok("linux") {
        return Ok(());
    }
    if has_default_linker() {
        let script = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("roles.ld");
        fs::write(&script, linker_script())?;
        println!("cargo::rustc-link-arg-bin=deepseek-subagent=-T{}", script.display());
    }
    if env::var("HOST") == env::var("TARGET") && has_glibc_2_36() == Some(true) {
        // The loader reads all relocations at each start. Packed, they take a thirtieth of the space.
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    Ok(())
}

/// Some others, such as mold, cannot read a linker script.
fn has_default_linker() -> bool {
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    env::var_os("RUSTC_LINKER").is_none() && !flags.contains("link")
}

/// Each function has a section of its own, which is named after its symbol.
fn linker_script() -> String {
    let mut script = String::from("SECTIONS { .text.roles : {\n");
    for role in ROLES {
        script += "*(";
        for name in role.crates.split(' ') {
            // A crate's own functions, and its implementations of traits.
            script += &format!(".text._ZN{}{name}* .text._ZN*_?LT?{name}..* ", name.len());
        }
        for pattern in role.functions.split(' ') {
            script += &format!(".text.{pattern} ");
        }
        script += ")\n";
    }
    script + "} } INSERT AFTER .text;\n"
}

/// An older loader cannot read packed relocations.
fn has_glibc_2_36() -> Option<bool> {
    let said = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    let minor = str::from_utf8(&said).ok()?.trim().strip_prefix("glibc 2.")?.split('.').next()?;
    Some(minor.parse::<u32>().ok()? >= 36)
}
