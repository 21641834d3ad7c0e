//! Idefics3 and SmolVLM: a SigLIP tower over square tiles, a pixel shuffle, and one projection.

use serde_json::{Value, json};
use vdiag_image::Preprocessor;
use vdiag_numerics::Activation;

use super::siglip::{Defaults, Square};
use super::{Design, Family, Forward, Read, Weights};
use crate::block::{Block, Encoder};
use crate::config::Config;
use crate::lane::Lane;
use crate::layers::{Linear, Norm};
use crate::layout::Geometry;
use crate::loader::{Bias, Loader};
use crate::metadata::Metadata;
use crate::names::{Names, SIGLIP};
use crate::positions::Positions;
use crate::wiring::{PIXELS, STREAM, TOKENS, Wiring};
use crate::{Backend, Error};

pub(super) const FAMILY: Family = Family {
    name: "idefics3",
    other_model_types: &["smolvlm"],
    gguf_kinds: &["idefics3"],
    names: Names(&[(&["vision_model."], SIGLIP), (&["connector."], &[("projector.0", "modality_projection.proj")])]),
    from_config,
    from_gguf,
};

pub(crate) struct Tower {
    patch_embed: Linear,
    positions: Positions,
    blocks: Vec<Block>,
    last_norm: Norm,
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
        let x = lane.merge_patches(&x)?;
        lane.linear(&self.projector, &x)
    }
}

impl Tower {
    pub(super) fn wire<'a>(&'a self, wiring: &mut Wiring<'a>) {
        wiring.linear(&self.patch_embed, PIXELS, STREAM);
        self.positions.wire(wiring, STREAM);
        Block::wire_all(&self.blocks, wiring);
        let x = wiring.norm(&self.last_norm);
        wiring.linear(&self.projector, x, TOKENS);
    }
}

struct Sizes {
    tower: Square,
    geometry: Geometry,
    output: usize,
}

fn from_config(config: Config, settings: &Value) -> Read {
    let tower = Square::in_config(config, Defaults { width: 1152, heads: 16, patch: 32, ..Defaults::SIGLIP })?;
    sized(tower, config.size("scale_factor", 2)?, config.size("text_config.hidden_size", 4096)?, settings)
}

fn from_gguf(metadata: Metadata) -> Read {
    let tower = Square::in_gguf(metadata, Activation::GeluTanh)?;
    // Files from before tiling have no longest edge, or 0.
    let longest_edge = metadata.value("preproc_image_size").as_u64().filter(|&edge| edge > 0);
    let settings = metadata.preprocessor(json!({
        "do_resize": longest_edge.is_some(),
        "size": {"longest_edge": longest_edge},
        "max_image_size": {"longest_edge": tower.pixels},
    }));
    sized(tower, metadata.required("projector.scale_factor")?, metadata.matrix("projector.0")?[0], &settings)
}

fn sized(tower: Square, merge: usize, output: usize, settings: &Value) -> Read {
    let (geometry, preprocessor) = (tower.geometry(merge)?, tower.taking(Preprocessor::idefics3(settings)?)?);
    Ok((Box::new(Sizes { tower, geometry, output }), preprocessor))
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
        Ok(Weights::Idefics3(Tower {
            patch_embed: loader.patch_embed(width, self.geometry, Bias::With)?,
            positions: Positions::load(loader, self.tower.side(), width)?,
            blocks: encoder.blocks(loader)?,
            last_norm: encoder.norm(loader, "last_norm")?,
            projector: loader.linear(
                "projector.0",
                [self.output, width * self.geometry.merge.pow(2)],
                Bias::Without,
            )?,
        }))
    }
}
