//! Files in the run's folder. That may be the user's own, so nothing in it is written over.

use std::io::Write;
use std::path::Path;

use vdiag_checkpoint::free_name;
use vdiag_experiment::Error;

/// Returns the name that it got.
pub(crate) fn write_new(folder: &Path, stem: &str, ending: &str, bytes: &[u8]) -> Result<String, Error> {
    // A diagnosis that is resumed has saved it before.
    let usual = format!("{stem}{ending}");
    if std::fs::read(folder.join(&usual)).is_ok_and(|saved| saved == bytes) {
        return Ok(usual);
    }
    let name = free_name(folder, stem, ending);
    let path = folder.join(&name);
    let written = vdiag_checkpoint::write_whole(&path, |file| file.write_all(bytes));
    written.map(|()| name).map_err(|error| Error::Unsaved(format!("cannot write {}: {error}", path.display())))
}
