//! A process group with its output captured.

use std::fs::{self, File};
use std::io::{self, PipeWriter, Seek};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use vdiag_system::Family;

use crate::log::{Capture, LogFacts};
use crate::{Error, Interrupt, Launch, LineReader, Secrets};

/// How long a server may take over a polite request to stop.
const GRACE: Duration = Duration::from_secs(5);

/// All its processes are ended when it is dropped.
pub struct Group {
    family: Family,
    output: Output,
    stopped: Option<LogFacts>,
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
        Self::start(words, launch, clean_up, || {
            log_file.parent().map(fs::create_dir_all).transpose()?;
            let (reader, writer) = io::pipe()?;

            let capture = Capture::start(reader, File::create(log_file)?, launch.secrets.clone(), read_line);
            let stdout = match stdout {
                Some(file) => file.try_clone()?.into(),
                None => writer.try_clone()?.into(),
            };
            Ok(([stdout, writer.try_clone()?.into()], Some(writer), Output::Piped(capture)))
        })
    }

    pub(crate) fn spawn_detached(words: &[String], launch: &Launch) -> Result<Self, Error> {
        Self::start(words, launch, &[], || {
            let file = tempfile::tempfile()?;
            Ok((
                [file.try_clone()?.into(), file.try_clone()?.into()],
                None,
                Output::Spooled(file, launch.secrets.clone()),
            ))
        })
    }

    fn start(
        words: &[String],
        launch: &Launch,
        clean_up: &[String],
        open: impl FnOnce() -> io::Result<([Stdio; 2], Option<PipeWriter>, Output)>,
    ) -> Result<Self, Error> {
        let (program, arguments) = words.split_first().ok_or(Error::Command("a command is empty".into()))?;
        let mut command = Command::new(launch.locate(program));
        command.current_dir(&launch.folder).stdin(Stdio::null());
        for (name, value) in &launch.env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let start = || {
            let ([stdout, stderr], log, output) = open()?;
            command.stdout(stdout).stderr(stderr);
            Ok(Self { family: Family::start(command, arguments, log.as_ref(), clean_up)?, output, stopped: None })
        };
        start().map_err(|reason| Error::Spawn { program: program.clone(), reason })
    }

    /// The ids of its living processes, wherever they have gone.
    pub fn members(&self) -> Vec<u32> {
        self.family.members()
    }

    /// How the first process ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.family.first.try_wait().ok().flatten()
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
        self.family.release();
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
            self.family.ask_to_stop();
            let _ = patiently.wait_for(GRACE, || self.status());
            self.family.kill();
            let _ = self.family.first.wait();
            // The next cell needs the memory that they hold.
            let _ = patiently.wait_for(GRACE, || (!self.has_members()).then_some(()));
        }
        self.release()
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
