//! A llama-server on this machine. Its API names neither its projector nor its device, but its process does.

use std::collections::BTreeMap;
use std::path::Path;

use regex::Regex;
use vdiag_system::has_no_gpu;

use super::settings::SETTINGS;
use crate::local_process::LocalProcess;
use crate::machine::{first_gpu, nvidia_gpu};

/// The spellings of each setting: its flags, and then its variable.
const MODEL: &[&str] = &["--model", "-m", "LLAMA_ARG_MODEL"];
const REPOSITORY: &[&str] = &["--hf-repo", "-hf", "-hfr", "LLAMA_ARG_HF_REPO"];
const PORT: &[&str] = &["--port", "LLAMA_ARG_PORT"];
const PROJECTOR: &[&str] = &["--mmproj", "-mm", "LLAMA_ARG_MMPROJ"];
const PROJECTOR_DEVICE: &[&str] = &["--mmproj-device", "-mmdev", "MTMD_BACKEND_DEVICE"];

pub(super) struct LlamaProcess(pub(super) LocalProcess);

/// `None` unless it is a program of llama.cpp.
pub(super) fn port_of(process: &LocalProcess) -> Option<u16> {
    let name = Path::new(process.arguments.first()?).file_name()?.to_string_lossy().to_lowercase();
    name.contains("llama").then(|| process.value(PORT).unwrap_or("8080").parse().ok())?
}

impl LlamaProcess {
    /// The only process that was given this port and this model.
    pub(super) fn find(port: u16, model_path: &str) -> Option<Self> {
        let fits = |process: &LocalProcess| {
            let has_the_model =
                process.value(MODEL).map_or(process.value(REPOSITORY).is_some(), |model| model == model_path);
            has_the_model && port_of(process) == Some(port)
        };
        LocalProcess::find(fits).map(Self)
    }

    pub(super) fn projector(&self) -> Option<String> {
        self.0.value(PROJECTOR).map(|file| self.0.resolve(file).display().to_string())
    }

    /// From the name of its library. Before its numbered releases that was 0.0.BUILD.
    pub(super) fn version(&self) -> Option<String> {
        let library = Regex::new(r"/libmtmd\.so\.(\d+\.\d+\.\d+)").expect("it is fixed");
        self.0
            .libraries()?
            .iter()
            .find_map(|path| Some(library.captures(path)?[1].to_owned()))
            .filter(|version| !version.starts_with("0.0."))
    }

    /// By each setting's first spelling.
    pub(super) fn settings(&self) -> BTreeMap<String, String> {
        SETTINGS
            .iter()
            .filter_map(|spellings| Some((spellings[0].to_owned(), self.0.value(spellings)?.to_owned())))
            .collect()
    }

    /// The hardware that its tower runs on, and what shows that.
    pub(super) fn hardware(&self) -> Option<(String, String)> {
        let is_off = |value: &str| ["0", "false", "off", "no"].contains(&value);
        if self.0.arguments.iter().any(|argument| argument == "--no-mmproj-offload")
            || self.0.value(&["LLAMA_ARG_MMPROJ_OFFLOAD"]).is_some_and(is_off)
        {
            return Some(("cpu".into(), "it was started with --no-mmproj-offload".into()));
        }
        let device = self.0.value(PROJECTOR_DEVICE).unwrap_or_default();
        let libraries = self.0.libraries();
        let has_mapped =
            |names: &[&str]| libraries.iter().flatten().any(|path| names.iter().any(|name| path.contains(name)));
        let (hardware, evidence) = match device.trim_end_matches(|c: char| c.is_ascii_digit()) {
            "CPU" | "BLAS" | "none" => ("cpu".into(), format!("its projector's device is {device}")),
            "Vulkan" => ("vulkan".into(), format!("its projector's device is {device}")),
            _ if has_no_gpu() && self.0.value(&["GGML_VK_VISIBLE_DEVICES"]).is_none() => {
                ("cpu".into(), "this machine has no GPU".into())
            }
            _ if libraries.is_none() => (first_gpu()?, "it is this machine's GPU".into()),
            _ if has_mapped(&["/dev/nvidia-uvm", "ggml-cuda.dll"]) => {
                (nvidia_gpu()?, "it has CUDA open on this machine's GPU".into())
            }
            _ if has_mapped(&["/dev/kfd", "amdhip64"]) => {
                ("rocm".into(), "it has ROCm open; give --emulate cdna for RDNA 4 or an MI GPU".into())
            }
            _ if has_mapped(&["/libvulkan", "vulkan-1.dll"]) => ("vulkan".into(), "it has Vulkan open".into()),
            _ if has_mapped(&["/libcuda.", "/dev/dri", "nvcuda.dll", "ggml-sycl.dll", "ggml-opencl.dll"]) => {
                return None;
            }
            _ => ("cpu".into(), "it has no GPU open".into()),
        };
        Some((hardware, evidence))
    }
}
