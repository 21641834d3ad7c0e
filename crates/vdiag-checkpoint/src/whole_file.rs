//! Files that appear whole or not at all.

use std::path::Path;
use std::{fs, io};

use tempfile::NamedTempFile;

/// A hidden file that is deleted unless it is persisted.
pub fn temporary_in(folder: &Path) -> io::Result<NamedTempFile> {
    // The default would make the file private to its owner, and a server could not read it.
    tempfile::Builder::new().prefix(".vdiag-").make_in(folder, |path| fs::File::create_new(path))
}

/// `path` appears only once `write` has ended well.
pub fn write_whole(path: &Path, write: impl FnOnce(&mut fs::File) -> io::Result<()>) -> io::Result<()> {
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        // A device or a pipe is written to, not replaced.
        return write(&mut fs::File::create(path)?);
    }
    let mut file = temporary_in(path.parent().unwrap_or(Path::new(".")))?;
    write(file.as_file_mut())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// `STEM.ending`, or else with a number after the stem, so that nothing in `folder` is written over.
pub fn free_name(folder: &Path, stem: &str, ending: &str) -> String {
    let mut names =
        [format!("{stem}{ending}")].into_iter().chain((2..).map(|number| format!("{stem}-{number}{ending}")));
    names.find(|name| folder.join(name).symlink_metadata().is_err()).expect("the names are endless")
}
