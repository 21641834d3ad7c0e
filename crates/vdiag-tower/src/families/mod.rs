//! The model families. Each file holds one tower's forward pass, sizes and tensor names.

mod gemma3;
mod gemma4;
mod gemma4_unified;
mod glm;
mod idefics3;
mod llava;
mod paddleocr_vl;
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
use crate::wiring::Wiring;
use crate::{Backend, Error};

pub(crate) const FAMILIES: [&Family; 12] = [
    &qwen2_vl::FAMILY,
    &qwen2_5_vl::FAMILY,
    &qwen3_vl::FAMILY,
    &qwen3_vl::QWEN3_5,
    &gemma3::FAMILY,
    &gemma4::FAMILY,
    &gemma4_unified::FAMILY,
    &glm::GLM4V,
    &glm::GLM_OCR,
    &paddleocr_vl::FAMILY,
    &idefics3::FAMILY,
    &llava::FAMILY,
];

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

    /// Whether an image of any size must reach the language model in one batch, since its tokens all see one another.
    fn is_non_causal(&self) -> bool {
        false
    }
}

/// A forward pass, cut where the lanes wait for one another.
pub(crate) trait Forward<B: Backend> {
    fn embed(&self, lane: &mut Lane<B>, pixels: B::Tensor) -> Result<B::Tensor, Error>;
    fn block(&self, lane: &mut Lane<B>, index: usize, x: B::Tensor) -> Result<B::Tensor, Error>;
    fn project(&self, lane: &mut Lane<B>, x: B::Tensor) -> Result<B::Tensor, Error>;
}

#[allow(clippy::large_enum_variant, reason = "there is one for each model, and it is boxed")]
pub(crate) enum Weights {
    Gemma3(gemma3::Tower),
    Gemma4(gemma4::Tower),
    Gemma4Unified(gemma4_unified::Tower),
    Glm(glm::Tower),
    PaddleOcrVl(paddleocr_vl::Tower),
    Idefics3(idefics3::Tower),
    Llava(llava::Tower),
    Qwen2Vl(qwen2_vl::Tower),
    Qwen3Vl(qwen3_vl::Tower),
}

impl Weights {
    pub(crate) fn forward<B: Backend>(&self) -> &dyn Forward<B> {
        match self {
            Self::Gemma3(tower) => tower,
            Self::Gemma4(tower) => tower,
            Self::Gemma4Unified(tower) => tower,
            Self::Glm(tower) => tower,
            Self::PaddleOcrVl(tower) => tower,
            Self::Idefics3(tower) => tower,
            Self::Llava(tower) => tower,
            Self::Qwen2Vl(tower) => tower,
            Self::Qwen3Vl(tower) => tower,
        }
    }

    /// Follows the forward pass, to say which factor each value has.
    pub(crate) fn wire<'a>(&'a self, wiring: &mut Wiring<'a>) {
        match self {
            Self::Gemma3(tower) => tower.wire(wiring),
            Self::Gemma4(tower) => tower.wire(wiring),
            Self::Gemma4Unified(tower) => tower.wire(wiring),
            Self::Glm(tower) => tower.wire(wiring),
            Self::PaddleOcrVl(tower) => tower.wire(wiring),
            Self::Idefics3(tower) => tower.wire(wiring),
            Self::Llava(tower) => tower.wire(wiring),
            Self::Qwen2Vl(tower) => tower.wire(wiring),
            Self::Qwen3Vl(tower) => tower.wire(wiring),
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
        let (model, known) = (checkpoint.name().into(), FAMILIES.map(names).concat().join(", "));
        match FAMILIES.into_iter().find(|family| names(family).contains(&found)) {
            Some(_) if found == "qwen3vl_merger" => Ok(qwen3_vl::in_mmproj(Metadata(checkpoint))),
            Some(_) if found == "glm4v" && checkpoint.is_gguf() => Ok(glm::in_mmproj(Metadata(checkpoint))),
            Some(family) => Ok(family),
            None if checkpoint.is_gguf() => Err(Error::UnknownGgufFamily { model, found: found.into(), known }),
            None => Err(Error::UnknownFamily { model, found: found.into(), known }),
        }
    }

    pub(crate) fn read(&self, checkpoint: &Checkpoint) -> Read {
        match checkpoint.is_gguf() {
            true => (self.from_gguf)(Metadata(checkpoint)),
            false => (self.from_config)(Config(checkpoint.config()), checkpoint.preprocessor()?),
        }
    }
}
