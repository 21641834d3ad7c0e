//! Builds the library that is loaded into a server. On other systems than Linux it is an empty file.

use std::path::PathBuf;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=library");
    let target = |name: &str| env::var(format!("CARGO_CFG_TARGET_{name}")).unwrap_or_default();
    let library = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")).join("libvdiag-trace.so");
    if target("OS") != "linux" || target("POINTER_WIDTH") != "64" {
        return fs::write(library, []).expect("cargo's folder is writable");
    }

    let mut compiler = cc::Build::new().opt_level(3).debug(false).static_crt(false).get_compiler().to_command();
    compiler.args(["-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-fno-strict-aliasing", "-fvisibility=hidden"]);
    // The server may run in a container with an older C library. Linked against none, each symbol takes any version.
    compiler.args(["-shared", "-fPIC", "-nostdlib", "-fno-stack-protector", "-U_FORTIFY_SOURCE", "-s"]);
    let files = fs::read_dir("library").expect("it is part of the crate").flatten().map(|file| file.path());
    let mut sources = Vec::from_iter(files.filter(|file| file.extension().is_some_and(|ending| ending == "c")));
    sources.sort();
    compiler.args(sources);
    // Backends keep pointers to its functions, so it must never be unloaded.
    compiler.args(["-Wl,-Bsymbolic,-z,nodelete,-z,lazy", "-lgcc", "-o"]).arg(library);
    if target("ENV") == "gnu" {
        // Before glibc 2.34, dlopen is there.
        compiler.args(["-Wl,--no-as-needed", "-l:libdl.so.2"]);
    }
    let output = compiler.output().expect("the C compiler runs");
    let messages = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "the trace library does not compile:\n{messages}");
    messages.lines().for_each(|line| println!("cargo::warning={line}"));
}
