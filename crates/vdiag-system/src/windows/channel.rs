//! A named pipe that only this user can open, and only from this machine.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::windows::io::AsRawHandle;
use std::path::Path;
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::{ERROR_NO_DATA, ERROR_PIPE_CONNECTED};
use windows_sys::Win32::Storage::FileSystem::{FILE_FLAG_FIRST_PIPE_INSTANCE, PIPE_ACCESS_DUPLEX};
use windows_sys::Win32::System::Pipes::{
    ConnectNamedPipe, CreateNamedPipeW, PIPE_REJECT_REMOTE_CLIENTS, PIPE_UNLIMITED_INSTANCES, WaitNamedPipeW,
};

use super::access::ThisUserOnly;
use super::handles::{checked, has_code, owned, wide};

const BUFFER_BYTES: u32 = 1 << 20;
const WAIT_MILLISECONDS: u32 = 1000;

/// Takes connections from this user's processes alone.
pub struct Channel {
    /// The instance that the next client gets. Since there always is one, nobody else can take the name.
    waiting: File,
    pub address: String,
}

impl Channel {
    /// `folder` is a private temporary one, whose random name the pipe takes.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let address = format!(r"\\.\pipe\{}-{}", folder.file_name().unwrap_or_default().display(), std::process::id());
        Ok(Self { waiting: new_instance(&address, FILE_FLAG_FIRST_PIPE_INSTANCE)?, address })
    }

    pub fn accept(&mut self) -> io::Result<impl Read + Write + Send + use<>> {
        // SAFETY: the handle is an open pipe that is not overlapped.
        match checked(unsafe { ConnectNamedPipe(self.waiting.as_raw_handle(), null_mut()) }) {
            // A client may have come, or come and gone, before the call. What it wrote can still be read.
            Err(error) if !has_code(&error, ERROR_PIPE_CONNECTED) && !has_code(&error, ERROR_NO_DATA) => Err(error),
            _ => Ok(std::mem::replace(&mut self.waiting, new_instance(&self.address, 0)?)),
        }
    }
}

fn new_instance(address: &str, flags: u32) -> io::Result<File> {
    let access = ThisUserOnly::new()?;
    // SAFETY: the name ends in a zero, the attributes outlive the call, and nothing else owns the new handle.
    let pipe = unsafe {
        owned(CreateNamedPipeW(
            wide(address).as_ptr(),
            PIPE_ACCESS_DUPLEX | flags,
            PIPE_REJECT_REMOTE_CLIENTS,
            PIPE_UNLIMITED_INSTANCES,
            BUFFER_BYTES,
            BUFFER_BYTES,
            0,
            &access.attributes(),
        ))
    };
    pipe.map(File::from)
}

pub fn connect(address: &str) -> io::Result<impl Read + Write + use<>> {
    // SAFETY: the name ends in a zero.
    checked(unsafe { WaitNamedPipeW(wide(address).as_ptr(), WAIT_MILLISECONDS) })?;
    File::options().read(true).write(true).open(address)
}
