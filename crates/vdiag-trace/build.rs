//! Builds the library that is loaded into a server. Where that cannot be done, it is an empty file.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn target(name: &str) -> String {
    env::var(format!("CARGO_CFG_TARGET_{name}")).unwrap_or_default()
}

fn main() {
    println!("cargo::rerun-if-changed=library");
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let Some(mut compiler) = compiler() else {
        println!(
            "cargo::warning=this vdiag cannot trace llama.cpp or Ollama; that needs a 64-bit system, and on Windows clang"
        );
        return fs::write(folder.join("library"), []).expect("cargo's folder is writable");
    };

    let other_system = if target("OS") == "windows" { "system_unix.c" } else { "system_windows.c" };
    let files = fs::read_dir("library").expect("it is part of the crate").flatten().map(|file| file.path());
    let is_a_source =
        |file: &PathBuf| file.extension().is_some_and(|ending| ending == "c") && !file.ends_with(other_system);
    let mut sources = Vec::from_iter(files.filter(is_a_source));
    sources.sort();
    // Without an ending, a linker for Windows would add one.
    let built = folder.join("library.dll");
    compiler.args(["-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-fno-strict-aliasing", "-shared"]);
    compiler.args(sources).args(flags_of_the_system().split_whitespace()).arg("-o").arg(&built);

    let output = compiler.output().expect("the C compiler runs");
    let messages = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "the trace library does not compile:\n{messages}{}",
        String::from_utf8_lossy(&output.stdout)
    );
    messages.lines().for_each(|line| println!("cargo::warning={line}"));
    fs::rename(built, folder.join("library")).expect("cargo's folder is writable");
}

fn compiler() -> Option<Command> {
    if target("POINTER_WIDTH") != "64" || !["linux", "macos", "windows"].contains(&target("OS").as_str()) {
        return None;
    } else if target("ENV") != "msvc" {
        return Some(cc::Build::new().opt_level(3).debug(false).static_crt(false).get_compiler().to_command());
    }
    // Microsoft's compiler has no vector types. clang finds its headers and its linker.
    Command::new("clang").arg("--version").output().ok()?;
    let mut clang = Command::new("clang");
    clang.arg(format!("--target={}", env::var("TARGET").ok()?));
    Some(clang)
}

fn flags_of_the_system() -> String {
    // The server may run in a container with an older C library. Linked against none, each symbol takes any version.
    // Backends keep pointers to its functions, so it must never be unloaded.
    let on_linux = "-fvisibility=hidden -fPIC -nostdlib -fno-stack-protector -U_FORTIFY_SOURCE -s -Wl,-Bsymbolic,-z,nodelete,-z,lazy -lgcc";
    match (target("OS").as_str(), target("ENV").as_str()) {
        // Before glibc 2.34, dlopen is there.
        ("linux", "gnu") => format!("{on_linux} -Wl,--no-as-needed -l:libdl.so.2"),
        ("linux", _) => on_linux.into(),
        ("windows", "msvc") => "-O3 -D_CRT_SECURE_NO_WARNINGS".into(),
        // GCC does not align the stack for AVX there.
        ("windows", _) if target("ABI").is_empty() => "-static -s -Wa,-muse-unaligned-vector-move".into(),
        ("windows", _) => "-static -s".into(),
        _ => "-O3 -fvisibility=hidden".into(),
    }
}
