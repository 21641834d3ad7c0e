//! What an image should cost, by the served model's own files.

use std::path::Path;

use vdiag_checkpoint::Hub;
use vdiag_image::Size;
use vdiag_record::{Image, ServerKind};
use vdiag_tower::{Engine, Model, Options};

/// The served model's files, and how the server feeds it, as far as the user has said.
#[derive(Clone, Debug, Default)]
pub struct Weights {
    pub model: Option<String>,
    pub options: Options,
}

pub(super) struct KnownModel {
    model: Model,
    /// The engines that the server may be, newest first.
    engines: Vec<Options>,
    /// Whether only a name in Ollama's store here ties it to the server, which may have another store.
    pub(super) is_a_guess: bool,
}

impl Weights {
    /// The model that the user named, if any.
    pub fn named(&self) -> Result<Option<Model>, vdiag_tower::Error> {
        self.model.as_ref().map(|name| Model::find(name, &Hub::from_env())).transpose()
    }

    /// A served name is looked for on this machine only: it may be private, so no hub is asked.
    pub(super) fn find(
        &self,
        server: ServerKind,
        served: &str,
        is_local: bool,
    ) -> Result<Option<KnownModel>, vdiag_tower::Error> {
        let on_disk = Path::new(served).exists().then(|| served.to_owned());
        let in_store = if is_local { server.name_in_store(served) } else { None };
        let is_a_guess = self.model.is_none() && on_disk.is_none();
        let found = self.named()?.or_else(|| Model::find(&on_disk.or(in_store)?, &Hub::from_env()).ok());
        Ok(found.map(|model| KnownModel { model, engines: self.engines(server), is_a_guess }))
    }

    /// A server's version does not always name a profile, so each of its kind is a candidate.
    fn engines(&self, server: ServerKind) -> Vec<Options> {
        let (None, Some(program)) = (&self.options.engine, server.facts().engine) else {
            return vec![self.options.clone()];
        };
        let with = |name: &str| {
            let mut options = self.options.clone();
            options.engine = Engine::find(name).ok();
            options
        };
        let mut engines = Vec::from_iter(Engine::names().filter(|name| name.starts_with(program)).map(with));
        engines.reverse();
        engines
    }
}

/// A server adds markers around the image and around each tile.
pub(super) fn fits(measured: u64, predicted: &Image) -> bool {
    let tokens = predicted.tokens as u64;
    (tokens..=tokens + tokens / 8 + 16).contains(&measured)
}

impl KnownModel {
    /// A prediction for each of `costs`, by the one engine that explains most of them.
    pub(super) fn predict(&self, costs: &[(Size, u64)]) -> Result<Vec<Image>, vdiag_tower::Error> {
        let by = |options: &Options| {
            costs.iter().map(|(size, _)| self.model.sizes(*size, options)).collect::<Result<Vec<_>, _>>()
        };
        let misses = |all: &[Image]| all.iter().zip(costs).filter(|(image, cost)| !fits(cost.1, image)).count();
        let best = self.engines.iter().map(by).min_by_key(|all| all.as_deref().map_or(usize::MAX, misses));
        best.expect("there is always an engine")
    }
}
