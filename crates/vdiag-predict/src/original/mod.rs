//! Holds a server's files, pixels and products to the checkpoint that its model was converted from.

mod blocks;
mod language;
mod pixels;
mod tensors;

use std::path::PathBuf;

use vdiag_checkpoint::{Checkpoint, Hub};
use vdiag_image::{ImageFile, Tile};
use vdiag_record::ModelPart;
use vdiag_record::comparison::Departure;
use vdiag_tower::{Model, Tower};

pub use self::blocks::{ProductError, ServersProduct};
pub use self::language::ComparedFile;
use crate::error::Error;
use crate::event::{Notify, Progress};
use crate::options::load;

/// A checkpoint whose settings have been read.
pub struct Original {
    name: String,
    checkpoint: Checkpoint,
}

/// Its vision tower, and the server's own where vdiag can read that.
pub struct Towers {
    original: Tower,
    servers: Option<Tower>,
}

impl Original {
    pub fn find(name: &str) -> Result<Self, Error> {
        Ok(Self { name: name.into(), checkpoint: Checkpoint::find(name, &Hub::from_env())? })
    }

    /// How the language model among a server's `files` departs from it.
    pub fn compare_the_language_model(&self, files: &[PathBuf], notify: &mut Notify) -> Result<ComparedFile, Error> {
        language::compare(&self.checkpoint, files, notify)
    }

    /// `files` are the server's.
    pub fn load_the_towers(&self, files: &[PathBuf], notify: &mut Notify) -> Result<Towers, Error> {
        let hub = Hub::from_env();
        let original = load(Model::find(&self.name, &hub)?, notify)?;
        let servers = files.iter().find_map(|file| Model::find(file.to_str()?, &hub).ok());
        Ok(Towers { original, servers: servers.map(|model| load(model, notify)).transpose()? })
    }
}

impl Towers {
    /// `None` if the server's file cannot be read.
    pub fn compare_the_files(&self, progress: &mut Progress) -> Result<Option<Vec<Departure>>, Error> {
        let Some(servers) = &self.servers else { return Ok(None) };
        let theirs = self.original.model().settings();
        let differing = servers.model().settings().into_iter().filter_map(|(name, own)| {
            let (_, original) = theirs.iter().find(|(other, value)| *other == name && *value != own)?;
            Some(tensors::of_a_setting(ModelPart::Vision, name, [own, original.clone()]))
        });
        let mut departures = Vec::from_iter(differing);
        servers.pair_tensors(&self.original, &mut |tensor, values| {
            departures.extend(tensors::compare(ModelPart::Vision, tensor, values));
            if progress(0.0).is_break() { Err(vdiag_tower::Error::Stopped) } else { Ok(()) }
        })?;
        Ok(Some(departures))
    }

    /// Whether the original can run on all of `tiles`. Some engines cut an image into patches before their first operation.
    pub fn takes(&self, tiles: &[Tile]) -> bool {
        let (patch, side) = self.original.sides();
        tiles.iter().all(|Tile { size, .. }| {
            side.map_or(size.width.max(size.height) > patch, |side| [size.width, size.height] == [side; 2])
        })
    }

    /// How the `measured` tiles, which a server of the profile `engine` made of `image`, depart from the original's.
    pub fn compare_the_pixels(
        &self,
        measured: &[Tile],
        image: &ImageFile,
        engine: Option<&str>,
        progress: &mut Progress,
    ) -> Result<Vec<Departure>, Error> {
        let servers = self.servers.as_ref().unwrap_or(&self.original).model();
        pixels::compare(&self.original, servers, engine, measured, image, progress)
    }

    /// Runs the original on the server's own `tiles`, and holds the `products` that the server made of them to its.
    pub fn compare_the_products(
        &self,
        tiles: &[Tile],
        products: &[ServersProduct],
        progress: &mut Progress,
    ) -> Result<Vec<ProductError>, Error> {
        blocks::compare(&self.original, tiles, products, progress)
    }
}
