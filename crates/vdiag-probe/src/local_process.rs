//! The process of a server on this machine, which shows what its API does not.

use std::fs;
use std::path::{Path, PathBuf};

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

pub(crate) struct LocalProcess {
    pub(crate) arguments: Vec<String>,
    /// Each is `NAME=VALUE`.
    pub(crate) variables: Vec<String>,
    folder: PathBuf,
    /// The files that it has mapped, where Linux lets vdiag see them.
    pub(crate) maps: Option<String>,
}

impl LocalProcess {
    /// The only one that `fits`, among those with one of `words` in their name.
    pub(crate) fn find(words: &[&str], fits: impl Fn(&Self) -> bool) -> Option<Self> {
        let mut system = System::new();
        let names = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, names);
        // Other programs' arguments and variables may hold secrets, so they are never read.
        let may_be_it = |process: &&Process| {
            words.iter().any(|word| process.name().to_string_lossy().to_lowercase().contains(word))
        };
        let ids: Vec<Pid> = system.processes().values().filter(may_be_it).map(Process::pid).collect();
        let details = names.with_cmd(UpdateKind::Always).with_environ(UpdateKind::Always).with_cwd(UpdateKind::Always);
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&ids), true, details);
        let texts = |all: &[std::ffi::OsString]| all.iter().map(|text| text.to_string_lossy().into_owned()).collect();
        let described = |&id: &Pid| {
            let process = system.process(id)?;
            Some(Self {
                arguments: texts(process.cmd()),
                variables: texts(process.environ()),
                folder: process.cwd().map(Path::to_path_buf).unwrap_or_default(),
                maps: fs::read_to_string(format!("/proc/{id}/maps")).ok(),
            })
        };
        let mut found = ids.iter().filter_map(described).filter(fits);
        let first = found.next();
        if found.next().is_none() { first } else { None }
    }

    /// `spellings` are a setting's flags, and then its variable. The last flag wins, and any flag beats the variable.
    pub(crate) fn value(&self, spellings: &[&str]) -> Option<&str> {
        let given =
            self.arguments.windows(2).rfind(|pair| spellings.contains(&pair[0].as_str())).map(|pair| pair[1].as_str());
        let name = spellings.last()?;
        given.or_else(|| self.variables.iter().find_map(|variable| variable.strip_prefix(name)?.strip_prefix('=')))
    }

    pub(crate) fn resolve(&self, path: &str) -> PathBuf {
        self.folder.join(path)
    }

    /// Without its address and keys, and with its files and its model's folder by their whole paths.
    pub(crate) fn command(&self) -> Vec<String> {
        let mut command = Vec::new();
        let mut words = self.arguments.iter();
        while let Some(word) = words.next() {
            let name = word.split('=').next().unwrap_or_default();
            if ["--port", "--host", "--api-key", "--api-key-file", "--hf-token", "-hft"].contains(&name) {
                if name == word {
                    words.next();
                }
            } else {
                let file = Some(self.resolve(word)).filter(|file| file.is_file() || file.join("config.json").is_file());
                command.push(file.map_or(word.clone(), |file| file.display().to_string()));
            }
        }
        command
    }
}
