//! Which tower to run, fed by which engines, on which device.

use std::collections::BTreeMap;

use vdiag_checkpoint::Hub;
use vdiag_image::{Pattern, Resolution};
use vdiag_tower::{DEFAULT_MODEL, Engine, Model, Options, Tower};

use crate::event::tell;
use crate::{AnyBackend, DeviceOptions, Error, Event, Notify};

#[derive(Clone, Debug, Default)]
pub struct TowerOptions {
    /// As [`Model::find`] takes it. Without one, [`DEFAULT_MODEL`].
    pub model: Option<String>,
    /// Each takes the place of the engine of `run`. Only `activations`, `gate`, `repair` and `tokens` take several.
    pub engines: Vec<Engine>,
    /// Whether those of `engines` that cannot run the model are left out. If not, they are an error.
    pub skips_refusals: bool,
    pub run: Options,
    pub device: DeviceOptions,
    /// For the pages of a PDF.
    pub resolution: Resolution,
    /// A running server filled in what it could, so asking it is no longer advised.
    pub server_was_asked: bool,
}

impl TowerOptions {
    pub(crate) fn find_model(&self) -> Result<Model, Error> {
        Ok(Model::find(self.model.as_deref().unwrap_or(DEFAULT_MODEL), &Hub::from_env())?)
    }

    /// A checkpoint may be served by anything, so unless an engine is named it must hold up both with f16 sums and with
    /// an f16 stream.
    pub(crate) fn assume_any_engine(&mut self, model: &Model) -> Result<(), Error> {
        if !model.checkpoint().is_gguf() && self.engines.is_empty() && self.run.engine.is_none() {
            self.engines.push(Engine::find("strict-f16")?);
        }
        Ok(())
    }

    /// `run` once for each engine.
    pub(crate) fn for_each_engine(&self) -> Vec<Options> {
        let mut all: Vec<Options> = Vec::new();
        for engine in &self.engines {
            if all.iter().flat_map(|earlier| &earlier.engine).all(|earlier| earlier.name() != engine.name()) {
                let mut options = self.run.clone();
                options.engine = Some(engine.clone());
                all.push(options);
            }
        }
        if all.is_empty() { vec![self.run.clone()] } else { all }
    }

    /// The same without the engines that are skipped, which follow by name with their reasons.
    pub(crate) fn engines_for(&self, model: &Model) -> (Vec<Options>, BTreeMap<String, String>) {
        let (mut engines, mut skipped) = (self.for_each_engine(), BTreeMap::new());
        if self.skips_refusals {
            engines
                .retain(|options| refusal(model, options).map(|(name, reason)| skipped.insert(name, reason)).is_none());
        }
        if engines.is_empty() { (self.for_each_engine(), BTreeMap::new()) } else { (engines, skipped) }
    }
}

/// The engine's name and its reason, if it cannot run `model`.
pub(crate) fn refusal(model: &Model, options: &Options) -> Option<(String, String)> {
    match model.sizes(Pattern::USUAL_SIZE, options) {
        Err(vdiag_tower::Error::Refused { engine, reason }) => Some((engine, reason)),
        _ => None,
    }
}

pub(crate) fn open_device(options: &DeviceOptions, notify: &mut Notify) -> Result<AnyBackend, Error> {
    let backend = AnyBackend::open(options)?;
    tell(notify, Event::DeviceOpened { device: &backend.device(), why_not_a_gpu: backend.why_not_a_gpu().as_deref() })?;
    Ok(backend)
}

/// Warns of options that mean nothing to `model`.
pub(crate) fn warn_of_unused(model: &Model, options: &Options, notify: &mut Notify) -> Result<(), Error> {
    model.warnings(options).iter().try_for_each(|warning| tell(notify, Event::Warning(&warning.to_string())))
}

/// Gets the weights of `model`, which may mean a download.
pub(crate) fn load(model: Model, notify: &mut Notify) -> Result<Tower, Error> {
    let hub = Hub::from_env();
    let name = model.identity().name;
    Ok(model.load(&mut |fetched, total| {
        // A download cannot be stopped, but it goes on where a kill left it.
        let _ = notify(Event::Downloading { model: &name, cache: hub.cache(), fetched, total });
    })?)
}
