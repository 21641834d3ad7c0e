//! A process group with its output captured.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use crate::descendants::Descendants;
use crate::log::{Capture, LogFacts};
use crate::watchdog::Watchdog;
use crate::{Error, Interrupt, Launch, LineReader, Secrets};

/// How long a server may take over a polite request to stop.
const GRACE: Duration = Duration::from_secs(5);

/// All its processes are ended when it is dropped.
pub struct Group {
    child: Child,
    descendants: RefCell<Descendants>,
    output: Output,
    stopped: Option<LogFacts>,
    watchdog: Option<Watchdog>,
}

enum Output {
    Piped(Capture),
    /// A nameless file, which what the command leaves running can go on writing to.
    Spooled(File, Secrets),
}

impl Group {
    /// `clean_up` is a command, or nothing, that runs if vdiag is killed. Without `stdout`, that goes to the log too.
    pub fn spawn(
        words: &[String],
        launch: &Launch,
        log_file: &Path,
        read_line: LineReader,
        stdout: Option<&File>,
        clean_up: &[String],
    ) -> Result<Self, Error> {
        let mut pipe = None;
        let mut group = Self::start(words, launch, clean_up, || {
            log_file.parent().map(fs::create_dir_all).transpose()?;
            let (reader, writer) = io::pipe()?;
            #[cfg(unix)]
            {
                pipe = fs::read_link(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&writer))).ok();
            }
            let capture = Capture::start(reader, File::create(log_file)?, launch.secrets.clone(), read_line);
            let stdout = match stdout {
                Some(file) => file.try_clone()?.into(),
                None => writer.try_clone()?.into(),
            };
            Ok(([stdout, writer.into()], Output::Piped(capture)))
        })?;
        group.descendants.get_mut().output = pipe;
        Ok(group)
    }

    pub(crate) fn spawn_detached(words: &[String], launch: &Launch) -> Result<Self, Error> {
        Self::start(words, launch, &[], || {
            let file = tempfile::tempfile()?;
            Ok(([file.try_clone()?.into(), file.try_clone()?.into()], Output::Spooled(file, launch.secrets.clone())))
        })
    }

    fn start(
        words: &[String],
        launch: &Launch,
        clean_up: &[String],
        open: impl FnOnce() -> io::Result<([Stdio; 2], Output)>,
    ) -> Result<Self, Error> {
        let (program, arguments) = words.split_first().ok_or(Error::Command("a command is empty".into()))?;
        let mut command = Command::new(launch.locate(program));
        command.args(arguments).current_dir(&launch.folder).stdin(Stdio::null());
        for (name, value) in &launch.env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let descendants = Descendants::new(clean_up.is_empty());
        command.envs(descendants.mark.iter().map(|mark| (mark, "1")));
        let watchdog = Watchdog::start(descendants.mark.as_deref(), clean_up, &launch.folder);
        let start = || {
            watchdog.iter().try_for_each(|watchdog| watchdog.watch(&mut command))?;
            let ([stdout, stderr], output) = open()?;
            Ok((command.stdout(stdout).stderr(stderr).spawn()?, output))
        };
        let (child, output) = start().map_err(|reason| Error::Spawn { program: program.clone(), reason })?;
        Ok(Self { watchdog, child, descendants: descendants.into(), output, stopped: None })
    }

    /// The ids of its living processes, wherever they have gone. Only Linux can tell.
    pub fn members(&self) -> Vec<u32> {
        self.descendants.borrow_mut().members(self.child.id())
    }

    /// How the first process ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.is_some()
    }

    /// Empty for output that is read only at the end.
    pub fn log_so_far(&self) -> LogFacts {
        if let Output::Piped(capture) = &self.output { capture.so_far() } else { LogFacts::default() }
    }

    /// Leaves the processes to themselves.
    pub fn release(&mut self) -> LogFacts {
        self.watchdog = None;
        let output = &mut self.output;
        let read = || match output {
            Output::Piped(capture) => capture.finish(),
            Output::Spooled(file, secrets) => {
                let _ = file.rewind();
                LogFacts::read(file, secrets, |_| Vec::new())
            }
        };
        self.stopped.get_or_insert_with(read).clone()
    }

    /// Asks politely, and then kills whatever is left: Ollama's runner outlives its parent.
    pub fn stop(&mut self) -> LogFacts {
        if !self.is_stopped() {
            let patiently = Interrupt::default();
            self.signal(false);
            let _ = patiently.wait_for(GRACE, || self.status());
            self.signal(true);
            let _ = self.child.wait();
            // The next cell needs the memory that they hold.
            let _ = patiently.wait_for(GRACE, || (!self.has_members()).then_some(()));
        }
        self.release()
    }

    #[cfg(unix)]
    fn signal(&mut self, kill: bool) {
        use rustix::process::{Pid, Signal, getpgid, kill_process, kill_process_group};
        let signal = if kill { Signal::KILL } else { Signal::TERM };
        let group = Pid::from_child(&self.child);
        // They are looked for while their parents live. A second signal would tell a server not to clean up.
        let members = self.members().into_iter().filter_map(|id| Pid::from_raw(id.try_into().ok()?));
        let strays: Vec<Pid> = members.filter(|&id| getpgid(Some(id)).is_ok_and(|own| own != group)).collect();
        // These fail only if the processes are gone already.
        let _ = kill_process_group(group, signal);
        strays.into_iter().for_each(|id| _ = kill_process(id, signal));
    }

    #[cfg(not(unix))]
    fn signal(&mut self, _kill: bool) {
        let _ = Command::new("taskkill").args(["/T", "/F", "/PID", &self.child.id().to_string()]).output();
    }

    pub(crate) fn has_members(&self) -> bool {
        !self.members().is_empty()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.stop();
    }
}
