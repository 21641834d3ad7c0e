//! PaddleOCR-VL: a SigLIP tower at the image's own size, with 2D RoPE beside its resized positions, and Qwen's merger.

use serde_json::{Value, json};
use vdiag_image::Preprocessor;
use vdiag_numerics::{Activation, NormKind};

use super::qwen::ROPE_BASE;
use super::{Design, Family, Forward, Read, Weights};
use crate::block::{Block, Encoder, Mlp, Style};
use crate::config::Config;
use crate::lane::Lane;
use crate::layers::{Epsilon, Linear, Norm};
use crate::layout::{Geometry, Reach};
use crate::loader::{Bias, Loader};
use crate::metadata::Metadata;
use crate::names::{Names, SIGLIP, Table};
use crate::positions::{Interpolation, Positions};
use crate::wiring::{PIXELS, STREAM, TOKENS, Wiring};
use crate::{Backend, Error};

pub(super) const FAMILY: Family = Family {
    name: "paddleocr_vl",
    other_model_types: &[],
    gguf_kinds: &["paddleocr"],
    names: Names(&[
        (&["visual.vision_model.", "visual."], SIGLIP),
        (&["visual."], MLX),
        (&["mlp_AR.", "projector.", "visual.projector."], PROJECTOR),
    ]),
    from_config,
    from_gguf,
};

const PROJECTOR: Table = &[("projector.norm", "pre_norm"), ("projector.0", "linear_1"), ("projector.1", "linear_2")];

const MLX: Table = &[
    ("blocks.#.attn.norm", "layers.#.layer_norm1"),
    ("blocks.#.attn.qkv", "layers.#.self_attn.qkv"),
    ("blocks.#.attn.out", "layers.#.self_attn.out_proj"),
    ("blocks.#.mlp.norm", "layers.#.layer_norm2"),
    ("blocks.#.mlp.up", "layers.#.mlp.fc1"),
    ("blocks.#.mlp.down", "layers.#.mlp.fc2"),
];

pub(crate) struct Tower {
    patch_embed: Linear,
    positions: Positions,
    blocks: Vec<Block>,
    last_norm: Norm,
    merger_norm: Norm,
    merger: Mlp,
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
        let encoded = wiring.before(&self.merger_norm);
        wiring.norm_into(&self.last_norm, encoded);
        wiring.place("projector.input", encoded);
        let x = wiring.norm(&self.merger_norm);
        self.merger.wire(wiring, x, TOKENS);
    }
}

struct Sizes {
    encoder: Encoder,
    geometry: Geometry,
    /// The side of the table of positions.
    positions: usize,
    output: usize,
}

fn from_config(config: Config, settings: &Value) -> Read {
    let size = |key: &str, default| config.size(&format!("vision_config.{key}"), default);
    let encoder = Encoder {
        reaches: vec![Reach::Tile; size("num_hidden_layers", 27)?],
        width: size("hidden_size", 1152)?,
        heads: size("num_attention_heads", 16)?,
        hidden: size("intermediate_size", 4304)?,
        activation: config.activation("vision_config.hidden_act", Activation::GeluTanh)?,
        norm: NormKind::Layer,
        epsilon: config.epsilon("vision_config.layer_norm_eps", 1e-6)?,
        style: Style::PLAIN,
    };
    let rope = Some(encoder.rope(config.positive("vision_config.rope_parameters.rope_theta", ROPE_BASE)?)?);
    let geometry = Geometry { rope, ..Geometry::new(size("patch_size", 14)?, size("spatial_merge_size", 2)?) };
    let positions = (size("image_size", 384)? / geometry.patch).max(1);
    // The published config has the language model's sizes at its top.
    let output = config.size("text_config.hidden_size", config.size("hidden_size", 1024)?)?;
    Ok((
        Box::new(Sizes { encoder, geometry, positions, output }),
        Preprocessor::paddleocr(settings, geometry.token_side())?,
    ))
}

fn from_gguf(metadata: Metadata) -> Read {
    let encoder = metadata.encoder(Activation::GeluTanh)?;
    let geometry = Geometry { rope: Some(encoder.rope(ROPE_BASE)?), ..Geometry::new(metadata.patch()?, 2) };
    let [min_pixels, max_pixels] = metadata.stated_limits();
    let settings = json!({"patch_size": geometry.patch, "min_pixels": min_pixels, "max_pixels": max_pixels});
    let preprocessor = Preprocessor::paddleocr(&metadata.preprocessor(settings), geometry.token_side())?;
    let (positions, output) = (metadata.matrix("positions")?[0].isqrt(), metadata.matrix("projector.1")?[0]);
    Ok((Box::new(Sizes { encoder, geometry, positions, output }), preprocessor))
}

impl Design for Sizes {
    fn encoder(&self) -> &Encoder {
        &self.encoder
    }

    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn load(&self, loader: &mut Loader) -> Result<Weights, Error> {
        let (encoder, width) = (&self.encoder, self.encoder.width);
        let joined = width * self.geometry.merge.pow(2);
        // The published checkpoint holds SigLIP's pooling head and a second table of positions, which never run.
        loader
            .unused
            .retain(|name| !name.contains("vision_model.head.") && !name.contains("packing_position_embedding"));
        Ok(Weights::PaddleOcrVl(Tower {
            patch_embed: loader.patch_embed(width, self.geometry, Bias::With)?,
            positions: Positions::load_resized(loader, self.positions, width, Interpolation::Centres)?,
            blocks: encoder.blocks(loader)?,
            last_norm: encoder.norm(loader, "last_norm")?,
            merger_norm: loader.norm(NormKind::Layer, "projector.norm", width, Epsilon::fixed(1e-5))?,
            merger: Mlp::load(
                loader,
                ["projector.0", "projector.1"],
                [joined, joined, self.output],
                (Activation::Gelu, Bias::With),
            )?,
        }))
    }
}
