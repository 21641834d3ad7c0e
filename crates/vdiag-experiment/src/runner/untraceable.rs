//! Says why no graph was seen, and the way round, where the server's command shows that.

use std::path::Path;
use std::process::Command;
use vdiag_probe::{ServerConfig, servers};
use vdiag_process::{Launch, Program, Wrapper};
use vdiag_trace::Error;

const IN_A_CONTAINER: &str = "the trace library was not loaded in the container. The image may have a static build, or \
    run as another user than you or root. Under SELinux, add `--security-opt label=disable` to its args. With Docker \
    from a snap, set TMPDIR to a folder in your home. Docker Desktop cannot share the library's socket at all, so use \
    Docker Engine or Podman, or run vdiag inside the container";
const BEHIND_AN_ENGINE: &str = "the command starts a container, which gets neither the trace library nor its variables. \
    Run vdiag inside the container, or let it start that: `vdiag matrix --init` writes a file in which [server] takes \
    `container` and `trace = true`";
const BEHIND_SUDO: &str = "sudo drops LD_PRELOAD, which loads the trace library. Leave sudo out of the server's command, \
    and run vdiag itself as that user: `sudo vdiag trace ...`";

const HARDENED: &str = "the program is signed with Apple's hardened runtime, which loads no library of another maker. Ollama's \
    app is. `vdiag compare` and `vdiag activations` need no tracer, and `vdiag diagnose` goes on with both";

const ISOLATED_PYTHON: &str = "with -E, -I or -S, Python does not load the tracer. Leave that flag out of the command";

pub(crate) fn reason(error: &Error, config: &ServerConfig) -> String {
    if !matches!(error, Error::NotLoaded | Error::StaticBuild | Error::NoGraph) {
        return error.to_string();
    }
    let why = match (&config.program, Wrapper::of(config.command(), &config.folder)) {
        (Some(Program::Container(_)), _) if matches!(error, Error::NotLoaded) => IN_A_CONTAINER,
        (_, Some(Wrapper::ContainerEngine)) => BEHIND_AN_ENGINE,
        (_, Some(Wrapper::Sudo)) => BEHIND_SUDO,
        _ if matches!(error, Error::NotLoaded) && is_hardened(config) => HARDENED,
        _ if ignores_pythons_path(config.command()) => ISOLATED_PYTHON,
        _ => match servers::all().find_map(|server| server.why_untraceable(config.command())) {
            Some(why) => why,
            None => return error.to_string(),
        },
    };
    format!("no graph was seen, since {why}")
}

fn ignores_pythons_path(command: &[String]) -> bool {
    let is_python =
        |word: &&String| Path::new(word).file_name().is_some_and(|name| name.to_string_lossy().starts_with("python"));
    let mut flags = command.iter().skip_while(|word| !is_python(word)).skip(1).take_while(|word| word.starts_with('-'));
    flags.any(|flag| {
        !flag.starts_with("--") && !flag.starts_with("-W") && !flag.starts_with("-X") && flag.contains(['E', 'I', 'S'])
    })
}

/// Only macOS has `codesign`.
fn is_hardened(config: &ServerConfig) -> bool {
    let launch = Launch { folder: config.folder.clone(), ..Launch::default() };
    let Some(program) = config.command().first().map(|program| launch.locate(program)) else { return false };
    let shown = Command::new("codesign").args(["--display", "--verbose", "--"]).arg(program).output();
    let is_the_flag = |word: &str| word.starts_with("flags=") && word.contains("runtime");
    shown.is_ok_and(|shown| String::from_utf8_lossy(&shown.stderr).split_whitespace().any(is_the_flag))
}
