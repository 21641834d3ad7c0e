//! Qwen2-VL: layer norms, 2D RoPE, full attention, and a merger that joins four patches into a token.

use serde_json::{Value, json};
use vdiag_numerics::{Activation, NormKind};

use super::{Design, Family, Forward, Read, Weights, qwen};
use crate::block::{Block, Encoder, Mlp, Style};
use crate::config::Config;
use crate::lane::Lane;
use crate::layers::{Epsilon, Linear, Norm};
use crate::layout::{Geometry, Reach};
use crate::loader::{Bias, Loader};
use crate::metadata::Metadata;
use crate::names::{Names, QWEN, Table, VISUAL};
use crate::wiring::{PIXELS, STREAM, TOKENS, Wiring};
use crate::{Backend, Error};

pub(super) const FAMILY: Family = Family {
    name: "qwen2_vl",
    other_model_types: &[],
    gguf_kinds: &["qwen2vl_merger"],
    names: Names(&[(VISUAL, QWEN), (VISUAL, MLP), (VISUAL, MERGER)]),
    from_config,
    from_gguf,
};

const MLP: Table = &[("blocks.#.mlp.up", "blocks.#.mlp.fc1"), ("blocks.#.mlp.down", "blocks.#.mlp.fc2")];

pub(super) const MERGER: Table =
    &[("last_norm", "merger.ln_q"), ("projector.0", "merger.mlp.0"), ("projector.1", "merger.mlp.2")];

pub(crate) struct Tower {
    patch_embed: Linear,
    blocks: Vec<Block>,
    merger_norm: Norm,
    merger: Mlp,
}

impl<B: Backend> Forward<B> for Tower {
    fn embed(&self, lane: &mut Lane<B>, pixels: B::Tensor) -> Result<B::Tensor, Error> {
        lane.linear(&self.patch_embed, &pixels)
    }

    fn block(&self, lane: &mut Lane<B>, index: usize, x: B::Tensor) -> Result<B::Tensor, Error> {
        self.blocks[index].forward(lane, x)
    }

    fn project(&self, lane: &mut Lane<B>, x: B::Tensor) -> Result<B::Tensor, Error> {
        let x = lane.norm(&self.merger_norm, &x)?;
        let x = lane.merge_patches(&x)?;
        self.merger.forward(lane, &x)
    }
}

impl Tower {
    pub(super) fn wire<'a>(&'a self, wiring: &mut Wiring<'a>) {
        wiring.linear(&self.patch_embed, PIXELS, STREAM);
        Block::wire_all(&self.blocks, wiring);
        let x = wiring.norm(&self.merger_norm);
        self.merger.wire(wiring, x, TOKENS);
    }
}

pub(super) struct Sizes {
    pub(super) encoder: Encoder,
    pub(super) geometry: Geometry,
    pub(super) output: usize,
}

fn from_config(config: Config, settings: &Value) -> Read {
    let size = |key: &str, default| config.size(&format!("vision_config.{key}"), default);
    let width = size("embed_dim", 1280)?;
    let encoder = Encoder {
        reaches: vec![Reach::Tile; size("depth", 32)?],
        width,
        heads: size("num_heads", 16)?,
        hidden: (width as f32 * config.positive("vision_config.mlp_ratio", 4.0)?) as usize,
        activation: config.activation("vision_config.hidden_act", Activation::QuickGelu)?,
        norm: NormKind::Layer,
        epsilon: Epsilon::fixed(1e-6),
        style: Style::PLAIN,
    };
    let geometry = qwen::geometry_in_config(config, &encoder, 14)?;
    // Here `hidden_size` is the width of the output.
    let sizes = Sizes { encoder, geometry, output: size("hidden_size", 3584)? };
    Ok((Box::new(sizes), qwen::preprocessor(settings, geometry)?))
}

fn from_gguf(metadata: Metadata) -> Read {
    let encoder = metadata.encoder(Activation::QuickGelu)?;
    in_gguf(metadata, qwen::geometry_in_gguf(metadata, &encoder)?, encoder)
}

pub(super) fn in_gguf(metadata: Metadata, geometry: Geometry, encoder: Encoder) -> Read {
    let published = json!({"min_pixels": 3136, "max_pixels": 12_845_056});
    let sizes = Sizes { encoder, geometry, output: metadata.matrix("projector.1")?[0] };
    Ok((Box::new(sizes), qwen::preprocessor_in_gguf(metadata, geometry, published)?))
}

impl Design for Sizes {
    fn encoder(&self) -> &Encoder {
        &self.encoder
    }

    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn load(&self, loader: &mut Loader) -> Result<Weights, Error> {
        let Self { encoder, geometry, output } = self;
        let joined = encoder.width * geometry.merge.pow(2);
        Ok(Weights::Qwen2Vl(Tower {
            patch_embed: loader.patch_embed(encoder.width, *geometry, Bias::Without)?,
            blocks: encoder.blocks(loader)?,
            merger_norm: encoder.norm(loader, "last_norm")?,
            merger: Mlp::load(
                loader,
                ["projector.0", "projector.1"],
                [joined, joined, *output],
                (Activation::Gelu, Bias::With),
            )?,
        }))
    }
}
