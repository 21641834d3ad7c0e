//! A process group with its output captured.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use super::Launch;
use super::log::{Capture, LogFacts};
use super::watchdog::Watchdog;
use crate::{Error, Interrupt, Secrets};

/// How long a server may take over a polite request to stop.
const GRACE: Duration = Duration::from_secs(5);

/// All its processes are ended when it is dropped.
pub(super) struct Group {
    child: Child,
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
    pub(super) fn spawn(
        words: &[String],
        launch: &Launch,
        log_file: &Path,
        stdout: Option<&File>,
        clean_up: &[String],
    ) -> Result<Self, Error> {
        Self::start(words, launch, clean_up, || {
            log_file.parent().map(fs::create_dir_all).transpose()?;
            let (reader, writer) = io::pipe()?;
            let capture = Capture::start(reader, File::create(log_file)?, launch.secrets.clone());
            let stdout = match stdout {
                Some(file) => file.try_clone()?.into(),
                None => writer.try_clone()?.into(),
            };
            Ok(([stdout, writer.into()], Output::Piped(capture)))
        })
    }

    pub(super) fn spawn_detached(words: &[String], launch: &Launch) -> Result<Self, Error> {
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
        let watchdog = Watchdog::start(clean_up, &launch.folder);
        let start = || {
            watchdog.iter().try_for_each(|watchdog| watchdog.watch(&mut command))?;
            let ([stdout, stderr], output) = open()?;
            Ok((command.stdout(stdout).stderr(stderr).spawn()?, output))
        };
        let (child, output) = start().map_err(|reason| Error::Spawn { program: program.clone(), reason })?;
        Ok(Self { watchdog, child, output, stopped: None })
    }

    pub(super) fn id(&self) -> u32 {
        self.child.id()
    }

    /// How the first process ended, if it has.
    pub(super) fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.is_some()
    }

    /// Leaves the processes to themselves.
    pub(super) fn release(&mut self) -> LogFacts {
        self.watchdog = None;
        let output = &mut self.output;
        let read = || match output {
            Output::Piped(capture) => capture.finish(),
            Output::Spooled(file, secrets) => {
                let _ = file.rewind();
                LogFacts::read(file, secrets)
            }
        };
        self.stopped.get_or_insert_with(read).clone()
    }

    /// Asks politely, and then kills whatever is left: Ollama's runner outlives its parent.
    pub(super) fn stop(&mut self) -> LogFacts {
        if !self.is_stopped() {
            let patiently = Interrupt::default();
            self.signal(false);
            let _ = patiently.wait_for(GRACE, || Ok(self.status()));
            self.signal(true);
            let _ = self.child.wait();
            // The next cell needs the memory that they hold.
            let _ = patiently.wait_for(GRACE, || Ok((!self.has_members()).then_some(())));
        }
        self.release()
    }

    #[cfg(unix)]
    fn signal(&mut self, kill: bool) {
        use rustix::process::{Pid, Signal, kill_process_group};
        // This fails only if the group is gone already.
        let _ = kill_process_group(Pid::from_child(&self.child), if kill { Signal::KILL } else { Signal::TERM });
    }

    #[cfg(not(unix))]
    fn signal(&mut self, _kill: bool) {
        let _ = Command::new("taskkill").args(["/T", "/F", "/PID", &self.id().to_string()]).output();
    }

    /// Whether any process of the group still runs. Only Linux can tell.
    pub(super) fn has_members(&self) -> bool {
        #[cfg(unix)]
        if rustix::process::test_kill_process_group(rustix::process::Pid::from_child(&self.child)).is_err() {
            return false;
        }
        !members(self.id()).is_empty()
    }
}

/// The folders in `/proc` of a group's living processes.
pub(super) fn members(group: u32) -> Vec<PathBuf> {
    let is_member = |folder: &PathBuf| {
        let stat = fs::read_to_string(folder.join("stat")).unwrap_or_default();
        let fields: Vec<&str> = stat.rsplit(") ").next().unwrap_or_default().splitn(4, ' ').collect();
        matches!(fields[..], [state, _, id, _] if state != "Z" && id.parse() == Ok(group))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.path()).filter(is_member).collect()
}

impl Drop for Group {
    fn drop(&mut self) {
        self.stop();
    }
}
