//! Compiles the eBPF objects that the module embeds, and the C message parser that it links.
//! Generates the Rust declarations of the C structs.

use std::{env, path::PathBuf, process::Command};

fn main() {
    let kernel = PathBuf::from("../../kernel");
    println!("cargo:rerun-if-changed=../../kernel/bpf");
    println!("cargo:rerun-if-changed=../../kernel/ccp");
    println!("cargo:rerun-if-changed=../../kernel/tcp");
    println!("cargo:rerun-if-env-changed=CLANG");

    let var = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let clang = env::var("CLANG").unwrap_or("clang".into());
    let multiarch = format!("/usr/include/{}-linux-gnu", var("CARGO_CFG_TARGET_ARCH"));
    for name in ["datapath", "paths", "receiver", "sensor", "watcher"] {
        let status = Command::new(&clang)
            .args(["-target", "bpf", "-mcpu=v3", "-O2", "-g", "-Wall"])
            .arg("-fdebug-compilation-dir=.")
            .args(["-I", &var("DEP_BPF_INCLUDE"), "-idirafter", &multiarch])
            .arg("-c")
            .arg(kernel.join(format!("bpf/{name}.bpf.c")))
            .arg("-o")
            .arg(PathBuf::from(var("OUT_DIR")).join(format!("{name}.bpf.o")))
            .status()
            .unwrap_or_else(|error| {
                panic!("cannot run {clang}: {error}; `make install` installs it")
            });
        assert!(status.success(), "{clang} failed on {name}.bpf.c");
    }

    cc::Build::new()
        .files([kernel.join("ccp/messages.c"), kernel.join("bpf/host.c")])
        .flag("-Wno-unused-parameter")
        .compile("ccp");

    bindgen::builder()
        .header("../../kernel/bpf/host.h")
        .allowlist_item("(ccp|CCP)_.*")
        .prepend_enum_name(false)
        .derive_default(true)
        .generate()
        .expect("the headers compile")
        .write_to_file(PathBuf::from(var("OUT_DIR")).join("ccp.rs"))
        .expect("OUT_DIR can be written");
}
