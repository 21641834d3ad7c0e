//! A model before its weights are read.

use vdiag_checkpoint::{Checkpoint, Hub};
use vdiag_image::{Preprocessor, Size};
use vdiag_record as record;

use crate::families::{Design, design_of, family_of};
use crate::layers::Loader;
use crate::layout::Layout;
use crate::{Error, Tower};

/// The model to use where none is named.
pub const DEFAULT_MODEL: &str = "Qwen/Qwen2.5-VL-3B-Instruct";

/// Twice what Qwen2.5-VL's own pixel limit allows.
const MAX_PATCHES: u64 = 131_072;

/// A checkpoint of a known family. Only its settings have been read, so nothing large has been downloaded.
pub struct Model {
    checkpoint: Checkpoint,
    pub(crate) design: Box<dyn Design + Send + Sync>,
    pub(crate) preprocessor: Preprocessor,
}

impl Model {
    /// `name` is a checkpoint folder or a hub id.
    pub fn find(name: &str, hub: &Hub) -> Result<Self, Error> {
        let checkpoint = Checkpoint::find(name, hub)?;
        let design = design_of(&checkpoint)?;
        let preprocessor = design.preprocessor(checkpoint.preprocessor()?)?;
        Ok(Self { checkpoint, design, preprocessor })
    }

    /// The checkpoint's own preprocessing, to be changed.
    pub fn preprocessor_mut(&mut self) -> &mut Preprocessor {
        &mut self.preprocessor
    }

    /// Refuses an image of a size that the tower cannot take.
    pub fn check_size(&self, size: Size) -> Result<(), Error> {
        self.layout(size).map(drop)
    }

    pub(crate) fn layout(&self, size: Size) -> Result<Layout, Error> {
        let geometry = self.design.geometry();
        if size.area() == 0 || (size.width.max(size.height) as usize) < geometry.patch {
            return Err(Error::TooSmall { size, patch: geometry.patch });
        }
        let plan = self.preprocessor.plan(size)?;
        let patches = plan.canvas().area() / (geometry.patch as u64).pow(2);
        if patches > MAX_PATCHES {
            return Err(Error::TooManyPatches { size: plan.canvas(), patches, limit: MAX_PATCHES });
        }
        Ok(Layout::new(size, plan, geometry))
    }

    /// Gets the weights and checks them. If they must be downloaded, `progress` gets the bytes so far and the total.
    pub fn load(self, progress: &mut dyn FnMut(u64, u64)) -> Result<Tower, Error> {
        let tensors = self.checkpoint.tensors(self.design.prefixes(), progress)?;
        let mut loader = Loader { tensors: &tensors, gemms: Vec::new(), unused: tensors.names().collect() };
        let weights = self.design.load(&mut loader)?;
        let identity = record::Model {
            name: self.checkpoint.name().into(),
            family: family_of(&self.checkpoint).into(),
            revision: self.checkpoint.revision().map(Into::into),
            sha256: tensors.sha256().into(),
            stand_in_for: None,
            unused_tensors: loader.unused.iter().map(|&name| name.into()).collect(),
        };
        Ok(Tower { gemms: loader.gemms, model: self, weights, identity })
    }
}
