//! Where repaired weights go: nothing else may be lost there, and Ollama needs a Modelfile beside them.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use vdiag_checkpoint::{Checkpoint, Draft, Modelfile, temporary_in, write_whole};
use vdiag_record::{Repair, Warning};

use super::options::RepairOptions;
use crate::Error;

const TAKEN: &str = "something else is there already; choose another name, or give --force";

pub(super) struct Output {
    path: PathBuf,
    modelfile: Option<Modelfile>,
}

impl Output {
    pub(super) fn check(options: &RepairOptions, source: &Checkpoint) -> Result<Self, Error> {
        let path = &options.output;
        if let Some(reason) = objection(options, source) {
            return Err(Error::file(path, reason));
        }
        let is_free = !path.exists() || path.read_dir().is_ok_and(|mut files| files.next().is_none());
        if !options.force && !is_free && !source.is_the_source_of(path)? {
            return Err(Error::file(path, TAKEN));
        }
        let (modelfile, its_path) = (source.modelfile(path)?, path.with_added_extension("Modelfile"));
        let earlier = modelfile.as_ref().zip(std::fs::read(&its_path).ok());
        if !options.force && earlier.is_some_and(|(new, old)| new.text.as_bytes() != old) {
            return Err(Error::file(its_path, TAKEN));
        }
        temporary_beside(path)?;
        Ok(Self { path: path.clone(), modelfile })
    }

    /// What Ollama is to call the new model, if the old one is Ollama's.
    pub(super) fn name_in_ollama(&self) -> Option<String> {
        self.modelfile.as_ref().map(|modelfile| format!("{}-repaired:{}", modelfile.model, modelfile.tag))
    }

    /// Adds what Ollama needs, if anything was written for it.
    pub(super) fn finish(self, mut result: Repair) -> Result<Repair, Error> {
        let for_ollama = self.name_in_ollama().zip(self.modelfile).filter(|_| result.output.is_some());
        let Some((name, modelfile)) = for_ollama else { return Ok(result) };
        let path = self.path.with_added_extension("Modelfile");
        let written = write_whole(&path, |file| file.write_all(modelfile.text.as_bytes()));
        written.map_err(|reason| Error::Unsaved { path: path.clone(), reason })?;
        let path = path.to_string_lossy().into_owned();
        result.ollama_create = Some(vec!["ollama".into(), "create".into(), name, "-f".into(), path]);
        result
            .warnings
            .extend(modelfile.left_out.iter().map(|part| Warning::ModelfileLacks { part: part.to_string() }.into()));
        Ok(result)
    }
}

/// Why not even `--force` may write there.
fn objection(options: &RepairOptions, source: &Checkpoint) -> Option<&'static str> {
    let path = &options.output;
    if !source.is_gguf()
        && path.extension().is_some_and(|ending| ["gguf", "safetensors"].iter().any(|own| ending == *own))
    {
        return Some("this names a weights file, and this model is none but a folder; name a folder, as in -o fixed");
    }
    let source_folder = source.folder().and_then(|folder| folder.canonicalize().ok());
    if source_folder.zip(folder_of(path).canonicalize().ok()).is_some_and(|(source, parent)| parent.starts_with(source))
    {
        return Some("this is inside the model's own folder; choose a name outside it");
    }
    let existing = path.canonicalize().ok()?;
    let mut inputs = options.images.iter().map(PathBuf::as_path).chain(source.gguf_file()).chain(source.folder());
    if source.is_gguf() && !existing.is_file() {
        Some("this is no file; name one, as in -o fixed.gguf")
    } else if inputs.any(|input| input.canonicalize().is_ok_and(|input| input.starts_with(&existing))) {
        Some("this would overwrite an input; choose another name")
    } else if !source.is_gguf() && (!existing.is_dir() || path.file_name().is_none()) {
        Some("this is no folder that could be replaced; name a new one, as in -o fixed")
    } else {
        None
    }
}

/// Without a `/` or a `/.` at its end, and for a link to a folder that folder, which may be on another disk.
pub(super) fn resolved(output: &Path) -> Result<PathBuf, Error> {
    let path: PathBuf = output.components().collect();
    if !path.is_symlink() || path.is_file() {
        return Ok(path);
    }
    dunce::canonicalize(path).map_err(|_| Error::file(output, "this is a link that leads nowhere; choose another name"))
}

pub(super) fn folder_of(output: &Path) -> &Path {
    output.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn unwritable(output: &Path, error: io::Error) -> Error {
    Error::file(output, format!("cannot be written: {error}"))
}

pub(super) fn temporary_beside(output: &Path) -> Result<NamedTempFile, Error> {
    temporary_in(folder_of(output)).map_err(|error| unwritable(output, error))
}

/// Gives a widened copy of `source` the name `output`, and enters it in `result`.
pub(super) fn publish(
    file: NamedTempFile,
    source: &Checkpoint,
    output: &Path,
    result: &mut Repair,
) -> Result<(), Error> {
    let length = |path: &Path| path.metadata().map_or(0, |metadata| metadata.len());
    result.bytes_added = length(file.path()).saturating_sub(source.gguf_file().map_or(0, length));
    file.as_file().sync_all().and_then(|()| Ok(file.persist(output)?)).map_err(|error| unwritable(output, error))?;
    // It would describe the file that was there before.
    let _ = std::fs::remove_file(Draft::note_beside(output));
    result.output = Some(output.display().to_string());
    Ok(())
}
