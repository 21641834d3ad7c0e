//! A process and all that it starts: a process group, and a watchdog that ends it if vdiag is killed.

use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, getpgid, kill_process, kill_process_group};

use super::descendants::Descendants;
use super::watchdog::Watchdog;

/// None of its processes outlives vdiag, unless it is released.
pub struct Family {
    pub first: Child,
    descendants: Descendants,
    watchdog: Option<Watchdog>,
}

impl Family {
    /// Ctrl-C does not reach it. `log` is where it writes. `clean_up` is a command, or nothing, that runs if vdiag is killed.
    pub fn start(
        mut command: Command,
        arguments: &[String],
        log: Option<&PipeWriter>,
        clean_up: &[String],
    ) -> io::Result<Self> {
        let descendants = Descendants::new(clean_up.is_empty(), log);
        command.args(arguments).process_group(0).envs(descendants.mark.iter().map(|mark| (mark, "1")));
        let folder = command.get_current_dir().unwrap_or(Path::new("."));
        let watchdog = Watchdog::start(descendants.mark.as_deref(), clean_up, folder);
        watchdog.iter().try_for_each(|watchdog| watchdog.watch(&mut command))?;
        Ok(Self { first: command.spawn()?, descendants, watchdog })
    }

    /// The ids of its living processes, wherever they have gone.
    pub fn members(&self) -> Vec<u32> {
        self.descendants.members(self.first.id())
    }

    pub fn ask_to_stop(&self) {
        self.signal(Signal::TERM);
    }

    pub fn kill(&self) {
        self.signal(Signal::KILL);
    }

    /// Leaves the processes to themselves.
    pub fn release(&mut self) {
        self.watchdog = None;
    }

    fn signal(&self, signal: Signal) {
        let group = Pid::from_child(&self.first);
        // They are looked for while their parents live. A second signal would tell a server not to clean up.
        let members = self.members().into_iter().filter_map(|id| Pid::from_raw(id.try_into().ok()?));
        let strays: Vec<Pid> = members.filter(|&id| getpgid(Some(id)).is_ok_and(|own| own != group)).collect();
        // These fail only if the processes are gone already.
        let _ = kill_process_group(group, signal);
        strays.into_iter().for_each(|id| _ = kill_process(id, signal));
    }
}

pub fn in_a_shell(line: &str) -> Vec<String> {
    ["/bin/sh", "-c", line].map(Into::into).into()
}
