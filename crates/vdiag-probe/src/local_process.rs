//! The process of a server on this machine, which shows what its API does not.

use std::path::{Path, PathBuf};

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

/// One of these is in the name of every server's process.
const NAMES: [&str; 9] =
    ["llama", "python", "vllm", "sglang", "transformers", "mlx", "lm studio", "lm-studio", "llmster"];

pub struct LocalProcess {
    id: u32,
    pub(crate) arguments: Vec<String>,
    /// Each is `NAME=VALUE`. Empty for another user's process.
    pub(crate) variables: Vec<String>,
    folder: PathBuf,
    /// Where the system shows it.
    program: Option<PathBuf>,
}

impl LocalProcess {
    /// The only one that `fits`.
    pub(crate) fn find(fits: impl Fn(&Self) -> bool) -> Option<Self> {
        let mut found = Self::all().into_iter().filter(fits);
        found.next().filter(|_| found.next().is_none())
    }

    /// Those that may be a server.
    pub(crate) fn all() -> Vec<Self> {
        let mut system = System::new();
        let names = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, names);
        // Other programs' arguments and variables may hold secrets, so they are never read.
        let may_be_it = |process: &&Process| {
            NAMES.iter().any(|word| process.name().to_string_lossy().to_lowercase().contains(word))
        };
        let ids: Vec<Pid> = system.processes().values().filter(may_be_it).map(Process::pid).collect();
        let details = names
            .with_cmd(UpdateKind::Always)
            .with_environ(UpdateKind::Always)
            .with_cwd(UpdateKind::Always)
            .with_exe(UpdateKind::Always);
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&ids), true, details);
        let texts = |all: &[std::ffi::OsString]| all.iter().map(|text| text.to_string_lossy().into_owned()).collect();
        let described = |&id: &Pid| {
            let process = system.process(id)?;
            Some(Self {
                arguments: texts(process.cmd()),
                variables: texts(process.environ()),
                folder: process.cwd().map(Path::to_path_buf).unwrap_or_default(),
                id: id.as_u32(),
                program: process.exe().map(Path::to_path_buf),
            })
        };
        ids.iter().filter_map(described).collect()
    }

    /// `None` where the system does not show them.
    pub(crate) fn libraries(&self) -> Option<Vec<String>> {
        Some(vdiag_system::libraries_of(self.id)?.iter().map(|path| path.display().to_string()).collect())
    }

    /// By its whole path, if that is known.
    pub(crate) fn program(&self) -> String {
        let found =
            self.program.as_ref().filter(|program| program.is_file()).map(|program| program.display().to_string());
        found.or(self.arguments.first().cloned()).unwrap_or_default()
    }

    /// `spellings` are a setting's flags, and then its variable. The last flag wins, and any flag beats the variable.
    pub(crate) fn value(&self, spellings: &[&str]) -> Option<&str> {
        let given =
            self.arguments.windows(2).rfind(|pair| spellings.contains(&pair[0].as_str())).map(|pair| pair[1].as_str());
        let name = spellings.last()?;
        given.or_else(|| self.variables.iter().find_map(|variable| variable.strip_prefix(name)?.strip_prefix('=')))
    }

    pub(crate) fn resolve(&self, path: &str) -> PathBuf {
        self.folder.join(path).components().collect()
    }

    /// Without its address and keys, and with its files and its model's folder by their whole paths.
    pub(crate) fn command(&self) -> Vec<String> {
        let mut command = Vec::new();
        let mut words = as_typed(&self.arguments).iter();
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

/// The system shows an installed script, such as `vllm`, behind the interpreter that its first line names.
fn as_typed(arguments: &[String]) -> &[String] {
    let [interpreter, script, ..] = arguments else { return arguments };
    let (interpreter, script) = (Path::new(interpreter), Path::new(script));
    let is_python = interpreter.file_name().is_some_and(|name| name.to_string_lossy().starts_with("python"));
    let is_installed = script.has_root() && script.extension().is_none() && script.parent() == interpreter.parent();
    &arguments[usize::from(is_python && is_installed)..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_installed_script_loses_its_interpreter() {
        for (shown, typed) in [
            ("/env/bin/python3.12 /env/bin/vllm serve", "/env/bin/vllm serve"),
            ("/env/bin/python /other/bin/vllm serve", "/env/bin/python /other/bin/vllm serve"),
            ("/env/bin/python /env/bin/serve.py", "/env/bin/python /env/bin/serve.py"),
            ("python -m vllm", "python -m vllm"),
            ("/bin/llama-server /bin/model", "/bin/llama-server /bin/model"),
        ] {
            assert_eq!(as_typed(&Vec::from_iter(shown.split(' ').map(String::from))).join(" "), typed);
        }
    }
}
