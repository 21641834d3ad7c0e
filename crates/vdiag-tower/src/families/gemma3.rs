//! Gemma 3: a SigLIP tower over one square, average pooling, an RMS norm, and one projection.

use serde_json::{Value, json};
use vdiag_image::Preprocessor;
use vdiag_numerics::{Activation, NormKind};

use super::siglip::{Defaults, Square};
use super::{Design, Family, Forward, Read, Weights};
use crate::block::{Block, Encoder};
use crate::config::Config;
use crate::lane::Lane;
use crate::layers::{Linear, Norm};
use crate::layout::Geometry;
use crate::loader::{Bias, Loader};
use crate::metadata::Metadata;
use crate::names::{Names, SIGLIP, Table};
use crate::positions::Positions;
use crate::wiring::{PIXELS, STREAM, TOKENS, Wiring};
use crate::{Backend, Error};

pub(super) const FAMILY: Family = Family {
    name: "gemma3",
    other_model_types: &[],
    gguf_kinds: &["gemma3"],
    names: Names(&[
        (&["vision_tower.vision_model.", "vision_tower."], SIGLIP),
        (&["multi_modal_projector."], PROJECTOR),
    ]),
    from_config,
    from_gguf,
};

const PROJECTOR: Table = &[("projector.norm", "mm_soft_emb_norm"), ("projector.0", "mm_input_projection_weight")];

pub(crate) struct Tower {
    patch_embed: Linear,
    positions: Positions,
    blocks: Vec<Block>,
    last_norm: Norm,
    projector_norm: Norm,
    projector: Linear,
}

impl<B: Backend> Forward<B> for Tower {
    fn embed(&self, lane: &mut Lane<B>, pixels: B::Tensor) -> Result<B::Tensor, Error> {
        let x = lane.linear(&self.patch_embed, &pixels)?;
        lane.add_positions(x, &self.positions)
    }

    fn block(&self, lane: &mut Lane<B>, index: usize, x: B::Tensor) -> Result<B::Tensor, Error> {
        self.blocks[index].forward(lane, x)
    }

    fn project(&self, lane: &mut Lane<B>, x: B::Tensor) -> Result<B::Tensor, Error> {
        let x = lane.norm(&self.last_norm, &x)?;
        let x = lane.keep_projector_input(x)?;
        let x = lane.average_patches(&x)?;
        let x = lane.norm(&self.projector_norm, &x)?;
        lane.linear(&self.projector, &x)
    }
}

impl Tower {
    pub(super) fn wire<'a>(&'a self, wiring: &mut Wiring<'a>) {
        wiring.linear(&self.patch_embed, PIXELS, STREAM);
        self.positions.wire(wiring, STREAM);
        Block::wire_all(&self.blocks, wiring);
        let pooled = wiring.before(&self.projector_norm);
        wiring.norm_into(&self.last_norm, pooled);
        wiring.place("projector.input", pooled);
        let x = wiring.norm(&self.projector_norm);
        wiring.linear(&self.projector, x, TOKENS);
    }
}

struct Sizes {
    tower: Square,
    geometry: Geometry,
    output: usize,
    /// The projector's norm multiplies by 1 + w. Converters add the 1 to what they store.
    norm_offset: f32,
}

fn from_config(config: Config, settings: &Value) -> Read {
    let tower = Square::in_config(config, Defaults::SIGLIP)?;
    let pool = (tower.side() / config.size("mm_tokens_per_image", 256)?.isqrt()).max(1);
    sized(tower, pool, config.size("text_config.hidden_size", 2304)?, 1.0, settings)
}

fn from_gguf(metadata: Metadata) -> Read {
    let tower = Square::in_gguf(metadata, Activation::GeluTanh)?;
    let pool = match metadata.is_mmproj() {
        true => metadata.size("projector.scale_factor", 4)?,
        false => (tower.side() / metadata.config().size("gemma3.mm.tokens_per_image", 256)?.isqrt()).max(1),
    };
    let settings = metadata.preprocessor(json!({"size": tower.pixels}));
    sized(tower, pool, metadata.matrix("projector.0")?[1], 0.0, &settings)
}

fn sized(tower: Square, pool: usize, output: usize, norm_offset: f32, settings: &Value) -> Read {
    let (geometry, preprocessor) = (tower.geometry(pool)?, tower.taking(Preprocessor::gemma3(settings)?)?);
    Ok((Box::new(Sizes { tower, geometry, output, norm_offset }), preprocessor))
}

impl Design for Sizes {
    fn encoder(&self) -> &Encoder {
        &self.tower.encoder
    }

    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn load(&self, loader: &mut Loader) -> Result<Weights, Error> {
        let (encoder, width) = (self.encoder(), self.encoder().width);
        Ok(Weights::Gemma3(Tower {
            patch_embed: loader.patch_embed(width, self.geometry, Bias::With)?,
            positions: Positions::load(loader, self.tower.side(), width)?,
            blocks: encoder.blocks(loader)?,
            last_norm: encoder.norm(loader, "last_norm")?,
            projector_norm: Norm {
                offset: self.norm_offset,
                ..loader.norm(NormKind::Rms, "projector.norm", width, encoder.epsilon)?
            },
            projector: loader.transposed("projector.0", [self.output, width])?,
        }))
    }
}
