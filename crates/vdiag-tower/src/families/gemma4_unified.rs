//! Gemma 4 without an encoder: each token's pixels go through two GEMMs and four norms, straight to the language model.

use serde_json::Value;
use vdiag_image::Preprocessor;
use vdiag_numerics::{Activation, NormKind};

use super::{Design, Family, Forward, Read, Weights, gemma4};
use crate::block::{Encoder, Style};
use crate::config::Config;
use crate::lane::Lane;
use crate::layers::{Epsilon, Linear, Norm};
use crate::layout::Geometry;
use crate::loader::{Bias, Loader};
use crate::metadata::Metadata;
use crate::names::{Names, Table};
use crate::positions::Positions;
use crate::wiring::{TOKENS, Wiring};
use crate::{Backend, Error};

pub(super) const FAMILY: Family = Family {
    name: "gemma4_unified",
    other_model_types: &[],
    gguf_kinds: &["gemma4uv"],
    names: Names(&[(&["vision_embedder.", "embed_vision."], EMBEDDER), (&["embed_vision."], PROJECTOR)]),
    from_config,
    from_gguf,
};

const EMBEDDER: Table = &[
    ("pixel_norm", "patch_ln1"),
    ("patch_embed", "patch_dense"),
    ("patch_norm", "patch_ln2"),
    ("positions", "pos_embedding"),
    ("position_norm", "pos_norm"),
];

const PROJECTOR: Table =
    &[("projector.0", "embedding_projection"), ("projector.0", "multimodal_embedder.embedding_projection")];

pub(crate) struct Tower {
    pixel_norm: Norm,
    patch_embed: Linear,
    patch_norm: Norm,
    positions: Positions,
    position_norm: Norm,
    projector_norm: Norm,
    projector: Linear,
}

impl<B: Backend> Forward<B> for Tower {
    fn embed(&self, lane: &mut Lane<B>, pixels: B::Tensor) -> Result<B::Tensor, Error> {
        let x = lane.norm(&self.pixel_norm, &pixels)?;
        let x = lane.linear(&self.patch_embed, &x)?;
        let x = lane.norm(&self.patch_norm, &x)?;
        let x = lane.add_positions(x, &self.positions)?;
        lane.norm(&self.position_norm, &x)
    }

    fn block(&self, _lane: &mut Lane<B>, _index: usize, _x: B::Tensor) -> Result<B::Tensor, Error> {
        unreachable!("it has no blocks")
    }

    fn project(&self, lane: &mut Lane<B>, x: B::Tensor) -> Result<B::Tensor, Error> {
        let x = lane.keep_projector_input(x)?;
        let x = lane.norm(&self.projector_norm, &x)?;
        lane.linear(&self.projector, &x)
    }
}

impl Tower {
    pub(super) fn wire<'a>(&'a self, wiring: &mut Wiring<'a>) {
        let (pixels, patches) = (wiring.norm(&self.pixel_norm), wiring.before(&self.patch_norm));
        wiring.linear(&self.patch_embed, pixels, patches);
        let placed = wiring.before(&self.position_norm);
        wiring.norm_into(&self.patch_norm, placed);
        self.positions.wire(wiring, placed);
        let embedded = wiring.before(&self.projector_norm);
        wiring.norm_into(&self.position_norm, embedded);
        wiring.place("projector.input", embedded);
        let x = wiring.norm(&self.projector_norm);
        wiring.linear(&self.projector, x, TOKENS);
    }
}

struct Sizes {
    encoder: Encoder,
    geometry: Geometry,
    positions: usize,
    output: usize,
    projector_epsilon: Epsilon,
}

/// Only its width and its kind of norm count.
fn without_blocks(width: usize) -> Encoder {
    Encoder {
        reaches: Vec::new(),
        width,
        heads: 1,
        hidden: 0,
        activation: Activation::GeluTanh,
        norm: NormKind::Layer,
        epsilon: Epsilon::fixed(1e-5),
        style: Style::PLAIN,
    }
}

fn from_config(config: Config, settings: &Value) -> Read {
    let size = |key: &str, default| config.size(&format!("vision_config.{key}"), default);
    let patch = size("model_patch_size", size("patch_size", 16)? * size("pooling_kernel_size", 3)?)?;
    let sizes = Sizes {
        encoder: without_blocks(size("mm_embed_dim", 3840)?),
        geometry: Geometry { channels_last: true, ..Geometry::new(patch, 1) },
        positions: size("mm_posemb_size", 1120)?,
        output: config.size("text_config.hidden_size", 2304)?,
        projector_epsilon: config.epsilon("vision_config.rms_norm_eps", 1e-6)?,
    };
    Ok((Box::new(sizes), Preprocessor::gemma4(settings, patch as u32, false)?))
}

fn from_gguf(metadata: Metadata) -> Read {
    let [width, pixels] = metadata.matrix("patch_embed")?;
    let geometry = Geometry::new((pixels / 3).isqrt().max(1), 1);
    let sizes = Sizes {
        encoder: without_blocks(width),
        geometry,
        positions: metadata.matrix("positions")?[0],
        output: metadata.matrix("projector.0")?[0],
        projector_epsilon: metadata.epsilon("attention.layer_norm_epsilon", 1e-6)?,
    };
    Ok((Box::new(sizes), gemma4::preprocessor_in_gguf(metadata, geometry, false)?))
}

impl Design for Sizes {
    fn encoder(&self) -> &Encoder {
        &self.encoder
    }

    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn is_non_causal(&self) -> bool {
        true
    }

    fn load(&self, loader: &mut Loader) -> Result<Weights, Error> {
        let (encoder, width) = (&self.encoder, self.encoder.width);
        let pixels = self.geometry.patch.saturating_pow(2).saturating_mul(3);
        Ok(Weights::Gemma4Unified(Tower {
            pixel_norm: loader.norm(encoder.norm, "pixel_norm", pixels, encoder.epsilon)?,
            patch_embed: loader.linear("patch_embed", [width, pixels], Bias::With)?,
            patch_norm: encoder.norm(loader, "patch_norm")?,
            positions: Positions::load_axes(loader, self.positions, width)?,
            position_norm: encoder.norm(loader, "position_norm")?,
            projector_norm: Norm::weightless_rms(width, self.projector_epsilon),
            projector: loader.linear("projector.0", [self.output, width], Bias::Without)?,
        }))
    }
}
