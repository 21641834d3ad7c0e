//! The model families. Each file holds one tower's forward pass, sizes and tensor names.

mod gemma3;
mod idefics3;
mod llava;
mod qwen;
mod qwen2_5_vl;
mod qwen2_vl;
mod qwen3_vl;
mod siglip;

use serde_json::Value;
use vdiag_checkpoint::Checkpoint;
use vdiag_image::Preprocessor;

use crate::block::Encoder;
use crate::config::Config;
use crate::lane::Lane;
use crate::layout::Geometry;
use crate::loader::Loader;
use crate::metadata::Metadata;
use crate::names::Names;
use crate::{Backend, Error};

pub(crate) const FAMILIES: [&Family; 6] =
    [&qwen2_vl::FAMILY, &qwen2_5_vl::FAMILY, &qwen3_vl::FAMILY, &gemma3::FAMILY, &idefics3::FAMILY, &llava::FAMILY];

/// A family's sizes, and its checkpoint's own preprocessing.
type Read = Result<(Box<dyn Design>, Preprocessor), Error>;

pub(crate) struct Family {
    /// Its `model_type` in `config.json`.
    pub(crate) name: &'static str,
    other_model_types: &'static [&'static str],
    /// Its projector types in mmproj files, and its architectures in Ollama's.
    gguf_kinds: &'static [&'static str],
    /// The names of its tensors in safetensors files.
    pub(crate) names: Names,
    /// The second argument is the image processor's settings.
    from_config: fn(Config, &Value) -> Read,
    from_gguf: fn(Metadata) -> Read,
}

/// What a family's config says, before any weights are read.
pub(crate) trait Design: Send + Sync {
    fn encoder(&self) -> &Encoder;
    fn geometry(&self) -> Geometry;
    fn load(&self, loader: &mut Loader) -> Result<Weights, Error>;
}

/// A forward pass, cut where the lanes wait for one another.
pub(crate) trait Forward<B: Backend> {
    fn embed(&self, lane: &mut Lane<B>, pixels: B::Tensor) -> Result<B::Tensor, Error>;
    fn block(&self, lane: &mut Lane<B>, index: usize, x: B::Tensor) -> Result<B::Tensor, Error>;
    fn project(&self, lane: &mut Lane<B>, x: B::Tensor) -> Result<B::Tensor, Error>;
}

pub(crate) enum Weights {
    Gemma3(gemma3::Tower),
    Idefics3(idefics3::Tower),
    Llava(llava::Tower),
    Qwen2Vl(qwen2_vl::Tower),
    Qwen3Vl(qwen3_vl::Tower),
}

impl Weights {
    pub(crate) fn forward<B: Backend>(&self) -> &dyn Forward<B> {
        match self {
            Self::Gemma3(tower) => tower,
            Self::Idefics3(tower) => tower,
            Self::Llava(tower) => tower,
            Self::Qwen2Vl(tower) => tower,
            Self::Qwen3Vl(tower) => tower,
        }
    }
}

impl Family {
    pub(crate) fn of(checkpoint: &Checkpoint) -> Result<&'static Self, Error> {
        let names = |family: &Self| match checkpoint.is_gguf() {
            true => family.gguf_kinds.to_vec(),
            false => [&[family.name], family.other_model_types].concat(),
        };
        let found = match checkpoint.is_gguf() {
            true => Metadata(checkpoint).kind(),
            false => checkpoint.config()["model_type"].as_str().unwrap_or("(no model_type)"),
        };
        FAMILIES.into_iter().find(|family| names(family).contains(&found)).ok_or_else(|| Error::UnknownFamily {
            model: checkpoint.name().into(),
            found: found.into(),
            known: FAMILIES.map(names).concat().join(", "),
        })
    }

    pub(crate) fn read(&self, checkpoint: &Checkpoint) -> Read {
        match checkpoint.is_gguf() {
            true => (self.from_gguf)(Metadata(checkpoint)),
            false => (self.from_config)(Config(checkpoint.config()), checkpoint.preprocessor()?),
        }
    }
}
