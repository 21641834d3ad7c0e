//! What to say to someone who has named no server. On a desktop, an app has started it, and they may not know where.

use std::ffi::OsString;

use vdiag_probe::servers;
use vdiag_report::command_line;

use crate::invocation::Invocation;

/// `None` unless `--url` is all that `arguments` lack.
pub fn advice(arguments: &[OsString], parses: impl Fn(&[OsString]) -> bool) -> Option<String> {
    let with_a_url = |port: u16| [arguments, &["--url".into(), format!("127.0.0.1:{port}").into()]].concat();
    if arguments.iter().any(|word| word == "--") || !parses(&with_a_url(1)) {
        return None;
    }
    let line = |(kind, port)| {
        format!("\n  {}  # {kind}", command_line(&Invocation::new(&with_a_url(port), false, false).command))
    };
    let lines = String::from_iter(servers::running_here().into_iter().map(line));
    let here = match lines.is_empty() {
        true => "vdiag sees none running on this machine.",
        false => "These are running on this machine:",
    };
    Some(format!("name a server with --url, or after -- give the command that starts it. {here}{lines}"))
}
