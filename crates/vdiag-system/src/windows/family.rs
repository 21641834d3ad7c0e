//! A process and all that it starts: a job object, which Windows ends when vdiag's handle to it closes.

use std::io::{self, PipeWriter};
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::ptr::{null, null_mut};

use windows_sys::Win32::System::Diagnostics::ToolHelp::{
    CreateToolhelp32Snapshot, TH32CS_SNAPTHREAD, THREADENTRY32, Thread32First, Thread32Next,
};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectBasicProcessIdList, JobObjectExtendedLimitInformation,
    QueryInformationJobObject, SetInformationJobObject, TerminateJobObject,
};
use windows_sys::Win32::System::Threading::{
    CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW, CREATE_SUSPENDED, OpenThread, ResumeThread, THREAD_SUSPEND_RESUME,
};

use super::handles::{checked, owned};

const MOST_MEMBERS: usize = 1024;

/// None of its processes outlives vdiag, unless it is released.
pub struct Family {
    pub first: Child,
    job: OwnedHandle,
    watchdog: Option<Child>,
}

/// `JOBOBJECT_BASIC_PROCESS_ID_LIST`, with room.
#[repr(C)]
struct Members {
    assigned: u32,
    listed: u32,
    ids: [usize; MOST_MEMBERS],
}

impl Family {
    /// Ctrl-C does not reach it. `log` is where it writes. `clean_up` is a command, or nothing, that runs if vdiag is killed.
    pub fn start(
        mut command: Command,
        arguments: &[String],
        _log: Option<&PipeWriter>,
        clean_up: &[String],
    ) -> io::Result<Self> {
        let is_cmd = Path::new(command.get_program()).file_stem().is_some_and(|name| name.eq_ignore_ascii_case("cmd"));
        match arguments {
            // cmd knows no backslash before a quote. With /S it takes the outer quotes off and leaves the rest.
            [flag, line] if is_cmd && flag.eq_ignore_ascii_case("/C") => command.raw_arg(format!("/S /C \"{line}\"")),
            _ => command.args(arguments),
        };
        // SAFETY: both arguments may be null, and nothing else owns the new handle.
        let job = unsafe { owned(CreateJobObjectW(null(), null())) }?;
        set_limits(&job, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE)?;
        // It must not start another before it is in the job.
        let mut first = command.creation_flags(CREATE_SUSPENDED | CREATE_NEW_PROCESS_GROUP).spawn()?;
        // SAFETY: both handles are open.
        let assigned = checked(unsafe { AssignProcessToJobObject(job.as_raw_handle(), first.as_raw_handle()) });
        assigned.and_then(|()| resume(first.id())).inspect_err(|_| _ = first.kill())?;
        Ok(Self { first, job, watchdog: watchdog(clean_up) })
    }

    /// The ids of its living processes, wherever they have gone.
    pub fn members(&self) -> Vec<u32> {
        let mut members = Members { assigned: 0, listed: 0, ids: [0; MOST_MEMBERS] };
        let (list, room) = ((&raw mut members).cast(), size_of::<Members>() as u32);
        // SAFETY: the handle is open, and the list has that room. If there are more, the call fails and lists the first.
        unsafe {
            QueryInformationJobObject(self.job.as_raw_handle(), JobObjectBasicProcessIdList, list, room, null_mut())
        };
        members.ids.iter().take(members.listed as usize).map(|&id| id as u32).collect()
    }

    /// The only polite way is through a console, which vdiag may lack or share with others.
    pub fn ask_to_stop(&self) {
        self.kill();
    }

    pub fn kill(&self) {
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(self.job.as_raw_handle(), 1) };
    }

    /// Leaves the processes to themselves.
    pub fn release(&mut self) {
        // Neither fails for what vdiag has made itself.
        let _ = set_limits(&self.job, 0);
        let _ = self.watchdog.take().map(|mut watchdog| watchdog.kill().and_then(|()| watchdog.wait()));
    }
}

fn set_limits(job: &OwnedHandle, flags: u32) -> io::Result<()> {
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    limits.BasicLimitInformation.LimitFlags = flags;
    let (address, size) = ((&raw const limits).cast(), size_of_val(&limits) as u32);
    // SAFETY: the handle is open, and that is the struct for this class.
    checked(unsafe { SetInformationJobObject(job.as_raw_handle(), JobObjectExtendedLimitInformation, address, size) })
}

/// The standard library does not hand out the one thread of a new process.
fn resume(process: u32) -> io::Result<()> {
    let mut entry = THREADENTRY32 { dwSize: size_of::<THREADENTRY32>() as u32, ..THREADENTRY32::default() };
    // SAFETY: nothing else owns the new handles, and `entry` has its size filled in.
    unsafe {
        let threads = owned(CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0))?;
        checked(Thread32First(threads.as_raw_handle(), &mut entry))?;
        while entry.th32OwnerProcessID != process {
            checked(Thread32Next(threads.as_raw_handle(), &mut entry))?;
        }
        let thread = owned(OpenThread(THREAD_SUSPEND_RESUME, 0, entry.th32ThreadID))?;
        checked((ResumeThread(thread.as_raw_handle()) != u32::MAX).into())
    }
}

/// A container is in no job. So a shell waits for its input to close, which it does only when vdiag is gone.
fn watchdog(clean_up: &[String]) -> Option<Child> {
    let (program, arguments) = clean_up.split_first()?;
    let mut shell = Command::new("cmd");
    shell.raw_arg(format!("/D /S /C \"set /P never= & \"{program}\" {}\"", arguments.join(" ")));
    shell
        .creation_flags(CREATE_NO_WINDOW)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .ok()
}

pub fn in_a_shell(line: &str) -> Vec<String> {
    ["cmd", "/C", line].map(Into::into).into()
}
