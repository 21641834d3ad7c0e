//! What the system shows of its GPUs and its processes. No GPU is opened.

use std::ffi::OsString;
use std::os::windows::ffi::OsStringExt;
use std::os::windows::io::AsRawHandle;
use std::path::PathBuf;
use std::process::Command;
use std::ptr::null_mut;

use windows_sys::Win32::System::ProcessStatus::{K32EnumProcessModules, K32GetModuleFileNameExW};
use windows_sys::Win32::System::Threading::{OpenProcess, PROCESS_QUERY_INFORMATION, PROCESS_VM_READ};

use super::handles::{checked, owned};

const MOST_LIBRARIES: usize = 4096;
const LONGEST_PATH: usize = 32_768;

/// Only Linux can tell.
pub fn has_no_gpu() -> bool {
    false
}

pub fn nvidia_gpus() -> Vec<String> {
    // It comes with the driver.
    let listed = Command::new("nvidia-smi").args(["--query-gpu=name", "--format=csv,noheader"]).output();
    let names = listed.ok().filter(|listed| listed.status.success()).map(|listed| listed.stdout).unwrap_or_default();
    String::from_utf8_lossy(&names).lines().map(Into::into).collect()
}

/// The program and the DLLs of a process. `None` where that cannot be seen, as for another user's.
pub fn libraries_of(process: u32) -> Option<Vec<PathBuf>> {
    let (mut modules, mut bytes) = (vec![null_mut(); MOST_LIBRARIES], 0);
    // SAFETY: nothing else owns the new handle.
    let process = unsafe { owned(OpenProcess(PROCESS_QUERY_INFORMATION | PROCESS_VM_READ, 0, process)) }.ok()?;
    let room = size_of_val(&modules[..]) as u32;
    // SAFETY: the handle is open, and the list has that room.
    checked(unsafe { K32EnumProcessModules(process.as_raw_handle(), modules.as_mut_ptr(), room, &mut bytes) }).ok()?;
    let mut path = vec![0; LONGEST_PATH];
    let path_of = |&module| {
        // SAFETY: as above. A module that has been unloaded since gives a length of 0.
        let length =
            unsafe { K32GetModuleFileNameExW(process.as_raw_handle(), module, path.as_mut_ptr(), LONGEST_PATH as u32) };
        (length > 0).then(|| OsString::from_wide(&path[..length as usize]).into())
    };
    Some(modules.get(..bytes as usize / size_of::<usize>())?.iter().filter_map(path_of).collect())
}

/// There is no `ulimit` here.
pub fn memory_limits() -> Vec<u64> {
    Vec::new()
}
