//! What the system shows of its GPUs and its processes. No GPU is opened.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, getrlimit};

/// The devices of NVIDIA's driver, of ROCm, of any GPU that Vulkan could use, and of a GPU under WSL.
const DEVICES: [&str; 4] = ["/dev/nvidiactl", "/dev/kfd", "/dev/dri", "/dev/dxg"];

/// Only Linux can tell.
pub fn has_no_gpu() -> bool {
    cfg!(target_os = "linux") && !DEVICES.iter().any(|device| Path::new(device).exists())
}

pub fn nvidia_gpus() -> Vec<String> {
    let name = |gpu: fs::DirEntry| {
        let information = fs::read_to_string(gpu.path().join("information")).ok()?;
        information.lines().find_map(|line| Some(line.strip_prefix("Model:")?.trim().to_owned()))
    };
    fs::read_dir("/proc/driver/nvidia/gpus").into_iter().flatten().flatten().filter_map(name).collect()
}

/// The code and the devices that a process has mapped. `None` where that cannot be seen, as on macOS.
pub fn libraries_of(process: u32) -> Option<Vec<PathBuf>> {
    let maps = fs::read(format!("/proc/{process}/maps")).ok()?;
    let maps = String::from_utf8_lossy(&maps);
    let lines = maps.lines().filter(|line| line.contains(" r-x") || line.contains(" /dev/"));
    Some(lines.filter_map(|line| Some(line[line.find('/')?..].into())).collect())
}

/// In bytes, as `ulimit` sets them.
pub fn memory_limits() -> Vec<u64> {
    let resources = [
        Resource::Data,
        Resource::As,
        #[cfg(target_os = "linux")]
        Resource::Rss,
    ];
    resources.into_iter().filter_map(|resource| getrlimit(resource).current).collect()
}
