use std::env::consts;

use sysinfo::{CpuRefreshKind, System};

use super::gpus;

/// The hardware here, as a bug report names it.
#[derive(Debug)]
pub struct ThisMachine {
    pub platform: String,
    pub cpu: Option<String>,
    /// `none` where Linux shows that there is none. Only NVIDIA's and Apple's can be named.
    pub gpu: Option<String>,
}

impl ThisMachine {
    pub fn look() -> Self {
        let mut system = System::new();
        system.refresh_cpu_list(CpuRefreshKind::nothing());
        Self {
            platform: format!("{}-{}", consts::ARCH, consts::OS),
            cpu: system.cpus().first().map(|cpu| cpu.brand().trim().to_owned()).filter(|brand| !brand.is_empty()),
            gpu: if gpus::has_none() { Some("none".into()) } else { gpus::first() },
        }
    }
}
