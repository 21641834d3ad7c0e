//! Qwen3-VL: learned positions beside 2D RoPE, and "deepstack" mergers that hand some blocks' output to the
//! language model too. Qwen3.5 and its successors have the same tower without those mergers.

use std::collections::BTreeMap;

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
use crate::positions::Positions;
use crate::wiring::{PIXELS, STREAM, TOKENS, Wiring};
use crate::{Backend, Error};

pub(super) const FAMILY: Family = Family {
    name: "qwen3_vl",
    other_model_types: &["qwen3_vl_moe"],
    gguf_kinds: &["qwen3vl_merger", "qwen3vl", "qwen3vlmoe"],
    names: Names(&[(VISUAL, QWEN), (VISUAL, OWN)]),
    from_config,
    from_gguf,
};

pub(super) const QWEN3_5: Family = Family {
    name: "qwen3_5",
    other_model_types: &["qwen3_5_moe", "qwen4", "qwen4_moe", "qwen4_exp"],
    gguf_kinds: &["qwen35", "qwen35moe"],
    from_config: |config, settings| with_deepstack(config, settings, Vec::new()),
    ..FAMILY
};

const OWN: Table = &[
    ("positions", "pos_embed"),
    ("blocks.#.mlp.up", "blocks.#.mlp.linear_fc1"),
    ("blocks.#.mlp.down", "blocks.#.mlp.linear_fc2"),
    ("deepstack.#.norm", "deepstack_merger_list.#.norm"),
    ("deepstack.#.up", "deepstack_merger_list.#.linear_fc1"),
    ("deepstack.#.down", "deepstack_merger_list.#.linear_fc2"),
    ("last_norm", "merger.norm"),
    ("projector.0", "merger.linear_fc1"),
    ("projector.1", "merger.linear_fc2"),
];

const DEEPSTACK: [usize; 3] = [8, 16, 24];

pub(crate) struct Tower {
    patch_embed: Linear,
    positions: Positions,
    blocks: Vec<Block>,
    /// By the block that they follow.
    deepstack: BTreeMap<usize, (Norm, Mlp)>,
    merger_norm: Norm,
    merger: Mlp,
}

impl<B: Backend> Forward<B> for Tower {
    fn embed(&self, lane: &mut Lane<B>, pixels: B::Tensor) -> Result<B::Tensor, Error> {
        let x = lane.linear(&self.patch_embed, &pixels)?;
        lane.add_positions(x, &self.positions)
    }

    fn block(&self, lane: &mut Lane<B>, index: usize, x: B::Tensor) -> Result<B::Tensor, Error> {
        let x = self.blocks[index].forward(lane, x)?;
        if let Some((norm, merger)) = self.deepstack.get(&index) {
            lane.side_output("deepstack", |lane| {
                let tokens = lane.merge_patches(&x)?;
                merger.forward(lane, &lane.norm(norm, &tokens)?)
            })?;
        }
        Ok(x)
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
        self.positions.wire(wiring, STREAM);
        Block::wire_all(&self.blocks, wiring);
        let deepstack = self.deepstack.values().map(|(norm, merger)| (norm, merger));
        for (norm, merger) in deepstack.chain([(&self.merger_norm, &self.merger)]) {
            let x = wiring.norm(norm);
            merger.wire(wiring, x, TOKENS);
        }
    }
}

struct Sizes {
    encoder: Encoder,
    geometry: Geometry,
    positions: usize,
    deepstack: Vec<usize>,
    output: usize,
}

fn from_config(config: Config, settings: &Value) -> Read {
    with_deepstack(config, settings, config.indexes("vision_config.deepstack_visual_indexes", &DEEPSTACK)?)
}

fn with_deepstack(config: Config, settings: &Value, deepstack: Vec<usize>) -> Read {
    let size = |key: &str, default| config.size(&format!("vision_config.{key}"), default);
    let encoder = Encoder {
        reaches: vec![Reach::Tile; size("depth", 27)?],
        width: size("hidden_size", 1152)?,
        heads: size("num_heads", 16)?,
        hidden: size("intermediate_size", 4304)?,
        activation: config.activation("vision_config.hidden_act", Activation::GeluTanh)?,
        norm: NormKind::Layer,
        epsilon: Epsilon::fixed(1e-6),
        style: Style::PLAIN,
    };
    let geometry = qwen::geometry_in_config(config, &encoder, 16)?;
    let sizes = Sizes {
        encoder,
        geometry,
        positions: size("num_position_embeddings", 2304)?,
        deepstack,
        output: size("out_hidden_size", 3584)?,
    };
    Ok((Box::new(sizes), qwen::preprocessor(settings, geometry)?))
}

/// An mmproj file has one projector type for both families.
pub(super) fn in_mmproj(metadata: Metadata) -> &'static Family {
    let follows = |index| metadata.shape(&format!("blocks.{index}.deepstack.up")).is_some();
    let has_deepstack =
        metadata.shape("deepstack.0.up").is_some() || (0..metadata.size("block_count", 0).unwrap_or(0)).any(follows);
    if has_deepstack { &FAMILY } else { &QWEN3_5 }
}

fn from_gguf(metadata: Metadata) -> Read {
    let encoder = metadata.encoder(Activation::GeluTanh)?;
    let geometry = qwen::geometry_in_gguf(metadata, &encoder)?;
    // llama.cpp numbers the mergers by their blocks, and Ollama counts them.
    let deepstack = match metadata.shape("deepstack.0.up") {
        Some(_) => metadata.config().indexes(&metadata.key("deepstack_visual_indexes"), &DEEPSTACK)?,
        None => (0..encoder.depth())
            .filter(|index| metadata.shape(&format!("blocks.{index}.deepstack.up")).is_some())
            .collect(),
    };
    let (positions, output) = (metadata.matrix("positions")?[0], metadata.matrix("projector.1")?[0]);
    let published = json!({"min_pixels": 65_536, "max_pixels": 16_777_216, "image_mean": 0.5, "image_std": 0.5});
    let preprocessor = qwen::preprocessor_in_gguf(metadata, geometry, published)?;
    Ok((Box::new(Sizes { encoder, geometry, positions, deepstack, output }), preprocessor))
}

impl Sizes {
    fn joined(&self) -> usize {
        self.encoder.width * self.geometry.merge.pow(2)
    }

    fn merger(&self, loader: &mut Loader, names: [&str; 2]) -> Result<Mlp, Error> {
        Mlp::load(loader, names, [self.joined(), self.joined(), self.output], (Activation::Gelu, Bias::With))
    }

    /// The merger after `block`, which is the `count`th of them.
    fn deepstack(&self, loader: &mut Loader, block: usize, count: usize) -> Result<(Norm, Mlp), Error> {
        let name = |part: &str| format!("blocks.{block}.deepstack.{part}");
        if loader.shape(&name("up")).is_none() {
            ["norm", "up", "down"]
                .iter()
                .for_each(|part| loader.alias(name(part), format!("deepstack.{count}.{part}")));
        }
        let norm = loader.norm(NormKind::Layer, &name("norm"), self.joined(), self.encoder.epsilon)?;
        Ok((norm, self.merger(loader, [&name("up"), &name("down")])?))
    }
}

impl Design for Sizes {
    fn encoder(&self) -> &Encoder {
        &self.encoder
    }

    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn load(&self, loader: &mut Loader) -> Result<Weights, Error> {
        let encoder = &self.encoder;
        let patch_embed = loader.patch_embed(encoder.width, self.geometry, Bias::With)?;
        let (mut blocks, mut deepstack) = (Vec::new(), BTreeMap::new());
        for index in 0..encoder.depth() {
            blocks.push(encoder.block(loader, index)?);
            if let Some(count) = self.deepstack.iter().position(|&block| block == index) {
                deepstack.insert(index, self.deepstack(loader, index, count)?);
            }
        }
        Ok(Weights::Qwen3Vl(Tower {
            patch_embed,
            positions: Positions::load(loader, self.positions.isqrt(), encoder.width)?,
            blocks,
            deepstack,
            merger_norm: encoder.norm(loader, "last_norm")?,
            merger: self.merger(loader, ["projector.0", "projector.1"])?,
        }))
    }
}
