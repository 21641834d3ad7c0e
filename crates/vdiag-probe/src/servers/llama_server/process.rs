//! A llama-server on this machine. Its API names neither its projector nor its device, but its process does.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use super::settings::SETTINGS;
use crate::machine::{first_gpu, has_no_gpu, nvidia_gpu};

/// The spellings of each setting: its flags, and then its variable.
const MODEL: &[&str] = &["--model", "-m", "LLAMA_ARG_MODEL"];
const REPOSITORY: &[&str] = &["--hf-repo", "-hf", "-hfr", "LLAMA_ARG_HF_REPO"];
const PORT: &[&str] = &["--port", "LLAMA_ARG_PORT"];
const PROJECTOR: &[&str] = &["--mmproj", "-mm", "LLAMA_ARG_MMPROJ"];
const PROJECTOR_DEVICE: &[&str] = &["--mmproj-device", "-mmdev", "MTMD_BACKEND_DEVICE"];

pub(super) struct LlamaProcess {
    arguments: Vec<String>,
    variables: Vec<String>,
    folder: PathBuf,
    /// The files that it has mapped, where Linux lets vdiag see them.
    maps: Option<String>,
}

impl LlamaProcess {
    /// The only process that was given this port and this model.
    pub(super) fn find(port: u16, model_path: &str) -> Option<Self> {
        let mut system = System::new();
        let names = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, names);
        // Other programs' arguments and variables may hold secrets, so they are never read.
        let is_llama = |process: &&Process| process.name().to_string_lossy().contains("llama");
        let ids: Vec<Pid> = system.processes().values().filter(is_llama).map(Process::pid).collect();
        let details = names.with_cmd(UpdateKind::Always).with_environ(UpdateKind::Always).with_cwd(UpdateKind::Always);
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&ids), true, details);
        let texts = |all: &[std::ffi::OsString]| all.iter().map(|text| text.to_string_lossy().into_owned()).collect();
        let mut found = ids.iter().filter_map(|&id| {
            let process = system.process(id)?;
            let process = Self {
                arguments: texts(process.cmd()),
                variables: texts(process.environ()),
                folder: process.cwd().map(Path::to_path_buf).unwrap_or_default(),
                maps: fs::read_to_string(format!("/proc/{id}/maps")).ok(),
            };
            let has_the_model =
                process.value(MODEL).map_or(process.value(REPOSITORY).is_some(), |model| model == model_path);
            (has_the_model && process.value(PORT).unwrap_or("8080") == port.to_string()).then_some(process)
        });
        let first = found.next();
        if found.next().is_none() { first } else { None }
    }

    /// The last flag wins, and any flag beats the variable.
    fn value(&self, spellings: &[&str]) -> Option<&str> {
        let given =
            self.arguments.windows(2).rfind(|pair| spellings.contains(&pair[0].as_str())).map(|pair| pair[1].as_str());
        let name = spellings.last()?;
        given.or_else(|| self.variables.iter().find_map(|variable| variable.strip_prefix(name)?.strip_prefix('=')))
    }

    /// Each is `NAME=VALUE`.
    pub(super) fn variables(&self) -> &[String] {
        &self.variables
    }

    pub(super) fn resolve(&self, path: &str) -> PathBuf {
        self.folder.join(path)
    }

    pub(super) fn projector(&self) -> Option<String> {
        self.value(PROJECTOR).map(|file| self.resolve(file).display().to_string())
    }

    pub(super) fn command(&self) -> Vec<String> {
        let mut command = Vec::new();
        let mut words = self.arguments.iter();
        while let Some(word) = words.next() {
            let name = word.split('=').next().unwrap_or_default();
            if ["--port", "--host", "--api-key", "--api-key-file", "--hf-token", "-hft"].contains(&name) {
                if name == word {
                    words.next();
                }
            } else {
                let file = Some(self.resolve(word)).filter(|file| file.is_file());
                command.push(file.map_or(word.clone(), |file| file.display().to_string()));
            }
        }
        command
    }

    /// From the name of its library. Before its numbered releases that was 0.0.BUILD.
    pub(super) fn version(&self) -> Option<String> {
        let library = Regex::new(r"/libmtmd\.so\.(\d+\.\d+\.\d+)").expect("it is fixed");
        Some(library.captures(self.maps.as_ref()?)?[1].to_owned()).filter(|version| !version.starts_with("0.0."))
    }

    /// By each setting's first spelling.
    pub(super) fn settings(&self) -> BTreeMap<String, String> {
        SETTINGS
            .iter()
            .filter_map(|spellings| Some((spellings[0].to_owned(), self.value(spellings)?.to_owned())))
            .collect()
    }

    /// The hardware that its tower runs on, and what shows that.
    pub(super) fn hardware(&self) -> Option<(String, String)> {
        let is_off = |value: &str| ["0", "false", "off", "no"].contains(&value);
        if self.arguments.iter().any(|argument| argument == "--no-mmproj-offload")
            || self.value(&["LLAMA_ARG_MMPROJ_OFFLOAD"]).is_some_and(is_off)
        {
            return Some(("cpu".into(), "it was started with --no-mmproj-offload".into()));
        }
        let device = self.value(PROJECTOR_DEVICE).unwrap_or_default();
        let has_mapped = |file: &str| self.maps.as_ref().is_some_and(|maps| maps.contains(file));
        let (hardware, evidence) = match device.trim_end_matches(|c: char| c.is_ascii_digit()) {
            "CPU" | "BLAS" | "none" => ("cpu".into(), format!("its projector's device is {device}")),
            "Vulkan" => ("vulkan".into(), format!("its projector's device is {device}")),
            _ if has_no_gpu() && self.value(&["GGML_VK_VISIBLE_DEVICES"]).is_none() => {
                ("cpu".into(), "this machine has no GPU".into())
            }
            _ if self.maps.is_none() => (first_gpu()?, "it is this machine's GPU".into()),
            _ if has_mapped("/dev/nvidia-uvm") => (nvidia_gpu()?, "it has CUDA open on this machine's GPU".into()),
            _ if has_mapped("/dev/kfd") => {
                ("rocm".into(), "it has ROCm open; give --emulate cdna for RDNA 4 or an MI GPU".into())
            }
            _ if has_mapped("/libvulkan") => ("vulkan".into(), "it has Vulkan open".into()),
            _ if has_mapped("/libcuda.") || has_mapped("/dev/dri") => return None,
            _ => ("cpu".into(), "it has no GPU open".into()),
        };
        Some((hardware, evidence))
    }
}
