//! Ends a server even if vdiag is killed outright, and so cannot.

use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};

/// It learns the process group from its input, which closes only when vdiag is gone. Its arguments are a command that cleans up.
const SCRIPT: &str = r#"read -r group || exit; read -r never
kill -s TERM -- "-$group"; "$@"; sleep 2; kill -s KILL -- "-$group"; "$@""#;

/// A shell that waits beside a process group. Dropping it calls it off.
pub(super) struct Watchdog(Child);

impl Watchdog {
    /// `None` where there is no POSIX shell.
    pub(super) fn start(clean_up: &[String], folder: &Path) -> Option<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SCRIPT, "vdiag-watchdog"]).args(clean_up).current_dir(folder);
        // What kills vdiag's own group must not reach it.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok().map(Self)
    }

    pub(super) fn watch(mut self, group: u32) -> Option<Self> {
        self.0.stdin.as_mut()?.write_all(format!("{group}\n").as_bytes()).ok().map(|()| self)
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // These fail only if it is gone already.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
