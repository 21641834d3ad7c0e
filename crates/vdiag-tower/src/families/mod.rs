//! The model families. Each file holds one tower's config, weights and forward pass.

mod idefics3;
mod qwen2_5_vl;

use serde_json::Value;
use vdiag_checkpoint::Checkpoint;
use vdiag_image::Preprocessor;

use crate::config::Config;
use crate::lane::Lane;
use crate::layers::Loader;
use crate::layout::{Geometry, Reach};
use crate::{Backend, Error};

const KNOWN: &str = "qwen2_5_vl, idefics3 and smolvlm";

/// What a family's config says, before any weights are read.
pub(crate) trait Design {
    /// How the names of its tensors start.
    fn prefixes(&self) -> &'static [&'static str];
    fn geometry(&self) -> Geometry;
    fn preprocessor(&self, settings: &Value) -> Result<Preprocessor, Error>;
    fn width(&self) -> usize;
    /// The attention of each block.
    fn reaches(&self) -> Vec<Reach>;
    fn load(&self, loader: &mut Loader) -> Result<Weights, Error>;
}

/// A forward pass, cut where the lanes wait for one another.
pub(crate) trait Forward<B: Backend> {
    fn embed(&self, lane: &mut Lane<B>, pixels: B::Tensor) -> Result<B::Tensor, Error>;
    fn block(&self, lane: &mut Lane<B>, index: usize, x: B::Tensor) -> Result<B::Tensor, Error>;
    fn project(&self, lane: &mut Lane<B>, x: B::Tensor) -> Result<B::Tensor, Error>;
}

pub(crate) enum Weights {
    Idefics3(Box<idefics3::Tower>),
    Qwen25Vl(Box<qwen2_5_vl::Tower>),
}

impl Weights {
    pub(crate) fn forward<B: Backend>(&self) -> &dyn Forward<B> {
        match self {
            Self::Idefics3(tower) => tower.as_ref(),
            Self::Qwen25Vl(tower) => tower.as_ref(),
        }
    }
}

pub(crate) fn family_of(checkpoint: &Checkpoint) -> &str {
    checkpoint.config()["model_type"].as_str().unwrap_or("(no model_type)")
}

pub(crate) fn design_of(checkpoint: &Checkpoint) -> Result<Box<dyn Design + Send + Sync>, Error> {
    let config = Config(checkpoint.config());
    match family_of(checkpoint) {
        "idefics3" | "smolvlm" => Ok(Box::new(idefics3::Sizes::read(config)?)),
        "qwen2_5_vl" => Ok(Box::new(qwen2_5_vl::Sizes::read(config)?)),
        other => Err(Error::UnknownFamily { model: checkpoint.name().into(), found: other.into(), known: KNOWN }),
    }
}
