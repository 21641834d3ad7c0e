//! Writes a GGUF file that does not overflow, and what Ollama needs to take it.

mod promote;

use std::io::Write;
use std::path::{Path, PathBuf};

use vdiag_checkpoint::{Checkpoint, Hub, Modelfile, Stored, write_whole};
use vdiag_record::{Origin, Repair};
use vdiag_tower::Model;

use crate::event::tell;
use crate::inputs::warn_about;
use crate::{Error, Event, Notify, PatternSpec, TowerOptions, TowerSession, read_images};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RepairOptions {
    /// The images that must pass. Without any, built-in patterns.
    pub images: Vec<PathBuf>,
    /// The new GGUF file.
    pub output: PathBuf,
    /// Whether a file that is not one of this model may be replaced.
    pub force: bool,
    /// The wide type: F32 or BF16.
    pub stored: Stored,
}

impl RepairOptions {
    pub fn new(output: impl Into<PathBuf>) -> Self {
        Self { images: Vec::new(), output: output.into(), force: false, stored: Stored::F32 }
    }
}

/// The record's `command` is left empty.
pub fn repair(tower: &TowerOptions, options: &RepairOptions, notify: &mut Notify) -> Result<Repair, Error> {
    if tower.model.is_none() {
        return Err(Error::NothingToRepair);
    }
    if !tower.run.scales.is_empty() {
        return Err(Error::ScaledRepair);
    }
    let origin = Origin::now(Vec::new());
    let model = tower.find_model()?;
    check_output(options, &model)?;
    let modelfile = model.checkpoint().modelfile(&options.output).map_err(vdiag_tower::Error::from)?;
    let images = match &options.images[..] {
        [] => PatternSpec::built_in()?,
        paths => read_images(paths, tower.resolution)?,
    };
    warn_about(&images, notify)?;
    let tower = TowerOptions { device: tower.device.for_passes(images.len()), ..tower.clone() };
    let session = TowerSession::open_found(model, &tower, notify)?;
    tell(notify, Event::Ready)?;

    let mut result = Repair { origin, ..session.promote(&images, options.stored, &options.output, notify)? };
    if let Some(modelfile) = modelfile.filter(|_| result.output.is_some()) {
        write_modelfile(modelfile, &options.output, &mut result)?;
    }
    Ok(result)
}

fn check_output(options: &RepairOptions, model: &Model) -> Result<(), Error> {
    let checkpoint = model.checkpoint();
    let source = checkpoint.gguf_file().ok_or(if checkpoint.is_gguf() { Error::SplitGguf } else { Error::NotGguf })?;
    let Ok(existing) = options.output.canonicalize() else { return Ok(()) };
    let mut inputs = options.images.iter().map(PathBuf::as_path).chain([source]);
    if inputs.any(|input| input.canonicalize().is_ok_and(|input| input == existing)) {
        return Err(Error::file(&options.output, "this would overwrite an input; choose another name"));
    }
    if !existing.is_file() {
        return Err(Error::file(&options.output, "this is no file; name one, as in -o fixed.gguf"));
    }
    let earlier = Checkpoint::find(&existing.to_string_lossy(), &Hub::from_env());
    if options.force || earlier.is_ok_and(|earlier| earlier.config() == model.checkpoint().config()) {
        return Ok(());
    }
    Err(Error::file(&options.output, "another file is there already; choose another name, or give --force"))
}

fn write_modelfile(modelfile: Modelfile, output: &Path, result: &mut Repair) -> Result<(), Error> {
    let mut path = output.as_os_str().to_owned();
    path.push(".Modelfile");
    let written = write_whole(path.as_ref(), |file| file.write_all(modelfile.text.as_bytes()));
    written.map_err(|reason| Error::Unsaved { path: path.clone().into(), reason })?;
    let name = format!("{}-repaired:{}", modelfile.model, modelfile.tag);
    let path = path.to_string_lossy().into_owned();
    result.ollama_create = Some(vec!["ollama".into(), "create".into(), name, "-f".into(), path]);
    result.warnings.extend(modelfile.left_out.iter().map(|part| format!("The Modelfile lacks {part}.")));
    Ok(())
}
