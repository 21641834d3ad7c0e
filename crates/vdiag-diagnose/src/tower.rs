//! The stages that run vdiag's own copy of the server's tower.

use std::path::{Path, PathBuf};

use vdiag_checkpoint::Hub;
use vdiag_experiment::{Activity, Error, predict_as_described, unless_raised};
use vdiag_predict::{TowerOptions, TowerSession};
use vdiag_probe::{ChatRequest, ServerDescription};
use vdiag_process::Interrupt;
use vdiag_record::diagnosis::{Diagnosis, Stage, Task};
use vdiag_record::{Activations, Architecture, Hardware, Risk};
use vdiag_remedy::Situation;
use vdiag_tower::{Compute, Engine, Model};

use crate::setup::weights_of;

/// The server's weights, version and hardware, as far as they are known. `weights` are the user's choice.
pub(crate) fn options(
    diagnosis: &Diagnosis,
    weights: Option<&str>,
    description: Option<&ServerDescription>,
) -> Result<TowerOptions, Error> {
    let mut options = TowerOptions { model: weights.map(Into::into), ..TowerOptions::default() };
    options.run.lanes = vec![Compute::F16];
    options.device.gpu_is_shared = true;
    options.server_was_asked = true;
    let server = diagnosis.server().cloned().unwrap_or_default();
    if let Some(description) = description {
        predict_as_described(description, &mut options)?;
    } else {
        let has_a_tower = |name: &String| Model::find(name, &Hub::from_env()).is_ok();
        options.model = options.model.or_else(|| weights_of(&server).into_iter().find(has_a_tower));
        options.engines.extend(server.engine.and_then(|name| Engine::find(&name).ok()));
        options.device.emulate = match Situation::of_diagnosis(diagnosis).hardware {
            Hardware::Cpu => Some(Architecture::X86),
            Hardware::Vulkan => Some(Architecture::Vulkan),
            Hardware::Metal => Some(Architecture::Metal),
            Hardware::Rocm => Some(Architecture::Rocm),
            _ => None,
        };
    }
    match &options.model {
        None => Err(Error::Invalid(
            "vdiag finds no vision encoder that it knows among the server's files; name one with --model".into(),
        )),
        // Nobody expects a diagnosis to download gigabytes.
        Some(name) if weights.is_none() && !name.starts_with("ollama:") && !Path::new(name).exists() => {
            Err(Error::Invalid(format!("the weights are not on this machine; --model {name} would download them")))
        }
        Some(_) => Ok(options),
    }
}

/// The images of a request as files, which is how a tower's jobs take them.
pub(crate) struct ImageFiles {
    pub(crate) paths: Vec<PathBuf>,
    labels: Vec<String>,
    _folder: tempfile::TempDir,
}

impl ImageFiles {
    pub(crate) fn of(request: Option<&ChatRequest>) -> Result<Self, Error> {
        let unsaved = |error: std::io::Error| Error::Unsaved(format!("cannot write a temporary file: {error}"));
        let folder = tempfile::tempdir().map_err(unsaved)?;
        let mut paths = Vec::new();
        let mut labels = Vec::new();
        for image in request.into_iter().flat_map(ChatRequest::images).filter(|image| image.has_pixels()) {
            let path = folder.path().join(paths.len().to_string());
            std::fs::write(&path, image.bytes()).map_err(unsaved)?;
            paths.push(path);
            labels.push(image.label.clone());
        }
        if paths.is_empty() {
            return Err(Error::Invalid("the failing request has no image that vdiag can decode".into()));
        }
        Ok(Self { paths, labels, _folder: folder })
    }

    /// Gives the images of `run` the names that the user knows.
    pub(crate) fn relabel(&self, run: &mut Activations) {
        run.images.iter_mut().zip(&self.labels).for_each(|(image, label)| image.path = label.clone());
    }
}

pub(crate) fn predict(
    options: &TowerOptions,
    images: &ImageFiles,
    interrupt: &Interrupt,
    notify: &mut dyn FnMut(Activity),
) -> Result<Stage, Error> {
    let mut go_on = |event: vdiag_predict::Event| {
        notify(if matches!(event, vdiag_predict::Event::Downloading { .. }) {
            Activity::Downloading
        } else {
            Activity::Computing
        });
        unless_raised(interrupt)
    };
    let mut run = vdiag_predict::activations(&images.paths, options, &mut go_on)?;
    images.relabel(&mut run);
    let gemm = run.images.iter().map(Risk::of).max_by_key(Risk::rank).and_then(|risk| risk.gemm);
    let session = TowerSession::open(options, &mut go_on)?;
    let tensors = session.tower().gemms().find(|(name, _)| Some(*name) == gemm.as_deref()).map(|(_, tensors)| tensors);
    let weight = tensors.and_then(|tensors| Some((*tensors.first()?).into()));
    Ok(Stage { task: Task::Predict, activations: Some(run), weight, ..Stage::default() })
}
