//! Links, files that are private, and what the standard library leaves to each system.

use std::fs::{DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use tempfile::TempDir;

/// Gives `file` a second name, whose removal leaves it as it is.
pub fn link(file: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(file, link)
}

/// With the folders above it. One that exists is left as it is.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).recursive(true).create(path)
}

/// Only this user can enter it, and its path can be handed to any program.
pub fn private_temporary_folder(prefix: &str) -> io::Result<TempDir> {
    // LD_PRELOAD cannot quote a space or a colon, and a socket's path ends at 103 bytes on macOS.
    let usual = std::env::temp_dir();
    let fits = usual.to_str().is_some_and(|path| path.len() <= 70 && !path.contains([' ', ':', ',', '$']));
    let mut builder = tempfile::Builder::new();
    builder.permissions(Permissions::from_mode(0o700)).prefix(prefix).tempdir_in(if fits {
        usual
    } else {
        "/tmp".into()
    })
}

/// If it is new, only this user can read it.
pub fn append_privately(path: &Path) -> io::Result<File> {
    File::options().mode(0o600).create(true).append(true).open(path)
}

/// A new file that nobody can read who could not read `original`, and that its owner can write.
pub fn create_like(original: &File, path: &Path) -> io::Result<File> {
    File::options().mode(original.metadata()?.mode() & 0o777 | 0o600).write(true).create_new(true).open(path)
}

/// Any number of threads may read at once.
pub fn read_exact_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(bytes, offset)
}

/// The file's number on its disk, and when it last changed. Unlike the time of modification, no copy keeps that.
pub fn last_change(file: &File) -> Option<(u64, SystemTime)> {
    let about = file.metadata().ok()?;
    let changed = Duration::new(about.ctime().try_into().ok()?, about.ctime_nsec().try_into().ok()?);
    Some((about.ino(), SystemTime::UNIX_EPOCH + changed))
}
