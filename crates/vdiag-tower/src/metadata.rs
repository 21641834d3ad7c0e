//! A tower's sizes from a GGUF file. Tensor shapes are believed over keys, several of which are wrong in real files.

use std::num::NonZeroU64;

use serde_json::{Value, json};
use vdiag_checkpoint::Checkpoint;
use vdiag_numerics::{Activation, NormKind};

use crate::Error;
use crate::block::{Encoder, Style};
use crate::config::{Config, MAX_SIZE, divide};
use crate::layers::Epsilon;
use crate::layout::Reach;
use crate::names::GGUF;

#[derive(Clone, Copy)]
pub(crate) struct Metadata<'a>(pub(crate) &'a Checkpoint);

impl<'a> Metadata<'a> {
    pub(crate) fn config(self) -> Config<'a> {
        Config(self.0.config())
    }

    fn architecture(self) -> &'a str {
        self.0.config()["general.architecture"].as_str().unwrap_or("(no architecture)")
    }

    /// Whether the file is llama.cpp's, of the tower alone.
    pub(crate) fn is_mmproj(self) -> bool {
        self.architecture() == "clip"
    }

    /// The projector type of an mmproj file, or the architecture of any other.
    pub(crate) fn kind(self) -> &'a str {
        let keys = ["clip.projector_type", "clip.vision.projector_type"];
        match keys.iter().find_map(|key| self.0.config()[key].as_str()) {
            _ if !self.is_mmproj() => self.architecture(),
            Some(projector) => projector,
            // LLaVA's files are older than the key.
            None if self.0.config()["clip.has_llava_projector"] == true => "mlp",
            None => "(no projector type)",
        }
    }

    /// The full name of one of the tower's keys.
    pub(crate) fn key(self, name: &str) -> String {
        format!("{}.vision.{name}", self.architecture())
    }

    pub(crate) fn value(self, name: &str) -> &'a Value {
        &self.0.config()[self.key(name)]
    }

    pub(crate) fn size(self, name: &str, default: usize) -> Result<usize, Error> {
        self.config().size(&self.key(name), default)
    }

    pub(crate) fn required(self, name: &str) -> Result<usize, Error> {
        match self.value(name) {
            Value::Null => Err(Error::Config(format!("it lacks the key {}", self.key(name)))),
            _ => self.size(name, 0),
        }
    }

    /// A key cannot be added to a GGUF file in place, so one that it lacks counts as fixed.
    pub(crate) fn epsilon(self, name: &'static str, default: f32) -> Result<Epsilon, Error> {
        let key = Some(name).filter(|name| !self.value(name).is_null());
        Ok(Epsilon { value: self.config().positive(&self.key(name), default)?, key })
    }

    pub(crate) fn shape(self, layer: &str) -> Option<&'a [usize]> {
        GGUF.candidates(layer, "weight").iter().find_map(|name| self.0.shape(name))
    }

    /// The last two dimensions of a layer's weights: `[outputs, inputs]` for a GEMM.
    pub(crate) fn matrix(self, layer: &str) -> Result<[usize; 2], Error> {
        let name = &GGUF.candidates(layer, "weight")[0];
        let lacks = || vdiag_checkpoint::Error::Lacks { place: self.0.name().into(), what: format!("tensor {name}") };
        match self.shape(layer).ok_or_else(lacks)? {
            &[.., rows, columns] if rows.max(columns) as u64 <= MAX_SIZE => Ok([rows, columns]),
            shape => Err(Error::Config(format!("the weights of {layer} cannot have the shape {shape:?}"))),
        }
    }

    pub(crate) fn patch(self) -> Result<usize, Error> {
        Ok(self.matrix("patch_embed")?[1])
    }

    /// Whether an mmproj file names this activation.
    pub(crate) fn uses(self, activation: &str) -> bool {
        self.0.config()[format!("clip.use_{activation}")] == true
    }

    /// Blocks with layer norms and full attention. Ollama's files leave the `activation` to the family.
    pub(crate) fn encoder(self, activation: Activation) -> Result<Encoder, Error> {
        let ([width, _], [rows, columns]) = (self.matrix("blocks.0.attn.out")?, self.matrix("blocks.0.mlp.up")?);
        let heads = self.required("attention.head_count")?;
        divide(width, heads, "the tower's width")?;
        Ok(Encoder {
            reaches: vec![Reach::Tile; self.required("block_count")?],
            width,
            heads,
            hidden: if columns == width { rows } else { columns },
            activation: match () {
                () if !self.is_mmproj() => activation,
                () if self.uses("gelu") => Activation::GeluTanh,
                () if self.uses("silu") => Activation::Silu,
                () => Activation::QuickGelu,
            },
            norm: NormKind::Layer,
            epsilon: self.epsilon("attention.layer_norm_epsilon", 1e-6)?,
            style: Style::PLAIN,
        })
    }

    /// The least and the greatest area of a resized image, where the file states them.
    pub(crate) fn stated_limits(self) -> [Option<NonZeroU64>; 2] {
        ["min_pixels", "max_pixels"].map(|name| {
            // Ollama's GLM-OCR counts a still image once for each of two time steps.
            let stated = if self.is_mmproj() {
                self.value(&format!("image_{name}")).as_u64()
            } else {
                self.value(name).as_u64().map(|pixels| pixels / 2).filter(|_| self.kind() == "glmocr")
            };
            stated.and_then(NonZeroU64::new)
        })
    }

    /// A family's `settings` in the form of `preprocessor_config.json`, with the file's mean and deviation.
    pub(crate) fn preprocessor(self, mut settings: Value) -> Value {
        for key in ["image_mean", "image_std"].into_iter().filter(|key| !self.value(key).is_null()) {
            settings[key] = json!(self.value(key));
        }
        settings
    }
}
