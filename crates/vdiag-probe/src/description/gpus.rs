//! The GPUs of this machine, as its drivers list them. No GPU is opened.

use std::fs;
use std::path::Path;

const IS_APPLE_SILICON: bool = cfg!(all(target_os = "macos", target_arch = "aarch64"));
/// The devices of NVIDIA's driver, of ROCm, of any GPU that Vulkan could use, and of a GPU under WSL.
const DEVICES: [&str; 4] = ["/dev/nvidiactl", "/dev/kfd", "/dev/dri", "/dev/dxg"];

/// Only Linux can tell.
pub(super) fn has_none() -> bool {
    cfg!(target_os = "linux") && !DEVICES.iter().any(|device| Path::new(device).exists())
}

/// The name of its NVIDIA GPUs, if they are all alike.
pub(super) fn nvidia() -> Option<String> {
    let name = |gpu: fs::DirEntry| {
        let information = fs::read_to_string(gpu.path().join("information")).ok()?;
        information.lines().find_map(|line| Some(line.strip_prefix("Model:")?.trim().to_owned()))
    };
    let mut names: Vec<String> = fs::read_dir("/proc/driver/nvidia/gpus").ok()?.flatten().filter_map(name).collect();
    names.dedup();
    names.pop().filter(|_| names.is_empty())
}

/// The GPU that a server here would take. An AMD GPU may be driven by ROCm or by Vulkan, so it is left unknown.
pub(super) fn first() -> Option<String> {
    if IS_APPLE_SILICON { Some("metal".into()) } else { nvidia() }
}
