//! Ends a server even if vdiag is killed outright, and so cannot.

use std::io::{Cursor, PipeWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

/// It learns the process group from its input, which closes only when vdiag is gone. Its arguments are the variable
/// that marks the processes which left the group, and a command that cleans up. A process that is older than this
/// shell cannot be the server's, so its variables are not read.
const SCRIPT: &str = r#"mark=$1; shift; read -r group || exit; read -r never
start_of() { read -r stat <"/proc/$1/stat" && set -- ${stat##*) } && start=${20}; }
start_of $$ && own_start=$start || mark=
end() {
  kill -s "$1" -- "-$group"
  [ -z "$mark" ] || for folder in /proc/[0-9]*; do
    id=${folder#/proc/}
    start_of "$id" && [ "$start" -ge "$own_start" ] && grep -qF "$mark" "$folder/environ" && kill -s "$1" "$id"
  done
}
end TERM; "$@"; sleep 2; end KILL; "$@""#;

/// A shell that waits beside a process group. Dropping it calls it off.
pub(crate) struct Watchdog(Child);

impl Watchdog {
    /// `None` where there is no POSIX shell.
    pub(crate) fn start(mark: Option<&str>, clean_up: &[String], folder: &Path) -> Option<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SCRIPT, "vdiag-watchdog", mark.unwrap_or_default()]).args(clean_up).current_dir(folder);
        // What kills vdiag's own group must not reach it.
        command.process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok().map(Self)
    }

    /// Has the process that `command` starts name its own group before its program runs. vdiag could do so only
    /// afterwards, and might be killed in between.
    #[allow(unsafe_code, reason = "it runs code between fork and exec")]
    pub(crate) fn watch(&self, command: &mut Command) -> std::io::Result<()> {
        let input = self.0.stdin.as_ref().expect("it is piped");
        let mut input = PipeWriter::from(input.as_fd().try_clone_to_owned()?);
        let name_the_group = move || {
            let mut line = Cursor::new([0; 16]);
            writeln!(line, "{}", std::process::id())?;
            input.write_all(&line.get_ref()[..line.position() as usize])
        };
        // SAFETY: the closure takes no lock and allocates nothing. It only calls getpid and write.
        unsafe { command.pre_exec(name_the_group) };
        Ok(())
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // These fail only if it is gone already.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
