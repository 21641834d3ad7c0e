//! Ctrl-C, as each system delivers it.

use std::process::Child;

/// `signal` is `INT` or `TERM`.
#[cfg(unix)]
pub fn send(signal: &str, child: &Child) {
    std::process::Command::new("/bin/sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap();
}

/// A console starts such a thread in each of its programs. Through the console itself, all the tests would get it.
#[cfg(windows)]
#[allow(unsafe_code, reason = "it calls Windows")]
pub fn send(_signal: &str, child: &Child) {
    use std::os::windows::io::AsRawHandle;
    use std::ptr::{null, null_mut, without_provenance};

    use windows_sys::Win32::Foundation::FARPROC;
    use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleA, GetProcAddress};
    use windows_sys::Win32::System::Threading::{CreateRemoteThread, LPTHREAD_START_ROUTINE};

    // A program may have inherited the order to ignore Ctrl-C, but not this.
    const CTRL_BREAK: usize = 1;
    // SAFETY: the routine takes the event's number, and every process has it at the same address.
    let thread = unsafe {
        let routine =
            GetProcAddress(GetModuleHandleA(c"kernelbase.dll".as_ptr().cast()), c"CtrlRoutine".as_ptr().cast());
        let routine = std::mem::transmute::<FARPROC, LPTHREAD_START_ROUTINE>(Some(routine.unwrap()));
        CreateRemoteThread(child.as_raw_handle(), null(), 0, routine, without_provenance(CTRL_BREAK), 0, null_mut())
    };
    assert!(!thread.is_null());
}
