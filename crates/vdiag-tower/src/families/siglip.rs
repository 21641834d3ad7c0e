//! What the families on SigLIP and CLIP share: a tower over a square of fixed size, and the keys that describe it.

use vdiag_image::Preprocessor;
use vdiag_numerics::{Activation, NormKind};

use crate::Error;
use crate::block::{Encoder, Style};
use crate::config::{Config, divide};
use crate::layout::{Geometry, Reach};
use crate::metadata::Metadata;

pub(super) struct Square {
    pub(super) encoder: Encoder,
    /// The side of the square.
    pub(super) pixels: usize,
    pub(super) patch: usize,
}

/// transformers' values for what a config leaves out.
pub(super) struct Defaults {
    pub(super) width: usize,
    pub(super) heads: usize,
    pub(super) patch: usize,
    pub(super) epsilon: f32,
    pub(super) activation: Activation,
}

impl Defaults {
    pub(super) const SIGLIP: Self =
        Self { width: 768, heads: 12, patch: 16, epsilon: 1e-6, activation: Activation::GeluTanh };
}

impl Square {
    pub(super) fn in_config(config: Config, defaults: Defaults) -> Result<Self, Error> {
        let size = |key: &str, default| config.size(&format!("vision_config.{key}"), default);
        let (width, heads) = (size("hidden_size", defaults.width)?, size("num_attention_heads", defaults.heads)?);
        divide(width, heads, "the tower's width")?;
        let encoder = Encoder {
            reaches: vec![Reach::Tile; size("num_hidden_layers", 12)?],
            width,
            heads,
            hidden: size("intermediate_size", 3072)?,
            activation: config.activation("vision_config.hidden_act", defaults.activation)?,
            norm: NormKind::Layer,
            epsilon: config.epsilon("vision_config.layer_norm_eps", defaults.epsilon)?,
            style: Style::PLAIN,
        };
        Ok(Self { encoder, pixels: size("image_size", 224)?, patch: size("patch_size", defaults.patch)? })
    }

    pub(super) fn in_gguf(metadata: Metadata, activation: Activation) -> Result<Self, Error> {
        Ok(Self {
            encoder: metadata.encoder(activation)?,
            pixels: metadata.required("image_size")?,
            patch: metadata.patch()?,
        })
    }

    /// The side of the square in patches.
    pub(super) fn side(&self) -> usize {
        (self.pixels / self.patch).max(1)
    }

    /// With tokens of `merge` patches a side.
    pub(super) fn geometry(&self, merge: usize) -> Result<Geometry, Error> {
        divide(self.side(), merge, "the side of a tile in patches")?;
        Ok(Geometry::new(self.patch, merge))
    }

    /// Refuses a preprocessor that cuts squares of another size.
    pub(super) fn taking(&self, preprocessor: Preprocessor) -> Result<Preprocessor, Error> {
        match preprocessor.tile_side() {
            Some(tile) if tile as usize / self.patch != self.side() => {
                Err(Error::Config(format!("its tower does not take the preprocessor's tiles of {tile} px")))
            }
            _ => Ok(preprocessor),
        }
    }
}
