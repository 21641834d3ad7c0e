//! The hardware of this machine, as its drivers list it. No GPU is opened.

use std::env::consts;

use sysinfo::{CpuRefreshKind, System};
use vdiag_record::diagnosis::Setup;
use vdiag_system::{has_no_gpu, nvidia_gpus};

/// The hardware here, as a bug report names it.
#[derive(Debug)]
pub struct ThisMachine {
    pub platform: String,
    pub cpu: Option<String>,
    /// `none` where Linux shows that there is none. Only NVIDIA's and Apple's can be named.
    pub gpu: Option<String>,
}

impl ThisMachine {
    /// In bytes. `None` if the system does not say.
    pub fn free_memory() -> Option<u64> {
        let mut system = System::new();
        system.refresh_memory();
        Some(system.available_memory()).filter(|&bytes| bytes > 0)
    }

    pub fn look() -> Self {
        let mut system = System::new();
        system.refresh_cpu_list(CpuRefreshKind::nothing());
        Self {
            platform: format!("{}-{}", consts::ARCH, consts::OS),
            cpu: system.cpus().first().map(|cpu| cpu.brand().trim().to_owned()).filter(|brand| !brand.is_empty()),
            gpu: if has_no_gpu() { Some(Setup::NO_GPU.into()) } else { first_gpu() },
        }
    }
}

const IS_APPLE_SILICON: bool = cfg!(all(target_os = "macos", target_arch = "aarch64"));

/// The name of its NVIDIA GPUs, if they are all alike.
pub(crate) fn nvidia_gpu() -> Option<String> {
    let mut names = nvidia_gpus();
    names.dedup();
    if names.len() == 1 { names.pop() } else { None }
}

/// The GPU that a server here would take. An AMD GPU may be driven by ROCm or by Vulkan, so it is left unknown.
pub(crate) fn first_gpu() -> Option<String> {
    if IS_APPLE_SILICON { Some("metal".into()) } else { nvidia_gpu() }
}
