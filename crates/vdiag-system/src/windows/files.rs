//! Links, files that are private, and what the standard library leaves to each system.

use std::fs::{self, File};
use std::io;
use std::os::windows::fs::{FileExt, symlink_file};
use std::os::windows::io::AsRawHandle;
use std::path::Path;
use std::time::{Duration, SystemTime};

use tempfile::TempDir;
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_BASIC_INFO, FileBasicInfo, GetFileInformationByHandle,
    GetFileInformationByHandleEx,
};

use super::access::ThisUserOnly;
use super::handles::checked;

/// From 1601, when Windows's clock begins, to 1970.
const BEFORE_THE_EPOCH: Duration = Duration::from_secs(11_644_473_600);

/// Gives `file` a second name, whose removal leaves it as it is.
pub fn link(file: &Path, link: &Path) -> io::Result<()> {
    // A hard link cannot leave its drive, and a symbolic one needs a privilege.
    fs::hard_link(file, link).or_else(|error| match symlink_file(file, link) {
        Ok(()) if link.exists() => Ok(()),
        _ => {
            Err(io::Error::other(format!("{error}; give --out a folder on the same drive, or turn Developer Mode on")))
        }
    })
}

/// With the folders above it. One that exists is left as it is.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() { Ok(()) } else { fs::create_dir_all(path).and_then(|()| ThisUserOnly::new()?.restrict(path)) }
}

/// Only this user can enter it, and its path can be handed to any program.
pub fn private_temporary_folder(prefix: &str) -> io::Result<TempDir> {
    // ggml reads a path in the ANSI code page, and the usual folder has the user's name in it.
    let usual = std::env::temp_dir();
    let fits = usual.to_str().is_some_and(|path| path.is_ascii() && !path.contains(';'));
    let parent = std::env::var_os("ProgramData").filter(|_| !fits).map_or(usual, Into::into);
    let folder = tempfile::Builder::new().prefix(prefix).tempdir_in(parent)?;
    ThisUserOnly::new()?.restrict(folder.path())?;
    match folder.path().read_dir()?.next() {
        Some(_) => Err(io::Error::other("another program has written into it")),
        None => Ok(folder),
    }
}

/// If it is new, only this user can read it.
pub fn append_privately(path: &Path) -> io::Result<File> {
    if File::create_new(path).is_ok() {
        ThisUserOnly::new()?.restrict(path)?;
    }
    File::options().append(true).open(path)
}

/// Like any copy here, it takes its access from its folder.
pub fn create_like(_original: &File, path: &Path) -> io::Result<File> {
    File::create_new(path)
}

/// Any number of threads may read at once.
pub fn read_exact_at(file: &File, mut bytes: &mut [u8], mut offset: u64) -> io::Result<()> {
    while !bytes.is_empty() {
        let length = file.seek_read(bytes, offset)?;
        if length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        (bytes, offset) = (&mut bytes[length..], offset + length as u64);
    }
    Ok(())
}

/// The file's number on its disk, and when it last changed. Unlike the time of modification, no copy keeps that.
pub fn last_change(file: &File) -> Option<(u64, SystemTime)> {
    let (mut times, mut about) = (FILE_BASIC_INFO::default(), BY_HANDLE_FILE_INFORMATION::default());
    // SAFETY: the handle is open, and each call gets the struct that it fills in.
    unsafe {
        let room = size_of_val(&times) as u32;
        checked(GetFileInformationByHandleEx(file.as_raw_handle(), FileBasicInfo, (&raw mut times).cast(), room))
            .ok()?;
        checked(GetFileInformationByHandle(file.as_raw_handle(), &mut about)).ok()?;
    }
    let changed = (Duration::from_nanos(times.ChangeTime.try_into().ok()?) * 100).checked_sub(BEFORE_THE_EPOCH)?;
    Some((u64::from(about.nFileIndexHigh) << 32 | u64::from(about.nFileIndexLow), SystemTime::UNIX_EPOCH + changed))
}
