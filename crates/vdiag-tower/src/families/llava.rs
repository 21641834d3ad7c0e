//! LLaVA 1.5: a CLIP tower with a class row, cut off before its last block, and an MLP on the bare residual stream.

use serde_json::{Value, json};
use vdiag_image::Preprocessor;
use vdiag_numerics::Activation;

use super::siglip::{Defaults, Square};
use super::{Design, Family, Forward, Read, Weights};
use crate::block::{Block, Encoder, Mlp};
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
    name: "llava",
    other_model_types: &[],
    gguf_kinds: &["mlp"],
    names: Names(&[
        (&["vision_tower.vision_model.", "vision_tower."], SIGLIP),
        (&["multi_modal_projector."], PROJECTOR),
    ]),
    from_config,
    from_gguf,
};

const PROJECTOR: Table = &[("projector.0", "linear_1"), ("projector.1", "linear_2")];

pub(crate) struct Tower {
    patch_embed: Linear,
    positions: Positions,
    first_norm: Norm,
    blocks: Vec<Block>,
    last_norm: Option<Norm>,
    projector: Mlp,
}

impl<B: Backend> Forward<B> for Tower {
    fn embed(&self, lane: &mut Lane<B>, pixels: B::Tensor) -> Result<B::Tensor, Error> {
        // The class row has no pixels and the convolution no bias, so the row is zero until its position is added.
        let x = lane.linear(&self.patch_embed, &pixels)?;
        let x = lane.add_positions(x, &self.positions)?;
        lane.norm(&self.first_norm, &x)
    }

    fn block(&self, lane: &mut Lane<B>, index: usize, x: B::Tensor) -> Result<B::Tensor, Error> {
        self.blocks[index].forward(lane, x)
    }

    fn project(&self, lane: &mut Lane<B>, x: B::Tensor) -> Result<B::Tensor, Error> {
        let x = match &self.last_norm {
            Some(norm) => lane.norm(norm, &x)?,
            None => x,
        };
        // Every row but the first is a token.
        let x = lane.merge_patches(&x)?;
        self.projector.forward(lane, &x)
    }
}

impl Tower {
    pub(super) fn wire<'a>(&'a self, wiring: &mut Wiring<'a>) {
        let embedded = wiring.before(&self.first_norm);
        wiring.linear(&self.patch_embed, PIXELS, embedded);
        self.positions.wire(wiring, embedded);
        wiring.norm_into(&self.first_norm, STREAM);
        Block::wire_all(&self.blocks, wiring);
        let x = self.last_norm.as_ref().map_or(STREAM, |norm| wiring.norm(norm));
        self.projector.wire(wiring, x, TOKENS);
    }
}

struct Sizes {
    tower: Square,
    /// How many blocks the file holds. The tower has only those that run.
    stored_depth: usize,
    /// llama.cpp applies a last norm if the file has one. transformers never does.
    has_last_norm: bool,
    projector: (Activation, Bias),
    output: usize,
}

fn from_config(config: Config, settings: &Value) -> Read {
    config.require("vision_config.model_type", "clip_vision_model")?;
    config.require("vision_feature_select_strategy", "default")?;
    let clip = Defaults { patch: 32, epsilon: 1e-5, activation: Activation::QuickGelu, ..Defaults::SIGLIP };
    let tower = Square::in_config(config, clip)?;
    let bias = if config.0["multimodal_projector_bias"] == false { Bias::Without } else { Bias::With };
    let sizes = Sizes {
        stored_depth: tower.encoder.depth(),
        tower,
        has_last_norm: false,
        projector: (config.activation("projector_hidden_act", Activation::Gelu)?, bias),
        output: config.size("text_config.hidden_size", 4096)?,
    };
    sizes.cut_at(config.whole("vision_feature_layer", -2)?, settings)
}

fn from_gguf(metadata: Metadata) -> Read {
    let is_set = |key: &&str| metadata.value(key).as_array().is_some_and(|list| !list.is_empty());
    if let Some(key) = ["image_grid_pinpoints", "feature_layer"].into_iter().find(is_set) {
        return Err(Error::Unsupported(format!("{} marks a LLaVA-NeXT or Granite projector", metadata.key(key))));
    }
    let tower = Square::in_gguf(metadata, Activation::QuickGelu)?;
    let settings = metadata.preprocessor(json!({"size": tower.pixels, "crop_size": tower.pixels}));
    let sizes = Sizes {
        stored_depth: tower.encoder.depth(),
        tower,
        has_last_norm: metadata.shape("last_norm").is_some(),
        projector: (Activation::Gelu, Bias::With),
        output: metadata.matrix("projector.1")?[0],
    };
    sizes.cut_at(-2, &settings)
}

impl Sizes {
    /// `layer` indexes the hidden states, of which the first is the embedding's. Below 0 it counts from the end.
    fn cut_at(mut self, layer: i64, settings: &Value) -> Read {
        let depth = if layer < 0 { layer + self.stored_depth as i64 + 1 } else { layer };
        if !(1..=self.stored_depth as i64).contains(&depth) {
            return Err(Error::Config(format!("its feature layer ({layer}) is none of {} blocks", self.stored_depth)));
        }
        self.tower.encoder.reaches.truncate(depth as usize);
        let preprocessor = self.tower.taking(Preprocessor::clip(settings)?)?;
        Ok((Box::new(self), preprocessor))
    }
}

impl Design for Sizes {
    fn encoder(&self) -> &Encoder {
        &self.tower.encoder
    }

    fn geometry(&self) -> Geometry {
        Geometry { has_class_row: true, ..Geometry::new(self.tower.patch, 1) }
    }

    fn load(&self, loader: &mut Loader) -> Result<Weights, Error> {
        let (encoder, width) = (self.encoder(), self.encoder().width);
        (encoder.depth()..self.stored_depth).for_each(|index| loader.pass_over(|loader| encoder.block(loader, index)));
        loader.pass_over(|loader| encoder.norm(loader, "last_norm"));
        let widths = [width, self.output, self.output];
        Ok(Weights::Llava(Tower {
            patch_embed: loader.patch_embed(width, self.geometry(), Bias::Without)?,
            positions: Positions::load_with_class_row(loader, self.tower.side(), width)?,
            first_norm: encoder.norm(loader, "first_norm")?,
            blocks: encoder.blocks(loader)?,
            last_norm: self.has_last_norm.then(|| encoder.norm(loader, "last_norm")).transpose()?,
            projector: Mlp::load(loader, ["projector.0", "projector.1"], widths, self.projector)?,
        }))
    }
}
